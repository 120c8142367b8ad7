package algorithms

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
)

// SlidingWindow counts in aligned windows like [FixedWindow], and adds the fraction of the
// previous window's count that still lies within the last per.
func SlidingWindow(n int, per time.Duration) Limit { return slidingWindow.newLimit(n, per) }

var slidingWindow = registerAlgorithm(&slidingWindowAlgorithm{}, counter.Kind{
	Name: "sliding-window", KeyLetter: "w", Script: "sliding_window", Periodic: true, Syncable: true,
})

type slidingWindowState struct{ startMicros, current, previous int64 }

func decodeSlidingWindowState(state counter.State) slidingWindowState {
	return slidingWindowState{state.TimeMicros, state.Units, state.Aux1}
}

func (s slidingWindowState) encode() counter.State {
	return counter.State{TimeMicros: s.startMicros, Units: s.current, Aux1: s.previous}
}

type slidingWindowAlgorithm struct{ periodCounter }

func (*slidingWindowAlgorithm) Advance(spec counter.Spec, state counter.State, nowMicros int64) counter.State {
	s, window := decodeSlidingWindowState(state), spec.WindowMicros()
	switch {
	case nowMicros < s.startMicros+window:
		return state
	case nowMicros < s.startMicros+2*window:
		return slidingWindowState{startMicros: s.startMicros + window, previous: s.current}.encode()
	default:
		return slidingWindowState{startMicros: nowMicros - nowMicros%window}.encode()
	}
}

func (*slidingWindowAlgorithm) Used(spec counter.Spec, state counter.State, nowMicros int64) int64 {
	s := decodeSlidingWindowState(state)
	if s.previous == 0 {
		return s.current
	}
	expired, _ := counter.MulDiv(max(nowMicros-s.startMicros, 0), s.previous, spec.WindowMicros())
	return s.current + s.previous - expired
}

func (*slidingWindowAlgorithm) TimeAtUsage(spec counter.Spec, state counter.State, usage int64) int64 {
	s, window := decodeSlidingWindowState(state), spec.WindowMicros()
	if s.current > usage {
		s = slidingWindowState{startMicros: s.startMicros + window, previous: s.current}
	}
	beforeEndMicros, _ := counter.MulDiv(usage-s.current, window, s.previous)
	return s.startMicros + window - beforeEndMicros
}

func (a *slidingWindowAlgorithm) Adjust(spec counter.Spec, state counter.State, nowMicros, units int64, receipt counter.State) counter.State {
	s := decodeSlidingWindowState(state)
	if units > 0 && receipt.TimeMicros != 0 && receipt.TimeMicros == s.startMicros-spec.WindowMicros() {
		s.previous += units
		return s.encode()
	}
	return a.periodCounter.Adjust(spec, state, nowMicros, units, receipt)
}
