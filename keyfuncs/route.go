package keyfuncs

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"path"
	"reflect"
	"strings"
	"sync"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit/internal/keyspec"
	"github.com/ratelimit/ratelimit/internal/routectx"
)

// Route keys a request by its method and its route's pattern; see [RouteKey].
// A client can only choose among the routes that exist.
//
// It works anywhere in a chi router, inside an http.ServeMux, and where Enforce
// wraps the mux directly. Of nested routers the innermost names the route. chi's
// patterns lose their trailing slash. With another router, use [WithRoute].
// Otherwise the pattern is r.Pattern, and all requests without one share a key;
// the limiter logs one error if Route cannot find the router.
func Route() Func {
	finder := new(routeFinder)
	return attachSpec(keyspec.Spec{Kind: keyspec.Route, Label: "route"}, func(r *http.Request, _ netip.Addr) (Key, error) {
		return RouteKey(r.Method, trimMethod(finder.findPattern(r))), nil
	})
}

type routePatternKey struct{}

// WithRoute returns a context in which [Route] uses pattern, such as
// "/items/:id", in place of querying a router. Call it before Enforce, with a
// router that Route does not know. Pass the route's pattern, never the request's
// path, and "" for a request that matches no route.
func WithRoute(ctx context.Context, pattern string) context.Context {
	return context.WithValue(ctx, routePatternKey{}, pattern)
}

type routeFinder struct {
	mounts sync.Map // from a root chi.Routes to its *mount, because listing routes is slow
}

func (f *routeFinder) findPattern(r *http.Request) string {
	if pattern, ok := r.Context().Value(routePatternKey{}).(string); ok {
		return pattern
	}
	pattern := r.Pattern
	rctx := chi.RouteContext(r.Context())
	if rctx != nil && rctx.Routes != nil {
		switch {
		case len(rctx.RoutePatterns) == 0: // chi has yet to match
			if isOpenEnded(pattern) {
				pattern = findInChi(rctx.Routes, "", getChiMethod(r, rctx), cmp.Or(rctx.RoutePath, getChiPath(r)))
			}
		case strings.HasSuffix(pattern, "/*") && pattern == rctx.RoutePattern():
			pattern = f.findBelowWildcard(r, rctx)
		}
	}
	if !isOpenEnded(pattern) {
		return pattern
	}

	var next http.Handler
	if enforceCtx := routectx.From(r.Context()); enforceCtx != nil {
		next = enforceCtx.Next
		switch next.(type) {
		case *http.ServeMux, chi.Routes:
		default:
			if rctx == nil {
				enforceCtx.MarkUnresolved(pattern)
			}
		}
	}
	for {
		mux, ok := next.(*http.ServeMux)
		if !ok {
			break
		}
		next, pattern = findInServeMux(mux, r)
	}
	if router, ok := next.(chi.Routes); ok && rctx == nil {
		return findInChi(router, "", r.Method, getChiPath(r))
	}
	return pattern
}

// isOpenEnded reports whether a router further in may narrow the pattern.
func isOpenEnded(pattern string) bool {
	return pattern == "" || strings.HasSuffix(pattern, "/") ||
		strings.HasSuffix(pattern, "*") || strings.HasSuffix(pattern, "...}")
}

// trimMethod drops the method that may start a ServeMux pattern.
func trimMethod(pattern string) string {
	if i := strings.IndexAny(pattern, " \t/"); i >= 0 && pattern[i] != '/' {
		return strings.TrimLeft(pattern[i:], " \t")
	}
	return pattern
}

var redirectType = reflect.TypeOf(http.RedirectHandler("/", http.StatusTemporaryRedirect))

func findInServeMux(mux *http.ServeMux, r *http.Request) (http.Handler, string) {
	handler, pattern := mux.Handler(r)
	if r.Method == http.MethodConnect && reflect.TypeOf(handler) == redirectType {
		return handler, "" // here ServeMux returns the client's path in place of a pattern
	}
	return handler, pattern
}

// findBelowWildcard finishes the match if the wildcard that chi last matched is the
// mount point of a sub-router.
func (f *routeFinder) findBelowWildcard(r *http.Request, rctx *chi.Context) string {
	current := f.getMounts(rctx.Routes)
	for _, pattern := range rctx.RoutePatterns {
		if current = current.children[pattern]; current == nil {
			return r.Pattern
		}
	}
	// chi moves the rest of the path from the parameter to RoutePath as it
	// enters the sub-router.
	rest := cmp.Or(rctx.RoutePath, "/")
	if wildcard := rctx.URLParam("*"); wildcard != "" {
		rest = "/" + wildcard
	}
	return findInChi(current.routes, strings.TrimSuffix(r.Pattern, "/*"), getChiMethod(r, rctx), rest)
}

// mount is a chi router and the sub-routers mounted in it, by pattern.
type mount struct {
	routes   chi.Routes
	children map[string]*mount
}

func (f *routeFinder) getMounts(root chi.Routes) *mount {
	cached, ok := f.mounts.Load(root)
	if !ok {
		cached, _ = f.mounts.LoadOrStore(root, listMounts(root))
	}
	mounts, _ := cached.(*mount)
	return mounts
}

func listMounts(routes chi.Routes) *mount {
	m := &mount{routes: routes, children: map[string]*mount{}}
	for _, route := range routes.Routes() {
		if route.SubRoutes != nil {
			m.children[route.Pattern] = listMounts(route.SubRoutes)
		}
	}
	return m
}

var chiContextPool = sync.Pool{New: func() any { return chi.NewRouteContext() }}

// findInChi returns the pattern that routes, mounted at prefix, will match. It
// accounts for GetHead, StripSlashes and CleanPath later in the chain, which route
// further spellings to a handler.
func findInChi(routes chi.Routes, prefix, method, routePath string) string {
	routeCtx, _ := chiContextPool.Get().(*chi.Context)
	defer chiContextPool.Put(routeCtx)
	findPath := func(routePath string) string {
		routeCtx.Reset()
		pattern := routes.Find(routeCtx, method, routePath)
		if pattern == "" && method == http.MethodHead {
			routeCtx.Reset()
			pattern = routes.Find(routeCtx, http.MethodGet, routePath)
		}
		return pattern
	}
	pattern := findPath(routePath)
	if pattern == "" {
		if pattern = findPath(path.Clean(routePath)); pattern == "" {
			return ""
		}
	}
	return cmp.Or(strings.TrimRight(prefix+pattern, "/"), "/")
}

func getChiMethod(r *http.Request, rctx *chi.Context) string {
	return cmp.Or(rctx.RouteMethod, r.Method)
}

func getChiPath(r *http.Request) string { return cmp.Or(r.URL.RawPath, r.URL.Path, "/") }
