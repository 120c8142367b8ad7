package manage

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/callctx"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// maxListedCounters bounds the counters of one lookup, since a range or a route can match millions.
const maxListedCounters = 200

// A counterID identifies the counters of one key under one policy.
type counterID struct {
	policy string
	key    keyfuncs.Key
}

// A searchResult holds the counters whose keys contain a client's key.
type searchResult struct {
	// used holds at most maxListedCounters. A key with counters of several windows has the highest.
	used map[counterID]int
	// omittedByPolicy counts the further counters.
	omittedByPolicy map[string]int
	// err is why the scan is incomplete, or nil.
	err error
}

func (s *searchResult) add(id counterID, used int) {
	if previous, found := s.used[id]; found || len(s.used) < maxListedCounters {
		s.used[id] = max(previous, used)
	} else {
		s.omittedByPolicy[id.policy]++
	}
}

// searchCounters scans the counters of policies, or of any policy if the policies are unknown.
// A timeout of 0 means none.
func (m *Manager) searchCounters(ctx context.Context, key keyfuncs.Key, policies []ratelimit.Policy, timeout time.Duration) *searchResult {
	result := &searchResult{used: map[counterID]int{}, omittedByPolicy: map[string]int{}}
	isSelected := make(map[string]bool, len(policies))
	for i := range policies {
		isSelected[policies[i].Name] = true
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	for usage, err := range m.scanUsage(ctx, ratelimit.Policy{}, key) {
		if result.err = err; errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
			result.err = fmt.Errorf("the scan did not finish within %v", timeout)
		}
		if err == nil && (policies == nil || isSelected[usage.Policy]) {
			result.add(counterID{usage.Policy, usage.Key}, usage.Used)
		}
	}
	return result
}

// scanUsage is Limiter.ListUsage with progress reports.
func (m *Manager) scanUsage(ctx context.Context, p ratelimit.Policy, part keyfuncs.Key) iter.Seq2[ratelimit.Usage, error] {
	return func(yield func(ratelimit.Usage, error) bool) {
		counterCount := 0
		for usage, err := range m.Limiter.ListUsage(callctx.Decorate(ctx), p, part) {
			if !yield(usage, err) || err != nil {
				return
			}
			if counterCount++; m.OnProgress != nil {
				m.OnProgress(counterCount)
			}
		}
	}
}

// searchBans returns the bans whose keys contain key. A banned key is not counted, so a scan of
// the counters may miss it.
func (m *Manager) searchBans(ctx context.Context, key keyfuncs.Key) []Rule {
	if !m.HasRuleCache {
		return nil
	}
	page := ratelimit.Page{Size: math.MaxInt, Filter: "ip:"} // IP addresses match by range, not by text
	for part := range key.Parts() {
		if _, isIP := part.Prefix(); !isIP {
			page.Filter = part.String()
		}
	}
	bans, _, _ := m.Limiter.Bans(ctx, page) // in an outage, inspect reports the error
	bans = slices.DeleteFunc(bans, func(ban ratelimit.Ban) bool { return !ban.Key.Contains(key) })
	return convertRules(bans[:min(len(bans), maxListedCounters)], nil)
}
