package redisstore

import (
	"math"
	"runtime/metrics"
	"time"
)

const (
	never           = time.Duration(math.MaxInt64)
	maxTickInterval = 16 * time.Millisecond
	// maxSlowdown bounds how much a saturated process prolongs a wait that has no socket deadline.
	maxSlowdown = 16
)

// A scheduledClock measures the time in which a goroutine of this process could run, so that a busy or
// paused process uses up no timeout. It stops when a tick is late, and continues when that tick runs.
//
// A tick can also overtake a worker that waits in another processor's run queue. So from a late tick
// until the run queues are short again, the clock is also slowed by their length.
type scheduledClock struct {
	startTime time.Time
	interval  time.Duration
	slowdown  int // 1 unless the process is saturated

	skipped, stopsAt time.Duration
	lateAt           time.Duration // when the next tick is late, if the clock did not stop
}

func newScheduledClock(timeout time.Duration) scheduledClock {
	interval := min(max(timeout/16, time.Millisecond), maxTickInterval)
	return scheduledClock{startTime: time.Now(), interval: interval, slowdown: 1, stopsAt: never}
}

func (c *scheduledClock) now() time.Duration {
	return min(time.Since(c.startTime)-c.skipped, c.stopsAt)
}

// expectTick returns the delay until the next tick, which is no later than deadline.
func (c *scheduledClock) expectTick(now, deadline time.Duration) (delay time.Duration) {
	delay = min(c.interval, deadline-now)
	c.lateAt = now + delay + c.interval/4
	if c.stopsAt = c.lateAt; c.slowdown > 1 {
		c.stopsAt = now + c.interval/time.Duration(c.slowdown)
	}
	return delay
}

// tick discounts the time for which the clock was stopped, and returns its time.
func (c *scheduledClock) tick(getRunQueueLength func() int) time.Duration {
	elapsed := time.Since(c.startTime)
	if elapsed-c.skipped > c.lateAt || c.slowdown > 1 {
		c.slowdown = min(1+getRunQueueLength(), maxSlowdown)
	}
	now := min(elapsed-c.skipped, c.stopsAt)
	c.skipped, c.stopsAt = elapsed-now, never
	return now
}

// getRunQueueLength returns the number of runnable goroutines per processor, rounded down.
func getRunQueueLength() int {
	samples := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}, {Name: "/sched/gomaxprocs:threads"}}
	metrics.Read(samples)
	return int(samples[0].Value.Uint64() / samples[1].Value.Uint64())
}
