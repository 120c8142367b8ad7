package algorithms

import (
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
)

const (
	defaultLease = 10 * time.Second
	minLease     = 100 * time.Millisecond
)

// InFlight admits n units at once. A request holds its concurrency slots for as long as it runs.
// The slots of an instance that crashed are released within the lease, ten seconds by default.
func InFlight(n int) Limit { return inFlight.newLimit(n, defaultLease) }

// WithLease sets how long a concurrency slot outlives the instance that holds it.
func (l Limit) WithLease(lease time.Duration) Limit {
	if err := l.checkOption(&inFlight.Kind, "lease"); err != nil {
		return newInvalidLimit(err)
	}
	if lease < minLease {
		return newInvalidLimit(fmt.Errorf("the lease must be at least %v, not %v", minLease, lease))
	}
	return inFlight.newLimit(int(l.spec().Limit()), lease)
}

// A concurrency slot is an entry in a sliding log whose window is the lease. Releasing it is a
// refund, and renewing it replaces the entry.
var inFlight = registerAlgorithm(&slidingLogAlgorithm{}, counter.Kind{
	Name: "in-flight", KeyLetter: "i", Script: "sliding_log", KeepsLog: true, IsConcurrencyLimit: true,
})
