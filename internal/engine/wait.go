package engine

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/internal/waitqueue"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

const (
	// maxRetryDelay lets the head of a queue notice a refund, a reset or an override.
	maxRetryDelay = time.Second
	// It is unknown when a concurrency slot will be released. The head of a queue retries after
	// a quarter of the time that it has been polling, within these bounds.
	minPollDelay, maxPollDelay = time.Millisecond, 50 * time.Millisecond
)

// A counterID names the wait queue of one counter.
type counterID struct {
	policy string
	key    keyfuncs.Key
}

func (c *Claim) counterID() counterID { return counterID{c.Policy.Name, c.Key} }

// A waitCall is one call of Wait.
type waitCall struct {
	engine   *Engine
	claims   []Claim
	waiter   *waitqueue.Waiter[counterID]
	decision Decision // of the last attempt
	charges  *Charges // of the last attempt, or nil
}

// Wait is Reserve that retries until the claims are admitted, and returns once their delay has elapsed.
func (v *Evaluation) Wait(ctx context.Context) (Decision, *Charges, error) {
	w := waitCall{engine: v.engine, claims: v.Claims, waiter: v.engine.waitQueues.NewWaiter()}
	defer w.waiter.Dequeue(0)
	for v.options.dryRun = w.hasEarlierWaiters(); ; v.options.dryRun = false {
		retryDelay, err := w.attempt(ctx, v)
		switch {
		case err != nil:
		case w.decision.Allowed:
			if err = w.waitForDelay(ctx); w.decision.Allowed {
				return w.decision, w.charges, nil
			}
		default:
			err = w.waiter.Wait(ctx, retryDelay)
		}
		if err != nil {
			return w.decision, w.charges, err
		}
	}
}

func (w *waitCall) hasEarlierWaiters() bool {
	return slices.ContainsFunc(w.claims, func(claim Claim) bool {
		return !claim.Policy.Shadow && w.engine.waitQueues.HasWaiters(claim.counterID())
	})
}

// waitForDelay waits out a leaky bucket's delay. It cancels the reservation if ctx ends, or if a ban
// has begun meanwhile. The position in the bucket's queue is not refunded: later callers keep
// their delays, so the next caller would get the same delay as the last.
func (w *waitCall) waitForDelay(ctx context.Context) (err error) {
	if w.decision.Delay <= 0 {
		return nil
	}
	select {
	case <-time.After(w.decision.Delay):
		if !w.isBanned() {
			return nil
		}
	case <-ctx.Done():
		err = ctx.Err()
	}
	w.decision.Allowed = false
	w.charges.Refund(func(charge Charge) bool { return !charge.Spec.Kind().Queues })
	return err
}

func (w *waitCall) isBanned() bool {
	return slices.ContainsFunc(w.claims, func(claim Claim) bool {
		return !claim.Policy.Shadow && w.engine.rules.Find(rules.Query{Policy: claim.Policy.Name, Key: claim.Key}).Ban != nil
	})
}

// attempt reserves the claims, or only reads their counters in a dry run. Unless it returns an error
// or admits, the waiter is then in a queue, at whose head it should retry after retryDelay.
func (w *waitCall) attempt(ctx context.Context, v *Evaluation) (retryDelay time.Duration, err error) {
	v.options.MaxDelay, v.waited = counter.NoMaxDelay, 0
	if deadline, ok := ctx.Deadline(); ok {
		v.options.MaxDelay = max(time.Until(deadline), 0)
	}
	d := &w.decision
	if w.charges, err = v.Reserve(ctx); HasDecision(err) {
		*d = v.Decision
	} else {
		*d = Decision{}
	}
	switch {
	case err != nil:
		return 0, err
	case d.Allowed && !v.options.dryRun:
		w.dequeue(v)
		return 0, nil
	case !d.Allowed && d.RetryAfter == 0:
		return 0, fmt.Errorf("ratelimit: policy %q: waiting will not help (%s)", d.Policy, d.Reason)
	}
	d.Allowed = false
	v.options.hidesRefusal = v.options.hidesRefusal || !v.options.dryRun // observers see one refusal per call
	if w.charges != nil {
		w.charges.Refund(func(Charge) bool { return true }) // a shadow counts only the last attempt
	}
	return w.enqueue(v)
}

// dequeue leaves the queue, and wakes as many waiters as the counter has capacity for.
func (w *waitCall) dequeue(v *Evaluation) {
	for i := range v.Claims {
		if w.waiter.IsQueuedFor(v.Claims[i].counterID()) {
			w.waiter.Dequeue(v.outcomes[i].availableUnits())
		}
	}
}

// enqueue puts the waiter in the queue of the counter with the longest estimated wait.
func (w *waitCall) enqueue(v *Evaluation) (retryDelay time.Duration, err error) {
	slowestIndex, longestWait := -1, time.Duration(0)
	for i := range v.Claims {
		id, o := v.Claims[i].counterID(), &v.outcomes[i]
		if v.Claims[i].Policy.Shadow || o.decision.Allowed && (!v.options.dryRun || w.engine.waitQueues.TryBypass(id, o.cost, o.availableUnits())) {
			continue
		}
		if wait := o.estimateWait(w.waiter.UnitsAhead(id)); slowestIndex < 0 || wait > longestWait {
			slowestIndex, longestWait = i, wait
		}
	}
	if slowestIndex < 0 { // the queues have emptied
		return 0, nil
	}

	// Others may have enqueued meanwhile, so only the count that Enqueue returns is exact.
	claim, o := &v.Claims[slowestIndex], &v.outcomes[slowestIndex]
	wait := o.estimateWait(w.waiter.Enqueue(claim.counterID(), o.cost))
	if maxDelay := v.options.MaxDelay; maxDelay != counter.NoMaxDelay && wait > maxDelay {
		return 0, fmt.Errorf("ratelimit: policy %q: a wait of %v would exceed the deadline: %w", claim.Policy.Name, wait, context.DeadlineExceeded)
	}
	if o.waitsForSlot() {
		return min(max(w.waiter.SinceWoken()/4, minPollDelay), maxPollDelay), nil
	}
	return min(o.decision.RetryAfter, maxRetryDelay), nil
}

// availableUnits returns what an allowed claim's counter has left: unbounded if it is unlimited or failed open.
func (o *outcome) availableUnits() int64 {
	if o.decision.Limit == 0 {
		return math.MaxInt64
	}
	return int64(o.decision.Remaining)
}

func (o *outcome) waitsForSlot() bool {
	return o.spec.IsConcurrencyLimit() && o.decision.Reason != Banned
}

// estimateWait returns the minimum time until the claim proceeds, if unitsAhead are admitted before it.
func (o *outcome) estimateWait(unitsAhead int64) time.Duration {
	d := &o.decision
	wait := d.RetryAfter
	switch {
	case o.waitsForSlot():
		return 0
	case d.Limit == 0 || d.Reason == Banned:
		return wait
	case o.spec.Kind().Queues:
		wait = max(wait, d.ResetAfter)
	default:
		unitsAhead = max(unitsAhead-max(int64(d.Remaining)-o.cost+1, 0), 0)
	}
	return wait + o.spec.DurationToAdmit(unitsAhead)
}
