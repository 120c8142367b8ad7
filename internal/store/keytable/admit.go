package keytable

import (
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
)

// AdmitGroup charges one group of ops if all are allowed and none is banned, and reports whether that
// is so. The entries must be locked. An op whose Counter entry is nil has been decided elsewhere: its
// result counts toward the outcome, and nothing is charged for it here.
func AdmitGroup[M any](ops []store.Op, results []store.Result, entries []OpEntries[M], tick int64) (isAdmitted bool) {
	isAdmitted = true
	for i := range ops {
		op, result := &ops[i], &results[i]
		if entry := entries[i].Counter; entry != nil {
			cost := op.Cost
			for j := range i {
				if entries[j].Counter == entry && results[j].Allowed {
					cost += ops[j].Cost
				}
			}
			if isRateChanged := entry.Check(op, cost, result, tick); isRateChanged && !op.DryRun {
				entry.State = result.State
			}
		}
		if ban := entries[i].Ban; ban != nil {
			ban.checkBan(op, result, tick)
		}
		isAdmitted = isAdmitted && result.Allowed && result.BanEndMicros == 0
	}
	if !isAdmitted || ops[0].DryRun {
		return isAdmitted
	}
	for i := range ops {
		if entry := entries[i].Counter; entry != nil {
			entry.charge(&ops[i], &results[i], i == 0)
		}
	}
	return true
}

// Check sets the State and NowMicros of result, and Allowed if op's counter has capacity for cost.
// It stores nothing, and reports whether op's limit changes a bucket's rate.
func (e *Entry[M]) Check(op *store.Op, cost int64, result *store.Result, tick int64) (isRateChanged bool) {
	spec, nowMicros := op.Spec, tick+e.ClockOffsetMicros
	state, isRateChanged := spec.ApplyLimit(spec.Advance(e.State, nowMicros), nowMicros)
	excess := spec.Used(state, nowMicros) + cost - op.MaxUsed
	if state.Log != nil && excess > 0 && cost <= op.MaxUsed {
		// The result has only the log's summary, which must yield the exact retry time.
		retryMicros := spec.Scheme().Algorithm.TimeAtUsage(spec, state, op.MaxUsed-cost)
		state = spec.WithAdmissionTime(state, excess, retryMicros-spec.WindowMicros())
	}
	state.Log = nil
	result.State, result.NowMicros, result.Allowed = state, nowMicros, excess <= 0
	return isRateChanged
}

// charge adds op.Cost at the time of result. isStateCurrent is set if e has not changed since Check.
func (e *Entry[M]) charge(op *store.Op, result *store.Result, isStateCurrent bool) {
	spec := op.Spec
	if !isStateCurrent || spec.Kind().KeepsLog {
		result.State = spec.Expand(spec.Advance(e.State, result.NowMicros))
	}
	e.State = spec.Charge(result.State, result.NowMicros, op.Cost)
	e.reportCharge(spec, op.Cost, result)
}

func (e *Entry[M]) reportCharge(spec counter.Spec, units int64, result *store.Result) {
	result.State = e.State
	result.State.Log = nil
	result.Receipt.State = spec.Receipt(e.State, units)
	result.Charged, result.Receipt.Local = true, true
}

// checkBan counts op's violation, if any, on the ban's counter e, and sets the ban fields of result.
func (e *Entry[M]) checkBan(op *store.Op, result *store.Result, tick int64) {
	spec, nowMicros := op.Ban.Spec, tick+e.ClockOffsetMicros
	state := spec.Advance(e.State, nowMicros)
	if !result.Allowed && op.Ban.CountsViolation && !op.DryRun && counter.BanEndMicros(state, nowMicros) == 0 {
		state = spec.Adjust(state, nowMicros, 1, counter.State{})
		e.State, result.ViolationCounted = state, true
	}
	if endMicros := counter.BanEndMicros(state, nowMicros); endMicros != 0 {
		// The two entries' clock offsets may differ, and the caller subtracts result.NowMicros.
		result.BanEndMicros, result.BanConfirmed = endMicros-nowMicros+result.NowMicros, result.ViolationCounted
	}
}

// Adjust applies adjustment to the locked entry. It leaves the Source and Err of result unchanged.
func (e *Entry[M]) Adjust(adjustment *store.Adjustment, result *store.Result, tick int64) {
	spec, nowMicros, units := adjustment.Spec, tick+e.ClockOffsetMicros, adjustment.Units
	e.State = spec.Expand(spec.Advance(e.State, nowMicros))
	if adjustment.Renew {
		e.State = spec.Renew(e.State, nowMicros, units, adjustment.Receipt.State)
	} else {
		if units > 0 {
			units = max(0, min(units, adjustment.MaxUsed-spec.Used(e.State, nowMicros)))
		}
		if units != 0 {
			e.State = spec.Adjust(e.State, nowMicros, units, adjustment.Receipt.State)
		}
	}
	result.Allowed, result.NowMicros, result.State = true, nowMicros, e.State
	result.State.Log = nil
	if units > 0 {
		e.reportCharge(spec, units, result)
	}
}
