package ratelimit

import (
	"context"
	"net/http"
	"net/netip"

	"github.com/ratelimit/ratelimit/middleware"
)

// Enforce returns middleware that charges a request to all the policies or to none, in one round
// trip. It panics if a policy is invalid, so that the error shows at start-up.
//
// Nested calls are separate decisions, but a policy is charged once for a request, however often
// it is mounted on the way.
func (l *Limiter) Enforce(policies ...Policy) func(http.Handler) http.Handler {
	return l.mustWrap(policies, nil)
}

// A Selection is what applies to one request under [Limiter.EnforceSelected].
type Selection struct {
	// Indexes selects at most 64 distinct policies. With none, the request passes uncounted.
	Indexes []int
	// ClientIP, if valid, replaces Options.ClientIP, also for nested middleware.
	ClientIP netip.Addr
}

// EnforceSelected is [Limiter.Enforce] for any number of policies, among which selectPolicies chooses for
// each request. Its error stops the request with 500, or with the status of a *keyfuncs.StatusError.
func (l *Limiter) EnforceSelected(all []Policy, selectPolicies func(*http.Request) (Selection, error)) func(http.Handler) http.Handler {
	if selectPolicies == nil {
		panic("ratelimit: EnforceSelected: selectPolicies is nil")
	}
	return l.mustWrap(all, func(r *http.Request) ([]int, netip.Addr, error) {
		selection, err := selectPolicies(r)
		return selection.Indexes, selection.ClientIP, err
	})
}

func (l *Limiter) mustWrap(policies []Policy, selector middleware.Selector) func(http.Handler) http.Handler {
	enforcer, err := l.newEnforcer(policies, selector)
	if err != nil {
		panic(err)
	}
	return enforcer.Wrap
}

func (l *Limiter) newEnforcer(policies []Policy, selector middleware.Selector) (*middleware.Enforcer, error) {
	converted := make([]middleware.Policy, len(policies))
	for i := range policies {
		converted[i] = policies[i].toMiddleware()
	}
	return middleware.NewEnforcer(l.httpConfig, converted, selector)
}

// An Enforcer is [Limiter.Enforce] in two steps, for frameworks that own the handler chain.
type Enforcer struct{ enforcer *middleware.Enforcer }

// NewEnforcer returns an Enforcer of the policies, or the error with which Enforce would panic.
func (l *Limiter) NewEnforcer(policies ...Policy) (*Enforcer, error) {
	enforcer, err := l.newEnforcer(policies, nil)
	if err != nil {
		return nil, err
	}
	return &Enforcer{enforcer}, nil
}

// Admit decides r, waits out its delay, and sets the headers of w. If allowed is false, it has
// written the response. Otherwise pass next to the handler in place of r. In both cases
// [FromContext] reads the decision from next's context.
//
// Call finish when the handler is done, with the response's status, to apply RefundIf and release
// concurrency slots. A status of 0, as after a panic, refunds nothing. Only the first call has an
// effect, so an adapter can also defer finish(0). It is never nil.
func (e *Enforcer) Admit(w http.ResponseWriter, r *http.Request) (next *http.Request, finish func(status int), allowed bool) {
	return e.enforcer.Admit(w, r)
}

// FromContext returns, in a handler behind [Limiter.Enforce], the decision of its request.
func FromContext(ctx context.Context) (Decision, bool) {
	decision, found := middleware.FromContext(ctx)
	return newDecision(&decision), found
}

// DecisionsFromContext returns, in a handler behind [Limiter.Enforce], the decision of each policy that
// applied to its request, in the order in which they are mounted. It omits shadows.
func DecisionsFromContext(ctx context.Context) []PolicyDecision {
	var decisions []PolicyDecision
	for _, d := range middleware.DecisionsFromContext(ctx) {
		decisions = append(decisions, PolicyDecision{newDecision(&d.Decision), d.Key})
	}
	return decisions
}

// Settle replaces, in a handler behind [Limiter.Enforce], what one policy charged the request
// with its real cost, as [Reservation.Settle] does. RefundIf does not apply to a settled cost.
// For a request that was skipped or exempt, Settle does nothing.
func Settle(ctx context.Context, policy string, cost int) error {
	return middleware.Settle(ctx, policy, cost)
}

// SetRefund lets a handler decide whether the policies that have RefundIf refund the request, whatever
// the status: for gRPC, or a login form that answers 200 either way. The last call counts.
func SetRefund(ctx context.Context, refund bool) { middleware.SetRefund(ctx, refund) }
