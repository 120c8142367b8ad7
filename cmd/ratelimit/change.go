package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/manage"
)

var errRuleNotFound = errors.New("nothing to remove")

// applyChange runs apply on the client, and prints its result.
func (f *clientFlags) applyChange(std *streams, policies []ratelimit.Policy, apply func(*manage.Manager, manage.Target) (manage.Change, error)) error {
	target, err := f.readTarget(std)
	if err != nil {
		return err
	}
	change, err := runOperation(&f.operatorFlags, std, policies, func(m *manage.Manager) (manage.Change, error) { return apply(m, target) })
	if err != nil {
		return err
	}
	for _, warning := range change.Warnings {
		printNote(std, "%s", warning)
	}
	if len(change.FullCounters) > 0 && change.Action != manage.ResetAction {
		printNote(std, "ratelimit reset erases a full counter")
	}
	if isRemoval := change.Action == manage.UnbanAction || change.Action == manage.RemoveOverrideAction; isRemoval && len(change.Removed) == 0 {
		for _, detail := range change.Details {
			printNote(std, "%s", detail)
		}
		if change.Action == manage.RemoveOverrideAction && f.Policy == "" {
			printNote(std, "an override that was set with --policy is removed with the same --policy")
		}
		return fmt.Errorf("%w. %s", errRuleNotFound, change.Summary)
	}
	if f.JSON {
		return writeJSON(std.out, change)
	}
	for _, line := range append([]string{change.Summary}, change.Details...) {
		if _, err := fmt.Fprintln(std.out, escapeLine(line)); err != nil {
			return err
		}
	}
	return nil
}

// changeRule is applyChange for bans and overrides, which need no policy file.
func (f *clientFlags) changeRule(std *streams, apply func(*manage.Manager, manage.Target) (manage.Change, error)) error {
	policies, err := f.loadPolicies()
	if err != nil {
		return err
	}
	return f.applyChange(std, policies, apply)
}

type resetCmd struct {
	clientFlags
	limitFlag
	AllPolicies bool `help:"Reset under every policy, including long-term quotas. Required without --policy."`
	DryRun      bool `help:"Show what would be erased, and change nothing."`
}

func (*resetCmd) Help() string {
	return "It erases every counter whose key contains the client. Bans remain." + clientHelp + `

Examples:

  ratelimit reset email:bob@example.com --policy login --config policies.yaml
  ratelimit reset user:42 --policy api --limit "token-bucket 100/1h"`
}

func (c *resetCmd) Run(ctx context.Context, std *streams) error {
	policies, err := c.requirePolicies(&c.operatorFlags)
	if err != nil {
		return err
	}
	return c.applyChange(std, policies, func(m *manage.Manager, target manage.Target) (manage.Change, error) {
		return m.Reset(ctx, manage.ResetRequest{Target: target, AllPolicies: c.AllPolicies, DryRun: c.DryRun})
	})
}

// ruleFlags are common to setting a ban and an override.
type ruleFlags struct {
	clientFlags
	For    string `placeholder:"DURATION" help:"How long it lasts, such as 15m or 1d12h. The default is permanent."`
	Note   string `placeholder:"TEXT" help:"The reason, which lists show."`
	Force  bool   `help:"Store it even if it matches no request, or replaces a longer or permanent ban."`
	DryRun bool   `help:"Show what would be stored and replaced, and change nothing."`
}

func (f *ruleFlags) storeRule(std *streams, store func(*manage.Manager, manage.BanRequest) (manage.Change, error)) error {
	return f.changeRule(std, func(m *manage.Manager, target manage.Target) (manage.Change, error) {
		return store(m, manage.BanRequest{Target: target, For: f.For, Note: f.Note, Force: f.Force, DryRun: f.DryRun})
	})
}

type banCmd struct{ ruleFlags }

func (*banCmd) Help() string {
	return "Every instance refuses the client within a second." + clientHelp + `

Examples:

  ratelimit ban 203.0.113.0/24 --for 1d --note "credential stuffing"
  ratelimit ban user:42 --policy api --config policies.yaml`
}

func (c *banCmd) Run(ctx context.Context, std *streams) error {
	return c.storeRule(std, func(m *manage.Manager, request manage.BanRequest) (manage.Change, error) { return m.Ban(ctx, request) })
}

type unbanCmd struct{ clientFlags }

func (*unbanCmd) Help() string {
	return "It removes automatic bans too. Counters keep their usage." + clientHelp + `

Examples:

  ratelimit unban 203.0.113.7
  ratelimit unban user:42 --policy api`
}

func (c *unbanCmd) Run(ctx context.Context, std *streams) error {
	return c.changeRule(std, func(m *manage.Manager, target manage.Target) (manage.Change, error) { return m.Unban(ctx, target) })
}

type overrideCmd struct {
	Set    setOverrideCmd    `cmd:"" help:"Give a client another limit or tier."`
	Remove removeOverrideCmd `cmd:"" help:"Return a client to its usual limit."`
}

type setOverrideCmd struct {
	ruleFlags
	Limit       string `xor:"effect" required:"" placeholder:"TEXT" help:"The limit, such as \"token-bucket 5000/1h\" or unlimited. With --policy and --config, 5000/h keeps the policy's algorithm."`
	Tier        string `xor:"effect" required:"" placeholder:"NAME" help:"One of the policy's tiers."`
	AllPolicies bool   `help:"Replace the limit of every policy. Required for --limit without --policy."`
}

func (*setOverrideCmd) Help() string {
	return "Give either --limit or --tier. Every instance applies it within a second." + clientHelp + `

Examples:

  ratelimit override set user:42 --tier pro --config policies.yaml
  ratelimit override set user:42 --policy api --limit "token-bucket 5000/1h" --for 7d --note migration`
}

func (c *setOverrideCmd) Run(ctx context.Context, std *streams) error {
	return c.storeRule(std, func(m *manage.Manager, request manage.BanRequest) (manage.Change, error) {
		return m.Override(ctx, manage.OverrideRequest{BanRequest: request, Limit: c.Limit, Tier: c.Tier, AllPolicies: c.AllPolicies})
	})
}

type removeOverrideCmd struct{ clientFlags }

func (*removeOverrideCmd) Help() string {
	return "Give the same --policy with which the override was set." + clientHelp + `

Example:

  ratelimit override remove user:42 --policy api`
}

func (c *removeOverrideCmd) Run(ctx context.Context, std *streams) error {
	return c.changeRule(std, func(m *manage.Manager, target manage.Target) (manage.Change, error) {
		return m.RemoveOverride(ctx, target)
	})
}
