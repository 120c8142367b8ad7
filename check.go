package ratelimit

import (
	"context"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A Claim requests units of a policy outside HTTP. A Key built directly, such as
// keyfuncs.UserKey("42"), names the same counter as the one that the middleware finds.
type Claim struct {
	Policy Policy
	Key    keyfuncs.Key
	Tier   string
	Cost   int // 0 counts as 1
	// Limit, unless zero, is this client's limit, as Policy.LimitFunc returns it over HTTP.
	Limit algorithms.Limit
}

// Allow consumes one unit of the policy, as [Limiter.Check] does.
func (l *Limiter) Allow(ctx context.Context, p Policy, key keyfuncs.Key) (d Decision, err error) {
	evaluation := l.engine.NewEvaluation(engine.DecideOptions{CountsViolations: true})
	defer evaluation.Release()
	claim := evaluation.AppendClaim()
	p.copyToEngine(&claim.Policy)
	claim.Key = key
	if err := claim.Validate(); err != nil {
		return d, err
	}
	err = decide(ctx, evaluation, &d)
	return d, err
}

// Check consumes quota: it charges all the claims or none, in one round trip. To read a counter
// without charging it, use [Limiter.Inspect]. Check never delays, so a leaky bucket admits only
// while its queue is empty.
//
// A refusal is not an error. The error is [ErrUnavailable], the context's, or that of an invalid
// claim, and Allowed is then false.
func (l *Limiter) Check(ctx context.Context, claims ...Claim) (d Decision, err error) {
	evaluation := l.engine.NewEvaluation(engine.DecideOptions{CountsViolations: true})
	defer evaluation.Release()
	if err := appendRequestClaims(evaluation, claims, false); err != nil {
		return d, err
	}
	err = decide(ctx, evaluation, &d)
	return d, err
}

// CheckEach is [Limiter.Check] with each claim's own decision. Claims may share a policy if they differ
// in Key or Limit. They were charged if all decisions, except those of shadows, are Allowed. With
// [ErrUnavailable] the decisions are also returned.
func (l *Limiter) CheckEach(ctx context.Context, claims ...Claim) ([]Decision, error) {
	evaluation := l.engine.NewEvaluation(engine.DecideOptions{CountsViolations: true})
	defer evaluation.Release()
	if err := appendRequestClaims(evaluation, claims, true); err != nil {
		return nil, err
	}
	return collectDecisions(evaluation, evaluation.DecideIfActive(ctx))
}

// Charge records costs that were already incurred. It charges each claim separately, even past its
// limit, and Allowed reports whether the counter is then within the limit. A negative Cost is refunded
// from the current window, and a Cost of 0 only reads the counter. The errors are those of [Limiter.CheckEach].
//
// If an override gives a sliding log to a policy with another algorithm, that log stores no charge
// after the one that exceeds its limit, so that it stays bounded.
func (l *Limiter) Charge(ctx context.Context, claims ...Claim) ([]Decision, error) {
	if len(claims) > engine.MaxClaims {
		return nil, engine.ErrTooManyClaims
	}
	evaluation := l.engine.NewEvaluation(engine.DecideOptions{})
	defer evaluation.Release()
	for i := range claims {
		if err := claims[i].copyToEngine(evaluation.AppendClaim()); err != nil {
			return nil, err
		}
	}
	return collectDecisions(evaluation, evaluation.ForceCharge(ctx))
}

// decide sets d unless the error leaves no decision.
func decide(ctx context.Context, evaluation *engine.Evaluation, d *Decision) error {
	err := evaluation.DecideIfActive(ctx)
	if engine.HasDecision(err) {
		d.copyFrom(&evaluation.Decision)
	}
	return err
}

func collectDecisions(evaluation *engine.Evaluation, err error) ([]Decision, error) {
	if !engine.HasDecision(err) {
		return nil, err
	}
	decisions := make([]Decision, len(evaluation.Claims))
	for i := range decisions {
		decisions[i].copyFrom(evaluation.DecisionOf(i))
	}
	return decisions, err
}

// copyToEngine fills target, and validates all but its cost.
func (c *Claim) copyToEngine(target *engine.Claim) error {
	c.Policy.copyToEngine(&target.Policy)
	target.Key, target.Tier, target.Cost, target.Limit = c.Key, c.Tier, c.Cost, c.Limit
	return target.Validate()
}

// appendRequestClaims appends the claims of one all-or-nothing request.
func appendRequestClaims(evaluation *engine.Evaluation, claims []Claim, allowsSharedPolicy bool) error {
	if len(claims) > engine.MaxClaims {
		return engine.ErrTooManyClaims
	}
	for i := range claims {
		claim := evaluation.AppendClaim()
		if err := claims[i].copyToEngine(claim); err != nil {
			return err
		}
		if err := claim.ValidateCost(); err != nil {
			return err
		}
		for j := range i {
			if claims[j].Policy.Name == claim.Policy.Name && (!allowsSharedPolicy || claims[j].Key == claim.Key && claims[j].Limit == claim.Limit) {
				return claim.Policy.FieldError("Name", engine.ErrDuplicateName)
			}
		}
	}
	return nil
}
