package main

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/manage"
)

type listCmd struct {
	Kind   string `arg:"" optional:"" enum:"all,bans,overrides" default:"all" help:"What to list: bans, overrides or all."`
	Filter string `placeholder:"TEXT" help:"List only the rules whose client, policy or note contains this text."`
	operatorFlags
}

func (*listCmd) Help() string {
	return `With --policy it lists the rules that apply under that policy, which includes those for all policies.

Examples:

  ratelimit list
  ratelimit list bans --policy login --json`
}

type ruleLists struct {
	Bans      []manage.Rule `json:"bans,omitzero"`
	Overrides []manage.Rule `json:"overrides,omitzero"`
}

func (c *listCmd) Run(ctx context.Context, std *streams) error {
	policies, err := c.loadPolicies()
	if err != nil {
		printNote(std, "%v", err) // the list does not depend on the file
	}
	lists, err := runOperation(&c.operatorFlags, std, policies, func(m *manage.Manager) (lists ruleLists, err error) {
		if _, err := m.SelectPolicies(c.Policy); err != nil {
			printNote(std, "%v", err) // a rule can outlive its policy
		}
		if c.Kind != "overrides" {
			lists.Bans, err = c.readRules(ctx, m, manage.BanRule)
		}
		if c.Kind != "bans" && err == nil {
			lists.Overrides, err = c.readRules(ctx, m, manage.OverrideRule)
		}
		return lists, err
	})
	switch {
	case err != nil:
		return err
	case c.JSON:
		return writeJSON(std.out, lists)
	case len(lists.Bans)+len(lists.Overrides) == 0:
		printNote(std, "no rule was found under the prefix %q", c.Prefix)
		return nil
	}

	t := newTable(std.out, "CLIENT", "POLICY", "RULE", "UNTIL", "NOTE")
	for _, rule := range slices.Concat(lists.Bans, lists.Overrides) {
		end, effect := "permanent", rule.FormatEffect()
		if !rule.Until.IsZero() {
			end = rule.Until.UTC().Format(time.RFC3339)
		}
		if rule.Warning != "" {
			effect += " (matches no policy of the file)"
		}
		t.addRow(rule.Key.String(), cmp.Or(rule.Policy, "(all)"), effect, end, rule.Note)
	}
	return t.flush()
}

// readRules never returns nil without an error, so that JSON shows an empty list.
func (c *listCmd) readRules(ctx context.Context, m *manage.Manager, kind manage.RuleKind) ([]manage.Rule, error) {
	page, err := m.ListRules(ctx, kind, ratelimit.Page{Size: math.MaxInt, Filter: c.Filter})
	isOtherPolicy := func(rule manage.Rule) bool { return c.Policy != "" && rule.Policy != "" && rule.Policy != c.Policy }
	return slices.DeleteFunc(append([]manage.Rule{}, page.Items...), isOtherPolicy), err
}
