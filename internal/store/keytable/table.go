// Package keytable holds counters in this process, in a sharded map of bounded size, and performs
// the operations of the store contract on them.
//
// Its times are ticks: microseconds on a clock that the table's owner chooses.
package keytable

import (
	"hash/maphash"
	"iter"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
)

const (
	maxShardCount    = 64 // one bit each in a ShardSet
	minShardCapacity = 1024
)

// An Entry is one counter, with the Metadata that the table's owner keeps for it. Its shard's lock guards it.
type Entry[M any] struct {
	Key       []byte   // never modified
	keyBuffer [48]byte // backs most keys, so that they share the entry's cache lines

	Spec  counter.Spec // of the last operation
	State counter.State
	// ClockOffsetMicros converts a tick to the time on the clock that State follows.
	ClockOffsetMicros int64
	Metadata          M

	lastLockCount uint32 // the shard's lockCount at the last lookup
	shardIndex    uint8
	priority      uint8 // valid during an eviction
	isDetached    bool
}

// IsDetached reports whether the entry is outside the table: evicted, or never inserted.
func (e *Entry[M]) IsDetached() bool { return e.isDetached }

// Shard returns the set that locks the entry. It may be called without the lock.
func (e *Entry[M]) Shard() ShardSet { return 1 << e.shardIndex }

// A ShardSet has one bit for each shard.
type ShardSet uint64

// Config configures a Table.
type Config[M any] struct {
	MaxKeys int
	GetTick func() int64
	// IsRetained reports whether an entry with no units in use is kept while there is capacity. It may be nil.
	IsRetained func(entry *Entry[M], tick int64) bool
	// OnEvict is called under the shard's lock. It may be nil.
	OnEvict func(entry *Entry[M])
}

// A Table holds about Config.MaxKeys entries at most.
type Table[M any] struct {
	// ClockOffsetMicros is copied to new entries.
	ClockOffsetMicros atomic.Int64

	config        Config[M]
	seed          maphash.Seed
	shards        []shard[M]
	shardCapacity int
}

type shard[M any] struct {
	mutex         sync.Mutex
	entries       index[M]
	evictionCount int // the entry count at which an insertion evicts first
	lockCount     uint32
	_             [12]byte // pads the shard to a cache line
}

// New returns an empty table.
func New[M any](config Config[M]) *Table[M] {
	shardCount := min(1<<bits.Len(uint(config.MaxKeys/minShardCapacity/2)), maxShardCount)
	t := &Table[M]{config: config, seed: maphash.MakeSeed(), shards: make([]shard[M], shardCount), shardCapacity: config.MaxKeys / shardCount}
	for i := range t.shards {
		t.shards[i].entries = newIndex[M]()
		t.shards[i].evictionCount = min(minEvictionCount, t.shardCapacity)
	}
	return t
}

// Lock locks shards in ascending order, which prevents deadlock.
func (t *Table[M]) Lock(shards ShardSet) {
	for ; shards != 0; shards &= shards - 1 {
		s := &t.shards[bits.TrailingZeros64(uint64(shards))]
		s.mutex.Lock()
		s.lockCount++
	}
}

// Unlock unlocks shards.
func (t *Table[M]) Unlock(shards ShardSet) {
	for ; shards != 0; shards &= shards - 1 {
		t.shards[bits.TrailingZeros64(uint64(shards))].mutex.Unlock()
	}
}

// OpEntries are the entries of one op. Ban is nil if the op has no ban check.
type OpEntries[M any] struct{ Counter, Ban *Entry[M] }

// LockOps appends the entries of each op to entries, and returns with their shards locked.
// It inserts missing entries, except for a dry run, which receives detached ones.
func (t *Table[M]) LockOps(ops []store.Op, entries []OpEntries[M]) ([]OpEntries[M], ShardSet) {
	hashes := make([]uint64, 0, 8)
	for i := range ops {
		if hashes = append(hashes, maphash.Bytes(t.seed, ops[i].Key)); ops[i].Ban.Key != nil {
			hashes = append(hashes, maphash.Bytes(t.seed, ops[i].Ban.Key))
		}
	}
	shards := t.lockHashes(hashes...)
	for i := range ops {
		op := &ops[i]
		found := OpEntries[M]{Counter: t.getEntry(hashes[0], op.Key, op.Spec, op.DryRun)}
		if hashes = hashes[1:]; op.Ban.Key != nil {
			found.Ban, hashes = t.getEntry(hashes[0], op.Ban.Key, op.Ban.Spec, op.DryRun), hashes[1:]
		}
		entries = append(entries, found)
	}
	return entries, shards
}

