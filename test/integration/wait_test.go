package integration_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

// A waitFixture is an in-memory limiter inside testing/synctest, whose clock starts at midnight.
type waitFixture struct {
	*ratelimit.Limiter
	t         *testing.T
	startTime time.Time
}

func runWaitTest(t *testing.T, test func(*testing.T, waitFixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, waitFixture{rltest.NewLimiter(t, nil, nil), t, time.Now()}) })
}

// A waitResult is the result of one Wait, with the time since the test started.
type waitResult struct {
	*ratelimit.Reservation
	err error
	at  time.Duration
}

// startWaiter calls Wait in a goroutine, and returns once it blocks. A timeout of 0 means no deadline.
func (w waitFixture) startWaiter(timeout time.Duration, claims ...ratelimit.Claim) <-chan waitResult {
	ctx, cancel := w.t.Context(), func() {}
	if timeout > 0 {
		ctx, cancel = context.WithTimeout(ctx, timeout)
	}
	w.t.Cleanup(cancel)
	return w.startWaiterWithContext(ctx, claims...)
}

func (w waitFixture) startWaiterWithContext(ctx context.Context, claims ...ratelimit.Claim) <-chan waitResult {
	done := make(chan waitResult, 1)
	go func() {
		r, err := w.Wait(ctx, claims...)
		done <- waitResult{r, err, time.Since(w.startTime)}
	}()
	synctest.Wait()
	return done
}

func (w waitFixture) expectResult(done <-chan waitResult, at time.Duration, err error) waitResult {
	w.t.Helper()
	o := <-done
	if o.at != at || !errors.Is(o.err, err) || o.Allowed != (err == nil) {
		w.t.Errorf("ended after %v with %v (allowed: %v), expected %v after %v", o.at, o.err, o.Allowed, err, at)
	}
	return o
}

// admissionQuarterSeconds has the admission times of seven simultaneous waiters at 2 per second.
var admissionQuarterSeconds = map[algorithms.Limit][7]int{
	algorithms.FixedWindow(2, time.Second):              {0, 0, 4, 4, 8, 8, 12},
	algorithms.SlidingLog(2, time.Second):               {0, 0, 4, 4, 8, 8, 12},
	algorithms.SlidingWindow(2, time.Second):            {0, 0, 6, 8, 12, 16, 20},
	algorithms.TokenBucket(2, time.Second):              {0, 0, 2, 4, 6, 8, 10},
	algorithms.LeakyBucket(2, time.Second):              {0, 2, 4, 6, 8, 10, 12},
	algorithms.LeakyBucket(2, time.Second).WithQueue(0): {0, 2, 4, 6, 8, 10, 12},
}

func toQuarterSeconds(n int) time.Duration { return time.Duration(n) * time.Second / 4 }

func TestWait_FIFOAtEarliestTime(t *testing.T) {
	for limit, admissionTimes := range admissionQuarterSeconds {
		t.Run(limit.String(), func(t *testing.T) {
			runWaitTest(t, func(_ *testing.T, w waitFixture) {
				var waiters []<-chan waitResult
				for _, admissionTime := range admissionTimes {
					waiters = append(waiters, w.startWaiter(toQuarterSeconds(admissionTime)+time.Millisecond, rltest.NewFailClosedClaim("partner", limit)))
				}
				for i, done := range waiters {
					w.expectResult(done, toQuarterSeconds(admissionTimes[i]), nil)
				}
			})
		})
	}
}

func TestWait_FailsImmediatelyIfQueueExceedsDeadline(t *testing.T) {
	for limit, admissionTimes := range admissionQuarterSeconds {
		t.Run(limit.String(), func(t *testing.T) {
			runWaitTest(t, func(_ *testing.T, w waitFixture) {
				claim := rltest.NewFailClosedClaim("partner", limit)
				for range 6 {
					w.startWaiter(0, claim)
				}
				w.expectResult(w.startWaiter(2400*time.Millisecond, claim), 0, context.DeadlineExceeded)
				w.expectResult(w.startWaiter(0, claim), toQuarterSeconds(admissionTimes[6]), nil)
			})
		})
	}
}

