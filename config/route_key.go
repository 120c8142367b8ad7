package config

import (
	"cmp"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/keyspec"
	"github.com/ratelimit/ratelimit/internal/routectx"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

var errAmbiguousRoute = &keyfuncs.StatusError{
	Status: http.StatusBadRequest,
	Err:    errors.New("the request can be read as more than one route"),
}

// newRouteKeyFunc keys a request by the most specific of one policy's patterns, which m holds.
// If that is a subtree, a router behind the middleware may have a more specific route.
func newRouteKeyFunc(m *matcher) keyfuncs.Func {
	findRouterKey := keyfuncs.Route()
	return keyspec.Attach(keyspec.Get(findRouterKey), keyfuncs.Func(func(r *http.Request, client netip.Addr) (keyfuncs.Key, error) {
		p, r, err := m.findRoute(r)
		if err != nil {
			return keyfuncs.Key{}, err
		}
		if p == nil || p.isSubtree {
			if key, err := findRouterKey(r, client); p == nil || isMoreSpecific(key, r.Method, p) {
				return key, err
			}
			if m.patternCount > 1 { // the policy's patterns distinguish routes without a router
				routectx.From(r.Context()).MarkResolved()
			}
		}
		route := p.host + p.path
		if route == "/" { // to chi that is the home page, whose counter unknown paths must not fill
			route = "/*"
		}
		return keyfuncs.RouteKey(cmp.Or(p.method, strings.ToUpper(r.Method)), route), nil
	}))
}

// isMoreSpecific reports whether a router's key identifies a request better than p does.
func isMoreSpecific(key keyfuncs.Key, method string, p *pattern) bool {
	isRoute := func(route string) bool { return key == keyfuncs.RouteKey(method, route) }
	return !isRoute("") && (len(p.segments) == 0 || !isRoute("/") && !isRoute("/*"))
}

// findRoute returns the most specific pattern for r, or nil, and the request to count. A method
// override is used only if r matches no pattern without it, so that it never selects a fresh
// counter. The request is then a copy with that method, and shares the counter of the real one.
func (m *matcher) findRoute(r *http.Request) (*pattern, *http.Request, error) {
	best, err := m.findMostSpecific(r, m.appendOwnMethods(make([]string, 0, 4), r))
	if best != nil || err != nil {
		return best, r, err
	}
	for _, method := range m.appendOverrides(nil, r) {
		switch p, err := m.findMostSpecific(r, []string{method}); {
		case err != nil:
			return nil, r, err
		case p != nil && best != nil:
			return nil, r, errAmbiguousRoute
		case p != nil:
			best = p
		}
	}
	if best != nil {
		r = r.WithContext(r.Context())
		r.Method = best.method
	}
	return best, r, nil
}

// findMostSpecific returns the pattern that best describes r, or nil. With ".." in the path, a
// client could name one route to this function and another to the server, which is an error.
func (m *matcher) findMostSpecific(r *http.Request, methods []string) (*pattern, error) {
	paths, err := appendPathVariants(make([]string, 0, 1), r.URL)
	var best *pattern
	for _, path := range paths {
		matches := m.appendMatches(make([]*pattern, 0, 16), methods, r.Host, path)
		if len(matches) == 0 {
			continue
		}
		p := slices.MaxFunc(matches, compareSpecificity)
		if best != nil && best != p && strings.Contains(r.URL.Path, "..") {
			return nil, errAmbiguousRoute
		}
		if best == nil || compareSpecificity(p, best) > 0 {
			best = p
		}
	}
	return best, err
}
