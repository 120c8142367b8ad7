package conformance_test

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// An algorithmCase is an algorithm's row in the suite. After a client exhausts a limit of 3 per minute at
// the start of a minute, one unit is available at nextUnitAfter, and all three at fullResetAfter.
type algorithmCase struct {
	rltest.RateAlgorithm
	nextUnitAfter, fullResetAfter time.Duration
}

var algorithmCases = []algorithmCase{
	{rltest.FixedWindow, time.Minute, time.Minute},
	{rltest.SlidingLog, time.Minute, time.Minute},
	{rltest.SlidingWindow, 80 * time.Second, 2 * time.Minute},
	{rltest.TokenBucket, 20 * time.Second, time.Minute},
	{rltest.LeakyBucket, 20 * time.Second, time.Minute},
}

// TestConformance expects the same decisions, to the microsecond, from every backend.
func TestConformance(t *testing.T) {
	rltest.ForEachBackend(t, rltest.AllBackends, func(t *testing.T, fixture *rltest.Fixture) {
		for _, c := range algorithmCases {
			t.Run(c.Name, func(t *testing.T) {
				for _, timeline := range slices.Concat(c.buildCommonTimelines(), c.buildTierTimelines(), c.buildBoundaryTimelines()) {
					t.Run(timeline.name, func(t *testing.T) { timeline.run(t, fixture) })
				}
				fixture.SetTime(rltest.Epoch)
				t.Run("all or nothing", func(t *testing.T) { c.testAllOrNothing(t, fixture) })
				t.Run("concurrent requests", func(t *testing.T) { c.testConcurrentRequests(t, fixture) })
				t.Run("instance clocks are ignored", func(t *testing.T) { c.testClockSkew(t, fixture) })
			})
		}
		for _, timeline := range slices.Concat(algorithmTimelines, calendarTimelines) {
			t.Run(timeline.name, func(t *testing.T) { timeline.run(t, fixture) })
		}
		fixture.SetTime(rltest.Epoch)
		t.Run("a refusal by one policy charges no other", func(t *testing.T) { testRefusalChargesNoOtherPolicy(t, fixture) })
		t.Run("Retry-After is rounded up", func(t *testing.T) { testRetryAfterRounding(t, fixture) })
	})
}

func (c algorithmCase) buildCommonTimelines() []timeline {
	const tick = time.Microsecond
	three := c.NewLimitWithCapacity(3, time.Minute)
	return []timeline{
		{name: "remaining decreases", limit: three, steps: []step{
			{admitCount: 1, remaining: 2},
			{admitCount: 1, remaining: 1},
			{admitCount: 1, remaining: 0, resetAfter: c.fullResetAfter},
			{refuseCount: 1, retryAfter: c.nextUnitAfter, resetAfter: c.fullResetAfter},
		}},
		{name: "a refusal does not extend the wait", limit: three, steps: []step{
			{admitCount: 3, refuseCount: 3, retryAfter: c.nextUnitAfter},
			{at: c.nextUnitAfter / 2, refuseCount: 3, retryAfter: c.nextUnitAfter / 2, resetAfter: c.fullResetAfter - c.nextUnitAfter/2},
			{at: c.nextUnitAfter - tick, refuseCount: 1, retryAfter: tick},
			{at: c.fullResetAfter, admitCount: 3, refuseCount: 1, retryAfter: c.nextUnitAfter},
		}},
		{name: "a refusal consumes nothing", limit: c.NewLimitWithCapacity(12, time.Minute), steps: []step{
			{cost: 2, admitCount: 1, remaining: 10},
			{cost: 11, refuseCount: 1, remaining: 10, retryAfter: c.getTimeFromTwoUnitsToOne()},
			{cost: 10, admitCount: 1},
		}},
		{name: "a cost above the capacity is NeverFits", limit: three, steps: []step{
			{cost: 4, refuseCount: 1, remaining: 3},
			{cost: math.MaxInt, refuseCount: 1, remaining: 3},
			{cost: 3, admitCount: 1, refuseCount: 1, retryAfter: c.fullResetAfter},
			{cost: 4, refuseCount: 1},
		}},
		{name: "a limit of 0", limit: c.NewLimit(0, time.Minute), steps: []step{{refuseCount: 2}, {at: time.Hour, refuseCount: 1}}},
		{name: "idle time does not raise the capacity", limit: three, steps: []step{
			{admitCount: 1, remaining: 2},
			{at: 127 * time.Minute, admitCount: 3, refuseCount: 1, retryAfter: c.nextUnitAfter},
			{at: 1000 * time.Hour, admitCount: 3, refuseCount: 1, retryAfter: c.nextUnitAfter},
		}},
		{name: "a clock that steps back adds no quota", limit: three, steps: []step{
			{admitCount: 3},
			{at: -tick, refuseCount: 1, retryAfter: c.nextUnitAfter + tick},
			{at: -time.Hour, refuseCount: 1, retryAfter: c.nextUnitAfter + time.Hour},
			{at: -127 * time.Minute, refuseCount: 1, retryAfter: c.nextUnitAfter + 127*time.Minute},
			{at: -1000 * time.Hour, refuseCount: 1, retryAfter: c.nextUnitAfter + 1000*time.Hour},
			{at: c.fullResetAfter, admitCount: 3},
		}},
		{name: "a clock that steps back removes no quota", limit: three, steps: []step{
			{admitCount: 1, remaining: 2},
			{at: -90 * time.Second, admitCount: 2, refuseCount: 1, retryAfter: c.nextUnitAfter + 90*time.Second},
			{at: 0, refuseCount: 1, retryAfter: c.nextUnitAfter},
			{at: c.fullResetAfter, admitCount: 3},
		}},
	}
}

