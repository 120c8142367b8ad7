package ratelimit

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/store/regionstore"
)

// ErrDuplicateRegion means that one of [Options.Regions] is the local Redis, or the same Redis as
// another of them. No usage is replicated to it.
var ErrDuplicateRegion = regionstore.ErrDuplicateRegion

// A RegionStatus describes this instance's replication to one of [Options.Regions].
type RegionStatus struct {
	Name string
	// Lag is the age of the oldest usage that the region has not confirmed, or 0.
	Lag time.Duration
	// Backlog is the number of counters with such usage.
	Backlog int64
	// Dropped is the total of units that were abandoned, mostly to stay within Options.MaxKeys.
	Dropped int64
	// Err is why the last delivery or check failed, or nil. It may wrap [ErrDuplicateRegion].
	Err error
}

// RegionStatuses returns the status of each of [Options.Regions], ordered by name. It does no I/O,
// but reads every pending counter, so call it for monitoring and not for each request.
func (l *Limiter) RegionStatuses() []RegionStatus {
	if l.regions == nil {
		return nil
	}
	var statuses []RegionStatus
	for _, status := range l.regions.Statuses() {
		statuses = append(statuses, RegionStatus(status))
	}
	return statuses
}
