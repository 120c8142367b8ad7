package manage

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/keyinfo"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A RuleKind says whether a rule is a ban or an override.
type RuleKind string

// The kinds of rule.
const (
	BanRule      RuleKind = "ban"
	OverrideRule RuleKind = "override"
)

// A Rule is a ban or an override. Its JSON is a superset of that of either.
type Rule struct {
	Kind      RuleKind         `json:"kind"`
	Policy    string           `json:"policy,omitempty"`
	Key       keyfuncs.Key     `json:"key"`
	Limit     algorithms.Limit `json:"limit,omitzero"`
	Tier      string           `json:"tier,omitempty"`
	Until     time.Time        `json:"until,omitzero"`
	Note      string           `json:"note,omitempty"`
	Automatic bool             `json:"automatic,omitzero"`
	// Warning says, in a list, why the rule matches no request.
	Warning string `json:"warning,omitempty"`
}

func convertBan(b ratelimit.Ban) Rule {
	return Rule{Kind: BanRule, Policy: b.Policy, Key: b.Key, Until: b.Until, Note: b.Note, Automatic: b.Automatic}
}

func convertOverride(o ratelimit.Override) Rule {
	return Rule{Kind: OverrideRule, Policy: o.Policy, Key: o.Key, Limit: o.Limit, Tier: o.Tier, Until: o.Until, Note: o.Note}
}

func convertRules(bans []ratelimit.Ban, overrides []ratelimit.Override) (rules []Rule) {
	for _, ban := range bans {
		rules = append(rules, convertBan(ban))
	}
	for _, override := range overrides {
		rules = append(rules, convertOverride(override))
	}
	return rules
}

// FormatEffect returns what r does, such as "banned" or "tier pro".
func (r Rule) FormatEffect() string {
	switch {
	case r.Automatic:
		return "banned automatically"
	case r.Kind == BanRule:
		return "banned"
	case r.Tier != "":
		return "tier " + r.Tier
	}
	return r.Limit.String()
}

// String describes r, without its key.
func (r Rule) String() string {
	end := "permanently"
	if !r.Until.IsZero() {
		end = "until " + r.Until.UTC().Format(time.RFC3339)
	}
	text := fmt.Sprintf("%s under %s %s", r.FormatEffect(), formatScope(r.Policy), end)
	if r.Note != "" {
		text += " (" + r.Note + ")"
	}
	return text
}

func (r Rule) hasSameID(other Rule) bool {
	return r.Kind == other.Kind && r.Key == other.Key && r.Policy == other.Policy && r.Automatic == other.Automatic
}

// appendDistinct appends those of additions that rules does not contain.
func appendDistinct(rules []Rule, additions ...Rule) []Rule {
	for _, rule := range additions {
		if !slices.ContainsFunc(rules, rule.hasSameID) {
			rules = append(rules, rule)
		}
	}
	return rules
}

// readRules returns the rules stored for exactly key: under these policy names, or under any.
func (m *Manager) readRules(ctx context.Context, key keyfuncs.Key, policies ...string) ([]Rule, error) {
	bans, overrides, err := m.Limiter.ListRules(ctx, key, policies...)
	return convertRules(bans, overrides), err
}

// canMatch reports whether r can match a request under p, as the middleware derives its key.
// A rule matches the whole key or one part; a ban, or an override that names p, also the client IP.
func (r Rule) canMatch(p ratelimit.Policy) bool {
	if countParts(r.Key) > 1 {
		return keyinfo.CanProduce(p.Key, r.Key)
	}
	_, isIP := r.Key.Prefix()
	return isIP && (r.Kind == BanRule || r.Policy != "") || keyinfo.CanContain(p.Key, r.Key)
}

func countParts(key keyfuncs.Key) int { return len(slices.Collect(key.Parts())) }

// explainMismatch returns why r matches no request under policies, or "" if it can match one.
// isCertain is false if a policy has no Key: it may be used through Limiter.Check, with any key.
func (r Rule) explainMismatch(policies []ratelimit.Policy) (explanation string, isCertain bool) {
	if len(policies) == 0 || r.Automatic || slices.ContainsFunc(policies, r.canMatch) {
		return "", false
	}
	var descriptions []string
	for _, p := range policies {
		descriptions = append(descriptions, fmt.Sprintf("%s counts by %s", p.Name, keyinfo.Describe(p.Key)))
	}
	explanation = fmt.Sprintf("The %s matches no request: %s.", r.Kind, joinFirst(descriptions))
	if countParts(r.Key) > 1 {
		explanation += " Name one part of a policy's key, or all its parts in order."
	}
	if slices.ContainsFunc(policies, func(p ratelimit.Policy) bool { return p.Key == nil }) {
		return explanation + " It applies only if Go code passes this key to the limiter.", false
	}
	return explanation, true
}

// A RulePage is a part of the list of bans or of overrides.
type RulePage struct {
	Items []Rule `json:"items"`
	Next  string `json:"next,omitempty"`
}

// ListRules returns a page of the rules of one kind. With [ratelimit.ErrUnavailable], the page is
// the last known state.
func (m *Manager) ListRules(ctx context.Context, kind RuleKind, page ratelimit.Page) (result RulePage, err error) {
	var bans []ratelimit.Ban
	var overrides []ratelimit.Override
	if kind == BanRule {
		bans, result.Next, err = m.Limiter.Bans(ctx, page)
	} else {
		overrides, result.Next, err = m.Limiter.Overrides(ctx, page)
	}
	result.Items = convertRules(bans, overrides)
	type ruleClass struct {
		policy, keyClass string
		isAutomatic      bool
	}
	warnings := map[ruleClass]string{} // each takes a pass over the policies
	for i, rule := range result.Items {
		class := ruleClass{rule.Policy, keyinfo.Classify(rule.Key), rule.Automatic}
		if _, found := warnings[class]; !found {
			warnings[class] = m.findWarning(rule)
		}
		result.Items[i].Warning = warnings[class]
	}
	return result, err
}

func (m *Manager) findWarning(rule Rule) string {
	policies, err := m.SelectPolicies(rule.Policy)
	if err != nil {
		return fmt.Sprintf("No policy is named %q.", rule.Policy)
	}
	warning, _ := rule.explainMismatch(policies)
	return warning
}
