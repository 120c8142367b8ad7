package manage

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/keyinfo"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A LookupRequest asks for the state of every counter whose key contains the client, or is one of its parts.
type LookupRequest struct {
	Target
	// Tier is the client's tier, if the operator knows it.
	Tier string `json:"tier"`
}

// A Lookup is the state of a client.
type Lookup struct {
	Key keyfuncs.Key `json:"key"`
	// Statuses has at least one entry for each policy.
	Statuses []Status `json:"standings"`
	// Rules are the bans and overrides that apply to the client.
	Rules    []Rule   `json:"rules"`
	Warnings []string `json:"warnings,omitempty"`
}

// A Status is the state of one key under one policy.
type Status struct {
	Policy   string `json:"policy"`
	CountsBy string `json:"countsBy"`
	// Key is zero if the policy has no counter for the client, and the client is not one of its keys.
	Key  keyfuncs.Key `json:"key,omitzero"`
	Used int          `json:"used"`
	// Decision is nil unless the limit that applies to Key is known.
	*Decision
	// Tiers holds the decision under each tier, if the client's tier or limit is unknown.
	Tiers []TierDecision `json:"tiers,omitempty"`
	// HasLimitFunc is set if Policy.LimitFunc may give the client a limit other than those in Tiers.
	HasLimitFunc bool  `json:"limitFunc,omitzero"`
	Override     *Rule `json:"override,omitempty"`
	Ban          *Rule `json:"ban,omitempty"`
}

// A Decision is the decision that a request with a cost of 1 would get. Durations are in seconds.
type Decision struct {
	EffectiveLimit algorithms.Limit `json:"inForce"`
	Allowed        bool             `json:"allowed"`
	Reason         ratelimit.Reason `json:"reason,omitempty"`
	Limit          int              `json:"limit"`
	Remaining      int              `json:"remaining"`
	ResetAfter     float64          `json:"resetAfter"`
	RetryAfter     float64          `json:"retryAfter"`
	// Shadow is set if the policy does not enforce the decision.
	Shadow bool `json:"shadow,omitzero"`
}

// A TierDecision is the decision if the client has this tier.
type TierDecision struct {
	Tier string `json:"tier"`
	Used int    `json:"used"`
	Decision
}

// Lookup consumes no quota.
func (m *Manager) Lookup(ctx context.Context, request LookupRequest) (Lookup, error) {
	key, policies, err := m.resolveTarget(request.Target)
	if err == nil {
		err = checkOptionalTier(request.Tier, policies)
	}
	if err != nil {
		return Lookup{}, err
	}
	return m.inspectClient(ctx, key, policies, request.Tier, m.searchCounters(ctx, key, policies, m.SearchTimeout))
}

// inspectClient reads the status of key, and of the keys in found, under policies.
func (m *Manager) inspectClient(ctx context.Context, key keyfuncs.Key, policies []ratelimit.Policy, tier string, found *searchResult) (Lookup, error) {
	bans := m.searchBans(ctx, key)
	var claims []ratelimit.Claim
	for _, p := range policies {
		for _, candidate := range listCandidateKeys(p, key, found, bans) {
			for _, name := range listCandidateTiers(p, tier) {
				claims = append(claims, ratelimit.Claim{Policy: p, Key: candidate, Tier: name})
			}
		}
	}
	results, err := m.Limiter.InspectAll(ctx, claims...)
	if err != nil {
		return Lookup{}, err
	}

	lookup := Lookup{Key: key, Warnings: found.listWarnings()}
	for _, p := range policies {
		tiers := listCandidateTiers(p, tier)
		var statuses []Status
		for ; len(claims) > 0 && claims[0].Policy.Name == p.Name; claims, results = claims[len(tiers):], results[len(tiers):] {
			id := counterID{p.Name, claims[0].Key}
			status := newStatus(p, id.key, tiers, results[:len(tiers)], found.used[id])
			isUnused := status.Used == 0 && (status.Ban == nil || !status.Ban.Automatic)
			if isUnused && !id.key.Contains(key) { // one part of key
				continue
			}
			// The key as typed is inspected in any case, but may be only a part of the policy's keys.
			isWholeKey := keyinfo.CanProduce(p.Key, key) && (keyinfo.IsKnown(p.Key) || len(statuses) == 0 && found.err == nil)
			if id.key == key && !isWholeKey && isUnused {
				status = Status{Policy: p.Name, CountsBy: status.CountsBy, Ban: keepIfMatching(status.Ban, p), Override: keepIfMatching(status.Override, p)}
			}
			lookup.Rules = appendDistinct(lookup.Rules, status.ListRules()...)
			if !status.Key.IsZero() || len(statuses) == 0 { // key is the last candidate
				statuses = append(statuses, status)
			}
		}
		lookup.Statuses = append(lookup.Statuses, statuses...)
	}
	return lookup, nil
}

