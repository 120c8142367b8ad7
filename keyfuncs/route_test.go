package keyfuncs_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/ratelimit/ratelimit/internal/routectx"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

var noop = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

// A probe replaces Enforce, and records the route that it finds at that position.
type probe struct {
	keyFunc keyfuncs.Func
	found   []string
}

func newProbe() *probe { return &probe{keyFunc: keyfuncs.Route()} }

func (p *probe) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r = r.WithContext(&routectx.Context{Context: r.Context(), Next: next})
		key, _ := p.keyFunc(r, client)
		p.found = append(p.found, strings.TrimPrefix(key.String(), "route:"))
		next.ServeHTTP(w, r)
	})
}

// assertRoutes checks that every probe that a request passes finds the given route.
func (p *probe) assertRoutes(t *testing.T, router http.Handler, routes map[string]string) {
	t.Helper()
	for line, expected := range routes {
		method, target, _ := strings.Cut(line, " ")
		r := httptest.NewRequest(http.MethodGet, target, nil)
		r.Method, p.found = method, nil
		router.ServeHTTP(httptest.NewRecorder(), r)
		if len(p.found) == 0 {
			t.Errorf("%s passed no probe", line)
		}
		for i, actual := range p.found {
			if actual != expected {
				t.Errorf("%s: probe %d found %q, expected %q", line, i, actual, expected)
			}
		}
	}
}

// newChiAPI has a probe at every position where chi accepts middleware.
func newChiAPI(p *probe, first ...func(http.Handler) http.Handler) *chi.Mux {
	root := chi.NewRouter()
	root.Use(append(first, p.wrap)...)
	root.With(p.wrap).Get("/", noop)
	root.With(p.wrap).Get("/items/{id}", noop)
	root.With(p.wrap).Route("/orgs/{org}", func(org chi.Router) {
		org.Use(p.wrap)
		org.With(p.wrap).Get("/", noop)
		org.With(p.wrap).Get("/files/*", noop)
		org.With(p.wrap).Route("/users", func(users chi.Router) {
			users.Use(p.wrap)
			users.With(p.wrap).Post("/{id:[0-9]+}", noop)
		})
	})
	return root
}

var chiRoutes = map[string]string{
	"GET /":                  "GET /",
	"GET /items/1":           "GET /items/{id}",
	"GET /items/a%2Fb":       "GET /items/{id}",
	"HEAD /items/2":          "GET /items/{id}",
	"GET /orgs/a":            "GET /orgs/{org}",
	"GET /orgs/a/":           "GET /orgs/{org}",
	"GET /orgs/a/files/":     "GET /orgs/{org}/files/*",
	"GET /orgs/a/files/b/c":  "GET /orgs/{org}/files/*",
	"POST /orgs/a/users/7":   "POST /orgs/{org}/users/{id:[0-9]+}",
	"POST /orgs/a/users/bob": "unmatched",
	"PUT /items/1":           "unmatched",
	"BREW /items/1":          "unmatched",
	"GET /nothing":           "unmatched",
	"DELETE /orgs/a/nothing": "unmatched",
}

func TestRoute_Chi(t *testing.T) {
	p := newProbe()
	p.assertRoutes(t, newChiAPI(p), chiRoutes)
	p.assertRoutes(t, p.wrap(newChiAPI(p)), chiRoutes)
}

func TestRoute_ChiWithPathRewrites(t *testing.T) {
	spellings := map[string]string{
		"GET /items/1/":            "GET /items/{id}",
		"GET //items/../items/1":   "GET /items/{id}",
		"HEAD /orgs/a/files/b":     "GET /orgs/{org}/files/*",
		"POST /orgs//a/users//7//": "POST /orgs/{org}/users/{id:[0-9]+}",
	}
	p := newProbe()
	p.assertRoutes(t, newChiAPI(p, middleware.CleanPath, middleware.StripSlashes, middleware.GetHead), spellings)
	p.assertRoutes(t, newChiAPI(p, p.wrap, middleware.CleanPath, middleware.StripSlashes, middleware.GetHead), spellings)
	p.assertRoutes(t, newChiAPI(p, middleware.URLFormat), map[string]string{"POST /orgs/a/users/7.json": "POST /orgs/{org}/users/{id:[0-9]+}"})
}

func newMuxAPI(p *probe) *http.ServeMux {
	mux := http.NewServeMux()
	for _, pattern := range []string{"GET \t/items/{id}", "/any", "/users/{id}/", "example.org/any"} {
		mux.Handle(pattern, p.wrap(noop))
	}
	return mux
}

