package redisstore

import (
	"flag"
	"time"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
)

// Property tests are deterministic. Search further with -rapid.seed=0 -rapid.checks=10000.
func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

const maxWindow = 366 * 24 * time.Hour

// maxTime keeps generated times far from 2^53 microseconds, the year 2255.
var maxTime = epoch.AddDate(60, 0, 0)

var algorithmNames = []string{"fixed-window", "sliding-log", "sliding-window", "token-bucket", "leaky-bucket", "calendar", "in-flight"}

// A testCounter is one client's counter, under limits that share its state.
type testCounter struct {
	client string
	tiers  []algorithms.Limit
	ban    counter.Spec // zero for none
}

func drawCounter(t *rapid.T, algorithmName string) testCounter {
	window := drawWindow(t)
	zone := rapid.SampledFrom([]string{"", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"}).Draw(t, "zone")
	isMonthly := rapid.Bool().Draw(t, "isMonthly")
	var c testCounter
	for range rapid.IntRange(1, 2).Draw(t, "tierCount") {
		n, size, isResized := drawCount(t), drawCount(t), rapid.Bool().Draw(t, "isResized")
		limits := map[string]algorithms.Limit{
			"fixed-window": algorithms.FixedWindow(n, window), "sliding-log": algorithms.SlidingLog(n, window),
			"sliding-window": algorithms.SlidingWindow(n, window), "token-bucket": algorithms.TokenBucket(n, window),
			"leaky-bucket": algorithms.LeakyBucket(n, window), "calendar": algorithms.Daily(n, zone), "in-flight": algorithms.InFlight(n),
		}
		if isResized {
			limits["token-bucket"], limits["leaky-bucket"] = limits["token-bucket"].WithBurst(max(size, 1)), limits["leaky-bucket"].WithQueue(size)
		}
		if isMonthly {
			limits["calendar"] = algorithms.Monthly(n, zone)
		}
		c.tiers = append(c.tiers, limits[algorithmName])
	}
	return c
}

func (c testCounter) drawBan(t *rapid.T) testCounter {
	duration := rapid.SampledFrom([]time.Duration{counter.Spec(c.tiers[0]).Window(), time.Millisecond, time.Minute})
	firstBan := duration.Draw(t, "firstBan")
	maxBan := min(firstBan*time.Duration(rapid.IntRange(1, 9).Draw(t, "maxBan")), maxWindow)
	c.ban = counter.NewBanSpec(rapid.Int64Range(1, 3).Draw(t, "maxViolations"), duration.Draw(t, "banWindow"), firstBan, maxBan)
	return c
}

func (c testCounter) drawTier(t *rapid.T) algorithms.Limit {
	return rapid.SampledFrom(c.tiers).Draw(t, "tier")
}

func (c testCounter) newOp(limit algorithms.Limit, cost int64) store.Op {
	op := newOp(c.client, limit, cost)
	if c.ban != (counter.Spec{}) {
		op.Ban = store.BanCheck{Key: []byte("rl:{" + c.client + "}0b:p"), Spec: c.ban, CountsViolation: true}
	}
	return op
}

// drawCount favors small numbers, where limits are reached often, and those where a record grows.
func drawCount(t *rapid.T) int {
	small := rapid.IntRange(1, 12)
	edges := rapid.SampledFrom([]int{counter.MaxUnits, counter.MaxUnits - 1, 1<<16 - 1, 1 << 16, 1<<24 - 1, 1 << 24})
	return rapid.OneOf(small, small, small, rapid.IntRange(0, 1000), rapid.IntRange(0, counter.MaxUnits), edges).Draw(t, "count")
}

func drawWindow(t *rapid.T) time.Duration {
	return time.Millisecond * time.Duration(rapid.OneOf(
		rapid.SampledFrom([]int64{1000, 60_000, 1, 7, maxWindow.Milliseconds()}), rapid.Int64Range(1, maxWindow.Milliseconds()),
	).Draw(t, "windowMillis"))
}

// drawCost mostly returns a cost that capacity admits a few times.
func drawCost(t *rapid.T, capacity int64) int64 {
	return rapid.OneOf(rapid.Just[int64](1), rapid.Int64Range(1, capacity/3+1), rapid.Int64Range(1, capacity+1), rapid.Just(max(capacity/2, 1))).Draw(t, "cost")
}

// drawPause returns up to about three windows, and often ends next to a window boundary.
func drawPause(t *rapid.T, now time.Time, windowMicros int64) time.Duration {
	toBoundary := windowMicros - now.UnixMicro()%windowMicros
	return time.Microsecond * time.Duration(rapid.OneOf(
		rapid.Int64Range(0, windowMicros/4),
		rapid.Map(rapid.Int64Range(1, 12), func(twelfths int64) int64 { return twelfths * windowMicros / 12 }),
		rapid.Int64Range(toBoundary-1, toBoundary+1),
		rapid.Int64Range(windowMicros-1, windowMicros+1),
		rapid.Int64Range(0, 3*windowMicros),
	).Draw(t, "pauseMicros"))
}