func TestWait_FailsImmediatelyIfNeverAdmissible(t *testing.T) {
	runWaitTest(t, func(t *testing.T, w waitFixture) {
		claim := rltest.NewFailClosedClaim("partner", algorithms.Daily(1, ""))
		w.expectResult(w.startWaiter(0, claim), 0, nil)
		if o := w.expectResult(w.startWaiter(time.Hour, claim), 0, context.DeadlineExceeded); o.RetryAfter != 24*time.Hour {
			t.Errorf("the refusal: %+v", o.Decision)
		}
		queued := w.startWaiter(0, claim)
		claim.Cost = 2
		rltest.ExpectErrorContaining(t, (<-w.startWaiter(0, claim)).err, "will not help (never-fits)")
		claim.Cost = -1
		rltest.ExpectErrorContaining(t, (<-w.startWaiter(0, claim)).err, "negative")
		if err := w.Ban(t.Context(), ratelimit.Ban{Key: rltest.UserKey}); err != nil {
			t.Fatal(err)
		}
		rltest.ExpectErrorContaining(t, (<-queued).err, "will not help (banned)")
	})
}

func TestWait_FIFOWithMixedCosts(t *testing.T) {
	runWaitTest(t, func(_ *testing.T, w waitFixture) {
		small := rltest.NewFailClosedClaim("partner", algorithms.TokenBucket(10, 10*time.Second))
		large := small
		large.Cost = 10
		w.expectResult(w.startWaiter(0, large), 0, nil)
		first := w.startWaiter(0, large)
		time.Sleep(5 * time.Second)
		second := w.startWaiter(0, small)
		w.expectResult(w.startWaiter(0, rltest.NewFailClosedClaim("another", small.Policy.Limit)), 5*time.Second, nil)
		w.expectResult(first, 10*time.Second, nil)
		w.expectResult(second, 11*time.Second, nil)
	})
}

// A slowContext simulates the latency of Redis: starting at from, each call of Deadline takes roundTrip.
type slowContext struct {
	context.Context
	from      time.Time
	roundTrip time.Duration
}

func (s slowContext) Deadline() (time.Time, bool) {
	if !time.Now().Before(s.from) {
		time.Sleep(s.roundTrip)
	}
	return s.Context.Deadline()
}

func TestWait_BypassesQueueOnlyWithSufficientQuota(t *testing.T) {
	const window, roundTrip = 10 * time.Second, 10 * time.Millisecond
	for name, c := range map[string]struct {
		cost        int // of the first waiter, which waits for the next window of 10
		arrival     time.Duration
		bypassCount int // how many of three later waiters fit beside it
	}{
		"while the first sleeps":                {10, window - time.Second/2, 0},
		"while the first retries":               {10, window + roundTrip/2, 0},
		"while it retries for nearly all quota": {9, window + roundTrip/2, 1},
		"while it retries and quota remains":    {7, window + roundTrip/2, 3},
	} {
		t.Run(name, func(t *testing.T) {
			runWaitTest(t, func(t *testing.T, w waitFixture) {
				small := rltest.NewFailClosedClaim("partner", algorithms.FixedWindow(10, window))
				large := small
				large.Cost = c.cost
				w.expectResult(w.startWaiter(0, large), 0, nil)
				first := w.startWaiterWithContext(slowContext{t.Context(), w.startTime.Add(window), roundTrip}, large)
				time.Sleep(c.arrival)
				var laterWaiters []<-chan waitResult
				for range 3 {
					laterWaiters = append(laterWaiters, w.startWaiterWithContext(slowContext{t.Context(), w.startTime, time.Microsecond}, small))
				}
				w.expectResult(w.startWaiter(0, rltest.NewFailClosedClaim("another", small.Policy.Limit)), c.arrival, nil)
				w.expectResult(first, window+roundTrip, nil)
				bypassCount := 0
				for _, done := range laterWaiters {
					if (<-done).at < window+roundTrip {
						bypassCount++
					}
				}
				if bypassCount != c.bypassCount {
					t.Errorf("%d later waiters were admitted before the first, expected %d", bypassCount, c.bypassCount)
				}
			})
		})
	}
}

func TestWait_AdmitsConcurrentlyAfterUnlimitedOverride(t *testing.T) {
	runWaitTest(t, func(t *testing.T, w waitFixture) {
		const roundTrip = time.Millisecond
		claim, slow := rltest.NewFailClosedClaim("partner", algorithms.Daily(1, "")), slowContext{t.Context(), w.startTime.Add(time.Second), roundTrip}
		w.expectResult(w.startWaiter(0, claim), 0, nil)
		first, second, third := w.startWaiterWithContext(slow, claim), w.startWaiterWithContext(slow, claim), w.startWaiterWithContext(slow, claim)
		if err := w.SetOverride(t.Context(), ratelimit.Override{AllPolicies: true, Key: rltest.UserKey, Limit: algorithms.Unlimited()}); err != nil {
			t.Fatal(err)
		}
		w.expectResult(first, time.Second+roundTrip, nil)
		w.expectResult(second, time.Second+2*roundTrip, nil)
		w.expectResult(third, time.Second+2*roundTrip, nil)
	})
}

