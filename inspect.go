package ratelimit

import (
	"context"
	"iter"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A ClientStatus is one client's status under one policy.
type ClientStatus struct {
	// Decision reports whether the claim would be allowed. The claim is not subtracted from Remaining.
	Decision
	// Used is the units in use. A settled overrun can put it above the limit.
	Used int
	// EffectiveLimit is the limit for this client, after its tier and any override.
	EffectiveLimit algorithms.Limit
	Override       *Override // nil if there is none
	Ban            *Ban      // nil if there is none
}

// Inspect returns a client's status, and consumes nothing. It waits for Redis no longer than a decision.
func (l *Limiter) Inspect(ctx context.Context, claim Claim) (ClientStatus, error) {
	statuses, err := l.InspectAll(ctx, claim)
	if err != nil {
		return ClientStatus{}, err
	}
	return statuses[0], nil
}

// InspectAll is [Limiter.Inspect] for any number of independent claims, 64 to a batch.
func (l *Limiter) InspectAll(ctx context.Context, claims ...Claim) ([]ClientStatus, error) {
	converted := make([]engine.Claim, len(claims))
	for i := range claims {
		if err := claims[i].copyToEngine(&converted[i]); err != nil {
			return nil, err
		}
		if err := converted[i].ValidateCost(); err != nil {
			return nil, err
		}
	}
	found, err := l.engine.Inspect(ctx, converted)
	if err != nil {
		return nil, err
	}
	statuses := make([]ClientStatus, len(found))
	for i, s := range found {
		statuses[i] = ClientStatus{
			Decision: newDecision(&s.Decision), Used: int(s.Used), EffectiveLimit: s.EffectiveLimit,
			Override: convertOptional(s.Override, newOverride), Ban: convertOptional(s.Ban, newBan),
		}
	}
	return statuses, nil
}

// A Usage is one counter that has units in use. The counter does not store the client's limit.
type Usage struct {
	Policy string
	Key    keyfuncs.Key
	Used   int
	// Window and ResetAfter are those of a [Decision]. A client has one counter for each algorithm and window.
	Window, ResetAfter time.Duration
	Override           *Override // nil if none matches Key
}

// ListUsage yields the policy's counters whose key contains every part of part, in no order. The zero
// Key matches every key, and the zero Policy every policy; an active automatic ban is then also yielded,
// with Used 0. The sequence ends after an error.
//
// It scans all of Redis in bounded memory, in pages between which decisions continue. As with SCAN, a counter
// can be yielded twice if Redis shrinks its table meanwhile.
func (l *Limiter) ListUsage(ctx context.Context, p Policy, part keyfuncs.Key) iter.Seq2[Usage, error] {
	return func(yield func(Usage, error) bool) {
		for u, err := range l.engine.ListUsage(ctx, p.Name, part) {
			usage := Usage{
				Policy: u.Policy, Key: u.Key, Used: int(u.Used), Window: u.Window, ResetAfter: u.ResetAfter,
				Override: convertOptional(u.Override, newOverride),
			}
			if !yield(usage, err) {
				return
			}
		}
	}
}

// Reset deletes a client's counters of a policy, in every tier. Other instances notice within a second.
// A ban stays until [Limiter.Unban]. For a policy with a LimitFunc, Reset scans as [Limiter.ResetMatching] does.
func (l *Limiter) Reset(ctx context.Context, p Policy, key keyfuncs.Key) error {
	policy := p.toMiddleware()
	if err := policy.Validate(); err != nil {
		return err
	}
	if p.LimitFunc == nil {
		return l.engine.Reset(ctx, &policy.Policy, key)
	}
	_, err := l.engine.ResetMatching(ctx, &policy.Policy, key, true)
	return err
}

// ResetMatching deletes the policy's counters whose key contains every part of part, such as an account's
// failed logins from every IP address. It scans all of Redis. part must not be zero. resetCount is
// also valid with an error.
func (l *Limiter) ResetMatching(ctx context.Context, p Policy, part keyfuncs.Key) (resetCount int, err error) {
	policy := p.toMiddleware()
	if err := policy.Validate(); err != nil {
		return 0, err
	}
	return l.engine.ResetMatching(ctx, &policy.Policy, part, false)
}