// getTimeFromTwoUnitsToOne returns the time, at 12 per minute, for a usage of 2 to fall to 1.
func (c algorithmCase) getTimeFromTwoUnitsToOne() time.Duration {
	if c.nextUnitAfter < time.Minute {
		return 5 * time.Second
	}
	return (time.Minute + c.fullResetAfter) / 2
}

func (c algorithmCase) buildTierTimelines() []timeline {
	three, ten := c.NewLimitWithCapacity(3, time.Minute), c.NewLimitWithCapacity(10, time.Minute)
	other := algorithmCases[(slices.IndexFunc(algorithmCases, func(o algorithmCase) bool { return o.Name == c.Name })+1)%len(algorithmCases)]
	return []timeline{
		{name: "an upgrade keeps the usage", limit: three, steps: []step{
			{admitCount: 3},
			{tierLimit: ten, admitCount: 1, remaining: 6},
			{tierLimit: ten, cost: 6, admitCount: 1},
		}},
		{name: "a downgrade keeps the usage", limit: three, steps: []step{
			{tierLimit: ten, cost: 2, admitCount: 1, remaining: 8},
			{admitCount: 1, refuseCount: 1, retryAfter: c.nextUnitAfter},
		}},
		{name: "an unlimited tier counts nothing", limit: three, steps: []step{
			{admitCount: 2, remaining: 1},
			{tierLimit: algorithms.Unlimited(), admitCount: 5},
			{admitCount: 1, refuseCount: 1, retryAfter: c.nextUnitAfter},
		}},
		{name: "another window or algorithm has its own counter", limit: three, steps: []step{
			{admitCount: 3},
			{tierLimit: c.NewLimitWithCapacity(3, time.Hour), admitCount: 3, refuseCount: 1, retryAfter: 60 * c.nextUnitAfter},
			{tierLimit: other.NewLimitWithCapacity(3, time.Minute), admitCount: 3, refuseCount: 1, retryAfter: other.nextUnitAfter},
			{refuseCount: 1, retryAfter: c.nextUnitAfter},
		}},
	}
}

func (c algorithmCase) buildBoundaryTimelines() (timelines []timeline) {
	for _, per := range []time.Duration{time.Millisecond, rltest.MaxWindow} {
		fullResetAfter := time.Duration(c.fullResetAfter.Minutes()) * per
		start := time.UnixMilli(rltest.Epoch.UnixMilli() / per.Milliseconds() * per.Milliseconds())
		timelines = append(timelines, timeline{fmt.Sprint("1 in ", per), c.NewLimitWithCapacity(1, per), start, []step{
			{admitCount: 1, refuseCount: 1, retryAfter: fullResetAfter},
			{at: fullResetAfter - time.Microsecond, refuseCount: 1, retryAfter: time.Microsecond},
			{at: fullResetAfter, admitCount: 1, resetAfter: fullResetAfter},
		}}, timeline{fmt.Sprint("10^12 in ", per), c.NewLimitWithCapacity(rltest.MaxUnits, per), start, []step{
			{admitCount: 1, remaining: rltest.MaxUnits - 1},
			{cost: rltest.MaxUnits - 2, admitCount: 1, remaining: 1},
			{admitCount: 1, resetAfter: fullResetAfter},
			{cost: rltest.MaxUnits, refuseCount: 1, retryAfter: fullResetAfter},
			{cost: rltest.MaxUnits + 1, refuseCount: 1},
			{at: fullResetAfter, cost: math.MaxInt, refuseCount: 1, remaining: rltest.MaxUnits},
			{at: fullResetAfter, cost: rltest.MaxUnits, admitCount: 1},
		}})
	}
	return timelines
}

