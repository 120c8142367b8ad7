package counter

import (
	"errors"
	"math/bits"
	"time"
	"unique"
)

// MaxUnits is the largest limit, burst or queue. It keeps every stored number exact in Lua.
const MaxUnits = 1_000_000_000_000

// NoMaxDelay is the maxDelay of a request that accepts any delay.
const NoMaxDelay time.Duration = -1

// maxDurationMicros is a century. It bounds durations that a large burst or overrun would overflow.
const maxDurationMicros = 36525 * 24 * 3600 * 1e6

// A Scheme is the part of a Spec that names its counter. Specs with equal schemes share state.
type Scheme struct {
	Kind         *Kind
	Algorithm    Algorithm // must be comparable
	WindowMicros int64
	// ID names the algorithm and window in a Redis key. It starts with a digit and contains no colon.
	ID string

	err error
}

// A Spec is an algorithm with its numbers. Specs compare with ==. The zero Spec is invalid, and
// only Err, IsUnlimited and IsConcurrencyLimit may be called on it.
type Spec struct {
	scheme          unique.Handle[Scheme]
	limit, capacity int64
}

// NewSpec returns the Spec that admits limit units per window, and capacity units at once.
func NewSpec(scheme Scheme, limit, capacity int64) Spec {
	return Spec{unique.Make(scheme), limit, capacity}
}

var invalidKind = &Kind{Name: "invalid"}

// NewInvalidSpec returns a Spec whose Err is err.
func NewInvalidSpec(err error) Spec { return NewSpec(Scheme{Kind: invalidKind, err: err}, 0, 0) }

// Unlimited is the Spec that has no counter.
var Unlimited = NewSpec(Scheme{Kind: &Kind{Name: "unlimited"}}, 0, 0)

var errZeroSpec = errors.New("no limit is set")

// Err returns why s is invalid, or nil.
func (s Spec) Err() error {
	if s == (Spec{}) {
		return errZeroSpec
	}
	return s.scheme.Value().err
}

// IsUnlimited reports whether s is [Unlimited].
func (s Spec) IsUnlimited() bool { return s.scheme == Unlimited.scheme }

// IsConcurrencyLimit reports whether a charge is a lease that must be renewed and released.
func (s Spec) IsConcurrencyLimit() bool { return s != Spec{} && s.Kind().IsConcurrencyLimit }

// Scheme returns the part of s that names its counter.
func (s Spec) Scheme() Scheme { return s.scheme.Value() }

// Kind returns the constant properties of the algorithm.
func (s Spec) Kind() *Kind { return s.scheme.Value().Kind }

// ID returns [Scheme.ID].
func (s Spec) ID() string { return s.scheme.Value().ID }

// WindowMicros returns the duration that the limit refers to. For a concurrency limit it is the lease.
func (s Spec) WindowMicros() int64 { return s.scheme.Value().WindowMicros }

// Window returns WindowMicros as a duration.
func (s Spec) Window() time.Duration { return time.Duration(s.WindowMicros()) * time.Microsecond }

// Limit returns the units per window.
func (s Spec) Limit() int64 { return s.limit }

// Rate returns the limit, but at least 1, so that usage also drains under a limit of 0.
func (s Spec) Rate() int64 { return max(s.limit, 1) }

// Capacity returns the maximum of units in use at once, apart from settled overruns.
func (s Spec) Capacity() int64 { return s.capacity }

// WithLimit returns s with another limit and capacity, and the same counter.
func (s Spec) WithLimit(limit, capacity int64) Spec { return Spec{s.scheme, limit, capacity} }

// ScriptParameters returns the algorithm's additional script arguments for a call near nowMicros.
func (s Spec) ScriptParameters(nowMicros int64) (int64, int64) {
	if algorithm, ok := s.scheme.Value().Algorithm.(Parameterized); ok {
		return algorithm.ScriptParameters(nowMicros)
	}
	return 0, 0
}

// Advance calls [Algorithm.Advance].
func (s Spec) Advance(state State, nowMicros int64) State {
	return s.scheme.Value().Algorithm.Advance(s, state, nowMicros)
}

// Used calls [Algorithm.Used].
func (s Spec) Used(state State, nowMicros int64) int64 {
	return s.scheme.Value().Algorithm.Used(s, state, nowMicros)
}

