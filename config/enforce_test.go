package config_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
)

func TestEnforce_AllOrNothing(t *testing.T) {
	h := mustParse(t, `policies:
  - {name: narrow, match: /a, limit: 1/h}
  - {name: wide, limit: 3/h}`).Enforce(newFrozenLimiter(t))(okHandler)
	for _, step := range []struct {
		line     string
		expected int
	}{{"GET /a", 200}, {"GET /a", 429}, {"GET /a", 429}, {"GET /b", 200}, {"GET /b", 200}, {"GET /b", 429}} {
		assertStatus(t, h, newRequest(step.line), step.expected)
	}
}

func TestEnforce_LeavesRequestUnchanged(t *testing.T) {
	const target, body = "//x/../Login/?a=1", `{"email": "a@example.com"}`
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.URL.RequestURI())
		_, _ = io.Copy(w, r.Body)
	})
	r := newRequest("POST " + target)
	r.Body = io.NopCloser(strings.NewReader(body))
	w := serveRequest(mustParse(t, readFixture(t, "sample.yaml")).Enforce(newFrozenLimiter(t))(echo), r)
	if w.Body.String() != target+body || w.Header().Get("X-RateLimit-Remaining") != "4" {
		t.Errorf("actual %s %v", w.Body, w.Header())
	}
}

func TestEnforce_TrustedProxiesReplaceClientIP(t *testing.T) {
	rl := newFrozenLimiter(t)
	inner := rl.Enforce(ratelimit.Policy{Name: "in code", Limit: algorithms.FixedWindow(1, time.Hour)})(okHandler)
	for name, h := range map[string]http.Handler{
		"a policy of the file": mustParse(t, buildPolicyFile("limit: 1/h")+"trusted_proxies: 10.0.0.0/8").Enforce(rl)(okHandler),
		"a nested policy":      mustParse(t, "policies: []\ntrusted_proxies: 10.0.0.0/8").Enforce(rl)(inner),
	} {
		t.Run(name, func(t *testing.T) {
			assertStatus(t, h, setPeer("10.0.0.1", newRequest("GET /", "X-Forwarded-For: 203.0.113.1")), 200)
			assertStatus(t, h, setPeer("10.0.0.1", newRequest("GET /", "X-Forwarded-For: 203.0.113.2")), 200)
			assertStatus(t, h, setPeer("10.0.0.2", newRequest("GET /", "X-Forwarded-For: 198.51.100.1, 203.0.113.1")), 429)
			assertStatus(t, h, setPeer("203.0.113.2", newRequest("GET /", "X-Forwarded-For: 203.0.113.3")), 429)
		})
	}
}

func TestEnforce_DefaultsToOptionsClientIP(t *testing.T) {
	rl := ratelimit.NewInMemory(&ratelimit.Options{ClientIP: func(*http.Request) netip.Addr { return netip.IPv6Loopback() }})
	defer rl.Close()
	h := mustParse(t, buildPolicyFile("limit: 1/h")+"trusted_proxies: []").Enforce(rl)(okHandler)
	assertStatus(t, h, setPeer("203.0.113.1", newRequest("GET /")), 200)
	assertStatus(t, h, setPeer("203.0.113.2", newRequest("GET /")), 429)
}

func TestTrusts(t *testing.T) {
	onSocket := newRequest("GET /").WithContext(context.WithValue(t.Context(), http.LocalAddrContextKey, &net.UnixAddr{}))
	withoutAddress := newRequest("GET /")
	onSocket.RemoteAddr, withoutAddress.RemoteAddr = "@", ""
	withUnix, without := mustParse(t, readFixture(t, "pinned.yaml")), mustParse(t, readFixture(t, "sample.yaml"))
	if !withUnix.Trusts(onSocket) || withUnix.Trusts(withoutAddress) || without.Trusts(onSocket) ||
		!without.Trusts(setPeer("[::ffff:10.1.2.3]", newRequest("GET /"))) || without.Trusts(setPeer("11.0.0.1", newRequest("GET /"))) {
		t.Error("the wrong peers are trusted")
	}
	if actual := fmt.Sprint(withUnix.TrustedProxies()); actual != "[10.0.0.0/8 unix]" {
		t.Error(actual)
	}
	if withUnix.ClientIPHeader() != "Cf-Connecting-Ip" || without.ClientIPHeader() != "X-Forwarded-For" {
		t.Error(withUnix.ClientIPHeader(), without.ClientIPHeader())
	}
}

