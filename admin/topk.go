package admin

import (
	"hash/maphash"
	"sync"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/stats"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

const setCount, wayCount = 64, 8

// maxTierBytes bounds the history and the published reports, since a tier's name comes from a request.
// A longer name, which no policy can define, is omitted.
const maxTierBytes = 128

// A topK finds the most refused clients of one second, in fixed memory. Each client hashes to one
// small set, which runs the Space-Saving algorithm: a new client replaces the entry with the lowest
// weight and inherits that weight, so one-time keys evict each other and not a frequent client.
type topK struct {
	seed   maphash.Seed
	shards []topKShard
}

type topKShard struct {
	mu   sync.Mutex // contended only by drain
	sets [setCount]topKSet
}

type topKSet struct {
	hashes, weights [wayCount]uint64
	entries         [wayCount]topKEntry
}

type topKID struct {
	key    keyfuncs.Key
	policy string
}

type topKEntry struct {
	topKID
	count  uint64
	reason ratelimit.Reason
	tier   string
	shadow bool
}

func newTopK() *topK {
	return &topK{seed: maphash.MakeSeed(), shards: make([]topKShard, stats.ShardCount)}
}

func (t *topK) add(shardIndex int, event *ratelimit.Event) {
	id := topKID{event.Key, event.Policy}
	hash := maphash.Comparable(t.seed, id)
	shard := &t.shards[shardIndex]
	set := &shard.sets[hash%setCount]
	tier := event.Tier
	if len(tier) > maxTierBytes {
		tier = ""
	}

	shard.mu.Lock()
	way := set.findWay(hash)
	entry := &set.entries[way]
	if set.hashes[way] != hash {
		set.hashes[way], entry.topKID, entry.count = hash, id, 0
	}
	set.weights[way]++
	entry.count++
	entry.reason, entry.tier, entry.shadow = event.Reason, tier, event.Shadow
	shard.mu.Unlock()
}

// findWay returns the index of hash, or else of the lowest weight.
func (s *topKSet) findWay(hash uint64) (minWay int) {
	for way := range wayCount {
		if s.hashes[way] == hash {
			return way
		}
		if s.weights[way] < s.weights[minWay] {
			minWay = way
		}
	}
	return minWay
}

// drain moves all entries into counts.
func (t *topK) drain(counts refusalCounts) {
	for i := range t.shards {
		shard := &t.shards[i]
		for j := range shard.sets {
			shard.mu.Lock()
			set := shard.sets[j]
			shard.sets[j] = topKSet{}
			shard.mu.Unlock()
			for _, e := range set.entries {
				if e.count > 0 {
					counts.add(refusalCount{e.key.String(), e.policy, e.count, e.reason, e.tier, e.shadow})
				}
			}
		}
	}
}