// Charge calls [Algorithm.Charge].
func (s Spec) Charge(state State, nowMicros, units int64) State {
	return s.scheme.Value().Algorithm.Charge(s, state, nowMicros, units)
}

// ApplyLimit makes a bucket that was last charged under another limit refill at the rate of s from
// nowMicros on. A store applies it to the advanced state before each op and, unless the op is a dry
// run, stores a changed state even if the op is refused. A limit of 0 keeps the stored rate.
func (s Spec) ApplyLimit(state State, nowMicros int64) (applied State, changed bool) {
	if !s.changesRate(state) {
		return state, false
	}
	return s.Charge(state, nowMicros, 0), true
}

func (s Spec) changesRate(state State) bool {
	algorithm, ok := s.scheme.Value().Algorithm.(Refilling)
	if !ok || s.limit == 0 {
		return false
	}
	rate := algorithm.GetRate(state)
	return rate != 0 && rate != s.limit
}

// Adjust calls [Algorithm.Adjust].
func (s Spec) Adjust(state State, nowMicros, units int64, receipt State) State {
	return s.scheme.Value().Algorithm.Adjust(s, state, nowMicros, units, receipt)
}

// DurationUntilUsage returns how long the units in use, which must exceed usage, take to decrease to it.
func (s Spec) DurationUntilUsage(state State, nowMicros, usage int64) time.Duration {
	return toDuration(s.scheme.Value().Algorithm.TimeAtUsage(s, state, usage) - nowMicros)
}

// DurationToAdmit returns the minimum time to admit units more, counted from an admission that
// exhausts the limit. The capacity must not be 0.
func (s Spec) DurationToAdmit(units int64) time.Duration {
	micros, _ := MulDiv(units/s.capacity, s.WindowMicros(), 1)
	if s.Kind().Refills {
		micros, _ = MulDiv(units, s.WindowMicros(), s.Rate())
	}
	return toDuration(micros)
}

// UnitsDrainedIn returns how many units a bucket drains in duration.
func (s Spec) UnitsDrainedIn(duration time.Duration) int64 {
	units, _ := MulDiv(duration.Microseconds(), s.limit, s.WindowMicros())
	return units
}

// MaxUsed returns the maximum of units in use after admitting a request of this cost that accepts
// a delay of maxDelay. It is less than cost if the request can never be admitted.
func (s Spec) MaxUsed(cost int64, maxDelay time.Duration) int64 {
	switch {
	case !s.Kind().Queues:
		return s.capacity
	case cost > max(s.limit, s.capacity) || cost > MaxUnits:
		return 0
	}
	maxUsed := max(s.capacity, cost) // an idle bucket admits a cost larger than its queue
	if maxDelay >= 0 {
		maxUsed = min(maxUsed, s.UnitsDrainedIn(maxDelay)+cost)
	}
	return maxUsed
}

// Receipt returns what Adjust needs to identify the charge of units that resulted in state.
func (s Spec) Receipt(state State, units int64) State {
	if !s.Kind().KeepsLog {
		return state
	}
	entry := LogEntry{TimeMicros: state.TimeMicros, Units: units}
	if log := state.Log; log != nil && len(log.Entries) > 0 {
		entry.LeaseID = log.Entries[len(log.Entries)-1].LeaseID
	}
	return entry.ToReceipt()
}

// Utilization returns what evicting state would lose: 0 for nothing, 1 for a client at its limit.
func (s Spec) Utilization(state State, nowMicros int64) float64 {
	used := s.Used(state, nowMicros)
	if used == 0 && s.Kind() == banKind && state != (State{}) {
		return 0.9 // violations and earlier bans
	}
	return min(1, float64(used)/float64(max(s.capacity, 1)))
}

func toDuration(micros int64) time.Duration {
	return time.Duration(min(micros, maxDurationMicros)) * time.Microsecond
}

// MulDiv returns the quotient and remainder of a*b/divisor, for a, b ≥ 0 and divisor > 0.
// The quotient saturates at 2^62.
func MulDiv(a, b, divisor int64) (quotient, remainder int64) {
	high, low := bits.Mul64(uint64(a), uint64(b))
	if high >= uint64(divisor) {
		return 1 << 62, 0
	}
	q, r := bits.Div64(high, low, uint64(divisor))
	return int64(min(q, 1<<62)), int64(r)
}
