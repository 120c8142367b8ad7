package redisstore

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/store"
)

// longTimeout is never reached, even on a loaded machine.
const longTimeout = time.Minute

var (
	epoch      = time.Date(2030, time.January, 7, 0, 0, 0, 0, time.UTC)
	tenPerYear = algorithms.TokenBucket(10, 365*24*time.Hour)
)

// A tester is a *testing.T or a *rapid.T.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

func requireNoError(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

func closeWithTest[C redis.UniversalClient](t *testing.T, client C) C {
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func newStore(t *testing.T, client redis.UniversalClient, timeout time.Duration) *Store {
	s := New(client, Config{Timeout: timeout, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(s.Close)
	return s
}

// A fixture is a store on an empty server whose clock the test sets.
type fixture struct {
	*Store
	client    *redis.Client
	clock     redistest.VirtualClock
	miniredis *miniredis.Miniredis // nil on Redis
	calls     callCounter
}

func openRedis(t *testing.T) *fixture {
	f := &fixture{client: redistest.Start(t).Client()}
	f.client.AddHook(&f.calls)
	f.client.AddHook(&f.clock)
	f.Store = newStore(t, f.client, longTimeout)
	f.setTime(epoch)
	return f
}

func openMiniredis(t *testing.T) *fixture {
	f := &fixture{miniredis: miniredis.RunT(t)}
	f.client = closeWithTest(t, redis.NewClient(&redis.Options{Addr: f.miniredis.Addr()}))
	f.Store = newStore(t, f.client, longTimeout)
	f.setTime(epoch)
	return f
}

func (f *fixture) setTime(now time.Time) {
	if f.miniredis != nil {
		f.miniredis.FastForward(now.Sub(f.clock.Now()))
		f.miniredis.SetTime(now)
	}
	f.clock.Set(now)
}

func (f *fixture) advance(duration time.Duration) { f.setTime(f.clock.Now().Add(duration)) }

// A callCounter is a hook that counts the scripts and the LRANGE commands in pipelines.
type callCounter struct{ scripts, pages atomic.Int64 }

func (*callCounter) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*callCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (c *callCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			if strings.HasPrefix(cmd.Name(), "eval") {
				c.scripts.Add(1)
			} else if cmd.Name() == "lrange" {
				c.pages.Add(1)
			}
		}
		return next(ctx, cmds)
	}
}

func newOp(client string, limit algorithms.Limit, cost int64) store.Op {
	spec := counter.Spec(limit)
	return store.Op{Key: []byte("rl:{" + client + "}" + spec.ID() + ":p"), Spec: spec, Cost: cost, MaxUsed: spec.MaxUsed(cost, counter.NoMaxDelay)}
}

// newClientOps returns one op for each of count clients, each in its own group.
func newClientOps(count int, limit algorithms.Limit) []store.Op {
	ops := make([]store.Op, count)
	for i := range ops {
		ops[i] = newOp(fmt.Sprint("u", i), limit, 1)
		ops[i].Group = uint8(i)
	}
	return ops
}

func newAdjustment(op store.Op, units int64, receipt store.Receipt) store.Adjustment {
	return store.Adjustment{Key: op.Key, Spec: op.Spec, Units: units, MaxUsed: store.MaxOverrun, Receipt: receipt}
}

// admitOps fails the test unless the store decides every op.
func admitOps(t tester, s store.Store, ops ...store.Op) []store.Result {
	t.Helper()
	results := make([]store.Result, len(ops))
	requireNoError(t, s.Admit(context.Background(), ops, results, nil))
	for _, result := range results {
		requireNoError(t, result.Err)
	}
	return results
}

func applyAdjustments(t tester, s store.Store, adjustments ...store.Adjustment) []store.Result {
	t.Helper()
	results := make([]store.Result, len(adjustments))
	requireNoError(t, s.Adjust(context.Background(), adjustments, results, nil))
	for _, result := range results {
		requireNoError(t, result.Err)
	}
	return results
}

func expectUsed(t tester, s store.Store, op store.Op, expected int64) {
	t.Helper()
	op.DryRun = true
	result := admitOps(t, s, op)[0]
	if used := op.Spec.Used(result.State, result.NowMicros); used != expected {
		t.Fatalf("%s has %d units in use, expected %d", op.Key, used, expected)
	}
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(longTimeout); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", description)
		}
	}
}

// describeUsage returns what a caller derives from any result.
func describeUsage(spec counter.Spec, r store.Result) string {
	used, resetAfter := spec.Used(r.State, r.NowMicros), time.Duration(0)
	if used > 0 {
		resetAfter = spec.DurationUntilUsage(r.State, r.NowMicros, 0)
	}
	return fmt.Sprintf("charged %t, used %d, reset after %v", r.Charged, used, resetAfter)
}

// describeDecision returns what a caller derives from the result of op.
func describeDecision(op store.Op, r store.Result) string {
	var retryAfter, delay time.Duration
	switch used := op.Spec.Used(r.State, r.NowMicros); {
	case !r.Allowed && op.Cost <= op.MaxUsed:
		retryAfter = op.Spec.DurationUntilUsage(r.State, r.NowMicros, op.MaxUsed-op.Cost)
	case r.Charged && op.Spec.Kind().Queues && used > op.Cost:
		delay = op.Spec.DurationUntilUsage(r.State, r.NowMicros, op.Cost)
	}
	return fmt.Sprintf("allowed %t, %s, retry after %v, delay %v, violation %t, ban ends %d",
		r.Allowed, describeUsage(op.Spec, r), retryAfter, delay, r.ViolationCounted, r.BanEndMicros)
}
