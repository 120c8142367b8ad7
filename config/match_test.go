package config_test

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/ratelimit/ratelimit/config"
)

func TestMatch_Patterns(t *testing.T) {
	for pattern, requests := range map[string]struct{ matched, unmatched []string }{
		"POST /login": {
			matched: []string{
				"POST /login?a=1", "POST /login/", "POST //login", "POST /./login", "POST /a/../login", "POST /../login",
				"POST /%6cogin", "POST /a/..%2flogin", "POST /a/%2e%2E/login", "POST /%2Flogin", "POST /LOGIN", "post /login",
				"POST /login;x=1", "POST /a/..;/login", "POST /login%3Bx", `POST /a\..\login`, "POST /login#a", "POST /login.json", "POST /login.a%2Eb",
				"POST //host/login", "POST /login/a//..", "POST /login//..", "POST http://other.example/login", "POST http:login",
			},
			unmatched: []string{"GET /login", "POST /logins", "POST /login/a", "POST /a/login", "POST /", "POST /%256cogin"},
		},
		"GET /items/{id}": {
			matched:   []string{"GET /items/1", "HEAD /items/1", "GET /items/a%2Fb", "GET /items/..", "GET /items%2F1"},
			unmatched: []string{"PUT /items/1", "GET /items", "GET /items/", "GET /items/1/a"},
		},
		"HEAD /a":          {[]string{"HEAD /a"}, []string{"GET /a"}},
		"/api/":            {[]string{"GET /api", "PURGE /api/a/b", "GET /api/../x"}, []string{"GET /apis", "GET /x/api/"}},
		"/files/{path...}": {[]string{"GET /files/", "GET /files/a/b"}, []string{"GET /file"}},
		"/{$}":             {[]string{"GET /", "GET //", "GET http://example.com"}, []string{"GET /a"}},
		"/":                {[]string{"GET /a", "OPTIONS *", "CONNECT example.com:443"}, nil},
		"/a%2Fb":           {[]string{"GET /a%2fb"}, []string{"GET /a"}},
		"/Café":            {[]string{"GET /caf%C3%A9", "GET /CAFÉ"}, []string{"GET /cafe"}},
		"api.example.com/": {[]string{"GET http://API.example.com.:8080/a"}, []string{"GET http://example.com/a"}},
	} {
		file := mustParse(t, buildValidFile(`match: "`+pattern+`"`))
		for expected, lines := range [][]string{requests.unmatched, requests.matched} {
			for _, line := range lines {
				if actual, err := file.Match(newRequest(line), nil); len(actual) != expected || err != nil {
					t.Errorf("%q matches %q: %v, %v", pattern, line, actual, err)
				}
			}
		}
	}
}

func TestMatch_MethodOverrideAddsPolicies(t *testing.T) {
	file := mustParse(t, buildValidFile("match: DELETE /a")+"  - {name: q, match: POST /a, limit: 1/s}")
	if actual, _ := file.Match(newRequest("POST /a", "X-HTTP-Method-Override: delete"), nil); len(actual) != 2 {
		t.Errorf("actual %v", actual)
	}
}

func TestMatch_ConflictingPatterns(t *testing.T) {
	file := mustParse(t, `policies:
  - {name: a, limit: 1/s, match: ["/x/{b}", "/x/{c}", /x/]}
  - {name: b, limit: 1/s, match: "/{a}/y"}
  - {name: c, limit: 1/s, match: GET /}
  - {name: d, limit: 1/s, match: /x/z}
  - {name: e, limit: 1/s, match: "/x/{b}"}
  - {name: f, limit: 1/s}`)
	if actual, _ := file.Match(newRequest("GET /x/y"), nil); fmt.Sprint(actual) != "[0 1 2 4 5]" {
		t.Errorf("actual %v", actual)
	}
}

func TestSkip_MatchesOnlyCanonicalPath(t *testing.T) {
	skip := mustParse(t, buildValidFile(`skip: [GET /health, /static/, "/u/{id}/icon", "/docs/{$}"]`)).Policies()[0].Skip
	for _, line := range []string{"GET /health", "HEAD /health?a", "PUT /static/a/b.js", "GET /u/1/icon", "GET /docs/"} {
		if !skip(newRequest(line)) {
			t.Errorf("%s is counted", line)
		}
	}
	for _, line := range []string{
		"POST /health", "GET /HEALTH", "GET /health/", "GET /health.json", "GET /static", "GET /static/../login",
		"GET /static/%2e%2e/login", "GET /static/..;/login", `GET /static/..\login`, "GET /static%2Fa", "GET //static/a",
		"GET /u/../icon", "GET /u/a%2Fb/icon", "GET /u/a#/icon", "GET /docs/a", "GET /docs",
	} {
		if skip(newRequest(line)) {
			t.Errorf("%s is skipped", line)
		}
	}
}

