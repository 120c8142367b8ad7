package keytable

import "math"

const (
	minEvictionCount = 256

	// An entry's priority is its utilization, scaled to this range. The lowest is evicted first.
	unusedPriority  = 0
	atLimitPriority = 255
)

// evictEntries removes the unused entries of s. If s is still nearly full, it also removes those
// furthest from their limits until an eighth of the capacity is free, or only a 64th if that requires
// entries at their limits. It runs when s has quadrupled or filled, so its amortized cost is constant.
func (t *Table[M]) evictEntries(s *shard[M]) {
	tick := t.config.GetTick()
	// An entry that was looked up under the current lock is in use by the caller.
	isEvictable := func(entry *Entry[M]) bool { return entry.lastLockCount != s.lockCount }

	var counts [atLimitPriority + 1]int // by priority: first of all entries, then of those to evict
	for entry := range s.entries.all {
		if isEvictable(entry) {
			entry.priority = t.getPriority(entry, tick)
			counts[entry.priority]++
		}
	}
	remainingCount := s.entries.count - counts[unusedPriority]
	for priority := unusedPriority + 1; priority <= atLimitPriority; priority++ {
		freeCount := max(t.shardCapacity/8, 1)
		if priority == atLimitPriority {
			freeCount = max(t.shardCapacity/64, 1)
		}
		counts[priority] = max(min(counts[priority], remainingCount+freeCount-t.shardCapacity), 0)
		remainingCount -= counts[priority]
	}

	s.entries.deleteFunc(func(entry *Entry[M]) bool {
		if isEvictable(entry) && counts[entry.priority] > 0 {
			counts[entry.priority]--
			if entry.isDetached = true; t.config.OnEvict != nil {
				t.config.OnEvict(entry)
			}
		}
		return entry.isDetached
	})
	s.evictionCount = min(max(4*s.entries.count, minEvictionCount), t.shardCapacity)
}

func (t *Table[M]) getPriority(entry *Entry[M], tick int64) uint8 {
	nowMicros := tick + entry.ClockOffsetMicros
	switch utilization := entry.Spec.Utilization(entry.Spec.Advance(entry.State, nowMicros), nowMicros); {
	case utilization == 1:
		return atLimitPriority
	case utilization == 0 && t.config.IsRetained != nil && t.config.IsRetained(entry, tick):
		return unusedPriority + 1
	default:
		return uint8(math.Ceil(utilization * (atLimitPriority - 1)))
	}
}