// RelockOps is [Table.LockOps] without the lookups, if entries is its earlier result and none was evicted since.
func (t *Table[M]) RelockOps(ops []store.Op, entries []OpEntries[M]) ([]OpEntries[M], ShardSet) {
	var shards ShardSet
	for _, e := range entries {
		if shards |= e.Counter.Shard(); e.Ban != nil {
			shards |= e.Ban.Shard()
		}
	}
	t.Lock(shards)
	isDetached := func(e OpEntries[M]) bool { return e.Counter.isDetached || e.Ban != nil && e.Ban.isDetached }
	if len(entries) == len(ops) && !slices.ContainsFunc(entries, isDetached) {
		return entries, shards
	}
	t.Unlock(shards)
	return t.LockOps(ops, entries[:0])
}

// LockAdjustments is [Table.LockOps] for adjustments.
func (t *Table[M]) LockAdjustments(adjustments []store.Adjustment, entries []*Entry[M]) ([]*Entry[M], ShardSet) {
	hashes := make([]uint64, 0, 8)
	for i := range adjustments {
		hashes = append(hashes, maphash.Bytes(t.seed, adjustments[i].Key))
	}
	shards := t.lockHashes(hashes...)
	for i, hash := range hashes {
		entries = append(entries, t.getEntry(hash, adjustments[i].Key, adjustments[i].Spec, false))
	}
	return entries, shards
}

// LockKey returns the entry of key, which it inserts if necessary, with its shard locked.
func (t *Table[M]) LockKey(key []byte, spec counter.Spec) *Entry[M] {
	hash := maphash.Bytes(t.seed, key)
	t.lockHashes(hash)
	return t.getEntry(hash, key, spec, false)
}

// Update calls update under the shard's lock if the table has an entry for key.
func (t *Table[M]) Update(key string, update func(*Entry[M])) {
	hash := maphash.String(t.seed, key)
	defer t.Unlock(t.lockHashes(hash))
	if entry := t.shards[t.getShardIndex(hash)].entries.find(hash, []byte(key)); entry != nil {
		update(entry)
	}
}

// ForEach calls visit for each entry, under its shard's lock.
func (t *Table[M]) ForEach(visit func(*Entry[M])) {
	for i := range t.shards {
		t.shards[i].forEach(visit)
	}
}

func (s *shard[M]) forEach(visit func(*Entry[M])) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for entry := range s.entries.all {
		visit(entry)
	}
}

// Select yields, for each shard, the entries that match. It calls matches under the shard's lock,
// and yields without it. It starts at a random shard, so a caller that stops early starves none.
func (t *Table[M]) Select(matches func(*Entry[M]) bool) iter.Seq[[]*Entry[M]] {
	return func(yield func([]*Entry[M]) bool) {
		firstIndex := rand.N(len(t.shards))
		for i := range t.shards {
			var selected []*Entry[M]
			t.shards[(firstIndex+i)%len(t.shards)].forEach(func(entry *Entry[M]) {
				if matches(entry) {
					selected = append(selected, entry)
				}
			})
			if len(selected) > 0 && !yield(selected) {
				return
			}
		}
	}
}

func (t *Table[M]) getShardIndex(hash uint64) uint8 { return uint8(hash>>56) & uint8(len(t.shards)-1) }

func (t *Table[M]) lockHashes(hashes ...uint64) (shards ShardSet) {
	for _, hash := range hashes {
		shards |= 1 << t.getShardIndex(hash)
	}
	t.Lock(shards)
	return shards
}

// getEntry requires the shard's lock. If isReadOnly is set, it leaves the table unchanged.
func (t *Table[M]) getEntry(hash uint64, key []byte, spec counter.Spec, isReadOnly bool) *Entry[M] {
	shardIndex := t.getShardIndex(hash)
	s := &t.shards[shardIndex]
	entry := s.entries.find(hash, key)
	switch {
	case entry == nil:
		entry = &Entry[M]{Spec: spec, ClockOffsetMicros: t.ClockOffsetMicros.Load(), shardIndex: shardIndex, isDetached: isReadOnly}
		if entry.Key = append(entry.keyBuffer[:0], key...); !isReadOnly {
			if s.entries.count >= s.evictionCount {
				t.evictEntries(s)
			}
			s.entries.insert(hash, entry)
		}
	case !isReadOnly:
		entry.Spec = spec
	}
	entry.lastLockCount = s.lockCount
	return entry
}
