package memstore

import (
	"sync/atomic"
	"time"
)

// maxClockDriftMicros is how far a systemClock may differ from the wall clock before it steps.
const maxClockDriftMicros = 100_000

// A systemClock reads the monotonic clock, which costs half as much as time.Now, and compares it
// with the wall clock once a second.
type systemClock struct {
	startTime time.Time
	// startMicros is the wall clock at startTime, as computed checkedSecond seconds after it.
	startMicros, checkedSecond atomic.Int64
}

func newSystemClock() *systemClock {
	c := &systemClock{startTime: time.Now()}
	c.startMicros.Store(c.startTime.UnixMicro())
	return c
}

func (c *systemClock) getMicros() int64 {
	elapsedMicros := time.Since(c.startTime).Microseconds()
	if second := elapsedMicros / 1e6; second != c.checkedSecond.Load() {
		c.checkedSecond.Store(second)
		now := time.Now()
		startMicros := now.UnixMicro() - now.Sub(c.startTime).Microseconds()
		if drift := startMicros - c.startMicros.Load(); max(drift, -drift) > maxClockDriftMicros {
			c.startMicros.Store(startMicros)
		}
	}
	return c.startMicros.Load() + elapsedMicros
}
