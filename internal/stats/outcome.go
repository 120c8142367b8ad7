package stats

import "github.com/ratelimit/ratelimit"

// An Outcome is the result of a request under one policy.
type Outcome uint8

// The outcomes. Those from OverLimit on are the policy's own refusals.
const (
	Admitted       Outcome = iota
	RefusedByOther         // this policy allowed the request, and another refused it
	OverLimit
	NeverFits
	Busy
	Banned
	Overloaded
	Unavailable
	outcomeCount
)

var outcomeNames = [outcomeCount]ratelimit.Reason{
	"admitted", "refused-by-other", ratelimit.OverLimit, ratelimit.NeverFits,
	ratelimit.Busy, ratelimit.Banned, ratelimit.Overloaded, ratelimit.Unavailable,
}

func (o Outcome) String() string { return string(outcomeNames[o]) }

// IsRefusal reports whether the policy itself refused the request.
func (o Outcome) IsRefusal() bool { return o >= OverLimit }

// GetOutcome classifies an event.
func GetOutcome(e *ratelimit.Event) Outcome {
	switch {
	case e.Allowed && (e.Served || e.Shadow):
		return Admitted
	case e.Allowed:
		return RefusedByOther
	}
	o := OverLimit
	for o < Unavailable && outcomeNames[o] != e.Reason {
		o++
	}
	return o
}

var sources = [...]ratelimit.Source{ratelimit.FromRedis, ratelimit.FromMemory, ratelimit.FromFailureMode}

// getSourceIndex returns an index into sources.
func getSourceIndex(source ratelimit.Source) int {
	switch source {
	case ratelimit.FromRedis:
		return 0
	case ratelimit.FromMemory:
		return 1
	}
	return 2
}