func TestEnforce_IgnoresProxyHeadersFromClients(t *testing.T) {
	h := mustParse(t, buildPolicyFile("limit: 1/h", "key: user-header:X-User", "tier: header:X-Plan", "tiers: {pro: unlimited}", "cost: header:X-Cost")+
		"trusted_proxies: 10.0.0.1").Enforce(newFrozenLimiter(t))(okHandler)
	assertStatus(t, h, newRequest("GET /", "X-User: ann", "X-Cost: -1"), 200)
	assertStatus(t, h, newRequest("GET /", "X-User: bob", "X-Plan: pro", "X-Forwarded-For: 10.0.0.1"), 429)
	assertStatus(t, h, setPeer("10.0.0.1", newRequest("GET /", "X-User: ann")), 200)
	assertStatus(t, h, setPeer("10.0.0.1", newRequest("GET /", "X-User: eve", "X-User: ann", "X-Plan: pro", "X-Plan: free")), 429)
	assertStatus(t, h, setPeer("10.0.0.1", newRequest("GET /", "X-User: ann", "X-Plan: pro")), 200)
	assertStatus(t, h, setPeer("10.0.0.1", newRequest("GET /", "X-User: cy", "X-Cost: many")), 500)
	assertStatus(t, h, setPeer("10.0.0.1", newRequest("GET /", "X-User: cy", "X-Cost: -1")), 500)
}

func TestRouteKey(t *testing.T) {
	mountInChi := func(enforce func(http.Handler) http.Handler) http.Handler {
		r := chi.NewRouter()
		r.Use(enforce, middleware.CleanPath, middleware.StripSlashes, middleware.GetHead)
		for _, route := range []string{"/", "/items/{id}", "/api/a/{id}", "/api/b", "/files/*"} {
			r.Get(route, okHandler)
		}
		return r
	}
	mountInMux := func(routes ...string) routerFactory {
		mux := http.NewServeMux()
		for _, route := range routes {
			mux.Handle(route, okHandler)
		}
		return func(enforce func(http.Handler) http.Handler) http.Handler { return enforce(mux) }
	}
	fileRoutes := [][]string{
		{"GET /items/1", "HEAD /items/2", "GET //items/3/", "get /ITEMS/4", "GET /x/../items/5", "GET /items/a%2Fb", "GET /items/6;a"},
		{"GET /api/a/1", "GET /api/b", "GET /api"},
		{"POST /api/b"},
		{"GET /files/a", "GET /files/b/c"},
	}
	routerRoutes := [][]string{fileRoutes[0], {"GET /api/a/1", "HEAD /api/a/2", "GET /api//a/3"}, {"GET /api/b"}, {"GET /api/c", "GET /api/d"}}
	const match = `match: ["GET /items/{id}", /api/, /files/]`
	for name, c := range map[string]struct {
		build    routerFactory
		match    string
		counters [][]string
	}{
		"no router":        {func(enforce func(http.Handler) http.Handler) http.Handler { return enforce(okHandler) }, match, fileRoutes},
		"a catch-all":      {mountInMux("/"), match, fileRoutes},
		"ServeMux":         {mountInMux("/items/{id}", "/api/a/{id}", "/api/b"), match, routerRoutes},
		"chi":              {mountInChi, match, routerRoutes},
		"chi, every route": {mountInChi, "", [][]string{{"GET /", "GET //"}, {"GET /items/1", "GET /items/2/"}, {"GET /x", "GET /y"}}},
	} {
		t.Run(name, func(t *testing.T) {
			h := c.build(mustParse(t, buildPolicyFile("limit: 100/h", "key: route", c.match)).Enforce(newFrozenLimiter(t)))
			for _, counter := range c.counters {
				for i, line := range counter {
					if actual, expected := serveRequest(h, newRequest(line)).Header().Get("X-RateLimit-Remaining"), fmt.Sprint(99-i); actual != expected {
						t.Errorf("%s: %q remaining, expected %s", line, actual, expected)
					}
				}
			}
		})
	}
}

