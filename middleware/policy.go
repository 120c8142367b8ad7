package middleware

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/httptoken"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A Policy is an engine policy with the fields of the public Policy that depend on HTTP.
type Policy struct {
	engine.Policy
	Key          keyfuncs.Func
	Tier         func(*http.Request) (string, error)
	Cost         func(*http.Request) (int, error)
	LimitFunc    func(*http.Request) (algorithms.Limit, error)
	Skip         func(*http.Request) bool
	Exempt       []string
	RefundIf     func(status int) bool
	HeaderSuffix string
}

const maxHeaderSuffixLength = 64

func (p *Policy) getEnginePolicy() *engine.Policy { return &p.Policy }

// Validate returns the first invalid field.
func (p *Policy) Validate() error {
	_, err := p.parse()
	return err
}

// parse validates p, and returns its Exempt as ranges.
func (p *Policy) parse() (exemptRanges []netip.Prefix, err error) {
	if err := p.getEnginePolicy().Validate(); err != nil {
		return nil, err
	}
	if exemptRanges, err = keyfuncs.ParseRanges(p.Exempt...); err != nil {
		return nil, p.FieldError("Exempt", err)
	}
	if suffix := p.HeaderSuffix; len(suffix) > maxHeaderSuffixLength || suffix != "" && !httptoken.IsValid(suffix) {
		return nil, p.FieldError("HeaderSuffix", fmt.Errorf("%q is not a header token of at most %d bytes, such as \"Tokens\"", suffix, maxHeaderSuffixLength))
	}
	return exemptRanges, nil
}

// A mountedPolicy is a valid policy that belongs to an Enforcer.
type mountedPolicy struct {
	Policy
	exemptRanges clientip.RangeSet
	// readsBody is set once a function of the policy has read a body.
	readsBody atomic.Bool
}

// A Selector returns the indexes of the policies that apply to a request and, unless invalid, the client's IP.
type Selector func(*http.Request) (indexes []int, clientIP netip.Addr, err error)

// An Enforcer applies a list of policies to requests.
type Enforcer struct {
	config   *Config
	policies []*mountedPolicy
	selector Selector // nil if every policy applies
}

// NewEnforcer validates the policies. With a nil selector all of them apply to every request.
func NewEnforcer(config *Config, policies []Policy, selector Selector) (*Enforcer, error) {
	switch {
	case selector != nil:
	case len(policies) == 0:
		return nil, errors.New("ratelimit: Enforce needs at least one policy")
	case len(policies) > engine.MaxClaims:
		return nil, engine.ErrTooManyClaims
	}
	e := &Enforcer{config: config, selector: selector}
	names, suffixOwners := map[string]bool{}, map[string]string{}
	for _, policy := range policies {
		exemptRanges, err := policy.parse()
		if err != nil {
			return nil, err
		}
		if names[policy.Name] {
			return nil, policy.FieldError("Name", engine.ErrDuplicateName)
		}
		policy.HeaderSuffix = http.CanonicalHeaderKey(policy.HeaderSuffix)
		if owner := suffixOwners[policy.HeaderSuffix]; owner != "" && policy.HeaderSuffix != "" && selector == nil {
			return nil, policy.FieldError("HeaderSuffix", fmt.Errorf("policy %q also uses %q", owner, policy.HeaderSuffix))
		}
		names[policy.Name], suffixOwners[policy.HeaderSuffix] = true, policy.Name

		if policy.Key == nil {
			policy.Key = keyByIP
		}
		policy.Tiers = maps.Clone(policy.Tiers)
		e.policies = append(e.policies, &mountedPolicy{Policy: policy, exemptRanges: clientip.NewRangeSet(exemptRanges)})
	}
	return e, nil
}

// selectPolicies sets state.policies.
func (e *Enforcer) selectPolicies(state *requestState) error {
	if e.selector == nil {
		state.policies = e.policies
		return nil
	}
	indexes, clientIP, err := e.selector(&state.request)
	if err == nil {
		state.policies, err = e.appendPolicies(state.firstPolicies[:0], indexes)
	}
	if err != nil {
		e.logServerError(err, "selection")
	}
	if clientIP.IsValid() {
		state.selectedClientIP = clientIP.Unmap().WithZone("")
	}
	return err
}

func (e *Enforcer) appendPolicies(policies []*mountedPolicy, indexes []int) ([]*mountedPolicy, error) {
	if len(indexes) > engine.MaxClaims {
		return nil, engine.ErrTooManyClaims
	}
	for i, index := range indexes {
		if index < 0 || index >= len(e.policies) || slices.Contains(indexes[:i], index) {
			return nil, fmt.Errorf("ratelimit: Selection.Indexes: %d is repeated, or out of range for %d policies", index, len(e.policies))
		}
		policies = append(policies, e.policies[index])
	}
	return policies, nil
}

// logServerError logs err unless the client caused it.
func (e *Enforcer) logServerError(err error, policy string) {
	if getErrorStatus(err) >= http.StatusInternalServerError {
		e.config.Engine.LogThrottled("a request could not be counted", "policy", policy, "error", err)
	}
}
