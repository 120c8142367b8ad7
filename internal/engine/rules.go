package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

const maxRuleTTL = 100 * 365 * 24 * time.Hour

// PutRule validates and stores a ban or an override until the given time, or permanently if that is zero.
// It converts until to a TTL by now, the caller's clock, which may differ from Redis's.
func (e *Engine) PutRule(ctx context.Context, rule rules.Rule, until, now time.Time) error {
	if rule.Kind == rules.Override {
		if err := validateOverride(&rule); err != nil {
			return fmt.Errorf("ratelimit: the override: %w", err)
		}
	}
	if err := validateRuleID(rule.ID); err != nil {
		return err
	}
	if err := rules.ValidateNote(rule.Note); err != nil {
		return fmt.Errorf("ratelimit: Note: %w", err)
	}
	var ttl time.Duration
	if !until.IsZero() {
		if ttl = min(until.Sub(now), maxRuleTTL); ttl <= 0 {
			return fmt.Errorf("ratelimit: Until: %s has passed", until.Format(time.RFC3339))
		}
	}
	return wrapRedisError(ctx, e.rules.Put(ctx, rule, ttl))
}

func validateOverride(rule *rules.Rule) error {
	hasLimit := rule.Limit != algorithms.Limit{}
	if hasLimit == (rule.Tier != "") {
		return errors.New("set either Limit or Tier")
	}
	if err := rule.Limit.Validate(); hasLimit && err != nil {
		return fmt.Errorf("%s: %w", "Limit", err)
	}
	if err := validateName(rule.Tier); !hasLimit && err != nil {
		return fmt.Errorf("%s: %w", "Tier", err)
	}
	return nil
}

func validateRuleID(id rules.ID) error {
	if id.Key.IsZero() {
		return fmt.Errorf("ratelimit: Key: %w", errZeroKey)
	}
	if err := validateName(id.Policy); err != nil && id.Policy != "" {
		return fmt.Errorf("ratelimit: Policy: %w", err)
	}
	return nil
}

// RemoveOverride removes the override of exactly this policy and key.
func (e *Engine) RemoveOverride(ctx context.Context, policy string, key keyfuncs.Key) error {
	id := rules.ID{Kind: rules.Override, Key: key, Policy: policy}
	if err := validateRuleID(id); err != nil {
		return err
	}
	return wrapRedisError(ctx, e.rules.Remove(ctx, id))
}

// Unban removes the operator's and the automatic ban of this policy and key. With an empty policy it
// removes every listed ban of the key.
func (e *Engine) Unban(ctx context.Context, policy string, key keyfuncs.Key) error {
	ids := []rules.ID{{Kind: rules.Ban, Key: key, Policy: policy}}
	if err := validateRuleID(ids[0]); err != nil {
		return err
	}
	var regionErr error // a region that does not confirm must not keep the ban active in the others
	if policy != "" {
		ids = append(ids, rules.ID{Kind: rules.AutoBanRecord, Key: key, Policy: policy})
	} else {
		stored, err := e.rules.ListForKeyInAllRegions(ctx, key)
		if regionErr = wrapRedisError(ctx, err); err != nil && !errors.Is(err, rules.ErrUnconfirmed) {
			return regionErr
		}
		for _, rule := range stored {
			if rule.Kind != rules.Override && rule.ID != ids[0] {
				ids = append(ids, rule.ID)
			}
		}
	}
	var banCounters []string
	for _, id := range ids {
		if id.Kind == rules.AutoBanRecord {
			banCounters = append(banCounters, string(e.appendKey(nil, key, counter.BanID, id.Policy)))
		}
	}
	deleteErr := e.deleteCounters(ctx, banCounters)
	if deleteErr != nil && !errors.Is(deleteErr, store.ErrRegionUnconfirmed) {
		return deleteErr
	}
	return cmp.Or(wrapRedisError(ctx, e.rules.Remove(ctx, ids...)), deleteErr, regionErr)
}

// GetRules returns the rules stored for exactly key under the named policies, or under any if none is named.
func (e *Engine) GetRules(ctx context.Context, key keyfuncs.Key, policies []string) (stored []*rules.Rule, err error) {
	if err := validateRuleID(rules.ID{Key: key}); err != nil {
		return nil, err
	}
	var ids []rules.ID
	for _, policy := range policies {
		for _, kind := range [...]rules.Kind{rules.Ban, rules.AutoBanRecord, rules.Override} {
			ids = append(ids, rules.ID{Kind: kind, Key: key, Policy: policy})
		}
	}
	if len(ids) == 0 {
		stored, err = e.rules.ListForKey(ctx, key)
	} else {
		stored, err = e.rules.Get(ctx, ids...)
	}
	return stored, wrapRedisError(ctx, err)
}

// ListRules returns one page of rules. With an error the page is this instance's last known state.
func (e *Engine) ListRules(ctx context.Context, options rules.ListOptions) (rules.Page, error) {
	page, err := e.rules.List(ctx, options)
	return page, wrapRedisError(ctx, err)
}