// A routerFactory builds a real router. Its handlers name, in a header, the policy that covers them.
type routerFactory func(enforce func(http.Handler) http.Handler) http.Handler

const routerPolicyFile = `policies:
  - {name: login, match: POST /login, limit: 0/s}
  - {name: item, match: "GET /items/{id}", limit: 0/s}
  - {name: edit, match: "/items/{id}/edit", limit: 0/s}
  - {name: api, match: /api/, limit: 0/s}
  - {name: home, match: "GET /{$}", limit: 0/s}`

func newCoveredHandler(policy string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Covered-By", policy) }
}

func newChiFactory(middlewares ...func(http.Handler) http.Handler) routerFactory {
	return func(enforce func(http.Handler) http.Handler) http.Handler {
		r := chi.NewRouter()
		r.Use(enforce)
		r.Use(middlewares...)
		r.Post("/login", newCoveredHandler("login"))
		r.Get("/items/{id}", newCoveredHandler("item"))
		r.Handle("/items/{id}/edit", newCoveredHandler("edit"))
		r.Route("/api", func(r chi.Router) { r.Handle("/*", newCoveredHandler("api")) })
		r.Get("/", newCoveredHandler("home"))
		return r
	}
}

// newMuxFactory builds a ServeMux, behind a server that rewrites the request's target.
func newMuxFactory(rewrite func(*url.URL) *url.URL) routerFactory {
	mux := http.NewServeMux()
	for pattern, policy := range map[string]string{
		"POST /login": "login", "GET /items/{id}": "item", "/items/{id}/edit": "edit", "/api/": "api", "GET /{$}": "home",
	} {
		mux.Handle(pattern, newCoveredHandler(policy))
	}
	return func(enforce func(http.Handler) http.Handler) http.Handler {
		return enforce(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r = r.Clone(r.Context())
			r.URL = rewrite(r.URL)
			mux.ServeHTTP(w, r)
		}))
	}
}

var routerFactories = map[string]routerFactory{
	"chi":                       newChiFactory(),
	"chi, CleanPath":            newChiFactory(middleware.CleanPath),
	"chi, StripSlashes":         newChiFactory(middleware.StripSlashes, middleware.GetHead),
	"chi, URLFormat":            newChiFactory(middleware.URLFormat),
	"chi, all":                  newChiFactory(middleware.CleanPath, middleware.StripSlashes, middleware.URLFormat, middleware.GetHead),
	"chi, all, in reverse":      newChiFactory(middleware.GetHead, middleware.StripSlashes, middleware.CleanPath),
	"ServeMux":                  newMuxFactory(func(u *url.URL) *url.URL { return u }),
	"decodes, cleans and folds": newMuxFactory(func(u *url.URL) *url.URL { return &url.URL{Path: strings.ToLower(path.Clean(u.Path))} }),
	"resolves as a reference":   newMuxFactory(func(u *url.URL) *url.URL { return (&url.URL{Path: "/"}).ResolveReference(u) }),
	"drops parameters": newMuxFactory(func(u *url.URL) *url.URL {
		segments := strings.Split(u.EscapedPath(), "/")
		for i := range segments {
			segments[i], _, _ = strings.Cut(segments[i], ";")
		}
		decoded, _ := url.PathUnescape(strings.Join(segments, "/"))
		return &url.URL{Path: path.Clean(decoded)}
	}),
}

type bypassChecker struct {
	file    *config.File
	routers map[string]http.Handler
}

func newBypassChecker(tb testing.TB) bypassChecker {
	c := bypassChecker{file: mustParse(tb, routerPolicyFile), routers: map[string]http.Handler{}}
	for name, build := range routerFactories {
		c.routers[name] = build(func(next http.Handler) http.Handler { return next })
	}
	return c
}

// checkRequest returns the routers in which the request reaches a handler, whose policy must match it.
func (c bypassChecker) checkRequest(t *testing.T, line string) (reached []string) {
	r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(line + " HTTP/1.1\r\nHost: a\r\n\r\n")))
	if err != nil {
		return nil
	}
	indexes, err := c.file.Match(r, nil)
	matched, policies := map[string]bool{}, c.file.Policies()
	for _, index := range indexes {
		matched[policies[index].Name] = true
	}
	for name, router := range c.routers {
		policy := serveRequest(router, r.Clone(t.Context())).Header().Get("Covered-By")
		if policy == "" {
			continue
		}
		if reached = append(reached, name); !matched[policy] && err == nil {
			t.Errorf("%s: %q bypasses the policy %s", name, line, policy)
		}
	}
	return reached
}

