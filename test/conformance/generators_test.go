package conformance_test

import (
	"flag"
	"time"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/internal/rltest"
)

// Property tests are the same on every run. Search further with -rapid.seed=0 -rapid.checks=10000.
func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

// genCount favors small counts, whose limits are reached often, and boundary values.
func genCount() *rapid.Generator[int] {
	small := rapid.IntRange(1, 12)
	edges := rapid.SampledFrom([]int{rltest.MaxUnits, rltest.MaxUnits - 1, 1<<16 - 1, 1 << 16, 1<<24 - 1, 1 << 24}) // record sizes change at 2^16 and 2^24
	return rapid.OneOf(small, small, small, rapid.IntRange(0, 1000), rapid.IntRange(0, rltest.MaxUnits), edges)
}

func genWindow() *rapid.Generator[time.Duration] {
	return rapid.OneOf(
		rapid.SampledFrom([]time.Duration{time.Second, time.Minute, time.Millisecond, 7 * time.Millisecond, rltest.MaxWindow}),
		rapid.Map(rapid.Int64Range(1, rltest.MaxWindow.Milliseconds()), func(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }),
	)
}

// genCost mostly generates costs that capacity admits a few times.
func genCost(capacity int) *rapid.Generator[int] {
	return rapid.OneOf(rapid.Just(1), rapid.IntRange(1, capacity/3+1), rapid.IntRange(1, capacity+1), rapid.Just(max(capacity/2, 1)))
}

// genPause generates whole microseconds, up to about three windows, often adjacent to a window boundary.
func genPause(now time.Time, window time.Duration) *rapid.Generator[time.Duration] {
	w := window.Microseconds()
	toEdge := w - now.UnixMicro()%w
	return rapid.Map(rapid.OneOf(
		rapid.Int64Range(0, w/4),
		rapid.Map(rapid.Int64Range(1, 12), func(twelfths int64) int64 { return twelfths * w / 12 }),
		rapid.Int64Range(toEdge-1, toEdge+1),
		rapid.Int64Range(w-1, w+1),
		rapid.Int64Range(0, 3*w),
	), func(micros int64) time.Duration { return time.Duration(micros) * time.Microsecond })
}

func genStartTime() *rapid.Generator[time.Time] {
	return rapid.Map(rapid.Int64Range(0, rltest.MaxWindow.Microseconds()), func(micros int64) time.Time {
		return rltest.Epoch.Add(time.Duration(micros) * time.Microsecond)
	})
}

// maxGeneratedTime keeps generated times far from 2^53 microseconds, the year 2255.
var maxGeneratedTime = rltest.Epoch.AddDate(60, 0, 0)
