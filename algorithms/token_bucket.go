package algorithms

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
)

// TokenBucket starts full with n tokens, and refills continuously at n per window.
func TokenBucket(n int, per time.Duration) Limit { return tokenBucket.newLimit(n, per) }

// WithBurst sets how many tokens a token bucket holds.
func (l Limit) WithBurst(capacity int) Limit {
	return l.withCapacity(&tokenBucket.Kind, "burst", capacity, 1, int64(capacity))
}

var tokenBucket = registerAlgorithm(&bucketAlgorithm{}, counter.Kind{
	Name: "token-bucket", KeyLetter: "t", Script: "bucket", Refills: true, Syncable: true,
})

// In a bucketState, consumed - (now - startMicros) * rate / window units are in use. No fraction is
// stored, so none is lost to rounding. refunded is the sum of all refunds.
type bucketState struct{ startMicros, consumed, rate, refunded int64 }

func decodeBucketState(state counter.State) bucketState {
	return bucketState{state.TimeMicros, state.Units, state.Aux1, state.Aux2}
}

func (s bucketState) encode() counter.State {
	return counter.State{TimeMicros: s.startMicros, Units: s.consumed, Aux1: s.rate, Aux2: s.refunded}
}

// drain moves startMicros into the last window, and also returns the whole units still in use.
func (s bucketState) drain(windowMicros, nowMicros int64) (drained bucketState, used int64) {
	if nowMicros <= s.startMicros {
		return s, s.consumed
	}
	if nowMicros-s.startMicros >= windowMicros {
		windowCount := (nowMicros - s.startMicros) / windowMicros
		refilled, _ := counter.MulDiv(windowCount, s.rate, 1)
		s.startMicros, s.consumed = s.startMicros+windowCount*windowMicros, s.consumed-refilled
	}
	refilled, _ := counter.MulDiv(nowMicros-s.startMicros, s.rate, windowMicros)
	return s, s.consumed - refilled
}

type bucketAlgorithm struct{}

func (*bucketAlgorithm) Advance(spec counter.Spec, state counter.State, nowMicros int64) counter.State {
	s := decodeBucketState(state)
	drained, used := s.drain(spec.WindowMicros(), nowMicros)
	if used > 0 {
		return drained.encode()
	}
	if drained.startMicros != s.startMicros && drained.consumed <= 0 {
		s.refunded = 0 // the Redis key may have expired
	}
	return bucketState{startMicros: nowMicros, rate: spec.Rate(), refunded: s.refunded}.encode()
}

func (*bucketAlgorithm) GetRate(state counter.State) int64 { return decodeBucketState(state).rate }

func (*bucketAlgorithm) Used(spec counter.Spec, state counter.State, nowMicros int64) int64 {
	_, used := decodeBucketState(state).drain(spec.WindowMicros(), nowMicros)
	return used
}

func (*bucketAlgorithm) TimeAtUsage(spec counter.Spec, state counter.State, usage int64) int64 {
	s := decodeBucketState(state)
	durationMicros, remainder := counter.MulDiv(s.consumed-usage, spec.WindowMicros(), s.rate)
	return s.startMicros + durationMicros + min(remainder, 1)
}

func (*bucketAlgorithm) Charge(spec counter.Spec, state counter.State, nowMicros, units int64) counter.State {
	s, rate := decodeBucketState(state), spec.Rate()
	if s.rate != rate && s.startMicros < nowMicros { // the elapsed time refills at the previous rate
		refilled, fraction := counter.MulDiv(nowMicros-s.startMicros, s.rate, spec.WindowMicros())
		s.startMicros, s.consumed = nowMicros-fraction/rate, s.consumed-refilled
	}
	s.consumed, s.rate = s.consumed+units, rate
	return s.encode()
}

// Adjust refunds at most what would remain now of the bucket just after the charge, minus later
// refunds, or of the charge alone. The rest has already been refilled, and would be new allowance.
func (a *bucketAlgorithm) Adjust(spec counter.Spec, state counter.State, nowMicros, units int64, receipt counter.State) counter.State {
	if units > 0 {
		return a.Charge(spec, state, nowMicros, units)
	}
	s, charge, window := decodeBucketState(state), decodeBucketState(receipt), spec.WindowMicros()
	if receipt == (counter.State{}) {
		charge = s
		units = -min(-units, s.consumed)
	}
	if s.consumed == 0 || s.rate != charge.rate || s.refunded < charge.refunded {
		return state
	}
	charge.consumed = max(charge.consumed-(s.refunded-charge.refunded), -units)
	charge, refundable := charge.drain(window, nowMicros)
	switch {
	case refundable <= 0:
		return state
	case refundable > -units:
		s.consumed, s.refunded = s.consumed+units, s.refunded-units
	default:
		s.startMicros += max(nowMicros-charge.startMicros, 0)
		s.consumed, s.refunded = s.consumed-charge.consumed, s.refunded+refundable
		if s.startMicros > nowMicros && charge.startMicros < nowMicros {
			s.startMicros, s.consumed = s.startMicros-window, s.consumed+s.rate
		}
	}
	s.refunded %= 1 << 52
	if _, used := s.drain(window, nowMicros); used <= 0 {
		s = bucketState{startMicros: nowMicros, rate: spec.Rate(), refunded: s.refunded}
	}
	return s.encode()
}
