package config_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/config"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func newHandler(t *testing.T, text string) http.Handler {
	t.Helper()
	return mustParse(t, text).Enforce(newFrozenLimiter(t))(okHandler)
}

func newPost(body string, headers ...string) *http.Request {
	r := newRequest("POST /", headers...)
	r.Body = io.NopCloser(strings.NewReader(body))
	return r
}

func TestEnforce_BodyVariantsShareCounter(t *testing.T) {
	const body = `{"session":{"email":"rené@example.com"}}`
	var gzipped bytes.Buffer
	writer := gzip.NewWriter(&gzipped)
	_, _ = io.WriteString(writer, body)
	writer.Close()
	for _, name := range []string{"session[email]", "/session/email"} {
		h, literal := newHandler(t, buildPolicyFile("limit: 1/h", "key: json:"+name)), `"`+name+`":"rené@example.com"`
		assertStatus(t, h, setPeer("203.0.113.1", newPost(body)), 200)
		assertStatus(t, h, newPost(strings.Replace(body, "é", "e\u0301", 1)), 429)
		assertStatus(t, h, newPost(gzipped.String(), "Content-Encoding: gzip"), 429)
		assertStatus(t, h, newPost(body, "Content-Encoding: br"), 415)
		assertStatus(t, h, newPost("{"+literal+"}"), 429)
		assertStatus(t, h, newPost("{"+literal+","+body[1:]), 400)
		assertStatus(t, h, setPeer("203.0.113.1", newPost(strings.Replace(body, "é", "e", 1))), 200)
	}
}

func TestEnforce_AuthorizationSchemesShareCounter(t *testing.T) {
	h := newHandler(t, buildPolicyFile("limit: 1/h", "key: header:Authorization"))
	assertStatus(t, h, newRequest("GET /", "Authorization: ApiKey k"), 200)
	assertStatus(t, h, newRequest("GET /", "Authorization: apikey k"), 429)
	assertStatus(t, h, newRequest("GET /", "Authorization: apikey K"), 200)
}

func TestEnforce_NAT64IsCountedButNeverTrustedOrExempt(t *testing.T) {
	h := newHandler(t, buildPolicyFile("limit: 1/h", "exempt: 10.0.0.0/8")+"trusted_proxies: 10.0.0.0/8")
	assertStatus(t, h, setPeer("[64:ff9b::203.0.113.7]", newRequest("GET /")), 200)
	assertStatus(t, h, setPeer("[64:ff9b::198.51.100.9]", newRequest("GET /")), 200)
	assertStatus(t, h, setPeer("203.0.113.7", newRequest("GET /")), 429)
	assertStatus(t, h, setPeer("[64:ff9b::10.0.0.1]", newRequest("GET /", "X-Forwarded-For: 192.0.2.8")), 200)
	assertStatus(t, h, setPeer("[64:ff9b::10.0.0.1]", newRequest("GET /", "X-Forwarded-For: 192.0.2.9")), 429)
	assertStatus(t, h, setPeer("[64:ff9b::10.0.0.1]", newRequest("GET /")), 429)
}