var (
	sampleMethods = []string{"GET", "HEAD", "POST"}
	pathPieces    = []string{
		"/", "/", "/", "/login", "/login", "/items", "/items/1", "/edit", "/api", "/x", "/.", "/..", "/..", "/%2e%2e", "/.%2E",
		"%2F", "%2f..", "/%6cogin", "/Login", ";a", "%3B", ".json", ".", `\`, "#", "%25", "%252F", "é",
	}
)

func TestMatch_NoPathVariantBypassesPolicy(t *testing.T) {
	check, rl, random := newBypassChecker(t), newFrozenLimiter(t), rand.New(rand.NewPCG(1, 2))
	enforced, reached := map[string]http.Handler{}, map[string]int{}
	for name, build := range routerFactories {
		enforced[name] = build(check.file.Enforce(rl))
	}
	for range 10_000 {
		line := sampleMethods[random.IntN(len(sampleMethods))] + " "
		for range 1 + random.IntN(5) {
			line += pathPieces[random.IntN(len(pathPieces))]
		}
		for _, name := range check.checkRequest(t, line) {
			reached[name]++
			assertStatus(t, enforced[name], newRequest(line), 429)
		}
	}
	for name := range routerFactories {
		if reached[name] < 100 {
			t.Errorf("only %d requests reached a handler in %s", reached[name], name)
		}
	}
}

func TestMatch_EscapedExtensionBeforeSlash(t *testing.T) {
	check := newBypassChecker(t)
	for _, line := range []string{"GET /.%2Eé/", "POST /login.a%2Eb/", "POST /login.a%2eb//"} {
		if len(check.checkRequest(t, line)) == 0 {
			t.Errorf("%q reached no handler", line)
		}
	}
}

func FuzzPathVariants(f *testing.F) {
	f.Add([]byte{2, 9, 11, 3})
	f.Add([]byte{0, 5, 0, 0, 7, 21})
	check := newBypassChecker(f)
	f.Fuzz(func(t *testing.T, choices []byte) {
		if len(choices) == 0 || len(choices) > 16 {
			return
		}
		line := sampleMethods[int(choices[0])%len(sampleMethods)] + " "
		for _, choice := range choices[1:] {
			line += pathPieces[int(choice)%len(pathPieces)]
		}
		check.checkRequest(t, line)
	})
}

func TestMatch_LongPaths(t *testing.T) {
	h := mustParse(t, buildValidFile("match: /api/")).Enforce(newFrozenLimiter(t))(okHandler)
	assertStatus(t, h, newRequest("GET /api"+strings.Repeat("/a", 400_000)), 200)
	assertStatus(t, h, newRequest("GET /api"+strings.Repeat("/a%2Fb", 1000)), 200)
	assertStatus(t, h, newRequest("GET /api"+strings.Repeat(`/a%2F..;b//%2e\`, 10_000)), 414)
}

func BenchmarkMatch(b *testing.B) {
	for _, n := range []int{10, 1000} {
		for name, line := range map[string]string{"canonical": "GET /api/r7/42", "variants": "GET //api/x/../r7/a%2Fb"} {
			b.Run(fmt.Sprint(name, "/policies=", n), func(b *testing.B) {
				file, r, buf := mustParse(b, buildLargeFile(n)), newRequest(line), make([]int, 0, 8)
				b.ReportAllocs()
				for b.Loop() {
					if actual, _ := file.Match(r, buf); len(actual) != 1 {
						b.Fatal(actual)
					}
				}
			})
		}
	}
}

func BenchmarkEnforce(b *testing.B) {
	for _, n := range []int{10, 1000} {
		b.Run(fmt.Sprint("policies=", n), func(b *testing.B) {
			h := mustParse(b, strings.ReplaceAll(buildLargeFile(n), "/s}", "000/s}")).Enforce(newFrozenLimiter(b))(okHandler)
			r := newRequest("GET /api/r7/42")
			w := serveRequest(h, r)
			b.ReportAllocs()
			for b.Loop() {
				h.ServeHTTP(w, r)
			}
		})
	}
}

func BenchmarkParse(b *testing.B) {
	for _, n := range []int{100, 1000, 10_000} {
		b.Run(fmt.Sprint("policies=", n), func(b *testing.B) {
			text := buildLargeFile(n)
			for b.Loop() {
				mustParse(b, text)
			}
		})
	}
}
