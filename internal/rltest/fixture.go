// Package rltest has the helpers shared by the suites that test the public API: stores on a
// controlled clock, HTTP requests, and assertions.
package rltest

import (
	"cmp"
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// Epoch is the initial time of every Fixture: a midnight in UTC, and therefore the start of any
// window that divides a day.
var Epoch = time.Date(2030, time.January, 7, 0, 0, 0, 0, time.UTC)

// A Backend is one kind of store. Those on a real Redis skip the test if none is installed.
type Backend struct {
	Name string
	Open func(testing.TB) *Fixture
}

// The backends, and the usual sets of them.
var (
	Memory    = Backend{"memory", OpenMemory}
	Miniredis = Backend{"miniredis", OpenMiniredis}
	Redis     = Backend{"redis", OpenRedis}
	Cluster   = Backend{"cluster", OpenCluster} // takes over two seconds to start
	Ring      = Backend{"ring", OpenRing}

	SingleNodeBackends = []Backend{Miniredis, Redis}
	DefaultBackends    = []Backend{Memory, Miniredis, Redis}
	AllBackends        = []Backend{Memory, Miniredis, Redis, Cluster}
)

// ForEachBackend runs test as a subtest on a new Fixture of each backend.
func ForEachBackend(t *testing.T, backends []Backend, test func(*testing.T, *Fixture)) {
	t.Helper()
	for _, backend := range backends {
		t.Run(backend.Name, func(t *testing.T) { test(t, backend.Open(t)) })
	}
}

// A Fixture is an empty store whose clock changes only by Advance and SetTime.
//
// A limiter on Redis caches a refusal for one second of real time, and expires overrides and manual
// bans in real time. After changing the clock, use a new limiter.
type Fixture struct {
	TB        testing.TB
	Client    redis.UniversalClient // nil for Memory
	Miniredis *miniredis.Miniredis  // nil for other backends

	clock         redistest.VirtualClock
	memoryLimiter *ratelimit.Limiter
}

// OpenMemory returns a Fixture on the in-process store.
func OpenMemory(tb testing.TB) *Fixture {
	f := &Fixture{TB: tb}
	f.SetTime(Epoch)
	return f
}

// OpenMiniredis returns a Fixture on a new miniredis.
func OpenMiniredis(tb testing.TB) *Fixture {
	f := OpenMemory(tb)
	f.Miniredis = miniredis.RunT(tb)
	f.Miniredis.SetTime(Epoch)
	f.Client = redis.NewClient(&redis.Options{Addr: f.Miniredis.Addr()})
	tb.Cleanup(func() { _ = f.Client.Close() })
	return f
}

// OpenRedis returns a Fixture on a new redis-server.
func OpenRedis(tb testing.TB) *Fixture {
	f := OpenMemory(tb)
	f.Client = redistest.Start(tb).Client()
	f.Client.AddHook(&f.clock)
	return f
}

// OpenCluster returns a Fixture on a new Cluster of three masters.
func OpenCluster(tb testing.TB) *Fixture {
	f := OpenMemory(tb)
	client := redistest.StartCluster(tb, 3, 0).Client()
	client.OnNewNode(func(node *redis.Client) { node.AddHook(&f.clock) })
	f.Client = client
	return f
}

// OpenRing returns a Fixture on a Ring of two new servers.
func OpenRing(tb testing.TB) *Fixture {
	f := OpenMemory(tb)
	f.Client = redis.NewRing(&redis.RingOptions{
		Addrs: map[string]string{"a": redistest.Start(tb).Addr, "b": redistest.Start(tb).Addr},
		NewClient: func(options *redis.Options) *redis.Client {
			shard := redis.NewClient(options)
			shard.AddHook(&f.clock)
			return shard
		},
	})
	tb.Cleanup(func() { _ = f.Client.Close() })
	return f
}

// NewLimiter returns a new limiter on the store; opts may be nil. The Memory backend has only one
// limiter, with the options of the first call.
func (f *Fixture) NewLimiter(opts *ratelimit.Options) *ratelimit.Limiter {
	if f.Client != nil {
		return NewLimiter(f.TB, f.Client, opts)
	}
	if f.memoryLimiter == nil {
		options := *cmp.Or(opts, &ratelimit.Options{})
		options.Clock = f.Now
		f.memoryLimiter = NewLimiter(f.TB, nil, &options)
	}
	return f.memoryLimiter
}

// NewFleet returns instanceCount limiters on the store.
func (f *Fixture) NewFleet(instanceCount int) []*ratelimit.Limiter {
	instances := make([]*ratelimit.Limiter, instanceCount)
	for i := range instances {
		instances[i] = f.NewLimiter(nil)
	}
	return instances
}

// Now returns the store's time.
func (f *Fixture) Now() time.Time { return f.clock.Now() }

// Advance adds duration, which may be negative, to the store's time.
func (f *Fixture) Advance(duration time.Duration) { f.SetTime(f.Now().Add(duration)) }

// SetTime sets the store's time.
func (f *Fixture) SetTime(now time.Time) {
	if f.Miniredis != nil {
		f.Miniredis.FastForward(now.Sub(f.Now()))
		f.Miniredis.SetTime(now)
	}
	f.clock.Set(now)
}

// ReserveUncached calls Reserve on a new limiter, so that the store decides and no cache does.
func (f *Fixture) ReserveUncached(tb testing.TB, claims ...ratelimit.Claim) ratelimit.Decision {
	tb.Helper()
	limiter := f.NewLimiter(nil)
	if f.Client != nil {
		defer limiter.Close()
	}
	reservation, err := limiter.Reserve(context.Background(), claims...)
	if err != nil {
		tb.Fatal(err)
	}
	return reservation.Decision
}

// CheckUncached is like ReserveUncached, but calls Check, which accepts no delay.
func (f *Fixture) CheckUncached(tb testing.TB, claims ...ratelimit.Claim) ratelimit.Decision {
	tb.Helper()
	limiter := f.NewLimiter(nil)
	if f.Client != nil {
		defer limiter.Close()
	}
	decision, err := limiter.Check(context.Background(), claims...)
	if err != nil {
		tb.Fatal(err)
	}
	return decision
}

// CountAdmitted calls ReserveUncached requestCount times.
func (f *Fixture) CountAdmitted(tb testing.TB, requestCount int, claims ...ratelimit.Claim) (admitted int) {
	tb.Helper()
	for range requestCount {
		if f.ReserveUncached(tb, claims...).Allowed {
			admitted++
		}
	}
	return admitted
}

// RunCommand sends a command to Redis, and fails the test on an error.
func (f *Fixture) RunCommand(tb testing.TB, command ...any) any {
	tb.Helper()
	reply, err := f.Client.Do(context.Background(), command...).Result()
	if err != nil {
		tb.Fatalf("%q: %v", command, err)
	}
	return reply
}

// GetTTL runs PTTL inside a script, so that the result follows the fixture's clock.
func (f *Fixture) GetTTL(tb testing.TB, key string) time.Duration {
	tb.Helper()
	millis := f.RunCommand(tb, "eval", "return redis.call('PTTL', KEYS[1])", 1, key).(int64)
	return time.Duration(millis) * time.Millisecond
}

// NewLimiter returns a limiter that is closed with the test, in memory if client is nil. By default
// it discards its log, and has a Timeout that is long enough for a loaded machine.
func NewLimiter(tb testing.TB, client redis.UniversalClient, opts *ratelimit.Options) *ratelimit.Limiter {
	options := *cmp.Or(opts, &ratelimit.Options{})
	options.Timeout = cmp.Or(options.Timeout, 20*time.Second)
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	var limiter *ratelimit.Limiter
	if client == nil {
		limiter = ratelimit.NewInMemory(&options)
	} else {
		limiter = ratelimit.New(client, &options)
	}
	tb.Cleanup(func() { _ = limiter.Close() })
	return limiter
}