var muxRoutes = map[string]string{
	"GET /items/1":               "GET /items/{id}",
	"HEAD /it%65ms/2":            "GET /items/{id}",
	"GET //items/./1":            "GET /items/{id}",
	"POST /any":                  "POST /any",
	"QUERY /any":                 "QUERY /any",
	"POST /any?_method=PUT":      "POST /any",
	"BREW /any":                  "OTHER /any",
	"get /any":                   "OTHER /any",
	"GET /users/1":               "GET /users/{id}/",
	"GET /users/1/a":             "GET /users/{id}/",
	"GET http://example.org/any": "GET example.org/any",
	"CONNECT /users/1":           "unmatched",
	"PUT /items/1":               "unmatched",
	"GET /nothing":               "unmatched",
}

func TestRoute_ServeMux(t *testing.T) {
	p := newProbe()
	p.assertRoutes(t, p.wrap(newMuxAPI(p)), muxRoutes)
}

func TestRoute_NestedRouters(t *testing.T) {
	p := newProbe()
	mountInMux := func(pattern string, h http.Handler) http.Handler {
		mux := http.NewServeMux()
		mux.Handle(pattern, h)
		return mux
	}
	mountInChi := func(pattern string, h http.Handler) http.Handler {
		router := chi.NewRouter()
		router.Mount(pattern, h)
		return router
	}
	p.assertRoutes(t, p.wrap(mountInMux("/", newChiAPI(p))), chiRoutes)
	p.assertRoutes(t, p.wrap(mountInMux("/", newMuxAPI(p))), map[string]string{"GET /items/1": "GET /items/{id}"})
	p.assertRoutes(t, mountInChi("/", p.wrap(newMuxAPI(p))), map[string]string{
		"GET /items/1": "GET /items/{id}", "GET /users/1/a": "GET /users/{id}/", "GET /nothing": "unmatched",
	})

	stripped := map[string]string{"GET /v1/items/1": "GET /items/{id}", "GET /v1/nothing": "unmatched"}
	p.assertRoutes(t, mountInMux("/v1/", http.StripPrefix("/v1", newChiAPI(p))), stripped)
	p.assertRoutes(t, mountInMux("/v1/", http.StripPrefix("/v1", p.wrap(newMuxAPI(p)))), stripped)
	p.assertRoutes(t, mountInChi("/v1", http.StripPrefix("/v1", p.wrap(newMuxAPI(p)))), stripped)
}

func TestRoute_NoRouter(t *testing.T) {
	r := newRequest("/login", "")
	assertKey(t, keyfuncs.Route(), r, keyfuncs.RouteKey("", ""), 0)
	r.Pattern = "POST /login"
	assertKey(t, keyfuncs.Route(), r, keyfuncs.RouteKey("POST", "/login"), 0)
}

func TestWithRoute(t *testing.T) {
	r := newRequest("/items/1", "")
	r.Pattern = "/other"
	for _, pattern := range []string{"/items/:id", ""} {
		assertKey(t, keyfuncs.Route(), r.WithContext(keyfuncs.WithRoute(r.Context(), pattern)), keyfuncs.RouteKey("POST", pattern), 0)
	}
}

func TestRoute_ReportsHiddenRouterOnce(t *testing.T) {
	mux, router := http.NewServeMux(), chi.NewRouter()
	mux.Handle("/items/{id}", noop)
	router.Handle("/items/{id}", noop)
	for name, tc := range map[string]struct {
		next          http.Handler
		outerPattern  string
		hasWithRoute  bool
		expectedCount int
	}{
		"ServeMux behind middleware": {next: middleware.RequestID(mux), expectedCount: 1},
		"chi behind middleware":      {next: middleware.RequestID(router), expectedCount: 1},
		"below a subtree":            {next: middleware.NoCache(mux), outerPattern: "/", expectedCount: 1},
		"ServeMux":                   {next: mux},
		"chi":                        {next: router},
		"inside a ServeMux":          {next: noop, outerPattern: "/items/{id}"},
		"file server":                {next: noop, outerPattern: "/items/"},
		"WithRoute":                  {next: noop, hasWithRoute: true},
	} {
		var log strings.Builder
		var detector routectx.Detector
		for _, target := range []string{"/items/1", "/items/2", "/unknown"} {
			ctx := &routectx.Context{Context: t.Context(), Next: tc.next}
			if tc.hasWithRoute {
				ctx.Context = keyfuncs.WithRoute(ctx.Context, "")
			}
			r := newRequest(target, "").WithContext(ctx)
			r.Pattern = tc.outerPattern
			_, _ = keyfuncs.Route()(r, client)
			tc.next.ServeHTTP(httptest.NewRecorder(), r)
			detector.Observe(slog.New(slog.NewTextHandler(&log, nil)), ctx, r)
		}
		if strings.Count(log.String(), "keyfuncs.WithRoute") != tc.expectedCount {
			t.Errorf("%s: logged %q", name, &log)
		}
	}
}
