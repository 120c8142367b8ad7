package manage

import (
	"context"
	"fmt"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

// Unban removes the operator's and the automatic ban of exactly this client under target.Policy, or
// all its bans without a policy. The policy need not exist, since a rule can outlive it.
func (m *Manager) Unban(ctx context.Context, target Target) (Change, error) {
	matches := func(rule Rule) bool { return target.Policy == "" || rule.Policy == target.Policy }
	return m.removeRules(ctx, UnbanAction, BanRule, target, matches, m.Limiter.Unban)
}

// RemoveOverride removes the override that was stored for exactly this client and policy.
func (m *Manager) RemoveOverride(ctx context.Context, target Target) (Change, error) {
	matches := func(rule Rule) bool { return rule.Policy == target.Policy }
	return m.removeRules(ctx, RemoveOverrideAction, OverrideRule, target, matches, m.Limiter.RemoveOverride)
}

func (m *Manager) removeRules(
	ctx context.Context, action Action, kind RuleKind, target Target,
	matches func(Rule) bool, remove func(ctx context.Context, policy string, key keyfuncs.Key) error,
) (Change, error) {
	key, err := parseClient(target.Client)
	if err != nil {
		return Change{}, err
	}
	existing, err := m.readRules(ctx, key)
	if err != nil {
		return Change{}, err
	}
	c := Change{Action: action, Key: key, Policy: target.Policy}
	for _, rule := range existing {
		switch {
		case rule.Kind != kind:
		case matches(rule):
			c.Removed = append(c.Removed, rule)
			c.addDetail("Removed: %s.", rule)
		default:
			c.RemainingRules = append(c.RemainingRules, rule)
		}
	}
	// An automatic ban may be unlisted, so remove runs even if no rule matched.
	if err := remove(ctx, target.Policy, key); err != nil {
		return c, err
	}
	c.Summary = fmt.Sprintf("Removed %s of %s.", formatCount(len(c.Removed), string(kind)), key)
	if len(c.Removed) == 0 {
		c.Summary = fmt.Sprintf("No %s of %s is listed for %s.", kind, key, formatScope(target.Policy))
	}
	m.reportRemaining(ctx, &c, m.searchCounters(ctx, key, m.Policies, followUpScanTimeout))
	return c, nil
}