// listCandidateKeys returns the keys under which p may count the client, ending with key itself.
func listCandidateKeys(p ratelimit.Policy, key keyfuncs.Key, found *searchResult, bans []Rule) (keys []keyfuncs.Key) {
	for id := range found.used {
		if id.policy == p.Name {
			keys = append(keys, id.key)
		}
	}
	for part := range key.Parts() { // a policy that counts by one part alone refuses the client too
		if !part.Contains(key) {
			keys = append(keys, part)
		}
	}
	for _, ban := range bans {
		if ban.Policy == p.Name && ban.Automatic || (ban.Policy == "" || ban.Policy == p.Name) && keyinfo.CanProduce(p.Key, ban.Key) {
			keys = append(keys, ban.Key)
		}
	}
	slices.SortFunc(keys, func(a, b keyfuncs.Key) int { return strings.Compare(a.String(), b.String()) })
	return append(slices.DeleteFunc(slices.Compact(keys), func(other keyfuncs.Key) bool { return other == key }), key)
}

// listCandidateTiers returns knownTier if it is set. Otherwise it returns all tiers of p, including
// defaultTier, by ascending capacity.
func listCandidateTiers(p ratelimit.Policy, knownTier string) []string {
	if knownTier != "" {
		return []string{knownTier}
	}
	tiers := slices.Sorted(maps.Keys(p.Tiers))
	if !slices.Contains(tiers, defaultTier) {
		tiers = append(tiers, defaultTier)
	} else if p.Tiers[defaultTier] != p.Limit {
		tiers = append(tiers, "")
	}
	slices.SortStableFunc(tiers, func(a, b string) int {
		return cmp.Compare(getCapacity(getTierLimit(p, a)), getCapacity(getTierLimit(p, b)))
	})
	return tiers
}

func getTierLimit(p ratelimit.Policy, tier string) algorithms.Limit {
	return cmp.Or(p.Tiers[tier], p.Limit)
}

// getCapacity returns more than any limit for algorithms.Unlimited.
func getCapacity(limit algorithms.Limit) int {
	if limit == algorithms.Unlimited() {
		return counter.MaxUnits + 1
	}
	return int(counter.Spec(limit).Capacity())
}

// newStatus combines the results for one key under each of tiers. scannedUse is what a scan found,
// which includes the counters of limits from Policy.LimitFunc.
func newStatus(p ratelimit.Policy, key keyfuncs.Key, tiers []string, results []ratelimit.ClientStatus, scannedUse int) Status {
	status := Status{Policy: p.Name, CountsBy: keyinfo.Describe(p.Key), Key: key}
	hasOneLimit := true
	for i, r := range results {
		status.Used = max(status.Used, r.Used)
		hasOneLimit = hasOneLimit && r.EffectiveLimit == results[0].EffectiveLimit
		status.Tiers = append(status.Tiers, TierDecision{tiers[i], r.Used, Decision{
			EffectiveLimit: r.EffectiveLimit, Allowed: r.Allowed, Reason: r.Reason, Limit: r.Limit, Remaining: r.Remaining,
			ResetAfter: r.ResetAfter.Seconds(), RetryAfter: r.RetryAfter.Seconds(), Shadow: p.Shadow,
		}})
		if r.Ban != nil {
			status.Ban = new(convertBan(*r.Ban))
		}
		if r.Override != nil {
			status.Override = new(convertOverride(*r.Override))
		}
	}
	switch {
	case p.LimitFunc != nil && !isOverridden(p, status.Override):
		status.HasLimitFunc, status.Used = true, max(status.Used, scannedUse)
		// A tier without usage counts in another window, so it is not the limit that was applied.
		status.Tiers = slices.DeleteFunc(status.Tiers, func(tier TierDecision) bool { return tier.Used == 0 && status.Used > 0 })
	case hasOneLimit:
		status.Decision, status.Tiers = &status.Tiers[0].Decision, nil
	}
	return status
}

// isOverridden reports whether override, which may be nil, determines the limit under p.
func isOverridden(p ratelimit.Policy, override *Rule) bool {
	return override != nil && (override.Tier == "" || p.Tiers[override.Tier] != algorithms.Limit{})
}

func keepIfMatching(rule *Rule, p ratelimit.Policy) *Rule {
	if rule == nil || p.Key != nil && !rule.canMatch(p) {
		return nil
	}
	return rule
}

// ListRules returns the status's ban and override, if it has them.
func (s Status) ListRules() (rules []Rule) {
	for _, rule := range []*Rule{s.Ban, s.Override} {
		if rule != nil {
			rules = append(rules, *rule)
		}
	}
	return rules
}

func (s *searchResult) listWarnings() (warnings []string) {
	if s.err != nil {
		warnings = append(warnings, fmt.Sprintf("Counters whose keys have further parts may be missing: %s.", strings.TrimPrefix(s.err.Error(), "ratelimit: ")))
	}
	omittedCount := 0
	for _, count := range s.omittedByPolicy {
		omittedCount += count
	}
	if omittedCount > 0 {
		warnings = append(warnings, fmt.Sprintf("The list omits %s. Name more parts of the key, or list a policy's usage.", formatCount(omittedCount, "counter")))
	}
	return warnings
}
