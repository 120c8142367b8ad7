package ratelimit

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// An Override gives one client another limit or tier. It applies on every instance within a second.
//
// It matches a policy's whole key or any part of it and, if it names the policy, the request's IP address.
// One that names the policy takes precedence over one for all policies, and then the whole key over a part.
type Override struct {
	Policy string `json:"policy,omitempty"`
	// AllPolicies must be set for a Limit without a Policy, since it replaces the limit of every policy.
	AllPolicies bool         `json:"allPolicies,omitempty"`
	Key         keyfuncs.Key `json:"key"`
	// Exactly one of Limit and Tier is set. algorithms.Unlimited() removes the limit. A rate does
	// not replace a concurrency limit, nor the reverse.
	Limit algorithms.Limit `json:"limit,omitzero"`
	Tier  string           `json:"tier,omitempty"`
	Until time.Time        `json:"until,omitzero"` // zero for permanent
	Note  string           `json:"note,omitempty"`
}

// A Ban refuses every request of one client. It applies on every instance within a second.
//
// An operator's ban matches a policy's whole key, any part of it, or the request's IP address.
// With a keyfuncs.PrefixKey it matches every address in the range.
type Ban struct {
	Policy string       `json:"policy,omitempty"` // empty for all policies
	Key    keyfuncs.Key `json:"key"`
	Until  time.Time    `json:"until,omitzero"` // zero for permanent
	Note   string       `json:"note,omitempty"`
	// Automatic marks, in results, a ban that Policy.Ban caused.
	Automatic bool `json:"automatic,omitempty"`
}

// SetOverride stores o, and replaces any override with the same policy and key.
func (l *Limiter) SetOverride(ctx context.Context, o Override) error {
	switch {
	case o.Policy != "" && o.AllPolicies:
		return errors.New("ratelimit: the override: set either Policy or AllPolicies")
	case o.Policy == "" && !o.AllPolicies && o.Tier == "" && o.Limit.Validate() == nil:
		return fmt.Errorf("ratelimit: the override: Policy is empty, so %q would replace the limit of every policy; name one, or set AllPolicies", o.Limit)
	}
	id := rules.ID{Kind: rules.Override, Key: o.Key, Policy: o.Policy}
	return l.engine.PutRule(ctx, rules.Rule{ID: id, Limit: o.Limit, Tier: o.Tier, Note: o.Note}, o.Until, l.now())
}

// RemoveOverride removes the override with exactly this policy and key, if there is one.
func (l *Limiter) RemoveOverride(ctx context.Context, policy string, key keyfuncs.Key) error {
	return l.engine.RemoveOverride(ctx, policy, key)
}

// Ban stores b, and replaces any operator's ban with the same policy and key.
func (l *Limiter) Ban(ctx context.Context, b Ban) error {
	id := rules.ID{Kind: rules.Ban, Key: b.Key, Policy: b.Policy}
	return l.engine.PutRule(ctx, rules.Rule{ID: id, Note: b.Note}, b.Until, l.now())
}

// Unban removes the operator's and the automatic ban with exactly this policy and key, and restarts
// the client's escalation. With an empty policy it removes every listed ban of the key.
// The client's counters stay until [Limiter.Reset].
func (l *Limiter) Unban(ctx context.Context, policy string, key keyfuncs.Key) error {
	return l.engine.Unban(ctx, policy, key)
}

// ListRules returns the active bans and overrides whose key is exactly key. With policies it reads only
// those, where "" selects the rules for all policies, and its time does not depend on how many rules are stored.
func (l *Limiter) ListRules(ctx context.Context, key keyfuncs.Key, policies ...string) (bans []Ban, overrides []Override, err error) {
	stored, err := l.engine.GetRules(ctx, key, policies)
	for _, rule := range stored {
		if rule.Kind == rules.Override {
			overrides = append(overrides, newOverride(rule))
		} else {
			bans = append(bans, newBan(rule))
		}
	}
	return bans, overrides, err
}

// A Page selects part of a list. The zero Page selects the first 100 entries.
type Page struct {
	After string // the cursor that came with the previous page
	Size  int
	// Filter keeps the entries whose key, policy or note contains it, in any letter case.
	Filter string
}

// Overrides lists the active overrides, ordered by key. The cursor is empty after the last page.
// With [ErrUnavailable] comes the page as this instance last knew it.
func (l *Limiter) Overrides(ctx context.Context, page Page) (list []Override, cursor string, err error) {
	return listRules(ctx, l, page, newOverride, overrideKinds)
}

// Bans lists the active bans, as [Limiter.Overrides] does. At most about 10,000 automatic bans are listed.
func (l *Limiter) Bans(ctx context.Context, page Page) (list []Ban, cursor string, err error) {
	return listRules(ctx, l, page, newBan, banKinds)
}

// CountRules returns how many entries [Limiter.Bans] and [Limiter.Overrides] list under a Page.Filter.
func (l *Limiter) CountRules(ctx context.Context, filter string) (banCount, overrideCount int, err error) {
	bans, banErr := l.engine.ListRules(ctx, rules.ListOptions{Size: 1, Filter: filter, Kinds: banKinds})
	overrides, overrideErr := l.engine.ListRules(ctx, rules.ListOptions{Size: 1, Filter: filter, Kinds: overrideKinds})
	return bans.Total, overrides.Total, cmp.Or(banErr, overrideErr)
}

var overrideKinds, banKinds = []rules.Kind{rules.Override}, []rules.Kind{rules.Ban, rules.AutoBanRecord}

func listRules[T Override | Ban](ctx context.Context, l *Limiter, page Page, convert func(*rules.Rule) T, kinds []rules.Kind) ([]T, string, error) {
	after, err := base64.RawURLEncoding.DecodeString(page.After)
	switch {
	case err != nil:
		return nil, "", errors.New("ratelimit: the page: After: it is not a cursor from an earlier page")
	case page.Size < 0:
		return nil, "", fmt.Errorf("ratelimit: the page: Size: it is negative (%d)", page.Size)
	}
	found, err := l.engine.ListRules(ctx, rules.ListOptions{Cursor: string(after), Size: cmp.Or(page.Size, 100), Filter: page.Filter, Kinds: kinds})
	list := make([]T, len(found.Rules))
	for i, rule := range found.Rules {
		list[i] = convert(rule)
	}
	return list, base64.RawURLEncoding.EncodeToString([]byte(found.NextCursor)), err
}

func (l *Limiter) now() time.Time {
	if l.options.Clock != nil {
		return l.options.Clock()
	}
	return time.Now()
}

func newOverride(rule *rules.Rule) Override {
	return Override{
		Policy: rule.Policy, AllPolicies: rule.Policy == "", Key: rule.Key,
		Limit: rule.Limit, Tier: rule.Tier, Until: getEndTime(rule), Note: rule.Note,
	}
}

func newBan(rule *rules.Rule) Ban {
	return Ban{Policy: rule.Policy, Key: rule.Key, Until: getEndTime(rule), Note: rule.Note, Automatic: rule.Kind == rules.AutoBanRecord}
}

func convertOptional[T Override | Ban](rule *rules.Rule, convert func(*rules.Rule) T) *T {
	if rule == nil {
		return nil
	}
	return new(convert(rule))
}

func getEndTime(rule *rules.Rule) time.Time {
	if rule.EndMillis == 0 {
		return time.Time{}
	}
	return time.UnixMilli(rule.EndMillis)
}