func TestWait_CancelledWaitersDoNotBlockQueue(t *testing.T) {
	runWaitTest(t, func(t *testing.T, w waitFixture) {
		claim := rltest.NewFailClosedClaim("partner", algorithms.SlidingLog(1, time.Minute))
		ctx, cancel := context.WithCancel(t.Context())
		served, first, second, third := w.startWaiter(0, claim), w.startWaiterWithContext(ctx, claim), w.startWaiterWithContext(ctx, claim), w.startWaiter(0, claim)
		time.AfterFunc(1500*time.Millisecond, cancel)
		w.expectResult(served, 0, nil)
		w.expectResult(first, 1500*time.Millisecond, context.Canceled)
		w.expectResult(second, 1500*time.Millisecond, context.Canceled)
		w.expectResult(third, time.Minute, nil)
		w.expectResult(w.startWaiterWithContext(ctx, claim), time.Minute, context.Canceled)
	})
}

func TestWait_CancellationRefundsAllButLeakyBucket(t *testing.T) {
	runWaitTest(t, func(t *testing.T, w waitFixture) {
		pace, quota := rltest.NewFailClosedClaim("pace", algorithms.LeakyBucket(1, time.Second).WithQueue(9)), rltest.NewFailClosedClaim("quota", algorithms.Daily(3, ""))
		ctx, cancel := context.WithCancel(t.Context())
		w.startWaiter(0, pace, quota)
		cancelled, retained := w.startWaiterWithContext(ctx, pace, quota), w.startWaiter(0, pace, quota)
		cancel()
		w.expectResult(cancelled, 0, context.Canceled)
		w.expectResult(w.startWaiter(0, pace, quota), 3*time.Second, nil)
		w.expectResult(retained, 2*time.Second, nil)
	})
}

func TestWait_MultipleLimits(t *testing.T) {
	runWaitTest(t, func(_ *testing.T, w waitFixture) {
		second, minute := rltest.NewFailClosedClaim("second", algorithms.FixedWindow(1, time.Second)), rltest.NewFailClosedClaim("minute", algorithms.FixedWindow(3, time.Minute))
		var waiters []<-chan waitResult
		for range 7 {
			waiters = append(waiters, w.startWaiter(0, second, minute))
		}
		var actual []time.Duration
		for _, done := range waiters {
			actual = append(actual, (<-done).at/time.Second)
		}
		if slices.Sort(actual); !slices.Equal(actual, []time.Duration{0, 1, 2, 60, 61, 62, 120}) {
			w.t.Errorf("admitted at seconds %d", actual)
		}
	})
}

func TestWait_DetectsRefundAndOverride(t *testing.T) {
	runWaitTest(t, func(t *testing.T, w waitFixture) {
		claim := rltest.NewFailClosedClaim("partner", algorithms.Daily(1, ""))
		first := w.expectResult(w.startWaiter(0, claim), 0, nil)
		second, third := w.startWaiter(0, claim), w.startWaiter(0, claim)
		err := first.Settle("partner", 0)
		w.expectResult(second, time.Second, err)
		synctest.Wait()
		err = w.SetOverride(t.Context(), ratelimit.Override{AllPolicies: true, Key: rltest.UserKey, Limit: algorithms.Daily(2, "")})
		w.expectResult(third, 2*time.Second, err)
	})
}

func TestWait_RetriesSkipShadowsObserversAndEscalation(t *testing.T) {
	runWaitTest(t, func(t *testing.T, w waitFixture) {
		claim, shadow := rltest.NewFailClosedClaim("partner", algorithms.FixedWindow(1, time.Minute)), rltest.NewFailClosedClaim("trial", algorithms.Daily(99, ""))
		claim.Policy.Ban, shadow.Policy.Shadow = newEscalatingPolicy(1).Ban, true
		var refusals atomic.Int64
		w.Observe(ratelimit.Observer{Decision: func(_ context.Context, e ratelimit.Event) {
			if !e.Allowed {
				refusals.Add(1)
			}
		}})
		w.expectResult(w.startWaiter(0, claim, shadow), 0, nil)
		w.expectResult(w.startWaiter(0, claim, shadow), time.Minute, nil)
		if s, err := w.Inspect(t.Context(), shadow); s.Used != 2 || refusals.Load() != 1 || err != nil {
			t.Errorf("the shadow counted %d, the observer received %d refusals, %v", s.Used, refusals.Load(), err)
		}
	})
}

