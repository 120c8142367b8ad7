package cachedstore_test

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/store/cachedstore"
	"github.com/ratelimit/ratelimit/internal/store/flusher"
	"github.com/ratelimit/ratelimit/internal/store/memstore"
	"github.com/ratelimit/ratelimit/internal/store/redisstore"
)

var hundredPerDay = counter.Spec(algorithms.FixedWindow(100, 24*time.Hour))

// A fakeRedis counts in memory, so that tests can run on synctest's clock.
type fakeRedis struct {
	*memstore.Store
	latency   time.Duration
	isDown    atomic.Bool
	callCount atomic.Int64
}

func (r *fakeRedis) Execute(ctx context.Context, request *redisstore.Request, waited *time.Duration) error {
	r.callCount.Add(1)
	isDown := r.isDown.Load()
	if !isDown {
		for i := range request.Adjustments {
			_ = r.Adjust(ctx, request.Adjustments[i:i+1], request.AdjustmentResults[i:], nil) // never fails
		}
		_ = r.Admit(ctx, request.Ops, request.Results, nil)
		for i, op := range request.Ops {
			if bytes.HasPrefix(op.Key, []byte(bannedKey)) {
				request.BanStates[i] = op.Ban.Spec.Adjust(counter.State{}, request.Results[i].NowMicros, 1, counter.State{})
			}
		}
	}
	for _, results := range [][]store.Result{request.AdjustmentResults, request.Results} {
		for i := range results {
			if results[i].Source, results[i].Receipt.Local = store.FromRedis, false; isDown {
				results[i] = store.Result{Source: store.FromFailureMode, Err: errors.New("connection refused"), NotExecuted: true}
			}
		}
	}
	if time.Sleep(r.latency); waited != nil {
		*waited += r.latency
	}
	return nil
}

type fixture struct {
	*cachedstore.Store
	t     *testing.T
	redis *fakeRedis
}

func newFixture(t *testing.T, maxKeys int) *fixture {
	redis := &fakeRedis{Store: memstore.New(100_000, time.Now)}
	f := &fixture{cachedstore.New(redis, maxKeys), t, redis}
	t.Cleanup(f.Close)
	return f
}

func newOp(key string, spec counter.Spec, cost int64) store.Op {
	return store.Op{Key: []byte(key), Spec: spec, Cost: cost, MaxUsed: spec.Capacity()}
}

func admit(s store.Store, op store.Op) store.Result {
	results := make([]store.Result, 1)
	_ = s.Admit(context.Background(), []store.Op{op}, results, nil) // fails only if the context ends
	return results[0]
}

func (f *fixture) adjust(op store.Op, adjustment store.Adjustment) store.Result {
	adjustment.Key, adjustment.Spec, adjustment.SyncInterval = op.Key, op.Spec, op.SyncInterval
	results := make([]store.Result, 1)
	_ = f.Adjust(context.Background(), []store.Adjustment{adjustment}, results, nil) // fails only if the context ends
	return results[0]
}

func (f *fixture) expectUsed(s store.Store, op store.Op, expected int64) {
	f.t.Helper()
	op.DryRun = true
	result := admit(s, op)
	if used := op.Spec.Used(result.State, result.NowMicros); used != expected {
		f.t.Fatalf("%s: used = %d, expected %d", op.Key, used, expected)
	}
}

func TestRefusal_OneRequestOfFloodRefreshes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, op := newFixture(t, 100), newOp("a", hundredPerDay, 100)
		f.redis.latency = 20 * time.Millisecond
		admit(f.redis, op)
		var waitedCount atomic.Int64
		request := func() {
			var waited time.Duration
			results := make([]store.Result, 1)
			if err := f.Admit(t.Context(), []store.Op{op}, results, &waited); err != nil || results[0].Err != nil || results[0].Allowed {
				t.Errorf("error = %v, result = %+v; expected a refusal", err, results[0])
			}
			if waited > 0 {
				waitedCount.Add(1)
			}
		}
		request()
		var flood sync.WaitGroup
		for range 3000 {
			time.Sleep(time.Millisecond)
			flood.Go(request)
		}
		flood.Wait()
		if callCount := f.redis.callCount.Load(); callCount != 4 || waitedCount.Load() != 4 {
			t.Errorf("%d requests waited for %d calls, expected 4: the first, and one every 0.9 s", waitedCount.Load(), callCount)
		}
	})
}

func TestIsKnownRefused_UntilResultExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ops := newFixture(t, 100), []store.Op{newOp("other", hundredPerDay, 1), newOp("a", hundredPerDay, 100)}
		admit(f, ops[1])
		if time.Sleep(950 * time.Millisecond); !f.IsKnownRefused(ops) {
			t.Error("IsKnownRefused = false after 950 ms")
		}
		if time.Sleep(50 * time.Millisecond); f.IsKnownRefused(ops) {
			t.Error("IsKnownRefused = true after 1 s")
		}
		if callCount := f.redis.callCount.Load(); callCount != 1 {
			t.Errorf("%d calls, expected 1", callCount)
		}
	})
}

func TestDelete_SupersedesEarlierResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, op := newFixture(t, 100), newOp("a", hundredPerDay, 100)
		f.redis.latency = 20 * time.Millisecond
		go admit(f, op)
		time.Sleep(10 * time.Millisecond)
		if err := f.Delete(t.Context(), []string{"a"}); err != nil {
			t.Fatal(err)
		}
		if time.Sleep(20 * time.Millisecond); !admit(f, op).Charged {
			t.Error("a result from before the deletion refused the request")
		}
	})
}

