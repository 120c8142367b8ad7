// Package stats counts a limiter's events for the admin page (counters.go), and defines the
// metrics that packages metrics and otelratelimit export (catalog.go, sampler.go).
//
// Counting a decision takes no lock, and allocates only for a policy's first decision.
package stats

import (
	"hash/maphash"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit"
)

const (
	// MaxPolicies bounds the memory and the number of series of a program that generates policy names.
	MaxPolicies = 10_000
	// otherPolicies is the name under which policies past MaxPolicies are counted together.
	otherPolicies = "(others)"
)

var policySeed = maphash.MakeSeed()

// Counters holds the monotonic counts of one limiter. It is safe for concurrent use.
type Counters struct {
	shards      []shard
	byPolicy    sync.Map // policy name to *policyCounters
	policyCount atomic.Int32

	mu            sync.Mutex
	isBreakerOpen map[string]bool // by node
}

type shard struct {
	admitted, refused, failedCalls atomic.Uint64
	latency, callLatency, callSize atomicHistogram
	recentPolicies                 [16]atomic.Pointer[policyCounters] // a direct-mapped cache of byPolicy
	_                              [128]byte                          // prevents false sharing with the next shard
}

type policyCounters struct {
	name   string
	shards []policyShard
}

// The first index of a policyShard is 1 for a shadow policy, which a reload can change.
type policyShard [2][len(sources)][outcomeCount]atomic.Uint64

// NewCounters returns counters at zero.
func NewCounters() *Counters {
	return &Counters{shards: make([]shard, ShardCount), isBreakerOpen: map[string]bool{}}
}

// RecordDecision counts an event. shardIndex comes from PickShard.
func (c *Counters) RecordDecision(shardIndex int, e *ratelimit.Event) {
	shadowIndex := 0
	if e.Shadow {
		shadowIndex = 1
	}
	s := &c.shards[shardIndex]
	c.getPolicy(s, e.Policy).shards[shardIndex][shadowIndex][getSourceIndex(e.Source)][GetOutcome(e)].Add(1)
	if !e.First {
		return
	}
	s.latency.observe(&DurationBounds, int64(e.Took))
	if e.Served {
		s.admitted.Add(1)
	} else {
		s.refused.Add(1)
	}
}

// getPolicy tries s.recentPolicies first: a lookup in byPolicy costs more than all of the counting.
func (c *Counters) getPolicy(s *shard, name string) *policyCounters {
	slot := &s.recentPolicies[maphash.String(policySeed, name)%uint64(len(s.recentPolicies))]
	policy := slot.Load()
	if policy == nil || policy.name != name {
		policy = c.loadOrAddPolicy(name)
		slot.Store(policy)
	}
	return policy
}

func (c *Counters) loadOrAddPolicy(name string) *policyCounters {
	policy, found := c.byPolicy.Load(name)
	if !found && c.policyCount.Load() >= MaxPolicies {
		name = otherPolicies
		policy, found = c.byPolicy.Load(name)
	}
	if !found {
		if policy, found = c.byPolicy.LoadOrStore(name, &policyCounters{name, make([]policyShard, ShardCount)}); !found {
			c.policyCount.Add(1)
		}
	}
	return policy.(*policyCounters)
}

// RecordCall counts a round trip to Redis.
func (c *Counters) RecordCall(call ratelimit.Call) {
	s := &c.shards[PickShard()]
	s.callLatency.observe(&DurationBounds, int64(call.Took))
	s.callSize.observe(&sizeBounds, int64(call.Size))
	if call.Err != nil {
		s.failedCalls.Add(1)
	}
}

// RecordBreaker stores the state of a node's circuit breaker.
func (c *Counters) RecordBreaker(node string, isOpen bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isBreakerOpen[node] = isOpen
}

// GetBreakers reports, for each node whose breaker has ever opened, whether it is open now.
func (c *Counters) GetBreakers() map[string]bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.isBreakerOpen)
}

// Totals are the counts that do not belong to one policy.
type Totals struct {
	Admitted, Refused, FailedCalls uint64
	Latency, CallLatency, CallSize Histogram
}

// GetTotals sums the shards.
func (c *Counters) GetTotals() (totals Totals) {
	for i := range c.shards {
		s := &c.shards[i]
		totals.Admitted += s.admitted.Load()
		totals.Refused += s.refused.Load()
		totals.FailedCalls += s.failedCalls.Load()
		s.latency.addTo(&totals.Latency)
		s.callLatency.addTo(&totals.CallLatency)
		s.callSize.addTo(&totals.CallSize)
	}
	return totals
}

// A Series is one combination of the labels of a decision.
type Series struct {
	Policy  string
	Shadow  bool
	Source  ratelimit.Source
	Outcome Outcome
}

// ListDecisions yields the count of each series that has occurred. Where there are admissions it
// also yields OverLimit at 0, so that a rate over the counts includes the first refusals.
func (c *Counters) ListDecisions(yield func(Series, uint64) bool) {
	for _, value := range c.byPolicy.Range {
		policy := value.(*policyCounters)
		for shadowIndex := range 2 {
			for sourceIndex, source := range sources {
				counts := sumShards(policy.shards, shadowIndex, sourceIndex)
				for outcome, count := range counts {
					isReported := count > 0 || Outcome(outcome) == OverLimit && counts[Admitted] > 0
					if isReported && !yield(Series{policy.name, shadowIndex == 1, source, Outcome(outcome)}, count) {
						return
					}
				}
			}
		}
	}
}

func sumShards(shards []policyShard, shadowIndex, sourceIndex int) (counts [outcomeCount]uint64) {
	for i := range shards {
		for outcome := range counts {
			counts[outcome] += shards[i][shadowIndex][sourceIndex][outcome].Load()
		}
	}
	return counts
}
