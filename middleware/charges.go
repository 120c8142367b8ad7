package middleware

import (
	"cmp"
	"context"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/requestbody"
)

// finish runs once, when the request is over. status is the response's, statusUnknown or statusAborted.
func (s *requestState) finish(status int) {
	// The server removes an upload's temporary files through MultipartForm, and access logs read Pattern.
	// Only changes are written, since a timeout handler may be reading the original.
	if s.original.MultipartForm != s.request.MultipartForm {
		s.original.MultipartForm = s.request.MultipartForm
	}
	if s.original.Pattern != s.request.Pattern {
		s.original.Pattern = s.request.Pattern
	}
	config := s.enforcer.config
	config.routeDetector.Observe(config.Logger, &s.Context, &s.request)
	requestbody.Release(&s.request)

	defer s.charges.ReleaseLeases() // even if RefundIf panics
	if s.charges.IsRefundable() && status != statusAborted {
		s.refund(status)
	}
}

// refund refunds the policies with RefundIf and releases the concurrency slots, in one round trip.
func (s *requestState) refund(status int) {
	override := s.refundOverride.Load()
	if override == nil && (status == statusUnknown || s.hasStatusInTrailers) {
		if config := s.enforcer.config; status == statusUnknown {
			config.logUnknownStatus.Do(func() {
				config.Logger.Error("ratelimit: RefundIf was not applied, because the handler wrote no status and the ResponseWriter is a wrapper, "+
					"through which a framework may write one later; write the status in the handler, call SetRefund, or use an Enforcer", "pattern", s.request.Pattern)
			})
		}
		return
	}
	s.charges.Refund(func(charge engine.Charge) bool {
		switch refundIf := s.findPolicy(charge.Policy).RefundIf; {
		case refundIf == nil:
			return charge.Spec.IsConcurrencyLimit()
		case override != nil:
			return *override
		default:
			return refundIf(status)
		}
	})
}

// refundQueued applies RefundIf to a request that the middleware has answered with status while it was
// delayed. Its position in a leaky bucket's queue is not refunded, since later requests keep their delays.
func (s *requestState) refundQueued(status int) {
	s.charges.Refund(func(charge engine.Charge) bool {
		refundIf := s.findPolicy(charge.Policy).RefundIf
		return refundIf != nil && !charge.Spec.Kind().Queues && refundIf(status)
	})
}

// isChargedByOuter reports whether an enclosing Enforcer of the same limiter has charged this request to
// policy. A policy of the same name with another counter is another limit. An outer shadow does not replace
// an enforced policy: it is refunded, or their shared counter would fill twice as fast.
func (s *requestState) isChargedByOuter(policy *mountedPolicy) bool {
	for outer := s.outer; outer != nil; outer = outer.outer {
		switch same := outer.findPolicy(policy.Name); {
		case outer.enforcer.config != s.enforcer.config || same == nil:
		case counter.Spec(same.Limit).ID() != counter.Spec(policy.Limit).ID():
		case same.Shadow && !policy.Shadow:
			outer.charges.Refund(func(charge engine.Charge) bool { return charge.Policy == policy.Name })
		case outer.charges.HasPolicy(policy.Name):
			return true
		}
	}
	return false
}

// Settle replaces the named policy's charge for ctx's request with cost.
func Settle(ctx context.Context, policy string, cost int) error {
	isMounted, err := false, engine.ValidateSettledCost(policy, cost)
	for s := range decidedStates(ctx) { // one name may have several counters
		isMounted = isMounted || s.findPolicy(policy) != nil
		if s.charges.HasPolicy(policy) {
			err = cmp.Or(err, s.charges.Settle(policy, cost))
		}
	}
	if !isMounted {
		return engine.NewNotAppliedError(policy)
	}
	return err
}

// SetRefund replaces the result of every RefundIf for ctx's request.
func SetRefund(ctx context.Context, refund bool) {
	for s := range decidedStates(ctx) {
		s.refundOverride.Store(&refund)
	}
}