func TestSync_OverrunStaysWithinLocalAllowance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, op := newFixture(t, 100), newOp("a", hundredPerDay, 20)
		op.MaxUsed, op.SyncInterval = store.MaxOverrun, time.Hour
		for range 10 {
			admit(f, op)
		}
		f.expectUsed(f.redis, op, 200)
	})
}

func TestSync_RefundWithZeroReceiptIncludesPendingUnits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, op := newFixture(t, 100), newOp("a", hundredPerDay, 2)
		op.SyncInterval = time.Hour
		admit(f, op)
		if result := admit(f, op); result.Source != store.FromMemory {
			t.Fatalf("Source = %d, expected FromMemory", result.Source)
		}
		f.adjust(op, store.Adjustment{Units: -3})
		f.Close()
		f.expectUsed(f.redis, op, 1)
	})
}

func TestSync_SendsUnitsOfEvictedEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ops := newFixture(t, 100), make([]store.Op, 1000)
		for i := range ops {
			ops[i] = newOp(strconv.Itoa(i), hundredPerDay, 1)
			ops[i].SyncInterval = time.Hour
			admit(f, ops[i])
			admit(f, ops[i])
		}
		f.Close()
		for _, op := range ops {
			f.expectUsed(f.redis, op, 2)
		}
	})
}

func TestOutage_BacklogIsRetriedOncePerDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keyCount = 10
		f := newFixture(t, keyCount)
		f.redis.isDown.Store(true)
		for i := range keyCount {
			admit(f, newOp(strconv.Itoa(i), hundredPerDay, 1))
		}
		time.Sleep(60*flusher.RetryDelay + flusher.RetryDelay/2)
		if retryCount := f.redis.callCount.Load() - keyCount; retryCount != 60 {
			t.Errorf("%d retries, expected 60", retryCount)
		}
		f.redis.isDown.Store(false)
		time.Sleep(flusher.RetryDelay)
		for i := range keyCount {
			f.expectUsed(f.redis, newOp(strconv.Itoa(i), hundredPerDay, 1), 1)
		}
	})
}

func TestOutage_LeaseIsCountedOnce(t *testing.T) {
	for _, isAcquiredInOutage := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f, op := newFixture(t, 100), newOp("a", counter.Spec(algorithms.InFlight(5)), 2)
			f.redis.isDown.Store(isAcquiredInOutage)
			receipt := admit(f, op).Receipt
			for _, isDown := range []bool{true, true, true, true, true, false, false, true} {
				f.redis.isDown.Store(isDown)
				time.Sleep(op.Spec.Window() / 4)
				receipt = f.adjust(op, store.Adjustment{Units: op.Cost, MaxUsed: store.MaxOverrun, Receipt: receipt, Renew: true}).Receipt
				f.expectUsed(f, op, op.Cost)
			}
			f.adjust(op, store.Adjustment{Units: -op.Cost, Receipt: receipt})
			f.expectUsed(f, op, 0)
		})
	}
}

func getHeapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestOutage_NewKeysStayWithinMaxKeys(t *testing.T) {
	const maxKeys, callerCount, keysPerCaller, maxBytesPerKey = 4096, 256, 400, 600
	f, initialBytes := newFixture(t, maxKeys), getHeapBytes()
	for i := range maxKeys / 2 {
		admit(f, newOp("known"+strconv.Itoa(i), hundredPerDay, 45))
	}
	f.redis.isDown.Store(true)
	var callers sync.WaitGroup
	for caller := range callerCount {
		callers.Go(func() {
			for i := range keysPerCaller {
				admit(f, newOp(strconv.Itoa(caller*keysPerCaller+i), hundredPerDay, 1))
			}
		})
	}
	callers.Wait()
	const otherBytes = 2 << 20 // the fake's counters, and the callers' pooled buffers
	if growth := getHeapBytes() - initialBytes; growth > maxKeys*maxBytesPerKey+otherBytes {
		t.Errorf("the heap grew by %d bytes with MaxKeys = %d", growth, maxKeys)
	}
	for i := range maxKeys / 2 {
		f.expectUsed(f, newOp("known"+strconv.Itoa(i), hundredPerDay, 1), 45)
	}
}

func BenchmarkAdmit_CachedRefusal(b *testing.B) {
	s := cachedstore.New(&fakeRedis{Store: memstore.New(100, nil)}, 100_000)
	defer s.Close()
	op := newOp("rl:{u000000}60t:api", counter.Spec(algorithms.TokenBucket(1, time.Hour)), 1)
	b.RunParallel(func(pb *testing.PB) {
		ops, results := []store.Op{op}, make([]store.Result, 1)
		for pb.Next() {
			_ = s.Admit(b.Context(), ops, results, nil) // fails only if the context ends
		}
	})
}

// The fake writes no BanStates, like a ban check that fails alone, except for keys with this prefix.
const bannedKey = "banned"

func TestAdmit_CachesNoBanOfAnotherClient(t *testing.T) {
	f, banSpec := newFixture(t, 100), counter.NewBanSpec(1, time.Hour, time.Hour, time.Hour)
	withBan := func(key string) []store.Op {
		op := newOp(key, hundredPerDay, 1)
		op.Ban = store.BanCheck{Key: []byte(key + ":ban"), Spec: banSpec}
		return []store.Op{op}
	}
	for i := range 10 { // the pool may discard a call
		banned, other := withBan(bannedKey+strconv.Itoa(i)), withBan(strconv.Itoa(i))
		admit(f, banned[0])
		admit(f, other[0])
		if isBanned, isOtherBanned := f.IsKnownRefused(banned), f.IsKnownRefused(other); !isBanned || isOtherBanned {
			t.Fatalf("IsKnownRefused = %t for the banned client and %t for the other, expected true and false", isBanned, isOtherBanned)
		}
	}
}
