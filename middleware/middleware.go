// Package middleware implements Limiter.Enforce of the root package. Programs do not import it.
//
// A request passes through Enforcer.admit, which extracts the claims (extract.go), has the engine
// decide them, and writes the headers (headers.go) or the refusal (refusal.go). After the handler,
// finish refunds by the recorded status (status.go) and releases concurrency slots (charges.go).
package middleware

import (
	"context"
	"log/slog"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/headers"
	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/problem"
	"github.com/ratelimit/ratelimit/internal/routectx"
)

// Config is shared by all the Enforcers of one limiter. It must not be copied.
type Config struct {
	Engine   *engine.Engine
	Logger   *slog.Logger
	Headers  headers.Style
	ClientIP func(*http.Request) netip.Addr                             // nil for the connection's address
	Refuse   func(http.ResponseWriter, *http.Request, *engine.Decision) // nil for problem details

	proxyDetector    clientip.ProxyDetector
	routeDetector    routectx.Detector
	logUnknownStatus sync.Once
}

// Wrap returns a handler that passes the admitted requests to next.
func (e *Enforcer) Wrap(next http.Handler) http.Handler {
	if next == nil {
		panic("ratelimit: the handler behind Enforce is nil")
	}
	h := &handler{enforcer: e, next: next, router: next}
	if inner, ok := next.(*handler); ok {
		h.router = inner.router
	}
	return h
}

type handler struct {
	enforcer *Enforcer
	next     http.Handler
	// router is the first handler behind this one that is not of this package. keyfuncs.Route queries it.
	router http.Handler
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	state := newRequestState(h.enforcer, r, h.router)
	status := statusAborted // unless one is recorded
	defer func() { state.finish(status) }()
	if !h.enforcer.admit(w, state) {
		return
	}
	if state.charges.IsRefundable() {
		status = state.serveAndRecordStatus(h.next, w)
	} else { // only RefundIf needs the status, so w is not wrapped
		h.next.ServeHTTP(w, &state.request)
	}
}

// Admit is the first half of the handler that Wrap returns, and finish is the second.
func (e *Enforcer) Admit(w http.ResponseWriter, r *http.Request) (next *http.Request, finish func(status int), allowed bool) {
	state := newRequestState(e, r, nil)
	var once sync.Once
	finish = func(status int) { once.Do(func() { state.finish(state.classifyReportedStatus(status)) }) }
	defer func() {
		if !allowed {
			finish(0)
		}
	}()
	return &state.request, finish, e.admit(w, state)
}

// admit decides the request, and waits out its delay. It returns false after writing a response.
func (e *Enforcer) admit(w http.ResponseWriter, state *requestState) bool {
	if err := e.decide(state); err != nil {
		writeError(w, err)
		return false
	}
	if !state.isDecided { // the Selector chose no policy
		return true
	}
	if !state.decision.Allowed {
		state.writeRefusal(w)
		return false
	}
	if delay := state.decision.Delay; delay > 0 && !waitForDelay(state, delay) {
		problem.Write(w, http.StatusServiceUnavailable, "The request ended while it was queued.")
		if !hasDisconnected(state) {
			state.refundQueued(http.StatusServiceUnavailable)
		}
		return false
	}
	state.writeHeaders(w.Header())
	return true
}

// decide records the request's decision and charges in state, unless no policy is selected.
func (e *Enforcer) decide(state *requestState) error {
	eng := e.config.Engine
	if err := e.selectPolicies(state); err != nil || len(state.policies) == 0 {
		return err
	}
	if eng.IsClosed() {
		eng.LogThrottled("a request arrived after Close, so Redis no longer counts; close the limiter only when the server has stopped")
	}
	evaluation := eng.NewEvaluation(engine.DecideOptions{MaxDelay: counter.NoMaxDelay, CountsViolations: true, AllowsLeases: true})
	defer evaluation.Release()
	evaluation.ClientIP = state.findClientIP()

	ctx := context.WithoutCancel(state) // a client that disconnects is counted like any other
	refusedEarly, err := extractClaims(ctx, state, evaluation)
	if err != nil {
		return err
	}
	if !refusedEarly {
		if err := evaluation.Decide(ctx); !engine.HasDecision(err) {
			return err
		}
	}
	state.recordDecision(evaluation)
	return nil
}

// waitForDelay reports whether ctx is still active after delay.
func waitForDelay(ctx context.Context, delay time.Duration) bool {
	select {
	case <-time.After(delay):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
