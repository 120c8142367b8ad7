// Package counter defines the arithmetic that the stores perform on a counter, independent of the
// algorithm. Package algorithms implements [Algorithm]; its Limit converts to a [Spec].
//
// Times are microseconds since the Unix epoch.
package counter

// A State is one client's counter: a time and three numbers, in the order of the record that Redis
// stores. Each algorithm converts it to a struct with named fields. The zero State is an unused counter.
type State struct {
	// TimeMicros is the period's start if [Kind.Periodic] is set.
	TimeMicros int64
	Units      int64
	Aux1, Aux2 int64
	// Log holds the entries of a sliding log. It is nil in the summary that Redis returns.
	Log *Log
}

// An Algorithm is the arithmetic of one way to count. Its Lua script performs the same steps.
// Every method except Advance requires a state that was advanced to the same nowMicros.
type Algorithm interface {
	// Advance applies the time that has elapsed until nowMicros.
	Advance(spec Spec, state State, nowMicros int64) State
	// Used returns the units in use, rounded up.
	Used(spec Spec, state State, nowMicros int64) int64
	// TimeAtUsage returns when the units in use, which must exceed usage, will have decreased to it.
	TimeAtUsage(spec Spec, state State, usage int64) int64
	// Charge adds units that were admitted at nowMicros.
	Charge(spec Spec, state State, nowMicros, units int64) State
	// Adjust adds units to the charge that receipt identifies, or refunds them if units is negative.
	// It has no effect after that charge's window. The zero receipt selects the current usage,
	// which a refund decreases to 0 at most.
	Adjust(spec Spec, state State, nowMicros, units int64, receipt State) State
}

// A Parameterized algorithm passes two numbers to its script in addition to the window and the limit.
type Parameterized interface {
	ScriptParameters(nowMicros int64) (int64, int64)
}

// A Refilling algorithm stores the rate at which its units return.
type Refilling interface {
	// GetRate returns the stored rate, or 0 for an unused counter.
	GetRate(state State) int64
}

// A Kind holds the constant properties of an algorithm.
type Kind struct {
	Name      string // in a limit's text
	KeyLetter string // in Redis keys
	Script    string // the file in package lua, without its extension

	// Periodic is set if a charge belongs to the period that starts at State.TimeMicros.
	Periodic bool
	// Calendar is set if the period's end is reported even when nothing is used.
	Calendar bool
	// Refills is set if units return continuously, at the limit per window.
	Refills bool
	// Queues is set if admitted requests are delayed.
	Queues bool
	// KeepsLog is set if the state is a [Log] or its summary.
	KeepsLog bool
	// IsConcurrencyLimit is set if a charge is a lease that must be renewed and released.
	IsConcurrencyLimit bool
	// Syncable is set if charges may reach Redis late and summed, as under Policy.Sync.
	Syncable bool
}
