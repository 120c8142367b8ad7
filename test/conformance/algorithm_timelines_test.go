package conformance_test

import (
	"math"
	"time"
	_ "time/tzdata" // for machines without a time zone database

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

// algorithmTimelines cover the behavior that is specific to each algorithm.
var algorithmTimelines = []timeline{
	{name: "fixed windows are aligned", limit: algorithms.FixedWindow(2, time.Minute), steps: []step{
		{at: 59 * time.Second, admitCount: 2, refuseCount: 1, retryAfter: time.Second},
		{at: 60 * time.Second, admitCount: 2, refuseCount: 1, retryAfter: time.Minute},
	}},
	{name: "requests do not extend a fixed window", limit: algorithms.FixedWindow(2, 2*time.Second), steps: buildHalfSecondSteps()},

	{name: "a log counts requests with equal timestamps", limit: algorithms.SlidingLog(5, time.Minute), steps: []step{
		{admitCount: 5, refuseCount: 15, retryAfter: time.Minute},
	}},
	{name: "a log retries when its oldest entry expires", limit: algorithms.SlidingLog(2, 10*time.Second), steps: []step{
		{admitCount: 1, remaining: 1},
		{at: 6 * time.Second, admitCount: 1},
		{at: 7 * time.Second, refuseCount: 1, retryAfter: 3 * time.Second, resetAfter: 9 * time.Second},
		{at: 10 * time.Second, admitCount: 1, refuseCount: 1, retryAfter: 6 * time.Second},
	}},
	{name: "a log retries when enough units expire", limit: algorithms.SlidingLog(10, time.Minute), steps: []step{
		{cost: 2, admitCount: 1, remaining: 8},
		{at: 10 * time.Second, admitCount: 3, remaining: 5},
		{at: 20 * time.Second, cost: 5, admitCount: 1},
		{at: 30 * time.Second, cost: 2, refuseCount: 1, retryAfter: 30 * time.Second},
		{at: 30 * time.Second, cost: 5, refuseCount: 1, retryAfter: 40 * time.Second},
		{at: 30 * time.Second, cost: 6, refuseCount: 1, retryAfter: 50 * time.Second},
		{at: 70 * time.Second, cost: 4, admitCount: 1, remaining: 1},
	}},

	{name: "a sliding window weighs the previous one", limit: algorithms.SlidingWindow(10, time.Minute), steps: []step{
		{at: 59 * time.Second, admitCount: 10},
		{at: 60 * time.Second, refuseCount: 1, retryAfter: 6 * time.Second},
		{at: 75 * time.Second, admitCount: 2, refuseCount: 1, retryAfter: 3 * time.Second}, // 7.5 + 2
		{at: 150 * time.Second, admitCount: 1, remaining: 8, resetAfter: 90 * time.Second},
	}},

	{name: "one request from a full bucket", limit: algorithms.TokenBucket(10, time.Second), steps: []step{
		{at: 123457 * time.Microsecond, admitCount: 1, remaining: 9, resetAfter: 100 * time.Millisecond},
	}},
	{name: "a bucket that fills in 10 ms", limit: algorithms.TokenBucket(1000, time.Second).WithBurst(10), steps: []step{
		{admitCount: 10, refuseCount: 2, retryAfter: time.Millisecond, resetAfter: 10 * time.Millisecond},
		{at: 2500 * time.Microsecond, admitCount: 2, refuseCount: 1, retryAfter: 500 * time.Microsecond},
		{at: time.Second, admitCount: 10, refuseCount: 1, retryAfter: time.Millisecond},
	}},
	{name: "a bucket that fills in three days", limit: algorithms.TokenBucket(1, 24*time.Hour).WithBurst(3), steps: []step{
		{admitCount: 3, resetAfter: 72 * time.Hour},
		{at: time.Hour, refuseCount: 1, retryAfter: 23 * time.Hour},
		{at: 71 * time.Hour, admitCount: 2, refuseCount: 1, retryAfter: time.Hour},
	}},
	{name: "a fractional refill interval accumulates no error", limit: algorithms.TokenBucket(3, time.Second), steps: []step{
		{admitCount: 3, refuseCount: 1, retryAfter: 333334 * time.Microsecond},
		{at: 333334 * time.Microsecond, admitCount: 1, refuseCount: 1, retryAfter: 333333 * time.Microsecond},
		{at: 666667 * time.Microsecond, admitCount: 1, refuseCount: 1, retryAfter: 333333 * time.Microsecond},
		{at: time.Second, admitCount: 1, resetAfter: time.Second},
	}},
	{name: "a changed burst keeps the usage", limit: algorithms.TokenBucket(1, time.Second).WithBurst(5), steps: []step{
		{admitCount: 5},
		{tierLimit: algorithms.TokenBucket(1, time.Second).WithBurst(8), admitCount: 1, remaining: 2},
		{tierLimit: algorithms.TokenBucket(1, time.Second), refuseCount: 1, retryAfter: 6 * time.Second},
	}},
	{name: "a changed rate does not apply retroactively", limit: algorithms.TokenBucket(10, 10*time.Second), steps: []step{
		{cost: 10, admitCount: 1},
		{at: 4 * time.Second, tierLimit: algorithms.TokenBucket(100, 10*time.Second), admitCount: 1, remaining: 93, resetAfter: 700 * time.Millisecond},
	}},

	{name: "a changed rate applies from the first refusal", limit: algorithms.TokenBucket(100, time.Hour), steps: []step{
		{cost: 100, admitCount: 1},
		{tierLimit: algorithms.TokenBucket(1000, time.Hour).WithBurst(50), refuseCount: 1, retryAfter: 183600 * time.Millisecond},
		{at: 183600 * time.Millisecond, tierLimit: algorithms.TokenBucket(1000, time.Hour).WithBurst(50), admitCount: 1},
	}},

	{name: "counts exceed the short record encoding", limit: algorithms.TokenBucket(1<<24, time.Minute), steps: []step{
		{cost: 1<<16 - 2, admitCount: 1, remaining: 1<<24 - 1<<16 + 2},
		{tierLimit: algorithms.TokenBucket(1<<24-1, time.Minute), admitCount: 3, remaining: 1<<24 - 1<<16 - 2},
		{admitCount: 1, remaining: 1<<24 - 1<<16 - 2},
	}},

	{name: "a queue spaces requests evenly", limit: algorithms.LeakyBucket(10, time.Second).WithQueue(3), steps: []step{
		{admitCount: 2, remaining: 2, delay: 100 * time.Millisecond},
		{admitCount: 2, delay: 300 * time.Millisecond},
		{refuseCount: 1, retryAfter: 100 * time.Millisecond},
		{at: 150 * time.Millisecond, admitCount: 1, delay: 250 * time.Millisecond},
	}},
	{name: "an idle queue refuses the largest cost", limit: algorithms.LeakyBucket(rltest.MaxUnits, time.Second), steps: []step{
		{cost: math.MaxInt, refuseCount: 1, remaining: rltest.MaxUnits + 1},
		{cost: math.MaxInt, useCheck: true, refuseCount: 1, remaining: 1},
	}},
	{name: "Check does not enqueue", limit: algorithms.LeakyBucket(10, time.Second), steps: []step{
		{useCheck: true, admitCount: 1, refuseCount: 1, retryAfter: 100 * time.Millisecond},
		{at: 100 * time.Millisecond, useCheck: true, cost: 5, admitCount: 1, refuseCount: 1, retryAfter: 500 * time.Millisecond},
	}},
	{name: "the default queue is ten seconds long", limit: algorithms.LeakyBucket(30, time.Minute), steps: []step{
		{admitCount: 6, delay: 10 * time.Second},
		{refuseCount: 1, retryAfter: 2 * time.Second},
	}},
	{name: "the default queue may be empty", limit: algorithms.LeakyBucket(3, time.Minute), steps: []step{
		{admitCount: 1, refuseCount: 1, retryAfter: 20 * time.Second},
		{at: 20 * time.Second, cost: 3, admitCount: 1, refuseCount: 1, retryAfter: time.Minute},
	}},
	{name: "the default queue is at most the count", limit: algorithms.LeakyBucket(2, time.Second), steps: []step{
		{admitCount: 3, refuseCount: 1, retryAfter: 500 * time.Millisecond},
	}},
}

func buildHalfSecondSteps() (steps []step) {
	const half = 500 * time.Millisecond
	for at := time.Duration(0); at < 10*time.Second; at += 4 * half {
		steps = append(steps,
			step{at: at, admitCount: 1, remaining: 1}, step{at: at + half, admitCount: 1},
			step{at: at + 2*half, refuseCount: 1, retryAfter: 2 * half}, step{at: at + 3*half, refuseCount: 1, retryAfter: half})
	}
	return steps
}

// calendarTimelines use past periods, whose time zone rules cannot change.
var calendarTimelines = []timeline{
	newCalendarTimeline("a day in UTC", algorithms.Daily(2, ""), "2024-02-29T00:00:00Z", 24*time.Hour),
	newCalendarTimeline("daylight saving time starts", algorithms.Daily(2, "Europe/Berlin"), "2024-03-31T00:00:00+01:00", 23*time.Hour),
	newCalendarTimeline("daylight saving time ends", algorithms.Daily(2, "America/New_York"), "2024-11-03T00:00:00-04:00", 25*time.Hour),
	newCalendarTimeline("a day without a midnight", algorithms.Daily(2, "America/Santiago"), "2024-09-08T01:00:00-03:00", 23*time.Hour),
	newCalendarTimeline("a day with two midnights", algorithms.Daily(2, "America/Havana"), "2024-11-03T00:00:00-04:00", 25*time.Hour),
	newCalendarTimeline("a day whose last hour repeats", algorithms.Daily(2, "America/Santiago"), "2024-04-06T00:00:00-03:00", 25*time.Hour),
	newCalendarTimeline("a change of half an hour", algorithms.Daily(2, "Australia/Lord_Howe"), "2024-10-06T00:00:00+10:30", 23*time.Hour+30*time.Minute),
	newCalendarTimeline("an offset of 5:45", algorithms.Daily(2, "Asia/Kathmandu"), "2024-06-01T00:00:00+05:45", 24*time.Hour),
	newCalendarTimeline("the day before one that was skipped", algorithms.Daily(2, "Pacific/Apia"), "2011-12-29T00:00:00-10:00", 24*time.Hour),
	newCalendarTimeline("February", algorithms.Monthly(2, ""), "2023-02-01T00:00:00Z", 28*24*time.Hour),
	newCalendarTimeline("February in a leap year", algorithms.Monthly(2, "Asia/Tokyo"), "2024-02-01T00:00:00+09:00", 29*24*time.Hour),
	newCalendarTimeline("the longest month", algorithms.Monthly(2, "Europe/Berlin"), "2024-10-01T00:00:00+02:00", (31*24+1)*time.Hour),
	newCalendarTimeline("December", algorithms.Monthly(2, "Pacific/Kiritimati"), "2024-12-01T00:00:00+14:00", 31*24*time.Hour),

	newCalendarTimeline("reset day 15", algorithms.Monthly(2, "").WithResetDay(15), "2023-12-15T00:00:00Z", 31*24*time.Hour),
	newCalendarTimeline("reset day 31 into February", algorithms.Monthly(2, "").WithResetDay(31), "2023-01-31T00:00:00Z", 28*24*time.Hour),
	newCalendarTimeline("reset day 31 from February", algorithms.Monthly(2, "").WithResetDay(31), "2023-02-28T00:00:00Z", 31*24*time.Hour),
	newCalendarTimeline("reset day 31 from April", algorithms.Monthly(2, "").WithResetDay(31), "2023-04-30T00:00:00Z", 31*24*time.Hour),
	newCalendarTimeline("reset day 30 in a leap year", algorithms.Monthly(2, "Asia/Tokyo").WithResetDay(30), "2024-02-29T00:00:00+09:00", 30*24*time.Hour),
	newCalendarTimeline("reset day 29 in a common year", algorithms.Monthly(2, "").WithResetDay(29), "2023-02-28T00:00:00Z", 29*24*time.Hour),
	newCalendarTimeline("reset day across the start of daylight saving time", algorithms.Monthly(2, "Europe/Berlin").WithResetDay(15), "2024-03-15T00:00:00+01:00", (31*24-1)*time.Hour),
	newCalendarTimeline("reset day across the end of daylight saving time", algorithms.Monthly(2, "America/New_York").WithResetDay(15), "2024-10-15T00:00:00-04:00", (31*24+1)*time.Hour),
	newCalendarTimeline("reset day without a midnight", algorithms.Monthly(2, "America/Santiago").WithResetDay(8), "2024-09-08T01:00:00-03:00", (30*24-1)*time.Hour),

	{name: "reset day 1 is the plain monthly quota", limit: algorithms.Monthly(2, ""), steps: []step{
		{admitCount: 1, remaining: 1},
		{tierLimit: algorithms.Monthly(10, "").WithResetDay(1), admitCount: 1, remaining: 8},
	}},
	{name: "an unused quota reports the end of its period", limit: algorithms.Monthly(2, "").WithResetDay(10), steps: []step{
		{cost: 3, refuseCount: 1, remaining: 2, resetAfter: 3 * 24 * time.Hour},
	}},
	{name: "a quota keeps its usage across tiers", limit: algorithms.Daily(2, ""), steps: []step{
		{admitCount: 2},
		{at: time.Hour, tierLimit: algorithms.Daily(10, "UTC"), admitCount: 1, remaining: 7},
		{at: time.Hour, tierLimit: algorithms.Monthly(10, ""), admitCount: 1, remaining: 9},
		{at: time.Hour, tierLimit: algorithms.Daily(10, "Asia/Tokyo"), admitCount: 1, remaining: 9},
	}},
	{name: "the clock steps back into the previous day", limit: algorithms.Daily(2, ""), steps: []step{
		{admitCount: 1, remaining: 1},
		{at: -time.Hour, admitCount: 1, refuseCount: 1, retryAfter: 25 * time.Hour},
		{at: 24 * time.Hour, admitCount: 2},
	}},
}

// newCalendarTimeline checks both boundaries of one period under a limit of 2.
func newCalendarTimeline(name string, limit algorithms.Limit, startText string, length time.Duration) timeline {
	const tick = time.Microsecond
	start, err := time.Parse(time.RFC3339, startText)
	if err != nil {
		panic(err)
	}
	return timeline{name, limit, start, []step{
		{at: -tick, admitCount: 2, refuseCount: 1, retryAfter: tick},
		{admitCount: 1, remaining: 1, resetAfter: length},
		{at: length / 2, admitCount: 1, refuseCount: 1, retryAfter: length / 2},
		{at: length - tick, refuseCount: 1, retryAfter: tick},
		{at: length, admitCount: 2},
	}}
}
