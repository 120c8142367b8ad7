package engine_test

import (
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func TestCharge_ChargesPastTheLimitAndRefunds(t *testing.T) {
	rltest.ForEachBackend(t, rltest.DefaultBackends, func(t *testing.T, fixture *rltest.Fixture) {
		limiter := fixture.NewLimiter(nil)
		for _, algorithm := range rltest.RateAlgorithms {
			limit := algorithm.NewLimit(10, time.Hour)
			if algorithm.Name == rltest.LeakyBucket.Name {
				limit = limit.WithQueue(9)
			}
			claim := rltest.NewFailClosedClaim(algorithm.Name, limit)
			for i, step := range []struct {
				cost, used int
				allowed    bool
			}{{0, 0, true}, {10, 10, true}, {0, 10, true}, {5, 15, false}, {0, 15, false}, {-7, 8, true}, {-100, 0, true}, {1, 1, true}} {
				claim.Cost = step.cost
				decisions, err := limiter.Charge(t.Context(), claim)
				if err != nil {
					t.Fatal(err)
				}
				claim.Cost = 1
				status, err := limiter.Inspect(t.Context(), claim)
				d := decisions[0]
				if err != nil || status.Used != step.used || d.Allowed != step.allowed || d.Remaining != max(10-step.used, 0) || (d.RetryAfter > 0) == step.allowed {
					t.Fatalf("%s, step %d: used %d, %+v, %v; expected %+v", algorithm.Name, i, status.Used, d, err, step)
				}
			}
		}
	})
}

func TestCharge_SlidingLogOfOverrideIsBounded(t *testing.T) {
	rltest.ForEachBackend(t, rltest.DefaultBackends, func(t *testing.T, fixture *rltest.Fixture) {
		limiter := fixture.NewLimiter(nil)
		for name, limit := range map[string]algorithms.Limit{"window": algorithms.FixedWindow(100, time.Hour), "unlimited": algorithms.Unlimited()} {
			claim := rltest.NewFailClosedClaim(name, limit)
			claim.Cost = 1
			if err := limiter.SetOverride(t.Context(), ratelimit.Override{Policy: name, Key: claim.Key, Limit: algorithms.SlidingLog(3, time.Hour)}); err != nil {
				t.Fatal(err)
			}
			for i := range 10 {
				if d, err := limiter.Charge(t.Context(), claim); err != nil || d[0].Allowed != (i < 3) || (d[0].RetryAfter > 0) == d[0].Allowed {
					t.Fatalf("%s, charge %d: %+v, %v", name, i, d, err)
				}
			}
			if status, err := limiter.Inspect(t.Context(), claim); err != nil || status.Used != 4 {
				t.Errorf("%s: %d used, expected 4: %v", name, status.Used, err)
			}
		}
	})
}

func TestCharge_ClaimsAreIndependent(t *testing.T) {
	rltest.ForEachBackend(t, rltest.DefaultBackends, func(t *testing.T, fixture *rltest.Fixture) {
		limiter := fixture.NewLimiter(nil)
		zero := rltest.NewFailClosedClaim("zero", algorithms.FixedWindow(0, time.Hour))
		banned := rltest.NewFailClosedClaim("banned", algorithms.FixedWindow(5, time.Hour))
		repeated := rltest.NewFailClosedClaim("repeated", algorithms.FixedWindow(5, time.Hour))
		if err := limiter.Ban(t.Context(), ratelimit.Ban{Policy: "banned", Key: banned.Key}); err != nil {
			t.Fatal(err)
		}
		zero.Cost, banned.Cost, repeated.Cost = 1, 1, 1
		d, err := limiter.Charge(t.Context(), zero, banned, repeated, repeated)
		if err != nil || d[0].Reason != ratelimit.NeverFits || d[1].Reason != ratelimit.Banned || d[2].Remaining != 4 || d[3].Remaining != 3 {
			t.Errorf("Charge = %+v, %v", d, err)
		}
		if status, err := limiter.Inspect(t.Context(), banned); err != nil || status.Used != 0 {
			t.Errorf("the banned claim: %+v, %v; expected no usage", status, err)
		}
		_, err = limiter.Charge(t.Context(), rltest.NewFailClosedClaim("slots", algorithms.InFlight(1)))
		rltest.ExpectErrorContaining(t, err, "requires Release")
	})
}

func TestCheckEach_AllOrNothingWithSeveralKeys(t *testing.T) {
	rltest.ForEachBackend(t, rltest.DefaultBackends, func(t *testing.T, fixture *rltest.Fixture) {
		limiter := fixture.NewLimiter(nil)
		first := rltest.NewFailClosedClaim("p", algorithms.FixedWindow(3, time.Hour))
		second := first
		second.Key, second.Cost = keyfuncs.UserKey("other"), 2

		if d, err := limiter.CheckEach(t.Context(), first, second); err != nil || d[0].Remaining != 2 || d[1].Remaining != 1 {
			t.Errorf("first call: %+v, %v", d, err)
		}
		if d, err := limiter.CheckEach(t.Context(), first, second); err != nil || !d[0].Allowed || d[0].Remaining != 2 || d[1].Reason != ratelimit.OverLimit {
			t.Errorf("second call: %+v, %v; expected the first claim uncharged and the second refused", d, err)
		}
		_, err := limiter.CheckEach(t.Context(), first, first)
		rltest.ExpectErrorContaining(t, err, "given twice")
	})
}

func TestCheckEach_OneKeyWithSeveralLimits(t *testing.T) {
	rltest.ForEachBackend(t, rltest.DefaultBackends, func(t *testing.T, fixture *rltest.Fixture) {
		limiter := fixture.NewLimiter(nil)
		hourly := rltest.NewFailClosedClaim("p", algorithms.FixedWindow(3, time.Hour))
		daily, sameCounter := hourly, hourly
		daily.Limit, sameCounter.Limit = algorithms.FixedWindow(1, 24*time.Hour), algorithms.FixedWindow(2, time.Hour)

		if d, err := limiter.CheckEach(t.Context(), hourly, daily); err != nil || d[0].Remaining != 2 || !d[1].Allowed || d[1].Remaining != 0 {
			t.Errorf("two counters: %+v, %v; expected each to be charged once", d, err)
		}
		if d, err := limiter.CheckEach(t.Context(), hourly, sameCounter); err != nil || d[0].Remaining != 2 || d[1].Allowed {
			t.Errorf("one counter: %+v, %v; expected a refusal, since both costs count", d, err)
		}
	})
}
