package memstore_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/store/memstore"
)

// A fixture is a store whose clients all have a limit of 10 per hour.
type fixture struct {
	*memstore.Store
	spec counter.Spec
	now  time.Time
}

func forEachAlgorithm(t *testing.T, maxKeys int, test func(*testing.T, *fixture)) {
	for _, newLimit := range []func(int, time.Duration) algorithms.Limit{algorithms.FixedWindow, algorithms.SlidingLog, algorithms.SlidingWindow, algorithms.TokenBucket} {
		limit := newLimit(10, time.Hour)
		f := &fixture{spec: counter.Spec(limit), now: time.Unix(3600*500_000, 0)}
		f.Store = memstore.New(maxKeys, func() time.Time { return f.now })
		t.Run(limit.String(), func(t *testing.T) { test(t, f) })
	}
}

func (f *fixture) newOp(prefix string, id int, cost int64) store.Op {
	return store.Op{Key: fmt.Append(nil, prefix, id), Spec: f.spec, Cost: cost, MaxUsed: 10}
}

func (f *fixture) admit(ops ...store.Op) store.Result {
	results := make([]store.Result, len(ops))
	_ = f.Admit(context.Background(), ops, results, nil) // never fails
	return results[0]
}

func (f *fixture) chargeClients(prefix string, clientCount int, cost int64) {
	for id := range clientCount {
		f.admit(f.newOp(prefix, id, cost))
	}
}

func (f *fixture) countRetained(prefix string, clientCount int) (retainedCount int) {
	for id := range clientCount {
		op := f.newOp(prefix, id, 1)
		op.DryRun = true
		if result := f.admit(op); f.spec.Used(result.State, result.NowMicros) > 0 {
			retainedCount++
		}
	}
	return retainedCount
}

func TestEviction_BoundsKeyCount(t *testing.T) {
	for _, maxKeys := range []int{100, 2048} {
		forEachAlgorithm(t, maxKeys, func(t *testing.T, f *fixture) {
			f.chargeClients("exhausted", 2*maxKeys, 10)
			if count := f.countRetained("exhausted", 2*maxKeys); count > maxKeys || count < maxKeys*3/4 {
				t.Errorf("retained %d clients, expected nearly %d", count, maxKeys)
			}
		})
	}
}

func TestEviction_FullStoreCountsNewKey(t *testing.T) {
	forEachAlgorithm(t, 100, func(t *testing.T, f *fixture) {
		f.chargeClients("exhausted", 500, 10)
		for id := range 20 {
			chargedCount := 0
			for range 15 {
				if f.admit(f.newOp("new", id, 1)).Charged {
					chargedCount++
				}
			}
			if chargedCount != 10 {
				t.Errorf("new client %d: charged %d requests, expected 10", id, chargedCount)
			}
		}
	})
}

func TestEviction_SkipsEntriesOfCurrentRequest(t *testing.T) {
	forEachAlgorithm(t, 100, func(t *testing.T, f *fixture) {
		for id := range 500 {
			f.admit(f.newOp("first", id, 10), f.newOp("second", id, 10))
			if f.admit(f.newOp("first", id, 1)).Allowed {
				t.Fatalf("request %d: inserting its second key evicted its first", id)
			}
		}
	})
}

func TestEviction_LowestUtilizationFirst(t *testing.T) {
	forEachAlgorithm(t, 1000, func(t *testing.T, f *fixture) {
		f.chargeClients("exhausted", 300, 10)
		f.chargeClients("half", 300, 5)
		f.chargeClients("low", 10_000, 1)
		if exhausted, half := f.countRetained("exhausted", 300), f.countRetained("half", 300); exhausted != 300 || half != 300 {
			t.Errorf("after a flood at 10%%: retained %d and %d, expected 300 and 300", exhausted, half)
		}
		f.chargeClients("high", 10_000, 9)
		if exhausted, half := f.countRetained("exhausted", 300), f.countRetained("half", 300); exhausted != 300 || half != 0 {
			t.Errorf("after a flood at 90%%: retained %d and %d, expected 300 and 0", exhausted, half)
		}
	})
}

func TestEviction_ExpiredFirst(t *testing.T) {
	forEachAlgorithm(t, 1000, func(t *testing.T, f *fixture) {
		f.chargeClients("old", 900, 10)
		f.now = f.now.Add(2 * time.Hour)
		f.chargeClients("new", 800, 1)
		if count := f.countRetained("new", 800); count != 800 {
			t.Errorf("retained %d clients, expected 800", count)
		}
	})
}

func TestEviction_NoneByDryRun(t *testing.T) {
	forEachAlgorithm(t, 100, func(t *testing.T, f *fixture) {
		f.chargeClients("low", 100, 1)
		f.countRetained("listed", 1000)
		if count := f.countRetained("low", 100); count != 100 {
			t.Errorf("retained %d clients, expected 100", count)
		}
	})
}

func TestIsKnownRefused(t *testing.T) {
	forEachAlgorithm(t, 100, func(t *testing.T, f *fixture) {
		f.chargeClients("client", 1, 9)
		for cost, expected := range map[int64]bool{1: false, 2: true} {
			if actual := f.IsKnownRefused([]store.Op{f.newOp("other", 0, 1), f.newOp("client", 0, cost)}); actual != expected {
				t.Errorf("cost %d: IsKnownRefused = %t, expected %t", cost, actual, expected)
			}
		}
	})
}

func TestAdmit_ConcurrentRequestsInClockOrder(t *testing.T) {
	var micros atomic.Int64
	f := &fixture{spec: counter.Spec(algorithms.FixedWindow(1e6, time.Hour))}
	f.Store = memstore.New(100, func() time.Time {
		defer runtime.Gosched()
		return time.UnixMicro(micros.Add(1))
	})
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			for range 200 {
				result := f.admit(store.Op{Key: []byte("a"), Spec: f.spec, Cost: 1, MaxUsed: 1e6})
				if used := f.spec.Used(result.State, result.NowMicros); used != result.NowMicros {
					t.Errorf("the request at microsecond %d was decided at position %d", result.NowMicros, used)
					return
				}
			}
		})
	}
	callers.Wait()
}

func BenchmarkAdmit(b *testing.B) {
	const keyCount, keyLength = 100_000, len("rl:{u000000}60t:api")
	var keys []byte
	for i := range keyCount {
		keys = fmt.Appendf(keys, "rl:{u%06d}60t:api", i)
	}
	s := memstore.New(2*keyCount, nil)
	ops, results := []store.Op{{Spec: counter.Spec(algorithms.TokenBucket(1e6, 1000*time.Hour)), Cost: 1, MaxUsed: 1e6}}, make([]store.Result, 1)
	for i := 0; b.Loop(); i++ {
		ops[0].Key = keys[i%keyCount*keyLength:][:keyLength]
		_ = s.Admit(b.Context(), ops, results, nil) // never fails
	}
}
