package algorithms

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
)

// FixedWindow admits n units in each window of length per. Windows are aligned to the Unix epoch.
func FixedWindow(n int, per time.Duration) Limit { return fixedWindow.newLimit(n, per) }

var fixedWindow = registerAlgorithm(&fixedWindowAlgorithm{}, counter.Kind{
	Name: "fixed-window", KeyLetter: "f", Script: "fixed_window", Periodic: true, Syncable: true,
})

type fixedWindowState struct{ startMicros, used int64 }

func decodeFixedWindowState(state counter.State) fixedWindowState {
	return fixedWindowState{state.TimeMicros, state.Units}
}

func (s fixedWindowState) encode() counter.State {
	return counter.State{TimeMicros: s.startMicros, Units: s.used}
}

type fixedWindowAlgorithm struct{ periodCounter }

func (*fixedWindowAlgorithm) Advance(spec counter.Spec, state counter.State, nowMicros int64) counter.State {
	window := spec.WindowMicros()
	if nowMicros < decodeFixedWindowState(state).startMicros+window {
		return state
	}
	return fixedWindowState{startMicros: nowMicros - nowMicros%window}.encode()
}

func (*fixedWindowAlgorithm) TimeAtUsage(spec counter.Spec, state counter.State, _ int64) int64 {
	return decodeFixedWindowState(state).startMicros + spec.WindowMicros()
}

// periodCounter implements the steps that all periodic algorithms share: State.Units counts the
// period that starts at State.TimeMicros.
type periodCounter struct{}

func (*periodCounter) Used(_ counter.Spec, state counter.State, _ int64) int64 { return state.Units }

func (*periodCounter) Charge(_ counter.Spec, state counter.State, _, units int64) counter.State {
	state.Units += units
	return state
}

func (*periodCounter) Adjust(_ counter.Spec, state counter.State, _, units int64, receipt counter.State) counter.State {
	if receipt.TimeMicros == 0 || receipt.TimeMicros == state.TimeMicros {
		state.Units = max(state.Units+units, 0)
	}
	return state
}
