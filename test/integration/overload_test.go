package integration_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// blockScripts blocks the fixture's scripts until release is called.
func blockScripts(fixture *rltest.Fixture) (blockedCount *atomic.Int64, release func()) {
	blockedCount, released := new(atomic.Int64), make(chan struct{})
	fixture.Client.AddHook(scriptHook(func(context.Context) error {
		blockedCount.Add(1)
		<-released
		return nil
	}))
	return blockedCount, sync.OnceFunc(func() { close(released) })
}

func TestFullQueue_RejectsImmediatelyWithoutOpeningBreaker(t *testing.T) {
	const requests, policies = 1500, 64 // more counters than the queue's capacity
	fixture := rltest.OpenRedis(t)
	before := len(redistest.LimiterGoroutines())
	_, release := blockScripts(fixture)
	defer release()
	var log rltest.Log
	l := fixture.NewLimiter(&ratelimit.Options{Timeout: time.Minute, Logger: log.NewLogger()})
	var opened atomic.Bool
	l.Observe(ratelimit.Observer{Breaker: func(string, bool) { opened.Store(true) }})
	claims := make([]ratelimit.Claim, policies)
	for i := range claims {
		claims[i].Key = outageUserKey
		claims[i].Policy = ratelimit.Policy{Name: strconv.Itoa(i), Limit: algorithms.FixedWindow(requests, time.Hour), OnFailure: ratelimit.FailClosed}
	}

	var rejected, admitted atomic.Int64
	var callers sync.WaitGroup
	for range requests {
		callers.Go(func() {
			switch d, err := l.Check(t.Context(), claims...); {
			case d.Allowed:
				admitted.Add(1)
			case errors.Is(err, ratelimit.ErrUnavailable) && strings.Contains(err.Error(), "too many requests are waiting"):
				rejected.Add(1)
			default:
				t.Errorf("got %+v, %v", d, err)
			}
		})
	}
	rltest.WaitUntil(t, "the overflow is rejected and logged", func() bool { return rejected.Load() >= 400 && len(log.FindLines("too many")) == 1 })
	release()
	callers.Wait()
	if n := len(redistest.LimiterGoroutines()) - before; n > 60 || opened.Load() {
		t.Errorf("%d goroutines; the breaker opened: %v", n, opened.Load())
	}
	expectCount(t, "used", getUsed(t, l, claims[0].Policy, outageUserKey), int(admitted.Load()))
}

func TestClose_CompletesPendingCalls(t *testing.T) {
	before := redistest.LimiterGoroutines()
	fixture := rltest.OpenMiniredis(t)
	blockedCount, release := blockScripts(fixture)
	defer release()
	l, p := fixture.NewLimiter(nil), newDailyPolicy(ratelimit.FailClosed)
	var running sync.WaitGroup
	running.Go(func() {
		if d, err := l.Allow(t.Context(), p, outageUserKey); !d.Allowed {
			t.Errorf("got %+v, %v", d, err)
		}
	})
	rltest.WaitUntil(t, "the call is in progress", func() bool { return blockedCount.Load() > 0 })
	running.Go(func() { _ = l.Close() })
	rltest.WaitUntil(t, "new requests are rejected", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		_, err := l.Allow(ctx, p, keyfuncs.UserKey("late"))
		return errors.Is(err, ratelimit.ErrUnavailable)
	})
	release()
	running.Wait()
	before.CheckNoMore(t)
	if err := fixture.Client.Ping(t.Context()).Err(); err != nil {
		t.Errorf("the caller's client: %v", err)
	}
}

func TestClose_ConcurrentWithRequests(t *testing.T) {
	before := redistest.LimiterGoroutines()
	fixture := rltest.OpenRedis(t)
	for round := range 15 {
		l := fixture.NewLimiter(nil)
		p := ratelimit.Policy{Name: strconv.Itoa(round), Limit: algorithms.FixedWindow(1e9, time.Hour), OnFailure: ratelimit.FailClosed}
		var admitted atomic.Int64
		var callers sync.WaitGroup
		for range 16 {
			callers.Go(func() {
				for d, _ := l.Allow(t.Context(), p, outageUserKey); d.Allowed; d, _ = l.Allow(t.Context(), p, outageUserKey) {
					if admitted.Add(1) > int64(10*round) {
						go l.Close()
					}
				}
			})
		}
		callers.Wait()
		_ = l.Close()
		inspector := fixture.NewLimiter(nil)
		expectCount(t, "used", getUsed(t, inspector, p, outageUserKey), int(admitted.Load()))
		_ = inspector.Close()
	}
	before.CheckNoMore(t)
}

func TestClose_DuringOutageLeaksNoGoroutines(t *testing.T) {
	for _, name := range []string{"silent", "refused"} {
		t.Run(name, func(t *testing.T) {
			before := redistest.LimiterGoroutines()
			fixture := rltest.OpenMiniredis(t)
			link, client := startLink(t, fixture)
			link.Set(redistest.Condition{Silent: true})
			if name == "refused" {
				client = newDefaultClient(t, fixture.Miniredis.Addr())
				fixture.Miniredis.Close()
			}
			l := rltest.NewLimiter(t, client, &ratelimit.Options{Timeout: 100 * time.Millisecond})
			countAdmittedBy(t, 20, l, newDailyPolicy(ratelimit.FailLocal), ratelimit.FromFailureMode)
			_ = l.Close()
			countAdmittedBy(t, 1, l, newDailyPolicy(ratelimit.FailLocal), ratelimit.FromFailureMode)
			before.CheckNoMore(t)
		})
	}
}
