package manage

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rules"
)

// A BanRequest stores a ban, which replaces any other for its client and policy.
type BanRequest struct {
	Target
	For  string `json:"for"` // a duration; "" for a permanent rule
	Note string `json:"note"`
	// Force stores a rule that matches no request, or that shortens a ban or replaces a permanent one.
	Force  bool `json:"force"`
	DryRun bool `json:"dryRun"`
}

// An OverrideRequest stores an override, which replaces any other for its client and policy.
type OverrideRequest struct {
	BanRequest
	// Exactly one of Limit and Tier is set. Limit may omit the algorithm if Policy is set.
	Limit string `json:"limit"`
	Tier  string `json:"tier"`
	// AllPolicies is required for a Limit without a Policy.
	AllPolicies bool `json:"allPolicies"`
}

func (m *Manager) parseRule(kind RuleKind, request BanRequest) (Rule, []ratelimit.Policy, error) {
	key, policies, err := m.resolveTarget(request.Target)
	rule := Rule{Kind: kind, Key: key, Policy: request.Policy, Note: request.Note}
	if err != nil {
		return rule, nil, err
	}
	if err := rules.ValidateNote(request.Note); err != nil {
		return rule, nil, &FieldError{"note", err}
	}
	rule.Until, err = parseEnd(request.For)
	return rule, policies, err
}

// Ban returns [ErrForceRequired] for a ban that needs request.Force.
func (m *Manager) Ban(ctx context.Context, request BanRequest) (Change, error) {
	rule, policies, err := m.parseRule(BanRule, request)
	if err != nil {
		return Change{}, err
	}
	return m.storeRule(ctx, rule, policies, request, func() error {
		return m.Limiter.Ban(ctx, ratelimit.Ban{Policy: rule.Policy, Key: rule.Key, Until: rule.Until, Note: rule.Note})
	})
}

// Override returns [ErrForceRequired] for an override that needs request.Force.
func (m *Manager) Override(ctx context.Context, request OverrideRequest) (Change, error) {
	rule, policies, err := m.parseRule(OverrideRule, request.BanRequest)
	switch {
	case err != nil:
	case (request.Limit == "") == (request.Tier == ""):
		err = newFieldError("limit", "set either a limit or a tier")
	case request.AllPolicies && request.Policy != "":
		err = errBothScopes
	case request.Limit != "" && request.Policy == "" && !request.AllPolicies:
		err = newFieldError("policy", "%w, since a limit replaces that of each policy", ErrScopeRequired)
	case request.Limit != "":
		rule.Limit, err = parseOverrideLimit(request.Limit, policies)
	case policies != nil:
		err = checkTier(request.Tier, policies)
	}
	if err != nil {
		return Change{}, err
	}
	rule.Tier = request.Tier
	c, err := m.storeRule(ctx, rule, policies, request.BanRequest, func() error {
		return m.Limiter.SetOverride(ctx, ratelimit.Override{
			Policy: rule.Policy, AllPolicies: request.AllPolicies, Key: rule.Key, Limit: rule.Limit, Tier: rule.Tier, Until: rule.Until, Note: rule.Note,
		})
	})
	if err == nil && !request.DryRun {
		m.reportRemaining(ctx, &c, m.searchCounters(ctx, rule.Key, m.Policies, followUpScanTimeout))
	}
	return c, err
}

// parseOverrideLimit takes a missing algorithm from the policy, if there is exactly one.
func parseOverrideLimit(text string, policies []ratelimit.Policy) (algorithms.Limit, error) {
	var base algorithms.Limit
	if len(policies) == 1 {
		base = cmp.Or(listLimits(policies[0])...)
	}
	limit, err := algorithms.ParseLimitLike(text, base)
	if err != nil {
		return limit, &FieldError{"limit", err}
	}
	if policies != nil && !slices.ContainsFunc(policies, func(p ratelimit.Policy) bool { return acceptsLimit(p, limit) }) {
		return limit, newFieldError("limit", "a rate cannot replace a limit on requests in flight, or the reverse")
	}
	return limit, nil
}

