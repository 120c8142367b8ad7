package integration_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

// TestWait_TimedBanPausesFleet runs in real time.
func TestWait_TimedBanPausesFleet(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, a, b *ratelimit.Limiter) {
		claim := rltest.NewFailClosedClaim("partner", algorithms.SlidingLog(4, time.Hour))
		exhausting := claim
		exhausting.Cost = 4
		reservation, err := a.Reserve(t.Context(), exhausting)
		if err != nil {
			t.Fatal(err)
		}
		var queuedCount atomic.Int64
		countRefusals := ratelimit.Observer{Decision: func(context.Context, ratelimit.Event) { queuedCount.Add(1) }}
		a.Observe(countRefusals)
		b.Observe(countRefusals)
		admissionTimes := make(chan time.Time, 4)
		startWaiter := func(l *ratelimit.Limiter) {
			go func() {
				if _, err := l.Wait(t.Context(), claim); err != nil {
					t.Error(err)
				}
				admissionTimes <- time.Now()
			}()
		}
		startWaiter(a)
		startWaiter(b)
		rltest.WaitUntil(t, "both waiters are queued", func() bool { return queuedCount.Load() == 2 })

		ban := ratelimit.Ban{Policy: "partner", Key: claim.Key, Until: time.Now().Add(time.Hour)} // outlasts a slow poll
		requireNoError(t, a.Ban(t.Context(), ban))
		rltest.WaitUntil(t, "the second instance applies the ban", func() bool {
			decision, _ := b.Check(t.Context(), claim)
			return decision.Reason == ratelimit.Banned
		})
		if err := reservation.Settle("partner", 0); err != nil { // only the ban blocks the waiters from here on
			t.Fatal(err)
		}
		startWaiter(a)
		startWaiter(b)
		ban.Until = time.Now().Add(2 * time.Second)
		requireNoError(t, a.Ban(t.Context(), ban))
		for range 4 {
			if early := ban.Until.Sub(<-admissionTimes); early > 500*time.Millisecond { // an instance only estimates Redis's clock
				t.Errorf("a waiter was admitted %v before the end of the ban", early)
			}
		}
	}
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		test(t, rltest.NewLimiter(t, server.Client(), nil), rltest.NewLimiter(t, server.Client(), nil))
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		cluster := redistest.StartCluster(t, 3, 0)
		test(t, rltest.NewLimiter(t, cluster.Client(), nil), rltest.NewLimiter(t, cluster.Client(), nil))
	})
}

func TestWait_TimedBanPausesQueuedWaiters(t *testing.T) {
	for limit := range admissionQuarterSeconds {
		t.Run(limit.String(), func(t *testing.T) {
			runWaitTest(t, func(t *testing.T, w waitFixture) {
				claim := rltest.NewFailClosedClaim("partner", limit)
				var waiters []<-chan waitResult
				for range 7 {
					waiters = append(waiters, w.startWaiter(0, claim))
				}
				if err := w.Ban(t.Context(), ratelimit.Ban{Policy: "partner", Key: claim.Key, Until: time.Now().Add(time.Minute)}); err != nil {
					t.Fatal(err)
				}
				w.expectResult(w.startWaiter(30*time.Second, claim), 0, context.DeadlineExceeded)
				for i, done := range waiters {
					result, wasQueued := <-done, admissionQuarterSeconds[limit][i] > 0
					if result.err != nil || wasQueued && (result.at < time.Minute || result.at > time.Minute+5*time.Second) {
						t.Errorf("waiter %d: returned %v after %v", i, result.err, result.at)
					}
				}
			})
		})
	}
}
