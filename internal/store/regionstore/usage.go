package regionstore

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
)

const (
	// slotsPerWindow is the resolution at which pending usage expires, unless it belongs to a period.
	slotsPerWindow = 16
	// maxDeltaCount bounds the deltas of one counter, so that their adjustments fit in one request.
	maxDeltaCount = store.MaxOps / 2
	// banSlot is the slot of the delta that starts an automatic ban.
	banSlot = -1
)

// A delta sums the changes of one counter in one time slot. A region applies refunded before charged.
type delta struct {
	slot              int64 // the period's start, or the start of a fraction of the window
	timeMicros        int64 // the TimeMicros of the receipt
	expiryMicros      int64 // when the changes no longer affect a decision
	charged, refunded int64
}

// newDelta returns a delta without units, for a change of the counter in state at nowMicros.
func newDelta(spec counter.Spec, state counter.State, nowMicros int64) delta {
	if spec.Kind().Periodic {
		// A sliding window also reads the previous period. Redis ignores a period that has passed.
		return delta{slot: state.TimeMicros, timeMicros: state.TimeMicros, expiryMicros: state.TimeMicros + 2*spec.WindowMicros()}
	}
	if spec.Kind().Refills {
		return newSlotDelta(nowMicros, max(spec.WindowMicros(), spec.DurationToAdmit(spec.Capacity()).Microseconds()))
	}
	return newSlotDelta(nowMicros, spec.WindowMicros())
}

func newSlotDelta(nowMicros, ttlMicros int64) delta {
	return delta{slot: nowMicros - nowMicros%max(ttlMicros/slotsPerWindow, 1), timeMicros: nowMicros, expiryMicros: nowMicros + ttlMicros}
}

func newChargeDelta(spec counter.Spec, units int64, result *store.Result) delta {
	change := newDelta(spec, result.State, result.NowMicros)
	change.charged = units
	if spec.Kind().Refills && units > spec.Capacity() { // a settled overrun drains for longer
		change.expiryMicros = max(change.expiryMicros, result.NowMicros+spec.DurationToAdmit(units).Microseconds())
	}
	return change
}

// newRefundDelta refunds only what remains of the charge. Another region cannot identify the charge,
// and would subtract an expired one from later usage.
func newRefundDelta(adjustment *store.Adjustment, result *store.Result) delta {
	spec, nowMicros, units := adjustment.Spec, result.NowMicros, -adjustment.Units
	state := result.State
	if receipt := adjustment.Receipt.State; receipt != (counter.State{}) {
		state, units = receipt, min(units, spec.Used(spec.Advance(receipt, nowMicros), nowMicros))
	}
	change := newDelta(spec, state, nowMicros)
	change.refunded = units
	return change
}

// newViolationDelta returns one violation or, if it started a ban, enough to start the ban in any region.
func newViolationDelta(spec counter.Spec, result *store.Result) delta {
	if result.BanEndMicros != 0 {
		return delta{slot: banSlot, expiryMicros: result.BanEndMicros, charged: spec.Limit()}
	}
	change := newSlotDelta(result.NowMicros, spec.WindowMicros())
	change.charged = 1
	return change
}

// pendingUsage is what one region has yet to receive for one counter.
type pendingUsage struct {
	deltas        []delta // oldest first
	oldestTick    int64   // when the first of them was recorded
	deliveryCount int32   // unconfirmed deliveries that include this counter

	isQueued, isInBacklog bool
}

// isPending includes the usage in unconfirmed deliveries, which returns to deltas if they are not executed.
func (u *pendingUsage) isPending() bool { return len(u.deltas) > 0 || u.deliveryCount > 0 }

// add merges change into the deltas. A refund first cancels the pending charges that it may belong to.
func (u *pendingUsage) add(change delta, isPeriodic bool) {
	if change.slot == banSlot {
		u.deltas = u.deltas[:0] // after the ban's end, its violations would start another
	}
	for i := len(u.deltas) - 1; i >= 0 && change.refunded > 0; i-- {
		if d := &u.deltas[i]; d.slot == change.slot || !isPeriodic {
			units := min(d.charged, change.refunded)
			d.charged, change.refunded = d.charged-units, change.refunded-units
		}
	}
	index := slices.IndexFunc(u.deltas, func(d delta) bool { return d.slot == change.slot })
	if index < 0 && len(u.deltas) < maxDeltaCount {
		u.deltas = append(u.deltas, change)
		return
	}
	if index < 0 {
		index = len(u.deltas) - 1
	}
	d := &u.deltas[index]
	d.timeMicros, d.expiryMicros = max(d.timeMicros, change.timeMicros), max(d.expiryMicros, change.expiryMicros)
	d.charged, d.refunded = min(d.charged+change.charged, store.MaxOverrun), min(d.refunded+change.refunded, store.MaxOverrun)
}

// removeExpired removes the deltas that are empty, or whose window has passed.
func (u *pendingUsage) removeExpired(nowMicros int64) {
	u.deltas = slices.DeleteFunc(u.deltas, func(d delta) bool { return d.expiryMicros <= nowMicros || d.charged+d.refunded == 0 })
}

// take removes and returns the deltas to deliver. While an earlier delivery is unconfirmed it retains
// the refunds: one that arrived before its charge would stop at 0, and be lost.
func (u *pendingUsage) take() (taken []delta) {
	taken, u.deltas = u.deltas, nil
	if u.deliveryCount == 0 {
		return taken
	}
	for i := range taken {
		d := &taken[i]
		units := min(d.charged, d.refunded)
		if refund := *d; d.refunded > units {
			refund.charged, refund.refunded = 0, d.refunded-units
			u.deltas = append(u.deltas, refund)
		}
		d.charged, d.refunded = d.charged-units, 0
	}
	return taken
}

// restore returns deltas that were taken and not delivered, and that are older than the current ones.
func (u *pendingUsage) restore(deltas []delta, isPeriodic bool) {
	newer := u.deltas
	u.deltas = nil
	for _, d := range slices.Concat(deltas, newer) {
		u.add(d, isPeriodic)
	}
}

func (u *pendingUsage) countAdjustments() (count int) {
	for _, d := range u.deltas {
		count += int(min(d.charged, 1) + min(d.refunded, 1))
	}
	return count
}

func sumUnits(deltas []delta) (units int64) {
	for _, d := range deltas {
		units += d.charged + d.refunded
	}
	return units
}
