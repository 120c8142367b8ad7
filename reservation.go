package ratelimit

import (
	"context"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/engine"
)

// A Reservation is a decision whose charges can still be changed.
type Reservation struct {
	Decision
	charges *engine.Charges // nil if nothing was admitted or charged
}

// Reserve is [Limiter.Check] for work that takes time: its cost can be settled, and it can hold
// concurrency slots until [Reservation.Release]. It also enters a leaky bucket's queue; the caller
// then waits for the decision's Delay.
//
// The reservation is never nil, so its Release can be deferred before the error is checked.
func (l *Limiter) Reserve(ctx context.Context, claims ...Claim) (*Reservation, error) {
	var r Reservation // on the caller's stack, since this function is inlined
	return &r, l.reserve(ctx, claims, &r)
}

func (l *Limiter) reserve(ctx context.Context, claims []Claim, r *Reservation) (err error) {
	evaluation := l.engine.NewEvaluation(engine.DecideOptions{MaxDelay: counter.NoMaxDelay, CountsViolations: true, AllowsLeases: true})
	defer evaluation.Release()
	if err := appendRequestClaims(evaluation, claims, false); err != nil {
		return err
	}
	if r.charges, err = evaluation.Reserve(ctx); engine.HasDecision(err) {
		r.copyFrom(&evaluation.Decision)
	}
	return err
}

// Wait blocks until all the claims are admitted and their delay has elapsed, so that a fleet stays
// within a third party's limit. Waiters of one instance with the same policies and keys proceed in FIFO
// order. A timed ban pauses them until it ends. Their refusals count toward no ban.
//
// Wait returns a [context.DeadlineExceeded] at once if the context's deadline cannot be met, given the
// waiters ahead on this instance. It also returns an error if waiting cannot help. The reservation is
// never nil, and needs a Release only for concurrency slots.
func (l *Limiter) Wait(ctx context.Context, claims ...Claim) (*Reservation, error) {
	evaluation := l.engine.NewEvaluation(engine.DecideOptions{AllowsLeases: true})
	defer evaluation.Release()
	if err := appendRequestClaims(evaluation, claims, false); err != nil {
		return new(Reservation), err
	}
	decision, charges, err := evaluation.Wait(ctx)
	return &Reservation{newDecision(&decision), charges}, err
}

// Settle replaces what one policy charged with the real cost, which may be 0. It takes effect once,
// whether or not the request was cancelled.
//
// The unused part is refunded, unless its window has ended. An overrun is charged even past the
// limit: a bucket carries it until it has refilled, and a window to its end.
//
// The error is that of an invalid call or, under [FailClosed], [ErrUnavailable].
func (r *Reservation) Settle(policy string, cost int) error {
	if r.charges == nil {
		return engine.ValidateSettledCost(policy, cost)
	}
	return r.charges.Settle(policy, cost)
}

// Release releases the concurrency slots, which are held until then. Other charges stay.
// It may be called more than once.
func (r *Reservation) Release() {
	if r.charges != nil {
		r.charges.ReleaseLeases()
	}
}
