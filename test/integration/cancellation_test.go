package integration_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// newCancellingCheck returns a function that calls Check, and cancels its context just before client sends
// the script.
func newCancellingCheck(t *testing.T, client redis.UniversalClient) func(*ratelimit.Limiter, ...ratelimit.Claim) {
	cancellations := make(chan func(), 1)
	client.AddHook(scriptHook(func(context.Context) error {
		select {
		case checkAndCancel := <-cancellations:
			checkAndCancel()
		default:
		}
		return nil
	}))
	return func(l *ratelimit.Limiter, claims ...ratelimit.Claim) {
		t.Helper()
		ctx, cancel := context.WithCancel(t.Context())
		returned := make(chan struct{})
		defer close(returned)
		cancellations <- func() { cancel(); <-returned }
		if d, err := l.Check(ctx, claims...); d.Allowed || !errors.Is(err, context.Canceled) {
			t.Fatalf("got %+v, %v", d, err)
		}
	}
}

func TestCancellation_ChargesWithoutOutage(t *testing.T) {
	fixture := rltest.OpenMiniredis(t)
	client := newDefaultClient(t, fixture.Miniredis.Addr())
	checkAndCancel := newCancellingCheck(t, client)
	var log rltest.Log
	l, p, inspector := rltest.NewLimiter(t, client, &ratelimit.Options{Logger: log.NewLogger()}), newDailyPolicy(ratelimit.FailLocal), fixture.NewLimiter(nil)
	for i := range 10 {
		checkAndCancel(l, ratelimit.Claim{Policy: p, Key: outageUserKey})
		rltest.WaitUntil(t, "the call ends", func() bool { return getUsed(t, inspector, p, outageUserKey) == i+1 })
	}
	expectCount(t, "admitted", countAdmittedBy(t, 1, l, p, ratelimit.FromRedis), 0)
	expectCount(t, "lines", len(log.FindLines("")), 0)
}

func TestCancellation_AllOrNothingAcrossHashTags(t *testing.T) {
	fixture := rltest.OpenMiniredis(t)
	p, inspector, everyone := newDailyPolicy(ratelimit.FailLocal), fixture.NewLimiter(nil), keyfuncs.UserKey("everyone")
	shared := p
	shared.Name = "shared"
	countAdmittedBy(t, 10, inspector, p, ratelimit.FromRedis)

	client := newDefaultClient(t, fixture.Miniredis.Addr())
	checkAndCancel := newCancellingCheck(t, client)
	l := rltest.NewLimiter(t, struct{ redis.UniversalClient }{client}, nil) // an unknown client type may be a Cluster
	checkAndCancel(l, ratelimit.Claim{Policy: p, Key: outageUserKey}, ratelimit.Claim{Policy: shared, Key: everyone})
	_ = l.Close()
	expectCount(t, "used by a refused request", getUsed(t, inspector, shared, everyone), 0)
}

func TestCancellation_KeepsPendingDelta(t *testing.T) {
	t.Parallel()
	fixture := rltest.OpenMiniredis(t)
	p, inspector := newDailyPolicy(ratelimit.FailLocal), rltest.NewLimiter(t, newDefaultClient(t, fixture.Miniredis.Addr()), nil)
	checkAndCancel := newCancellingCheck(t, fixture.Client)
	instance := newFaultyInstance(fixture, ratelimit.Options{})
	var failed atomic.Int64
	instance.Observe(ratelimit.Observer{Call: func(c ratelimit.Call) {
		if c.Err != nil {
			failed.Add(1)
		}
	}})
	countAdmittedBy(t, 1, instance.Limiter, p, ratelimit.FromRedis)
	instance.disconnected.Store(true)
	countAdmittedBy(t, 1, instance.Limiter, p, ratelimit.FromFailureMode)
	checkAndCancel(instance.Limiter, ratelimit.Claim{Policy: p, Key: outageUserKey})
	rltest.WaitUntil(t, "the cancelled request's call fails", func() bool { return failed.Load() >= 2 })
	instance.reconnect(t)
	_ = instance.Close()
	if used := getUsed(t, inspector, p, outageUserKey); used < 2 {
		t.Error("the local admission was not flushed")
	}
}
