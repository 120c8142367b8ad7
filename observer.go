package ratelimit

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// An Observer receives a limiter's events. Any of its functions may be nil. They are called from
// many goroutines, and must return quickly; a panic in one is logged.
type Observer struct {
	// Decision is called once for each policy of each request.
	Decision func(context.Context, Event)
	// Call is called after each round trip to Redis that carried decisions.
	Call func(Call)
	// Breaker is called when the circuit breaker of a Redis node opens or closes.
	Breaker func(node string, open bool)
}

// An Event is one policy's decision for a request.
type Event struct {
	// Decision is this policy's own. That of a shadow is what it would have decided.
	Decision
	Key    keyfuncs.Key
	Tier   string
	Cost   int
	Shadow bool
	// Served reports whether the request as a whole was admitted. If not, RequestReason is why.
	Served        bool
	RequestReason Reason
	// Took is how long the whole request took to decide.
	Took time.Duration
	// First is set on exactly one event of each request, for observers that count or time requests.
	First bool
}

// A Call is one round trip to Redis.
type Call struct {
	Node string
	Size int // the number of counter operations
	Took time.Duration
	Err  error
}

// Observe adds an observer until stop is called. A limiter without observers spends no time on them.
func (l *Limiter) Observe(o Observer) (stop func()) {
	observer := &engine.Observer{OnBreaker: o.Breaker}
	if o.Decision != nil {
		observer.OnDecision = func(ctx context.Context, e engine.Event) {
			o.Decision(ctx, Event{
				Decision: newDecision(e.Decision), Key: e.Key, Tier: e.Tier, Cost: e.Cost, Shadow: e.Shadow,
				Served: e.Served, RequestReason: Reason(e.RequestReason), Took: e.Elapsed, First: e.First,
			})
		}
	}
	if o.Call != nil {
		observer.OnCall = func(node string, opCount int, elapsed time.Duration, err error) {
			o.Call(Call{Node: node, Size: opCount, Took: elapsed, Err: err})
		}
	}
	return l.observers.Add(observer)
}
