package regionstore

import (
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/store"
)

const testMaxKeys = 64

// startIdleRegion returns a region whose sync interval does not elapse, so that the test makes the deliveries.
func startIdleRegion(t *testing.T) *region {
	r := startRegion("eu", "instance", Config{
		Local: redistest.Start(t).Client(), Regions: map[string]redis.UniversalClient{"eu": redistest.Start(t).Client()},
		Prefix: "rl", MaxKeys: testMaxKeys, SyncInterval: time.Hour, Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
	})
	t.Cleanup(r.close)
	return r
}

// recordUnit records one unit of a client who has then used so many of 100.
func recordUnit(r *region, client string, used int64) *entry {
	spec, key, nowMicros := counter.Spec(algorithms.TokenBucket(100, 24*time.Hour)), []byte("rl:{"+client+"}"), time.Now().UnixMicro()
	result := &store.Result{NowMicros: nowMicros, State: spec.Charge(spec.Advance(counter.State{}, nowMicros), nowMicros, used)}
	r.record(key, spec, result, newChargeDelta(spec, 1, result))
	e := r.table.LockKey(key, spec)
	r.table.Unlock(e.Shard())
	return e
}

func takeDelivery(r *region, e *entry) *delivery {
	r.table.Lock(e.Shard())
	defer r.table.Unlock(e.Shard())
	d := r.newDelivery(1)
	d.addEntry(e)
	return d
}

// If a delivery was not executed, its usage returns to the entry, and is dropped if that has been evicted.
func TestCompleteDelivery_KeepsPriorityWhileAnotherIsUnconfirmed(t *testing.T) {
	t.Parallel()
	r := startIdleRegion(t)
	confirmed := takeDelivery(r, recordUnit(r, "near-limit", 90))
	e := recordUnit(r, "near-limit", 91)
	takeDelivery(r, e)
	confirmed.parts[0].isConfirmed = true
	r.completeDelivery(confirmed, false)

	for i := range 4 * testMaxKeys {
		recordUnit(r, strconv.Itoa(i), 2)
	}
	r.table.Lock(e.Shard())
	defer r.table.Unlock(e.Shard())
	if e.IsDetached() {
		t.Error("a client at 91% of its limit was evicted before clients at 2%")
	}
}

func TestGetStatus_CountsDeliveryThatHasNotStarted(t *testing.T) {
	t.Parallel()
	r := startIdleRegion(t)
	takeDelivery(r, recordUnit(r, "a", 1))
	if backlog := r.getStatus().Backlog; backlog != 1 {
		t.Errorf("Backlog = %d, expected 1", backlog)
	}
}
