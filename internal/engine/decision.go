package engine

import (
	"cmp"
	"math"
	"time"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A Decision has the fields of the public Decision, which documents them.
type Decision struct {
	Allowed, Warning                      bool
	Limit, Remaining                      int
	ResetAfter, RetryAfter, Delay, Window time.Duration
	AtMicros                              int64 // 0 if no counter was read
	Policy                                string
	Reason                                Reason
	Source                                Source
}

// A PolicyDecision is one claim's own decision.
type PolicyDecision struct {
	Decision
	Key keyfuncs.Key
}

// A Reason is why a request was refused.
type Reason string

// The reasons.
const (
	OverLimit   Reason = "over-limit"
	NeverFits   Reason = "never-fits"
	Busy        Reason = "busy"
	Banned      Reason = "banned"
	Overloaded  Reason = "overloaded"
	Unavailable Reason = "unavailable"
)

// A Source is what made a decision.
type Source string

// The sources.
const (
	FromRedis       Source = "redis"
	FromMemory      Source = "memory"
	FromFailureMode Source = "failure-mode"
)

// IsServerFault reports whether a refusal for r is caused by the service and not by the client.
func (r Reason) IsServerFault() bool { return r == Overloaded || r == Unavailable }

// At returns the time of the decision, or the zero Time.
func (d *Decision) At() time.Time {
	if d.AtMicros == 0 {
		return time.Time{}
	}
	return time.UnixMicro(d.AtMicros)
}

// Merge makes d the decision of a request to which both d and other apply.
func (d *Decision) Merge(other *Decision) {
	delay, warning := max(d.Delay, other.Delay), d.Warning || other.Warning
	if other.IsMoreRestrictiveThan(d) {
		*d = *other
	}
	if d.Allowed {
		d.Delay, d.Warning = delay, warning
	}
}

// IsMoreRestrictiveThan reports whether d, and not other, describes a request to which both apply:
// a refusal, then the longest RetryAfter, then the smallest fraction remaining.
func (d *Decision) IsMoreRestrictiveThan(other *Decision) bool {
	switch {
	case d.Allowed != other.Allowed:
		return other.Allowed
	case (d.Reason == Unavailable) != (other.Reason == Unavailable):
		return d.Reason == Unavailable
	case !d.Allowed: // a RetryAfter of 0 means never
		return cmp.Or(d.RetryAfter, math.MaxInt64) > cmp.Or(other.RetryAfter, math.MaxInt64)
	case d.Limit == 0 || other.Limit == 0: // not counted
		return other.Limit == 0 && (d.Limit > 0 || other.Source != FromFailureMode && d.Policy != "")
	}
	return cmp.Or(
		cmp.Compare(float64(d.Remaining)/float64(d.Limit), float64(other.Remaining)/float64(other.Limit)),
		cmp.Compare(other.ResetAfter, d.ResetAfter),
	) < 0
}
