package engine

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

// An Observer has the callbacks of the public Observer. Any of them may be nil.
type Observer struct {
	OnDecision func(context.Context, Event)
	OnCall     func(node string, opCount int, elapsed time.Duration, err error)
	OnBreaker  func(node string, open bool)
}

// An Event has the fields of the public Event, which documents them.
type Event struct {
	Decision              *Decision // valid only during the callback
	Key                   keyfuncs.Key
	Tier                  string
	Cost                  int
	Elapsed               time.Duration
	Shadow, Served, First bool
	RequestReason         Reason
}

// Observers is a copy-on-write list, so reading it takes no lock.
type Observers struct {
	logger      *slog.Logger
	logThrottle rate.Sometimes

	mu   sync.Mutex
	list atomic.Pointer[[]*Observer]
}

// NewObservers returns an empty list that logs its observers' panics to logger.
func NewObservers(logger *slog.Logger) *Observers {
	o := &Observers{logger: logger, logThrottle: rate.Sometimes{Interval: time.Second}}
	o.list.Store(new([]*Observer))
	return o
}

// Add adds observer until remove is called.
func (o *Observers) Add(observer *Observer) (remove func()) {
	o.update(func(list []*Observer) []*Observer { return append(list, observer) })
	return func() {
		o.update(func(list []*Observer) []*Observer {
			return slices.DeleteFunc(list, func(other *Observer) bool { return other == observer })
		})
	}
}

func (o *Observers) load() []*Observer { return *o.list.Load() }

func (o *Observers) update(change func([]*Observer) []*Observer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.list.Store(new(change(slices.Clone(o.load()))))
}

func (o *Observers) callRecovering(callback func()) {
	defer func() {
		if recovered := recover(); recovered != nil {
			o.logThrottle.Do(func() { o.logger.Error("ratelimit: an observer panicked", "panic", recovered) })
		}
	}()
	callback()
}

// NotifyCall reports a round trip to Redis.
func (o *Observers) NotifyCall(node string, opCount int, elapsed time.Duration, err error) {
	for _, observer := range o.load() {
		if observer.OnCall != nil {
			o.callRecovering(func() { observer.OnCall(node, opCount, elapsed, err) })
		}
	}
}

// NotifyBreaker reports that a node's circuit breaker has opened or closed.
func (o *Observers) NotifyBreaker(node string, open bool) {
	for _, observer := range o.load() {
		if observer.OnBreaker != nil {
			o.callRecovering(func() { observer.OnBreaker(node, open) })
		}
	}
}

// notifyObservers sends one event per claim. Under an operator's ban it omits the claims that were not evaluated.
func (v *Evaluation) notifyObservers(ctx context.Context, observers []*Observer, elapsed time.Duration) {
	isFirst, isBanned := true, v.isBannedByOperator()
	for i := range v.Claims {
		claim, o := &v.Claims[i], &v.outcomes[i]
		if isBanned && o.ruleMatch.Ban == nil && o.op == nil {
			continue
		}
		event := Event{
			Decision: &o.decision, Key: claim.Key, Tier: o.tier, Cost: int(o.cost), Elapsed: elapsed,
			Shadow: claim.Policy.Shadow, Served: v.Decision.Allowed, First: isFirst, RequestReason: v.Decision.Reason,
		}
		isFirst = false
		for _, observer := range observers {
			if observer.OnDecision != nil {
				v.engine.observers.callRecovering(func() { observer.OnDecision(ctx, event) })
			}
		}
	}
}
