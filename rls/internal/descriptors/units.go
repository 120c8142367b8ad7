package descriptors

import (
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
)

// A Unit is a unit of time in the protocol.
type Unit = rlsv3.RateLimitResponse_RateLimit_Unit

const day = 24 * time.Hour

var windowByUnit = [...]time.Duration{
	rlsv3.RateLimitResponse_RateLimit_SECOND: time.Second,
	rlsv3.RateLimitResponse_RateLimit_MINUTE: time.Minute,
	rlsv3.RateLimitResponse_RateLimit_HOUR:   time.Hour,
	rlsv3.RateLimitResponse_RateLimit_DAY:    day,
	rlsv3.RateLimitResponse_RateLimit_WEEK:   7 * day,
	rlsv3.RateLimitResponse_RateLimit_MONTH:  30 * day,
	rlsv3.RateLimitResponse_RateLimit_YEAR:   365 * day,
}

// GetWindow returns the duration of unit, or 0 if unit is unknown.
func GetWindow(unit Unit) time.Duration {
	if unit < 0 || int(unit) >= len(windowByUnit) {
		return 0
	}
	return windowByUnit[unit]
}

// FindUnit returns the unit whose duration is window, or UNKNOWN.
func FindUnit(window time.Duration) Unit {
	for unit, duration := range windowByUnit {
		if duration == window {
			return Unit(unit)
		}
	}
	return rlsv3.RateLimitResponse_RateLimit_UNKNOWN
}
