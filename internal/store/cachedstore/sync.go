package cachedstore

import (
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/store/flusher"
	"github.com/ratelimit/ratelimit/internal/store/keytable"
)

// allowanceDivisor limits an instance's unconfirmed units to this fraction of the last known remainder.
const allowanceDivisor = 10

// admitLocally admits a group without a call, if each op has a SyncInterval and enough local
// allowance, and reports whether it did.
func (s *Store) admitLocally(ops []store.Op, results []store.Result, entries []opEntries, tick int64) bool {
	for i := range ops {
		op, m := &ops[i], &entries[i].Counter.Metadata
		if op.SyncInterval == 0 || op.DryRun || op.Ban.Key != nil || m.lastReplyTick == 0 ||
			m.inFlightUnits+m.sumPending()+op.Cost > getLocalAllowance(op, m) {
			return false
		}
	}
	if s.flusher.IsClosed() || !keytable.AdmitGroup(ops, results, entries, tick) {
		return false
	}
	for i := range ops {
		op, e := &ops[i], entries[i].Counter
		m := &e.Metadata
		m.hasUnconfirmed = true
		m.addPending(op.Spec, pendingDelta{results[i].State.TimeMicros, op.Cost})
		s.scheduleFlush(e, op.SyncInterval)
		if m.sumPending() > getLocalAllowance(op, m)/3 {
			s.scheduleFlush(e, flusher.Immediately) // so that the reply arrives before the allowance is exhausted
		}
	}
	return true
}

// getLocalAllowance returns how many units this instance may admit ahead of Redis.
func getLocalAllowance(op *store.Op, m *metadata) int64 {
	return (min(op.MaxUsed, op.Spec.Capacity()) - m.lastUsed) / allowanceDivisor
}