func TestRouteKey_RefusesAmbiguousPath(t *testing.T) {
	h := mustParse(t, buildValidFile("key: route", "match: [/a/, /b/]")).Enforce(newFrozenLimiter(t))(okHandler)
	assertStatus(t, h, newRequest("GET /a/../b/"), 400)
	assertStatus(t, h, newRequest("GET /a/x/../y"), 200)
}

func buildPolicyLines(name string, n int, match string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "  - {name: %s%d, limit: 9/h, match: %q}\n", name, i, match)
	}
	return text.String()
}

func TestEnforce_AtMost64Policies(t *testing.T) {
	full := "policies:\n" + buildPolicyLines("wide", 60, "/") + buildPolicyLines("a", 4, "/a") + buildPolicyLines("b", 4, "/b")
	h := mustParse(t, full).Enforce(newFrozenLimiter(t))(okHandler)
	assertStatus(t, h, newRequest("GET /a"), 200)

	actual := collectErrors(t, full+buildPolicyLines("c", 1, "GET /a"))
	if len(actual) != 1 || actual[0].Line != 62 || !strings.Contains(actual[0].Message, "more than 64 policies match") {
		t.Errorf("actual %v", actual)
	}

	h = mustParse(t, "policies:\n"+buildPolicyLines("a", 40, "/a/{y}")+buildPolicyLines("b", 40, "/{x}/b")).Enforce(newFrozenLimiter(t))(okHandler)
	assertStatus(t, h, newRequest("GET /a/c"), 200)
	assertStatus(t, h, newRequest("GET /a/b"), 500)
}

func measureLiveHeap() int {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// A client chooses among 2^10 sets of policies here.
func TestEnforce_MemoryIsIndependentOfSelections(t *testing.T) {
	const segmentCount = 10
	text := "x-tiers: &tiers\n"
	for i := range 160 {
		text += fmt.Sprintf("  t%d: unlimited\n", i)
	}
	text += "policies:\n"
	for i := range segmentCount {
		pattern := ""
		for j := range i {
			pattern += fmt.Sprintf("/{s%d}", j)
		}
		text += fmt.Sprintf("  - {name: p%d, match: \"%s/1/\", limit: 1000000/h, tiers: *tiers}\n", i, pattern)
	}
	h := mustParse(t, text).Enforce(newFrozenLimiter(t))(okHandler)
	before := measureLiveHeap()
	for set := range 1 << segmentCount {
		assertStatus(t, h, newRequest("GET /"+strings.Join(strings.Split(fmt.Sprintf("%010b", set), ""), "/")), 200)
	}
	if grown := measureLiveHeap() - before; grown > 40<<20 {
		t.Errorf("the heap grew by %d MiB", grown>>20)
	}
	runtime.KeepAlive(h)
}

// The exempt list must not be copied for each route's set of policies.
func TestEnforce_AllocationsAreIndependentOfPolicyCount(t *testing.T) {
	exemptPolicy := "  - name: exemptPolicy\n    limit: 1000000/s\n    exempt:\n"
	for i := range 250 {
		exemptPolicy += fmt.Sprintf("    - 10.0.%d.0/24\n", i)
	}
	perRequest := func(routes int) float64 {
		h := mustParse(t, buildLargeFile(routes)+exemptPolicy).Enforce(newFrozenLimiter(t))(okHandler)
		return testing.AllocsPerRun(1, func() {
			for i := range routes {
				serveRequest(h, newRequest(fmt.Sprintf("GET /v%d/", i)))
			}
		}) / float64(routes)
	}
	if few, many := perRequest(10), perRequest(1000); many > 1.5*few {
		t.Errorf("a request makes %.0f allocations among 1,000 policies, and %.0f among 10", many, few)
	}
}
