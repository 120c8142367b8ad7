package manage

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/ratelimit/ratelimit"
)

// A ResetRequest erases every counter whose key contains the client. Bans remain.
type ResetRequest struct {
	Target
	// AllPolicies is required without Policy, since the reset then includes long-term quotas.
	AllPolicies bool `json:"allPolicies"`
	DryRun      bool `json:"dryRun"`
}

const maxConcurrentResets = 16

// Reset requires Manager.Policies.
func (m *Manager) Reset(ctx context.Context, request ResetRequest) (Change, error) {
	key, policies, err := m.resolveTarget(request.Target)
	if err == nil && request.AllPolicies && request.Policy != "" {
		err = errBothScopes
	}
	if err != nil {
		return Change{}, err
	}
	found := m.searchCounters(ctx, key, m.Policies, 0)
	before, err := m.inspectClient(ctx, key, policies, "", found)
	if err != nil {
		return Change{}, err
	}
	c := Change{Action: ResetAction, Key: key, Policy: request.Policy, DryRun: request.DryRun}
	for _, s := range before.Statuses {
		if s.Used > 0 && s.Key.Contains(key) { // the counter of one part, such as an IP address, is shared with other clients
			c.Erased = append(c.Erased, Counter{s.Policy, s.Key, s.Used})
		}
	}
	omittedCount := 0
	policiesInUse := slices.DeleteFunc(slices.Clone(policies), func(p ratelimit.Policy) bool {
		omittedCount += found.omittedByPolicy[p.Name]
		return found.omittedByPolicy[p.Name] == 0 && !slices.ContainsFunc(c.Erased, func(erased Counter) bool { return erased.Policy == p.Name })
	})
	if request.Policy == "" && !request.AllPolicies {
		return Change{}, newFieldError("policy", "%w; the client has usage under: %s",
			ErrScopeRequired, cmp.Or(joinFirst(listNames(policiesInUse)), "none"))
	}

	c.ResetCount = new(len(c.Erased) + omittedCount)
	summaryVerb, detailVerb := "Would reset", "Would erase"
	if !request.DryRun {
		summaryVerb, detailVerb = "Reset", "Erased"
		if *c.ResetCount, err = m.eraseCounters(ctx, &c, policies, found); err != nil {
			return c, err
		}
	}
	c.Summary = fmt.Sprintf("%s %s of %s under %s.", summaryVerb, formatCount(*c.ResetCount, "counter"), key, formatScope(request.Policy))
	for _, erased := range c.Erased {
		c.addDetail("%s: %s.", detailVerb, erased)
	}
	if request.DryRun {
		c.Warnings = before.Warnings
		return c, nil
	}
	for _, erased := range c.Erased {
		found.used[counterID{erased.Policy, erased.Key}] = 0 // the key may still be banned
	}
	for _, p := range policiesInUse {
		delete(found.omittedByPolicy, p.Name)
	}
	m.reportRemaining(ctx, &c, found)
	return c, nil
}

var errBothScopes = newFieldError("policy", "name one policy or select all policies, not both")

// eraseCounters returns the number of counters that it erased under policies.
func (m *Manager) eraseCounters(ctx context.Context, c *Change, policies []ratelimit.Policy, found *searchResult) (int, error) {
	var resetCount atomic.Int64
	var group errgroup.Group
	group.SetLimit(maxConcurrentResets)
	hasRegions := len(m.Limiter.RegionStatuses()) > 0
	for _, p := range policies {
		// Erasing by key needs no further scan, but requires that all keys and windows are known.
		// Another region may have counters that this one lacks, as after an unconfirmed reset.
		isInUse := slices.ContainsFunc(c.Erased, func(erased Counter) bool { return erased.Policy == p.Name })
		if found.err == nil && (hasRegions || found.omittedByPolicy[p.Name] > 0 || isInUse && p.LimitFunc != nil) {
			group.Go(func() error {
				count, err := m.Limiter.ResetMatching(ctx, p, c.Key)
				resetCount.Add(int64(count))
				return err
			})
			continue
		}
		for _, erased := range c.Erased {
			if erased.Policy == p.Name {
				group.Go(func() error {
					err := m.Limiter.Reset(ctx, p, erased.Key)
					if err == nil {
						resetCount.Add(1)
					}
					return err
				})
			}
		}
	}
	err := group.Wait()
	if err != nil && resetCount.Load() > 0 && !IsUnconfirmed(err) {
		err = fmt.Errorf("%w: after resetting %s: %w", ratelimit.ErrUnconfirmed, formatCount(int(resetCount.Load()), "counter"), err)
	}
	return int(resetCount.Load()), err
}
