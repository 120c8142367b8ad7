// Package routectx tells keyfuncs.Route which handler the middleware wraps, and detects
// configurations in which Route cannot find the router.
package routectx

import (
	"context"
	"log/slog"
	"net/http"
	"sync/atomic"
)

// Context is the context of a request inside one Enforce. The middleware embeds it in its
// per-request state, so that it costs no allocation, and delegates Value to it.
type Context struct {
	context.Context
	// Next is the handler that the middleware wraps, or nil if that is unknown. A router there
	// has not matched the request yet, so Route queries it.
	Next http.Handler

	isUnresolved    bool
	fallbackPattern string
}

type contextKey struct{}

// Value implements context.Context.
func (c *Context) Value(key any) any {
	if key == (contextKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// From returns the innermost Context of ctx, or nil.
func From(ctx context.Context) *Context {
	c, _ := ctx.Value(contextKey{}).(*Context)
	return c
}

// MarkUnresolved records that Route found no router in Next, and fell back on the request's
// Pattern, which is empty or matches a whole subtree.
func (c *Context) MarkUnresolved(pattern string) {
	c.isUnresolved, c.fallbackPattern = true, pattern
}

// MarkResolved undoes MarkUnresolved, for a caller of Route that has found the route by other
// means. c may be nil.
func (c *Context) MarkResolved() {
	if c != nil {
		c.isUnresolved = false
	}
}

// A Detector logs one error if Route cannot find the router. The zero value is ready to use.
type Detector struct {
	hasLogged atomic.Bool
}

// Observe checks a request after its handler has returned, or after its refusal. r is the request
// that the middleware passed to Next, and c its Context.
func (d *Detector) Observe(logger *slog.Logger, c *Context, r *http.Request) {
	// A subtree pattern is the correct route of a file server, so it is reported only if a router
	// further in has replaced it.
	isHidden := c.isUnresolved && (c.fallbackPattern == "" || r.Pattern != c.fallbackPattern)
	if isHidden && !d.hasLogged.Load() && !d.hasLogged.Swap(true) {
		logger.Error("ratelimit: keyfuncs.Route cannot find the router, so its routes share one counter; " +
			"wrap the router directly with Enforce, install Enforce inside the router, or call keyfuncs.WithRoute before Enforce " +
			"(in a policy file, list the routes under match)")
	}
}