// testAllOrNothing uses keys of different clients, which a Cluster stores on different nodes.
func (c algorithmCase) testAllOrNothing(t *testing.T, fixture *rltest.Fixture) {
	claims := []ratelimit.Claim{rltest.NewFailClosedClaim(c.Name+" tight", c.NewLimitWithCapacity(2, time.Minute))}
	for i := range 4 {
		wide := rltest.NewFailClosedClaim(fmt.Sprint(c.Name, " wide ", i), c.NewLimitWithCapacity(10, time.Minute))
		wide.Key = keyfuncs.UserKey(fmt.Sprint("user ", i))
		claims = slices.Insert(claims, i%2*len(claims), wide)
	}
	if admitted := fixture.CountAdmitted(t, 5, claims...); admitted != 2 {
		t.Errorf("%d admitted, expected 2", admitted)
	}
	for _, claim := range claims {
		if d := fixture.ReserveUncached(t, claim); claim.Key != rltest.UserKey && d.Remaining != 7 {
			t.Errorf("%s: Remaining = %d after two admissions, three refusals and one more admission, expected 7", d.Policy, d.Remaining)
		}
	}
}

func (c algorithmCase) testConcurrentRequests(t *testing.T, fixture *rltest.Fixture) {
	fleet := fixture.NewFleet(8)
	if admitted := rltest.ReserveConcurrently(t, fleet, 800, rltest.NewFailClosedClaim(c.Name+" race", c.NewLimitWithCapacity(100, time.Hour))); admitted != 100 {
		t.Errorf("%d of 800 admitted by a limit of 100", admitted)
	}
	for i := range 10 {
		if admitted := rltest.ReserveConcurrently(t, fleet[:2], 2, rltest.NewFailClosedClaim(fmt.Sprint(c.Name, " new key ", i), c.NewLimit(1, time.Hour))); admitted != 1 {
			t.Errorf("%d of 2 admitted by a limit of 1", admitted)
		}
	}
}

// testClockSkew shows that Options.Clock is ignored on Redis. The process's clock differs from the fixture's
// by years.
func (c algorithmCase) testClockSkew(t *testing.T, fixture *rltest.Fixture) {
	claim := rltest.NewFailClosedClaim(c.Name+" skew", c.NewLimitWithCapacity(3, time.Minute))
	for i, skew := range []time.Duration{0, time.Hour, -time.Hour, time.Hour} {
		l := fixture.NewLimiter(&ratelimit.Options{Clock: func() time.Time { return rltest.Epoch.Add(skew) }})
		r, err := l.Reserve(t.Context(), claim)
		if err != nil || r.Allowed != (i < 3) || r.Remaining != max(2-i, 0) || !r.At.Equal(rltest.Epoch) {
			t.Errorf("request %d: %+v, %v", i+1, r.Decision, err)
		}
	}
}

func testRefusalChargesNoOtherPolicy(t *testing.T, fixture *rltest.Fixture) {
	second := rltest.NewFailClosedClaim("second", algorithms.SlidingLog(10, time.Second))
	day := rltest.NewFailClosedClaim("day", algorithms.SlidingLog(100, 24*time.Hour))
	if admitted := rltest.ReserveConcurrently(t, fixture.NewFleet(2), 50, second, day); admitted != 10 {
		t.Errorf("%d of 50 admitted, expected 10", admitted)
	}
	if status, err := fixture.NewLimiter(nil).Inspect(t.Context(), day); err != nil || status.Remaining != 90 {
		t.Errorf("the daily policy: Remaining = %d (%v), expected 90", status.Remaining, err)
	}
}

func testRetryAfterRounding(t *testing.T, fixture *rltest.Fixture) {
	for wait, expected := range map[time.Duration]string{200 * time.Millisecond: "1", time.Second: "1", 1200 * time.Millisecond: "2"} {
		policy := rltest.NewFailClosedClaim("header", algorithms.SlidingLog(1, wait)).Policy
		var response *httptest.ResponseRecorder
		for range 2 {
			response = httptest.NewRecorder()
			fixture.NewLimiter(nil).Enforce(policy)(http.NotFoundHandler()).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
		}
		if actual := response.Header().Get("Retry-After"); actual != expected {
			t.Errorf("a wait of %v gives Retry-After %q, expected %q", wait, actual, expected)
		}
	}
}

func TestCheck_NegativeCostChargesNothing(t *testing.T) {
	fixture := rltest.OpenMemory(t)
	good, bad := rltest.NewFailClosedClaim("good", algorithms.TokenBucket(1, time.Hour)), rltest.NewFailClosedClaim("bad", algorithms.TokenBucket(1, time.Hour))
	bad.Cost = -1
	if d, err := fixture.NewLimiter(nil).Check(t.Context(), good, bad); err == nil || d.Allowed {
		t.Errorf("got %+v, %v", d, err)
	}
	bad.Cost = 0
	if admitted := fixture.CountAdmitted(t, 2, good, bad); admitted != 1 {
		t.Errorf("%d admitted afterwards, expected 1", admitted)
	}
}
