package integration_test

import (
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

// forEachSyncedLimit uses windows so long that nothing is refilled while an instance uses its own clock.
func forEachSyncedLimit(t *testing.T, b rltest.Backend, n int, period time.Duration, test func(*testing.T, *rltest.Fixture, ratelimit.Claim)) {
	for _, limit := range []algorithms.Limit{
		algorithms.FixedWindow(n, rltest.MaxWindow), algorithms.SlidingWindow(n, rltest.MaxWindow),
		algorithms.TokenBucket(1, rltest.MaxWindow).WithBurst(n), algorithms.Monthly(n, ""),
	} {
		t.Run(limit.String(), func(t *testing.T) {
			test(t, b.Open(t), ratelimit.Claim{Policy: ratelimit.Policy{Name: "synced", Limit: limit, Sync: period}, Key: rltest.UserKey})
		})
	}
}

func getUsedInStore(t *testing.T, fixture *rltest.Fixture, claim ratelimit.Claim) int {
	status, err := fixture.NewLimiter(nil).Inspect(t.Context(), claim)
	if err != nil {
		t.Fatal(err)
	}
	return status.Used
}

func TestSync_SmallLimitsAreExact(t *testing.T) {
	forEachSyncedLimit(t, rltest.Miniredis, 10, time.Hour, func(t *testing.T, fixture *rltest.Fixture, claim ratelimit.Claim) {
		if admitted := rltest.ReserveConcurrently(t, fixture.NewFleet(8), 200, claim); admitted != 10 {
			t.Errorf("%d admitted by a limit of 10", admitted)
		}
	})
}

func TestSync_OvershootIsBounded(t *testing.T) {
	const instances, limit, callers = 8, 2000, 32
	forEachSyncedLimit(t, rltest.Redis, limit, time.Hour, func(t *testing.T, fixture *rltest.Fixture, claim ratelimit.Claim) {
		fleet := fixture.NewFleet(instances)
		admittedByCaller := make([]int, callers)
		rltest.RunConcurrently(callers, func(i int) bool {
			for range 4 * limit / callers {
				if d, _ := fleet[i%instances].Check(t.Context(), claim); d.Allowed {
					admittedByCaller[i]++
				}
			}
			return true
		})
		admitted := 0
		for i, n := range admittedByCaller {
			admitted += n
			_ = fleet[i%instances].Close()
		}
		t.Logf("%d admitted by a limit of %d", admitted, limit)
		if admitted < limit || admitted > limit+instances*limit/10 {
			t.Errorf("%d admitted, expected %d and at most a tenth more for each instance", admitted, limit)
		}
		if used := getUsedInStore(t, fixture, claim); used != admitted {
			t.Errorf("Used = %d in Redis, and %d were admitted", used, admitted)
		}
	})
}

// The worst case: an instance has cached that nearly all quota remains, and another consumes all of it.
func TestSync_AdmitsTenthOfCachedRemainingLocally(t *testing.T) {
	forEachSyncedLimit(t, rltest.Miniredis, 1001, time.Hour, func(t *testing.T, fixture *rltest.Fixture, claim ratelimit.Claim) {
		l, rest := fixture.NewLimiter(nil), claim
		mustReserve(t, l, claim)
		if rest.Cost = 1000; !fixture.ReserveUncached(t, rest).Allowed {
			t.Fatal("the remaining quota was refused")
		}
		admitted := 0
		for range 300 {
			if mustReserve(t, l, claim).Allowed {
				admitted++
			}
		}
		if admitted == 0 || admitted > 100 {
			t.Errorf("%d admitted from cached state, expected 1 to 100", admitted)
		}
	})
}

func TestSync_DecidesInProcessAndCloseFlushes(t *testing.T) {
	forEachSyncedLimit(t, rltest.Miniredis, 100_000, time.Hour, func(t *testing.T, fixture *rltest.Fixture, claim ratelimit.Claim) {
		l := fixture.NewLimiter(nil)
		for i := range 500 {
			if d := mustReserve(t, l, claim); (d.Source == ratelimit.FromRedis) != (i == 0) || d.Remaining != 100_000-1-i {
				t.Fatalf("request %d: %+v", i+1, d)
			}
		}
		before := getUsedInStore(t, fixture, claim)
		_ = l.Close()
		if after := getUsedInStore(t, fixture, claim); before != 1 || after != 500 {
			t.Errorf("Used = %d before Close and %d after, expected 1 and 500", before, after)
		}
	})
}

func TestSync_FlushesPeriodically(t *testing.T) {
	forEachSyncedLimit(t, rltest.Miniredis, 100_000, 10*time.Millisecond, func(t *testing.T, fixture *rltest.Fixture, claim ratelimit.Claim) {
		l := fixture.NewLimiter(nil)
		for expected := 50; expected <= 100; expected += 50 {
			for range 50 {
				mustReserve(t, l, claim)
			}
			for end := time.Now().Add(20 * time.Second); getUsedInStore(t, fixture, claim) != expected; time.Sleep(10 * time.Millisecond) {
				if time.Now().After(end) {
					t.Fatalf("Used = %d in Redis, expected %d", getUsedInStore(t, fixture, claim), expected)
				}
			}
		}
	})
}

func TestSync_DoesNotFlushIntoLaterWindow(t *testing.T) {
	fixture := rltest.OpenMiniredis(t)
	claim := ratelimit.Claim{Policy: ratelimit.Policy{Name: "synced", Limit: algorithms.FixedWindow(100_000, time.Hour), Sync: time.Hour}, Key: rltest.UserKey}
	l := fixture.NewLimiter(nil)
	for range 50 {
		mustReserve(t, l, claim)
	}
	fixture.Advance(time.Hour)
	_ = l.Close()
	if used := getUsedInStore(t, fixture, claim); used != 0 {
		t.Errorf("Used = %d in the next window", used)
	}
}
