package ratelimit

import (
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A Decision is the result for one request. Where several policies apply, its numbers are those of the
// policy with the smallest fraction remaining or, on a refusal, with the longest RetryAfter.
type Decision struct {
	Allowed bool
	// Warning reports that the request was allowed, and that a policy has reached its WarnAt.
	Warning bool

	// Limit is the capacity, and Remaining how many more units would be admitted now. An allowed
	// request has a Limit of 0 if nothing counted it: an unlimited tier, a shadow, FailOpen.
	Limit, Remaining int
	// ResetAfter is the time until the counter is fully reset.
	ResetAfter time.Duration
	// RetryAfter is, on a refusal, the time until the same request would be admitted.
	// It is 0 if waiting will not help.
	RetryAfter time.Duration
	// Delay is how long a leaky bucket queues the request.
	Delay time.Duration
	// Window is the duration that the limit refers to; 0 for a concurrency limit.
	Window time.Duration
	// At is when the decision was made, on the clock of Redis.
	At time.Time

	Policy string // the name of the policy that the numbers belong to
	Reason Reason // empty if the request is allowed
	Source Source
}

// A PolicyDecision is one policy's own decision, with the key that it counted.
type PolicyDecision struct {
	Decision
	Key keyfuncs.Key
}

// A Reason is why a request was refused.
type Reason string

// The reasons. The last two are answered with 503, and the others with 429.
const (
	OverLimit   = Reason(engine.OverLimit)   // "over-limit": it will be admitted after RetryAfter
	NeverFits   = Reason(engine.NeverFits)   // "never-fits": its cost exceeds the capacity
	Busy        = Reason(engine.Busy)        // "busy": every concurrency slot is in use
	Banned      = Reason(engine.Banned)      // "banned": by an operator, or by the policy's Ban
	Overloaded  = Reason(engine.Overloaded)  // "overloaded": a policy with Shed is at its limit
	Unavailable = Reason(engine.Unavailable) // "unavailable": Redis failed under FailClosed
)

// A Source is what made a decision.
type Source string

// The sources.
const (
	FromRedis       = Source(engine.FromRedis)       // "redis"
	FromMemory      = Source(engine.FromMemory)      // "memory": this process, by design
	FromFailureMode = Source(engine.FromFailureMode) // "failure-mode": this process, because Redis failed
)

// Test for these with [errors.Is]: they are wrapped together with the cause.
var (
	// ErrUnavailable means that Redis returned an error or no reply, under [FailClosed] or to an operator's call.
	ErrUnavailable = engine.ErrUnavailable
	// ErrUnconfirmed accompanies ErrUnavailable if a change of a ban or an override may have been applied,
	// or if another region did not confirm a change or a reset. It is safe to repeat the call.
	ErrUnconfirmed = rules.ErrUnconfirmed
)

// Status returns the HTTP status for d: 200, 429 or 503.
func (d Decision) Status() int {
	switch {
	case d.Allowed:
		return http.StatusOK
	case engine.Reason(d.Reason).IsServerFault():
		return http.StatusServiceUnavailable
	}
	return http.StatusTooManyRequests
}

func newDecision(source *engine.Decision) (d Decision) {
	d.copyFrom(source)
	return d
}

// copyFrom fills d in place, since it runs for every decision.
func (d *Decision) copyFrom(source *engine.Decision) {
	d.Allowed, d.Warning, d.Limit, d.Remaining = source.Allowed, source.Warning, source.Limit, source.Remaining
	d.ResetAfter, d.RetryAfter, d.Delay, d.Window, d.At = source.ResetAfter, source.RetryAfter, source.Delay, source.Window, source.At()
	d.Policy, d.Reason, d.Source = source.Policy, Reason(source.Reason), Source(source.Source)
}