// listLimits returns Policy.Limit and the limits of the tiers, except unlimited ones.
func listLimits(p ratelimit.Policy) []algorithms.Limit {
	limits := []algorithms.Limit{p.Limit}
	for _, tier := range slices.Sorted(maps.Keys(p.Tiers)) {
		limits = append(limits, p.Tiers[tier])
	}
	return slices.DeleteFunc(limits, func(limit algorithms.Limit) bool { return limit == algorithms.Unlimited() || limit.Validate() != nil })
}

// acceptsLimit reports whether the limiter applies an override with limit under p.
func acceptsLimit(p ratelimit.Policy, limit algorithms.Limit) bool {
	hasSameKind := func(other algorithms.Limit) bool { return isConcurrencyLimit(other) == isConcurrencyLimit(limit) }
	return limit == algorithms.Unlimited() || hasSameKind(p.Limit) || slices.ContainsFunc(listLimits(p), hasSameKind)
}

// storeRule checks rule against policies and against the rule that it replaces, and calls write.
func (m *Manager) storeRule(ctx context.Context, rule Rule, policies []ratelimit.Policy, request BanRequest, write func() error) (Change, error) {
	c := Change{
		Action: Action(rule.Kind), Key: rule.Key, Policy: rule.Policy,
		Limit: rule.Limit, Tier: rule.Tier, Until: rule.Until, Note: rule.Note, DryRun: request.DryRun,
	}
	existing, err := m.readRules(ctx, rule.Key, rule.Policy)
	switch {
	case err == nil:
	case m.HasRuleCache: // the write may still succeed, so check against the last known rules
		page, _ := m.ListRules(ctx, rule.Kind, ratelimit.Page{Filter: rule.Key.String(), Size: maxListedCounters})
		existing = page.Items
	case !request.Force || request.DryRun:
		return Change{}, fmt.Errorf("nothing was changed: reading the client's rules: %w", err)
	}
	var forceReasons []string
	if explanation, isCertain := rule.explainMismatch(policies); isCertain {
		forceReasons = append(forceReasons, explanation)
	} else if explanation != "" {
		c.Warnings = append(c.Warnings, explanation)
	} else if policies == nil && rule.Policy != "" {
		c.Warnings = append(c.Warnings, fmt.Sprintf("Without the policy file, nothing checks that a policy is named %q.", rule.Policy))
	}
	if i := slices.IndexFunc(existing, rule.hasSameID); i >= 0 {
		c.Removed = existing[i : i+1]
		if discardsBan(existing[i], rule) {
			forceReasons = append(forceReasons, fmt.Sprintf("It replaces this ban: %s.", existing[i]))
		}
	}

	switch {
	case request.DryRun:
		c.Summary, c.Warnings = fmt.Sprintf("Would store: %s: %s.", rule.Key, rule), append(forceReasons, c.Warnings...)
		if len(c.Removed) > 0 && !discardsBan(c.Removed[0], rule) {
			c.addDetail("Would replace: %s.", c.Removed[0])
		}
		return c, nil
	case len(forceReasons) > 0 && !request.Force:
		return Change{}, fmt.Errorf("%w. %s", ErrForceRequired, strings.Join(forceReasons, " "))
	}
	c.Summary = fmt.Sprintf("%s: %s.", rule.Key, rule)
	for _, replaced := range c.Removed {
		c.addDetail("Replaced: %s.", replaced)
	}
	return c, write()
}

// discardsBan reports whether storing replacement would shorten existing, or lose the note of a
// permanent ban.
func discardsBan(existing, replacement Rule) bool {
	switch {
	case existing.Kind != BanRule:
		return false
	case existing.Until.IsZero():
		return !replacement.Until.IsZero() || existing.Note != "" && existing.Note != replacement.Note
	}
	// Until is derived from Redis's clock for existing, and from this one for replacement.
	return !replacement.Until.IsZero() && existing.Until.Sub(replacement.Until) > time.Minute
}
