package counter

import "time"

var banKind = &Kind{Name: "ban", Script: "ban", Periodic: true}

// BanID is the [Scheme.ID] of every automatic ban's counter, whatever its numbers.
const BanID = "0b"

// NewBanSpec returns the Spec of a counter that bans after maxViolations within window. The first ban
// lasts firstBan, and each further one twice as long up to maxBan. One unit is in use during a ban,
// and a violation is an adjustment of one unit.
func NewBanSpec(maxViolations int64, window, firstBan, maxBan time.Duration) Spec {
	algorithm := ban{firstBan.Microseconds(), maxBan.Microseconds()}
	return NewSpec(Scheme{Kind: banKind, Algorithm: algorithm, WindowMicros: window.Microseconds(), ID: BanID}, maxViolations, 1)
}

// BanEndMicros returns the end of the ban that is active at nowMicros in a ban counter's state, or 0.
func BanEndMicros(state State, nowMicros int64) int64 {
	if endMicros := decodeBanState(state).banEndMicros; nowMicros < endMicros {
		return endMicros
	}
	return 0
}

type ban struct{ firstBanMicros, maxBanMicros int64 }

type banState struct{ firstViolationMicros, violations, banEndMicros, banCount int64 }

func decodeBanState(state State) banState {
	return banState{state.TimeMicros, state.Units, state.Aux1, state.Aux2}
}

func (s banState) encode() State {
	return State{TimeMicros: s.firstViolationMicros, Units: s.violations, Aux1: s.banEndMicros, Aux2: s.banCount}
}

func (b ban) ScriptParameters(int64) (firstBanMicros, maxBanMicros int64) {
	return b.firstBanMicros, b.maxBanMicros
}

func (b ban) Advance(spec Spec, state State, nowMicros int64) State {
	s := decodeBanState(state)
	if nowMicros >= s.firstViolationMicros+spec.WindowMicros() {
		s.firstViolationMicros, s.violations = 0, 0
	}
	if nowMicros >= s.banEndMicros+b.maxBanMicros {
		s.banEndMicros, s.banCount = 0, 0
	}
	return s.encode()
}

func (ban) Used(_ Spec, state State, nowMicros int64) int64 {
	return min(BanEndMicros(state, nowMicros), 1)
}

func (ban) TimeAtUsage(_ Spec, state State, _ int64) int64 { return decodeBanState(state).banEndMicros }

func (ban) Charge(_ Spec, state State, _, _ int64) State { return state }

func (b ban) Adjust(spec Spec, state State, nowMicros, violations int64, receipt State) State {
	s := decodeBanState(state)
	expired := receipt.TimeMicros != 0 && nowMicros >= receipt.TimeMicros+spec.WindowMicros()
	if violations <= 0 || nowMicros < s.banEndMicros || expired {
		return state
	}
	if s.violations == 0 {
		s.firstViolationMicros = nowMicros
	}
	if s.violations += violations; s.violations >= spec.Limit() {
		durationMicros, _ := MulDiv(b.firstBanMicros, 1<<min(s.banCount, 45), 1)
		s.violations, s.banEndMicros, s.banCount = 0, nowMicros+min(durationMicros, b.maxBanMicros), s.banCount+1
	}
	return s.encode()
}
