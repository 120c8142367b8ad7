package middleware

import (
	"context"
	"iter"
	"net/http"
	"net/netip"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/routectx"
)

// A requestState is one request inside one Enforcer. It is also that request's context, and holds
// its copy of the request, so that one allocation serves for all.
type requestState struct {
	routectx.Context // the incoming context, and the router for keyfuncs.Route

	request  http.Request
	original *http.Request
	enforcer *Enforcer
	outer    *requestState // of the nearest enclosing Enforcer that has decided

	selectedClientIP netip.Addr // from this or an enclosing Selector
	policies         []*mountedPolicy
	firstPolicies    [4]*mountedPolicy // backs those of a Selector
	extraction       extraction

	isDecided     bool
	decision      engine.Decision   // merged
	decisions     []policyDecision  // without shadows
	firstDecision [1]policyDecision // backs decisions, which saves most requests an allocation
	charges       engine.Charges

	recorder       *statusRecorder
	refundOverride atomic.Pointer[bool] // from SetRefund
	// hasStatusInTrailers is read from the request before the handler runs, which may rewrite its headers.
	hasStatusInTrailers bool
}

type policyDecision struct {
	engine.PolicyDecision
	headerSuffix string
}

type requestStateKey struct{}

func newRequestState(enforcer *Enforcer, r *http.Request, router http.Handler) *requestState {
	s := &requestState{original: r, enforcer: enforcer}
	s.Context.Context, s.Next = r.Context(), router
	if enclosing, ok := r.Context().Value(requestStateKey{}).(*requestState); ok {
		s.outer, s.selectedClientIP = enclosing.findDecided(), enclosing.selectedClientIP
	}
	s.request = *r.WithContext(s)
	return s
}

func (s *requestState) Value(key any) any {
	if key == (requestStateKey{}) {
		return s
	}
	return s.Context.Value(key)
}

// findDecided returns s or the nearest enclosing state that has a decision, or nil.
func (s *requestState) findDecided() *requestState {
	if s.isDecided {
		return s
	}
	return s.outer
}

// decidedStates yields the states of ctx's request that have a decision, innermost first.
func decidedStates(ctx context.Context) iter.Seq[*requestState] {
	return func(yield func(*requestState) bool) {
		if s, ok := ctx.Value(requestStateKey{}).(*requestState); ok {
			for s = s.findDecided(); s != nil && yield(s); {
				s = s.outer
			}
		}
	}
}

func (s *requestState) findPolicy(name string) *mountedPolicy {
	for _, policy := range s.policies {
		if policy.Name == name {
			return policy
		}
	}
	return nil
}

func (s *requestState) recordDecision(evaluation *engine.Evaluation) {
	s.isDecided, s.decision, s.decisions = true, evaluation.Decision, s.firstDecision[:0]
	s.charges.Record(evaluation)
	s.hasStatusInTrailers = s.charges.IsRefundable() && hasStatusInTrailers(&s.request)
	for i := range evaluation.Claims {
		if claim := &evaluation.Claims[i]; !claim.Policy.Shadow {
			decision := engine.PolicyDecision{Decision: *evaluation.DecisionOf(i), Key: claim.Key}
			s.decisions = append(s.decisions, policyDecision{decision, s.findPolicy(claim.Policy.Name).HeaderSuffix})
		}
	}
}

// FromContext returns the merged decision of ctx's request.
func FromContext(ctx context.Context) (decision engine.Decision, found bool) {
	for s := range decidedStates(ctx) {
		if found {
			decision.Merge(&s.decision)
		} else {
			decision, found = s.decision, true
		}
	}
	return decision, found
}

// DecisionsFromContext returns each enforced policy's decision for ctx's request, outermost first.
func DecisionsFromContext(ctx context.Context) (decisions []engine.PolicyDecision) {
	for s := range decidedStates(ctx) {
		own := make([]engine.PolicyDecision, len(s.decisions), len(s.decisions)+len(decisions))
		for i := range s.decisions {
			own[i] = s.decisions[i].PolicyDecision
		}
		decisions = append(own, decisions...)
	}
	return decisions
}
