package counter

import "math/rand/v2"

// A Log holds the entries of a sliding log in this process.
type Log struct {
	Entries []LogEntry // oldest first
	Used    int64      // the sum of the entries' units
	// MergedUntilMicros marks the entries that were built from a summary. Each may represent several.
	MergedUntilMicros int64
}

// A LogEntry is one admitted request.
type LogEntry struct {
	TimeMicros, Units int64
	// LeaseID identifies the entry of a concurrency limit across renewals. It is 0 for other entries.
	LeaseID int64
}

// ToReceipt returns the receipt of the charge that added e.
func (e LogEntry) ToReceipt() State {
	return State{TimeMicros: e.TimeMicros, Units: e.Units, Aux1: e.LeaseID}
}

// DecodeLogReceipt is the inverse of [LogEntry.ToReceipt].
func DecodeLogReceipt(receipt State) LogEntry {
	return LogEntry{receipt.TimeMicros, receipt.Units, receipt.Aux1}
}

// NewLeaseID returns a random [LogEntry.LeaseID] for a concurrency limit, and otherwise 0.
// It has exactly 15 digits and fits in 48 bits, as the script requires.
func (s Spec) NewLeaseID() int64 {
	if !s.Kind().IsConcurrencyLimit {
		return 0
	}
	return 1e14 + rand.Int64N(1<<48-1e14)
}

// Renew replaces the lease that receipt identifies with one of units that starts at nowMicros, or
// adds it if the log lacks it. [Spec.Receipt] of the result identifies the lease, and so does every
// earlier receipt. The state must be advanced to nowMicros.
func (s Spec) Renew(state State, nowMicros, units int64, receipt State) State {
	if state = s.Expand(state); receipt != (State{}) {
		state = s.Adjust(state, nowMicros, -units, receipt)
	}
	state = s.Charge(state, nowMicros, units)
	if leaseID := DecodeLogReceipt(receipt).LeaseID; leaseID != 0 {
		state.Log.Entries[len(state.Log.Entries)-1].LeaseID = leaseID
	}
	return state
}

// A LogState is the State of a sliding log. Redis returns only the four numbers, as a summary:
// Used units are in the log, of which the first OldestUnits were admitted at OldestMicros or earlier.
type LogState struct {
	NewestMicros, Used        int64
	OldestMicros, OldestUnits int64
	Log                       *Log
}

// DecodeLogState names the fields of state.
func DecodeLogState(state State) LogState {
	return LogState{state.TimeMicros, state.Units, state.Aux1, state.Aux2, state.Log}
}

// Encode is the inverse of [DecodeLogState].
func (s LogState) Encode() State {
	return State{s.NewestMicros, s.Used, s.OldestMicros, s.OldestUnits, s.Log}
}

// WithAdmissionTime completes a log's summary from Redis: its nth oldest unit was admitted at
// admittedMicros. It returns the state of any other algorithm unchanged.
func (s Spec) WithAdmissionTime(state State, nth, admittedMicros int64) State {
	if !s.Kind().KeepsLog || nth > state.Units {
		return state
	}
	summary := DecodeLogState(state)
	summary.OldestMicros, summary.OldestUnits = admittedMicros, nth
	return summary.Encode()
}

// CanRefuseExactly reports whether state, which need not be advanced, gives the exact retry time of a
// request for which the units in use must decrease to usage. A log's summary often does not,
// nor does a bucket whose store has yet to apply this limit.
func (s Spec) CanRefuseExactly(state State, nowMicros, usage int64) bool {
	if s.changesRate(state) {
		return false
	}
	summary := DecodeLogState(state)
	return !s.Kind().KeepsLog || usage < 0 && summary.Used == 0 ||
		summary.Log == nil && nowMicros < summary.OldestMicros+s.WindowMicros() &&
			(usage < 0 || summary.Used-usage == summary.OldestUnits)
}

// Expand prepares state for charges in this process. A log's summary becomes a [Log] whose entries
// expire no earlier than the real ones.
func (s Spec) Expand(state State) State {
	if !s.Kind().KeepsLog || state.Log != nil {
		return state
	}
	summary := DecodeLogState(state)
	if summary.OldestMicros == summary.NewestMicros {
		summary.OldestUnits = summary.Used
	}
	state.Log = &Log{Used: summary.Used, MergedUntilMicros: summary.NewestMicros}
	for _, entry := range [...]LogEntry{
		{TimeMicros: summary.OldestMicros, Units: summary.OldestUnits},
		{TimeMicros: summary.NewestMicros, Units: summary.Used - summary.OldestUnits},
	} {
		if entry.Units > 0 {
			state.Log.Entries = append(state.Log.Entries, entry)
		}
	}
	return state
}
