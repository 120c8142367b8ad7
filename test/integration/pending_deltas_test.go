package integration_test

import (
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// listOutagePolicies returns a limit of 10 per day in each algorithm, with the token bucket last.
func listOutagePolicies() (policies []ratelimit.Policy) {
	const day = 24 * time.Hour
	for _, limit := range []algorithms.Limit{
		algorithms.FixedWindow(10, day), algorithms.SlidingLog(10, day), algorithms.SlidingWindow(10, day),
		algorithms.Daily(10, "UTC"), algorithms.TokenBucket(10, day),
	} {
		policies = append(policies, ratelimit.Policy{Name: limit.String(), Limit: limit})
	}
	return policies
}

// forEachOutage runs test on each backend, after 3 admissions per policy by Redis and a disconnection.
func forEachOutage(t *testing.T, test func(*testing.T, *rltest.Fixture, *faultyInstance)) {
	t.Parallel()
	rltest.ForEachBackend(t, rltest.SingleNodeBackends, func(t *testing.T, fixture *rltest.Fixture) {
		instance := newFaultyInstance(fixture, ratelimit.Options{})
		for _, p := range listOutagePolicies() {
			countAdmittedBy(t, 3, instance.Limiter, p, ratelimit.FromRedis)
		}
		instance.disconnected.Store(true)
		test(t, fixture, instance)
	})
}

func TestFailLocal_ContinuesFromCachedStateAndCapsFlushAtCapacity(t *testing.T) {
	forEachOutage(t, func(t *testing.T, fixture *rltest.Fixture, instance *faultyInstance) {
		other := fixture.NewLimiter(nil)
		for _, p := range listOutagePolicies() {
			expectCount(t, p.Name, countAdmittedBy(t, 30, instance.Limiter, p, ratelimit.FromFailureMode), 7)
			countAdmittedBy(t, 5, other, p, ratelimit.FromRedis)
		}
		instance.reconnect(t)
		_ = instance.Close()
		for _, p := range listOutagePolicies() {
			expectCount(t, p.Name, getUsed(t, other, p, outageUserKey), 10)
		}
	})
}

func TestFailLocal_FlushesAdmissionsOnce(t *testing.T) {
	forEachOutage(t, func(t *testing.T, fixture *rltest.Fixture, instance *faultyInstance) {
		for _, p := range listOutagePolicies() {
			countAdmittedBy(t, 4, instance.Limiter, p, ratelimit.FromFailureMode)
		}
		instance.reconnect(t)
		inspector := fixture.NewLimiter(nil)
		for _, p := range listOutagePolicies() {
			rltest.WaitUntil(t, "the deltas are flushed without a further request", func() bool { return getUsed(t, inspector, p, outageUserKey) == 7 })
			countAdmittedBy(t, 1, instance.Limiter, p, ratelimit.FromRedis)
		}
		_ = instance.Close()
		for _, p := range listOutagePolicies() {
			expectCount(t, p.Name, getUsed(t, inspector, p, outageUserKey), 8)
		}
	})
}

func TestFailLocal_FlushesWithNextRequest(t *testing.T) {
	rltest.ForEachBackend(t, rltest.SingleNodeBackends, func(t *testing.T, fixture *rltest.Fixture) {
		for _, p := range listOutagePolicies() {
			instance := newFaultyInstance(fixture, ratelimit.Options{})
			countAdmittedBy(t, 1, instance.Limiter, p, ratelimit.FromRedis)
			instance.disconnected.Store(true)
			countAdmittedBy(t, 2, instance.Limiter, p, ratelimit.FromFailureMode) // too few to open the breaker
			instance.disconnected.Store(false)
			if d, err := instance.Allow(t.Context(), p, outageUserKey); d.Source != ratelimit.FromRedis || d.Remaining != 6 {
				t.Errorf("got %+v, %v; expected Remaining 6", d, err)
			}
		}
	})
}

func TestFailLocal_DoesNotFlushIntoLaterWindow(t *testing.T) {
	forEachOutage(t, func(t *testing.T, fixture *rltest.Fixture, instance *faultyInstance) {
		windowed := listOutagePolicies()[:4]
		for _, p := range windowed {
			countAdmittedBy(t, 5, instance.Limiter, p, ratelimit.FromFailureMode)
		}
		fixture.Advance(49 * time.Hour)
		instance.reconnect(t)
		_ = instance.Close()
		for _, p := range windowed {
			expectCount(t, p.Name, getUsed(t, fixture.NewLimiter(nil), p, outageUserKey), 0)
		}
	})
}

func TestFailOpen_RecordsNoPendingDelta(t *testing.T) {
	t.Parallel()
	instance, p := newFaultyInstance(rltest.OpenMiniredis(t), ratelimit.Options{}), newDailyPolicy(ratelimit.FailOpen)
	instance.disconnected.Store(true)
	countAdmittedBy(t, 20, instance.Limiter, p, ratelimit.FromFailureMode)
	instance.reconnect(t)
	expectCount(t, "used", getUsed(t, instance.Limiter, p, outageUserKey), 0)
}

func TestFailLocal_FlushesAfterOutOfMemoryError(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client, p := server.Client(), newDailyPolicy(ratelimit.FailLocal)
	if err := client.ConfigSet(t.Context(), "maxmemory", "1").Err(); err != nil {
		t.Fatal(err)
	}
	countAdmittedBy(t, 4, rltest.NewLimiter(t, client, nil), p, ratelimit.FromFailureMode)
	client.ConfigSet(t.Context(), "maxmemory", "0")
	inspector := rltest.NewLimiter(t, client, nil)
	rltest.WaitUntil(t, "the deltas are flushed", func() bool { return getUsed(t, inspector, p, outageUserKey) == 4 })
}

func TestSync_LimitsDuringOutageAndFlushesAfter(t *testing.T) {
	t.Parallel()
	fixture := rltest.OpenMiniredis(t)
	instance := newFaultyInstance(fixture, ratelimit.Options{})
	p := ratelimit.Policy{Name: "outage", Limit: algorithms.FixedWindow(100, time.Hour), Sync: 10 * time.Millisecond}
	countAdmittedBy(t, 1, instance.Limiter, p, ratelimit.FromRedis)
	instance.disconnected.Store(true)
	admitted := 0
	for range 300 {
		if d, _ := instance.Allow(t.Context(), p, outageUserKey); d.Allowed {
			admitted++
		}
	}
	expectCount(t, "admitted", admitted, 99)
	instance.reconnect(t)
	_ = instance.Close()
	expectCount(t, "used", getUsed(t, fixture.NewLimiter(nil), p, outageUserKey), 100)
}

func TestFailLocal_PendingDeltasBoundedByMaxKeys(t *testing.T) {
	t.Parallel()
	const maxKeys = 100
	fixture := rltest.OpenMiniredis(t)
	instance, p := newFaultyInstance(fixture, ratelimit.Options{MaxKeys: maxKeys}), newDailyPolicy(ratelimit.FailLocal)
	instance.disconnected.Store(true)
	for i := range 100 * maxKeys {
		if d, err := instance.Allow(t.Context(), p, keyfuncs.UserKey(strconv.Itoa(i))); !d.Allowed {
			t.Fatalf("got %+v, %v", d, err)
		}
	}
	var flushedCount atomic.Int64
	instance.Observe(ratelimit.Observer{Call: func(c ratelimit.Call) {
		if c.Err == nil {
			flushedCount.Add(int64(c.Size))
		}
	}})
	instance.reconnect(t)
	_ = instance.Close()
	if n := flushedCount.Load(); n == 0 || n > 10*maxKeys {
		t.Errorf("%d pending deltas were kept, with MaxKeys %d", n, maxKeys)
	}
}

// An unthrottled flush by a whole fleet would delay requests past their timeout.
func TestFailLocal_FlushesInSmallBatches(t *testing.T) {
	t.Parallel()
	const clients = 2000
	fixture := rltest.OpenRedis(t)
	instance, p := newFaultyInstance(fixture, ratelimit.Options{}), newDailyPolicy(ratelimit.FailLocal)
	var flushedCount atomic.Int64
	instance.Observe(ratelimit.Observer{Call: func(c ratelimit.Call) {
		if c.Err != nil {
			return
		}
		if flushedCount.Add(int64(c.Size)); c.Size > 64 {
			t.Errorf("one call flushed %d deltas", c.Size)
		}
	}})
	instance.disconnected.Store(true)
	for i := range clients {
		_, _ = instance.Allow(t.Context(), p, keyfuncs.UserKey(strconv.Itoa(i)))
	}
	instance.reconnect(t)
	rltest.WaitUntil(t, "all deltas are flushed", func() bool { return flushedCount.Load() == clients })
}

func TestSync_SettleOfLocalAdmissionReachesRedis(t *testing.T) {
	for _, limit := range []algorithms.Limit{algorithms.FixedWindow(10_000, time.Hour), algorithms.TokenBucket(10_000, 366*24*time.Hour)} {
		for _, period := range []time.Duration{time.Millisecond, time.Hour} {
			fixture := rltest.OpenMiniredis(t)
			l, inspector, p := fixture.NewLimiter(nil), fixture.NewLimiter(nil), ratelimit.Policy{Name: "ahead", Limit: limit, Sync: period}
			countAdmittedBy(t, 1, l, p, ratelimit.FromRedis)
			reservation, err := l.Reserve(t.Context(), ratelimit.Claim{Policy: p, Key: outageUserKey, Cost: 100})
			if err != nil {
				t.Fatal(err)
			}
			if period < time.Hour {
				rltest.WaitUntil(t, "the charge is flushed", func() bool { return getUsed(t, inspector, p, outageUserKey) == 101 })
			}
			if err := reservation.Settle(p.Name, 10); err != nil {
				t.Fatal(err)
			}
			_ = l.Close()
			expectCount(t, limit.String(), getUsed(t, inspector, p, outageUserKey), 11)
		}
	}
}
