package cachedstore

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/store/flusher"
	"github.com/ratelimit/ratelimit/internal/store/keytable"
)

const (
	// maxAgeMicros is how long a result from Redis may be used to refuse.
	maxAgeMicros = 1_000_000
	// refreshAgeMicros is the age at which one refused request refreshes the result, so that a
	// flood does not reach Redis when it expires.
	refreshAgeMicros = 900_000
	// maxForwardedRefusals is how many consecutive partial refusals are still sent to Redis.
	maxForwardedRefusals = 16
	// violationInterval is how long a flood's violations accumulate before they are sent.
	violationInterval = 100 * time.Millisecond
)

// A cachedRefusal is what the cache knows about a group.
type cachedRefusal struct {
	source *metadata // of an entry that refuses the group, or nil
	// isPartial is set if Redis may know of a longer wait or of a ban.
	isPartial, isBanned bool
}

func (m *metadata) isFresh(tick int64) bool {
	return m.lastReplyTick != 0 && tick-m.lastReplyTick < maxAgeMicros
}

// findRefusal checks a group against its fresh entries. It writes the results of only those near their limits.
func findRefusal(ops []store.Op, results []store.Result, entries []opEntries, tick int64) (refusal cachedRefusal) {
	if ops[0].DryRun {
		return refusal
	}
	for i := range ops {
		op, result, e := &ops[i], &results[i], entries[i].Counter
		switch m := &e.Metadata; {
		case !m.isFresh(tick) || m.hasUnconfirmed || op.Spec.IsConcurrencyLimit():
			refusal.isPartial = true
		case m.lastUsed+op.Cost <= op.MaxUsed: // the usage has not increased since
		default:
			switch e.Check(op, op.Cost, result, tick); {
			case result.Allowed:
			case op.Spec.CanRefuseExactly(e.State, result.NowMicros, op.MaxUsed-op.Cost):
				refusal.source, refusal.isPartial = m, refusal.isPartial || op.Ban.CountsViolation
			default:
				*result, refusal.isPartial = store.Result{}, true
			}
		}
		switch ban := entries[i].Ban; {
		case ban == nil:
		case !ban.Metadata.isFresh(tick):
			refusal.isPartial = true
		case counter.BanEndMicros(ban.State, tick+ban.ClockOffsetMicros) != 0:
			refusal.source, refusal.isBanned = &ban.Metadata, true
		}
	}
	return refusal
}

// IsKnownRefused reports whether Admit is expected to refuse a group of ops. It performs no I/O and changes nothing.
func (s *Store) IsKnownRefused(ops []store.Op) bool {
	results, tick := slices.Grow(make([]store.Result, 0, 4), len(ops))[:len(ops)], s.getTick()
	entries, shards := s.table.LockOps(store.AppendDryRuns(make([]store.Op, 0, 4), ops), make([]opEntries, 0, 4))
	defer s.table.Unlock(shards)
	for start, end := 0, 0; start < len(ops); start = end {
		end = store.FindGroupEnd(ops, start)
		if findRefusal(ops[start:end], results[start:end], entries[start:end], tick).source != nil {
			return true
		}
	}
	return false
}

// refuseFromCache refuses a group if a fresh result from Redis is sufficient, and reports whether it did.
func (s *Store) refuseFromCache(ops []store.Op, results []store.Result, entries []opEntries, tick int64) bool {
	refusal := findRefusal(ops, results, entries, tick)
	switch source := refusal.source; {
	case source == nil:
		return false
	case tick-source.lastReplyTick >= refreshAgeMicros && !source.isRefreshing:
		source.isRefreshing = true
		return false
	case refusal.isPartial && !refusal.isBanned && source.forwardedRefusals < maxForwardedRefusals:
		source.forwardedRefusals++
		return false
	}

	hasBans := false
	for i := range ops {
		op, result, local := &ops[i], &results[i], &entries[i]
		if result.NowMicros == 0 {
			// The entry cannot refuse, but it still provides numbers for the observers.
			local.Counter.Check(op, op.Cost, result, tick)
			result.Allowed = op.Cost <= op.MaxUsed
		}
		if local.Counter = nil; local.Ban != nil && result.Allowed && !local.Ban.Metadata.isFresh(tick) {
			local.Ban = nil
		}
		hasBans = hasBans || local.Ban != nil
	}
	if !hasBans {
		return true
	}
	keytable.AdmitGroup(ops, results, entries, tick) // checks the bans and counts the violations
	for i := range results {
		if ban := entries[i].Ban; results[i].ViolationCounted {
			ban.Metadata.addPending(ban.Spec, pendingDelta{ban.State.TimeMicros, 1})
			s.scheduleFlush(ban, violationInterval)
			if results[i].BanEndMicros != 0 {
				s.scheduleFlush(ban, flusher.Immediately)
			}
		}
	}
	return true
}