func TestClientIP(t *testing.T) {
	const forged = "X-Forwarded-For: 192.0.2.66, 203.0.113.7"
	for _, tc := range []struct{ settings, peer, header, expected string }{
		{"trusted_proxies: 10.0.0.0/8", "10.0.0.1", "X-Forwarded-For: 0.0.0.0", "10.0.0.1"},
		{"trusted_proxies: 0.0.0.0/0", "198.51.100.1", forged, "203.0.113.7"},
		{"trusted_proxies: [0.0.0.0/0, 10.0.0.0/8]", "198.51.100.1", forged + ", 10.0.0.2", "203.0.113.7"},
		{"trusted_proxies: 10.0.0.0/8\nclient_ip_header: forwarded", "10.0.0.1", `Forwarded: for=192.0.2.66, for="[2001:db8::1]:80", for=10.0.0.2`, "2001:db8::1"},
		{"proxy_count: 2", "198.51.100.1", forged + ", 198.51.100.2", "203.0.113.7"},
		{"proxy_count: 1\ntrusted_proxies: 10.0.0.0/8", "10.0.0.1", forged + ", 10.0.0.2", "10.0.0.2"},
		{"proxy_count: 1\ntrusted_proxies: 10.0.0.0/8", "198.51.100.1", forged, "198.51.100.1"},
	} {
		text, r := buildPolicyFile("limit: 1/h")+tc.settings, setPeer(tc.peer, newRequest("GET /", tc.header))
		var actual string
		serveRequest(mustParse(t, text).Enforce(newFrozenLimiter(t))(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			actual = ratelimit.DecisionsFromContext(r.Context())[0].Key.String()
		})), r)
		if client := mustParse(t, text).ClientIP(r); client.String() != tc.expected || actual != keyfuncs.IPKey(client).String() {
			t.Errorf("%+v: client %v, key %s", tc, client, actual)
		}
	}
}

func TestEnforce_MethodOverrides(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/items/{id}", okHandler)
	for _, match := range []string{`"DELETE /items/{id}"`, "DELETE /items/"} {
		h := mustParse(t, buildPolicyFile("limit: 1/h", "key: route", "match: "+match)).Enforce(newFrozenLimiter(t))(mux)
		assertStatus(t, h, newRequest("DELETE /items/1"), 200)
		for _, r := range []*http.Request{
			newRequest("POST /items/1", "X-HTTP-Method: DELETE"), newRequest("POST /items/1", "X-Method-Override: delete"),
			newRequest("POST /items/1", "X-HTTP-Method-Override: PUT", "X-HTTP-Method-Override: PATCH, DELETE"),
			newRequest("POST /items/1?_method=DELETE"), newRequest("POST /items/1?a=%zz;%5Fmethod=d%65lete"),
		} {
			assertStatus(t, h, r, 429)
		}
		assertStatus(t, h, newRequest("POST /items/1?method=DELETE"), 200)
		assertStatus(t, h, newRequest("GET /items/1?_method=DELETE"), 200)
	}

	h := newHandler(t, buildPolicyFile("limit: 1/h", "key: route", `match: ["POST /{name}", DELETE /a, PUT /a, PUT /b/c, PATCH /b/c]`, "skip: POST /health"))
	assertStatus(t, h, newRequest("POST /a"), 200)
	assertStatus(t, h, newRequest("POST /a?_method=DELETE"), 429)
	assertStatus(t, h, newRequest("POST /a", "X-HTTP-Method: PUT"), 429)
	assertStatus(t, h, newRequest("POST /b/c?_method=PATCH", "X-HTTP-Method: PUT"), 400)
	assertStatus(t, h, newRequest("POST /health"), 200)
	assertStatus(t, h, newRequest("POST /health?_method=PUT"), 429)
}

func TestEnforce_QueryMethodHasOwnRoute(t *testing.T) {
	h := newHandler(t, buildPolicyFile("limit: 1/h", "key: route", "match: /search"))
	assertStatus(t, h, newRequest("BREW /search"), 200)
	assertStatus(t, h, newRequest("QUERY /search"), 200)
	assertStatus(t, h, newRequest("QUERY /search"), 429)
	assertStatus(t, h, newRequest("PURGE /search"), 429)
}

