package cachedstore

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/store"
)

// Adjust implements [store.Store]. An adjustment that fails in Redis is applied to the cache.
func (s *Store) Adjust(ctx context.Context, adjustments []store.Adjustment, results []store.Result, waited *time.Duration) error {
	clear(results[:len(adjustments)])
	c := newCall(s.getTick())
	defer c.release()
	entries, shards := s.table.LockAdjustments(adjustments, make([]*entry, 0, 4))
	for i, e := range entries {
		if remote := adjustLocalCharge(e, adjustments[i], &results[i], c.startTick); remote.Units != 0 || results[i].NowMicros == 0 {
			c.Adjustments, c.inputIndexes = append(c.Adjustments, remote), append(c.inputIndexes, i)
		}
	}
	s.table.Unlock(shards)
	if len(c.Adjustments) == 0 {
		return nil
	}

	err := s.executeCall(ctx, c, waited)
	trip := roundTrip{c.startTick, s.getTick()}
	entries, shards = s.table.LockAdjustments(c.Adjustments, entries[:0])
	defer s.table.Unlock(shards)
	for i, inputIndex := range c.inputIndexes {
		e, adjustment, result, remoteResult := entries[i], &adjustments[inputIndex], &results[inputIndex], &c.AdjustmentResults[i]
		switch {
		case remoteResult.Err == nil:
			*result = *remoteResult
			s.updateCache(e, adjustment.Spec, result.State, result, trip)
		case result.NowMicros != 0: // adjustLocalCharge has applied it
			result.Source, result.Err = remoteResult.Source, remoteResult.Err
		default:
			*result = *remoteResult
			s.adjustInFallback(e, adjustment, result, trip.endTick)
		}
	}
	if err != nil {
		return ctx.Err()
	}
	return nil
}

// adjustLocalCharge applies a refund of units that were charged in this process to the locked entry,
// and returns the part of adjustment that Redis must receive. It writes result only for such a refund.
func adjustLocalCharge(e *entry, adjustment store.Adjustment, result *store.Result, tick int64) store.Adjustment {
	receipt, spec := adjustment.Receipt, adjustment.Spec
	switch {
	case adjustment.Units >= 0:
	case receipt.Local:
		e.Adjust(&adjustment, result, tick)
		adjustment.Units += e.Metadata.cancelPending(spec, pendingDelta{receipt.State.TimeMicros, -adjustment.Units})
		if adjustment.SyncInterval == 0 {
			adjustment.Units = 0 // Redis may have received only part of a charge from an outage
		}
	case receipt == store.Receipt{} && e.Metadata.sumPending() > 0:
		e.Adjust(&adjustment, result, tick)
		adjustment.Units += e.Metadata.cancelPending(spec, pendingDelta{result.State.TimeMicros, -adjustment.Units})
	}
	return adjustment
}

// adjustInFallback applies adjustment to the locked entry, after Redis has failed with result.
func (s *Store) adjustInFallback(e *entry, adjustment *store.Adjustment, result *store.Result, tick int64) {
	e.Adjust(adjustment, result, tick)
	e.Metadata.hasUnconfirmed = true
	switch {
	case adjustment.Renew:
		// The earlier receipt identifies the lease both here and in Redis, which may now hold it.
		result.Receipt = store.Receipt{State: adjustment.Receipt.State, Local: adjustment.Receipt.Local && result.NotExecuted}
	case result.Charged:
		s.recordFallbackCharge(e, result, adjustment.Units, adjustment.MaxUsed)
	}
}
