package cachedstore

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/store/flusher"
)

// A pendingDelta is units that were admitted in this process and not yet sent to Redis.
// timeMicros is the TimeMicros of their receipts.
type pendingDelta struct{ timeMicros, units int64 }

func (m *metadata) sumPending() int64 { return m.pending[0].units + m.pending[1].units }

// addPending keeps the deltas of different periods apart, so that none is added to a later window.
// It drops those before the last two periods, which no longer affect a decision.
func (m *metadata) addPending(spec counter.Spec, delta pendingDelta) {
	previous, current := &m.pending[0], &m.pending[1]
	switch {
	case current.units == 0 || delta.timeMicros == current.timeMicros || !spec.Kind().Periodic:
		*current = pendingDelta{max(delta.timeMicros, current.timeMicros), current.units + delta.units}
	case delta.timeMicros > current.timeMicros:
		*previous, *current = *current, delta
	case delta.timeMicros == previous.timeMicros || previous.units == 0:
		*previous = pendingDelta{delta.timeMicros, previous.units + delta.units}
	}
}

// cancelPending subtracts refund from the deltas that hold its charge, and returns the units subtracted.
func (m *metadata) cancelPending(spec counter.Spec, refund pendingDelta) (cancelledUnits int64) {
	for i := range m.pending {
		if delta := &m.pending[i]; delta.timeMicros == refund.timeMicros || !spec.Kind().Periodic {
			units := min(delta.units, refund.units-cancelledUnits)
			delta.units, cancelledUnits = delta.units-units, cancelledUnits+units
		}
	}
	return cancelledUnits
}

func (m *metadata) getQueuedFlag(interval time.Duration) *bool {
	if interval == flusher.Immediately {
		return &m.isQueuedImmediately
	}
	return &m.isQueued
}

// scheduleFlush sends the locked entry's pending units within interval, unless it is already queued.
func (s *Store) scheduleFlush(e *entry, interval time.Duration) {
	if isQueued := e.Metadata.getQueuedFlag(interval); !*isQueued {
		*isQueued = true
		s.flusher.Schedule(e, interval)
	}
}

// addToBacklog keeps delta until Redis recovers, or until the locked entry is evicted.
func (s *Store) addToBacklog(e *entry, delta pendingDelta) {
	e.Metadata.addPending(e.Spec, delta)
	e.Metadata.isInBacklog = true
	s.flusher.ScheduleRetry()
}

func (s *Store) isInBacklog(e *entry) bool {
	return e.Metadata.sumPending() > 0 && (e.Metadata.isInBacklog || s.flusher.IsClosed())
}

// takePending moves the locked entry's pending units into c's adjustments.
func (c *call) takePending(e *entry) {
	m, spec := &e.Metadata, e.Spec
	if m.sumPending() == 0 {
		return
	}
	for _, delta := range m.pending {
		maxUsed := int64(store.MaxOverrun)
		if m.isPendingCapped {
			maxUsed = spec.Capacity()
			if nowMicros := c.startTick + e.ClockOffsetMicros; !spec.Kind().Periodic {
				delta.units = min(delta.units, spec.Used(spec.Advance(e.State, nowMicros), nowMicros)) // the rest has expired
			}
		}
		if delta.units > 0 {
			m.inFlightUnits += delta.units
			c.pendingEntries = append(c.pendingEntries, e)
			c.Adjustments = append(c.Adjustments, store.Adjustment{
				Key: e.Key, Spec: spec, Units: delta.units, MaxUsed: maxUsed,
				Receipt: store.Receipt{State: counter.State{TimeMicros: delta.timeMicros}},
			})
		}
	}
	m.pending, m.isPendingCapped, m.isInBacklog = [2]pendingDelta{}, false, false
}

// applyPendingResult applies the result of c's adjustment at index to its locked entry. The units
// become pending again only if Redis certainly has not added them.
func (s *Store) applyPendingResult(c *call, index int, trip roundTrip) {
	e, adjustment, result := c.pendingEntries[index], &c.Adjustments[index], &c.AdjustmentResults[index]
	m := &e.Metadata
	m.inFlightUnits -= adjustment.Units
	switch {
	case result.Err == nil:
		s.updateCache(e, adjustment.Spec, result.State, result, trip)
	case result.NotExecuted:
		m.isPendingCapped = m.isPendingCapped || adjustment.MaxUsed != store.MaxOverrun
		s.addToBacklog(e, pendingDelta{adjustment.Receipt.State.TimeMicros, adjustment.Units})
	}
}

// sendPending implements [flusher.Config.Send]. It also sends the units of evicted entries.
func (s *Store) sendPending(entries []*entry, interval time.Duration) (elapsed time.Duration) {
	c := newCall(s.getTick())
	defer c.release()
	for _, e := range entries {
		s.table.Lock(e.Shard())
		if interval != flusher.NoInterval {
			*e.Metadata.getQueuedFlag(interval) = false
		}
		c.takePending(e)
		s.table.Unlock(e.Shard())
	}
	if len(c.Adjustments) == 0 {
		return 0
	}
	_ = s.executeCall(context.Background(), c, nil) // fails only if the context ends
	trip := roundTrip{c.startTick, s.getTick()}
	for i, e := range c.pendingEntries {
		if !c.AdjustmentResults[i].NotExecuted {
			elapsed = time.Duration(trip.endTick-trip.startTick) * time.Microsecond
		}
		s.table.Lock(e.Shard())
		s.applyPendingResult(c, i, trip)
		s.table.Unlock(e.Shard())
	}
	return elapsed
}