func TestWait_ConcurrencySlotIsFIFO(t *testing.T) {
	runWaitTest(t, func(t *testing.T, w waitFixture) {
		var order []int
		var workers sync.WaitGroup
		for worker := range 3 {
			workers.Go(func() {
				for range 3 { // each waits again immediately after Release
					r, err := w.Wait(t.Context(), rltest.NewFailClosedClaim("partner", algorithms.InFlight(1)))
					if err != nil {
						t.Error(err)
					}
					order = append(order, worker)
					time.Sleep(20 * time.Millisecond)
					r.Release()
				}
			})
			synctest.Wait()
		}
		workers.Wait()
		if elapsed := time.Since(w.startTime); !slices.Equal(order, []int{0, 1, 2, 0, 1, 2, 0, 1, 2}) || elapsed > 9*25*time.Millisecond {
			t.Errorf("admitted in the order %v, in %v", order, elapsed)
		}
	})
}

func TestWait_ThousandsOfWaiters(t *testing.T) {
	runWaitTest(t, func(t *testing.T, w waitFixture) {
		var served [5]atomic.Int64
		rltest.RunConcurrently(5000, func(int) bool {
			_, err := w.Wait(t.Context(), rltest.NewFailClosedClaim("partner", algorithms.FixedWindow(1000, time.Minute)))
			served[time.Since(w.startTime)/time.Minute].Add(1)
			return err == nil
		})
		for minute := range served {
			if n := served[minute].Load(); n != 1000 || time.Since(w.startTime) != 4*time.Minute {
				t.Errorf("minute %d served %d; all took %v", minute, n, time.Since(w.startTime))
			}
		}
	})
}

// TestWait_FleetStaysWithinLimit runs in real time, and reads Redis's clock from the decisions.
func TestWait_FleetStaysWithinLimit(t *testing.T) {
	t.Parallel()
	const n, window, waiters = 10, 50 * time.Millisecond, 60
	check := func(t *testing.T, a, b *ratelimit.Limiter) {
		for _, algorithm := range rltest.RateAlgorithms {
			var admissionTimes [waiters]time.Time
			rltest.RunConcurrently(waiters, func(i int) bool {
				r, err := []*ratelimit.Limiter{a, b}[i%2].Wait(t.Context(), rltest.NewFailClosedClaim("partner", algorithm.NewLimit(n, window)))
				if admissionTimes[i] = r.At.Add(r.Delay); err != nil || !r.Allowed {
					t.Errorf("%s: %+v, %v", algorithm.Name, r.Decision, err)
				}
				return true
			})
			slices.SortFunc(admissionTimes[:], time.Time.Compare)
			for i := 2 * n; i < waiters; i++ { // no algorithm admits more than 2n within a window
				if elapsed := admissionTimes[i].Sub(admissionTimes[i-2*n]); elapsed < window {
					t.Errorf("%s: %d admitted in %v", algorithm.Name, 2*n+1, elapsed)
				}
			}
		}
	}
	t.Run("redis", func(t *testing.T) {
		server := redistest.Start(t)
		check(t, rltest.NewLimiter(t, server.Client(), nil), rltest.NewLimiter(t, server.Client(), nil))
	})
	t.Run("cluster", func(t *testing.T) {
		cluster := redistest.StartCluster(t, 3, 0)
		check(t, rltest.NewLimiter(t, cluster.Client(), nil), rltest.NewLimiter(t, cluster.Client(), nil))
	})
}

func TestWait_FollowsFailureMode(t *testing.T) {
	runWithOutage(t, func(t *testing.T, pair *instancePair, down *atomic.Bool) {
		down.Store(true)
		claim := rltest.NewFailClosedClaim("partner", algorithms.SlidingLog(1, 50*time.Millisecond))
		if r, err := pair.a.Wait(t.Context(), claim); r.Allowed || !errors.Is(err, ratelimit.ErrUnavailable) {
			t.Errorf("under FailClosed: %+v, %v", r.Decision, err)
		}
		claim.Policy.OnFailure = ratelimit.FailLocal
		first, _ := pair.a.Wait(t.Context(), claim)
		if second, err := pair.a.Wait(t.Context(), claim); err != nil || !first.Allowed || second.At.Sub(first.At) < 50*time.Millisecond {
			t.Errorf("under FailLocal: %+v, then %+v, %v", first.Decision, second.Decision, err)
		}
		claim.Policy.OnFailure, claim.Policy.Limit = ratelimit.FailOpen, algorithms.Daily(1, "")
		for range 2 {
			_, err := pair.a.Wait(t.Context(), claim)
			pair.requireNoError(err)
		}
	})
}