func TestPatterns_WildcardsOfOtherRouters(t *testing.T) {
	for pattern, paths := range map[string]struct{ matched, unmatched string }{
		"/users/<id>":          {"/users/7", "/users/7/a"},
		"/users/<int:id>/edit": {"/users/7/edit", "/users/edit"},
		"/users/[id]":          {"/users/7", "/users"},
		"/files/<path:name>":   {"/files/a/b", "/file"},
		"/files/[...name]":     {"/files/a/b", "/file"},
		"/v<int:n>/items":      {"/v2/items", "/x2/items"},
		"/files/<name>.pdf":    {"/files/a.pdf", "/files/a.txt"},
		"/%3Cid%3E":            {"/%3Cid%3E", "/7"},
	} {
		file := mustParse(t, buildValidFile(`match: "`+pattern+`"`, `skip: "`+pattern+`"`))
		for expectedCount, path := range []string{paths.unmatched, paths.matched} {
			r := newRequest("GET " + path)
			if indexes, _ := file.Match(r, nil); len(indexes) != expectedCount || file.Policies()[0].Skip(r) != (expectedCount == 1) {
				t.Errorf("%s and %s: matched %v, skipped %v", pattern, path, indexes, file.Policies()[0].Skip(r))
			}
		}
	}
}

func TestWarnings(t *testing.T) {
	for text, expected := range map[string]string{
		buildValidFile() + "trusted_proxies: 0.0.0.0/0":                                           "limits.yaml:4: trusted_proxies: 0.0.0.0/0 is read as one trusted hop",
		buildValidFile("key: header:X-Forwarded-For"):                                             "limits.yaml:4: key: any client can send a new X-Forwarded-For",
		buildPolicyFile("limit: calendar 1/day Europe/Berlin", "tiers: {a: 2/day UTC, b: 3/day}"): `limits.yaml:4: tiers: "b" resets in UTC`,
		buildValidFile("key: json:/a~b"):                                                          `limits.yaml:4: key: "/a~b" is not a JSON pointer`,
		buildValidFile("match: /<path:name>/edit"):                                                `limits.yaml:4: match: "/<path:name>/edit": a wildcard matches several`,
		buildValidFile() + "trusted_proxies: 0.0.0.0/0\nproxy_count: 2":                           "",
		readFixture(t, "pinned.yaml"):                                                             "",
	} {
		var log strings.Builder
		w := mustWatch(t, newFrozenLimiter(t), writeTempFile(t, text), &config.Options{Funcs: funcs, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		actual := w.File().Warnings().Error()
		if !strings.Contains(actual, expected) || (actual == "") != (expected == "") || strings.Count(log.String(), "level=WARN") != len(w.File().Warnings()) {
			t.Errorf("warnings %q, expected %q; logged %s", actual, expected, &log)
		}
	}
}

func TestEnforce_LogsSharedCountersOnce(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/items/{id}", okHandler)
	hiddenMux := http.StripPrefix("/v1", mux)
	for name, tc := range map[string]struct {
		text, forwardedFor, expected string
		next                         http.Handler
	}{
		"hidden router":       {buildValidFile("key: route"), "", "cannot find the router", hiddenMux},
		"visible router":      {buildValidFile("key: route"), "", "", mux},
		"routes in the file":  {buildValidFile("key: route", "match: [/v1/, /v2/]"), "", "", hiddenMux},
		"proxy count too low": {buildValidFile() + "proxy_count: 1", "203.0.113.INDEX, 198.51.100.1", "proxy=198.51.100.1", mux},
		"correct proxy count": {buildValidFile() + "proxy_count: 2", "203.0.113.INDEX, 198.51.100.1", "", mux},
	} {
		var log strings.Builder
		rl := ratelimit.NewInMemory(&ratelimit.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		h := mustParse(t, tc.text).Enforce(rl)(tc.next)
		for i := range 50 {
			serveRequest(h, newRequest("GET /v1/items/1", "X-Forwarded-For: "+strings.Replace(tc.forwardedFor, "INDEX", fmt.Sprint(i+1), 1)))
		}
		rl.Close()
		if !strings.Contains(log.String(), tc.expected) || strings.Count(log.String(), "\n") != min(len(tc.expected), 1) {
			t.Errorf("%s: expected %q, logged:\n%s", name, tc.expected, &log)
		}
	}
}
