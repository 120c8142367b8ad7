package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/manage"
)

type lookupCmd struct {
	clientFlags
	limitFlag
	Tier string `placeholder:"NAME" help:"The client's tier, or default. Without it, usage is shown against each tier."`
}

func (*lookupCmd) Help() string {
	return "It finds every counter whose key contains the client's parts, in any order." + clientHelp + `

Examples:

  ratelimit lookup email:bob@example.com --config policies.yaml
  ratelimit lookup user:42 --policy api --limit "token-bucket 100/1h" --json`
}

func (c *lookupCmd) Run(ctx context.Context, std *streams) error {
	target, err := c.readTarget(std)
	if err != nil {
		return err
	}
	policies, err := c.requirePolicies(&c.operatorFlags)
	if err != nil {
		return err
	}
	lookup, err := runOperation(&c.operatorFlags, std, policies, func(m *manage.Manager) (manage.Lookup, error) {
		return m.Lookup(ctx, manage.LookupRequest{Target: target, Tier: c.Tier})
	})
	if err != nil {
		return err
	}
	for _, warning := range lookup.Warnings {
		printNote(std, "%s", warning)
	}
	if !slices.ContainsFunc(lookup.Statuses, func(s manage.Status) bool { return s.Used > 0 || s.Ban != nil }) {
		printNote(std, "no usage was found; if that is unexpected, check --prefix, and the policy's name and limit")
	}
	if c.JSON {
		return writeJSON(std.out, lookup)
	}

	t := newTable(std.out, "POLICY", "COUNTS BY", "KEY", "LIMIT", "USED", "REMAINING", "RESET IN", "NEXT REQUEST", "RULES")
	for _, s := range lookup.Statuses {
		if c.Limit != (algorithms.Limit{}) {
			s.CountsBy = "" // --limit does not describe the policy's key
		}
		addStatusRows(t, s)
	}
	return t.flush()
}

// addStatusRows adds one row or, if the client's tier is unknown, one for each tier.
func addStatusRows(t *table, s manage.Status) {
	var rules []string
	for _, rule := range s.ListRules() {
		rules = append(rules, rule.Key.String()+": "+rule.String())
	}
	addRow := func(cells ...string) {
		t.addRow(slices.Concat([]string{s.Policy, s.CountsBy, cmp.Or(s.Key.String(), "(no counter)")}, cells, []string{strings.Join(rules, "; ")})...)
	}
	addDecision := func(v *manage.Decision, used int, condition string) {
		remaining := strconv.Itoa(v.Remaining)
		if v.EffectiveLimit == algorithms.Unlimited() {
			remaining = ""
		}
		addRow(v.EffectiveLimit.String(), strconv.Itoa(used), remaining, formatSeconds(v.ResetAfter), condition+formatDecision(v))
	}
	switch {
	case s.Decision != nil:
		addDecision(s.Decision, s.Used, "")
	case s.Key.IsZero():
		addRow("", "", "", "", "")
	case s.HasLimitFunc:
		addRow("(set per request)", strconv.Itoa(s.Used), "", "", "")
	}
	for _, tier := range s.Tiers {
		addDecision(&tier.Decision, tier.Used, fmt.Sprintf("if tier is %s: ", cmp.Or(tier.Tier, "unlisted")))
	}
}

// formatSeconds rounds up to a whole second. It returns "" for 0.
func formatSeconds(seconds float64) string {
	if seconds <= 0 {
		return ""
	}
	return (time.Duration(seconds*float64(time.Second)) + time.Second - 1).Truncate(time.Second).String()
}

func formatDecision(v *manage.Decision) string {
	switch {
	case v.Allowed:
		return "allowed"
	case v.Shadow:
		return fmt.Sprintf("allowed (shadow: %s)", v.Reason)
	case v.RetryAfter > 0:
		return fmt.Sprintf("%s for %s", v.Reason, formatSeconds(v.RetryAfter))
	}
	return string(v.Reason)
}
