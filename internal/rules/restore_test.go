package rules

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// advanceClock waits until Redis's time in milliseconds, which orders log entries, has changed.
func advanceClock() { time.Sleep(2 * time.Millisecond) }

func TestRestore_AfterFlush(t *testing.T) {
	runOnEachRedis(t, func(t *testing.T, f *fixture) {
		f.writeBans(actionPut, 0, 5, 0)
		f.expectBans(0, 5, f.reader)
		end := 5
		for i, writeCount := range []int{5, 0, 9, 2, 100} { // new bans between the loss and its detection
			f.flushRedis()
			f.writeBans(actionPut, end, end+writeCount, 0)
			end += writeCount
			f.expectBans(0, end, f.reader, f.reader, f.newSet())
			if log := f.log.String(); strings.Count(log, "level=ERROR") != i+1 || !strings.Contains(log, "Redis lost data") {
				t.Fatalf("log after %d losses: %s", i+1, log)
			}
		}
	})
}

func TestRestore_PrefetchedRuleLostDuringFirstLoad(t *testing.T) {
	runOnEachRedis(t, func(t *testing.T, f *fixture) {
		queries := []Query{{Policy: "api", Key: newUserBan(0).Key}}
		f.reader.poller.startOnce.Do(func() {})
		f.writeBans(actionPut, 0, 1, 0)
		f.reader.Prefetch(queries)
		f.flushRedis()
		if f.reader.Prefetch(queries); f.reader.Find(queries[0]).Ban == nil {
			t.Error("the loss removed the ban from the cache")
		}
		f.expectBans(0, 1, f.reader, f.newSet())
	})
}

func TestRestore_AfterRestartKeepsStoredValues(t *testing.T) {
	server := redistest.Start(t)
	f, ctx := newFixture(t, server.Client()), t.Context()
	override := Rule{ID: ID{Override, keyfuncs.UserKey("a"), "api"}, Limit: algorithms.TokenBucket(5, time.Hour), Note: "launch"}
	requireNoError(t, f.writer.Put(ctx, override, time.Hour))
	expected := f.client.HGet(ctx, hashKey, override.encodeField()).Val()
	f.poll(f.reader)

	server.Kill()
	if err := f.reader.poller.poll(ctx); err == nil || f.reader.Find(Query{Policy: "api", Key: override.Key}).Override == nil {
		t.Fatalf("during the outage: error %v, %d overrides", err, countActive(f.reader, Override))
	}
	requireNoError(t, server.Restart())
	waitUntil(t, "a poll succeeds", func() bool { return f.reader.poller.poll(ctx) == nil })
	if actual := f.client.HGet(ctx, hashKey, override.encodeField()).Val(); actual != expected || actual == "" {
		t.Errorf("restored %q, expected %q", actual, expected)
	}
	if rules, err := f.writer.ListForKey(ctx, override.Key); len(rules) != 1 {
		t.Errorf("ListForKey: %d rules, error %v", len(rules), err)
	}
}

func TestRestore_KeepsChangesMadeAfterLoss(t *testing.T) {
	runOnEachRedis(t, func(t *testing.T, f *fixture) {
		f.writeBans(actionPut, 0, 5, 0)
		f.poll(f.reader)
		f.flushRedis()
		f.writeBans(actionRemove, 0, 2, 0)
		f.writeBans(actionPut, 4, 5, time.Hour)
		f.expectBans(2, 5, f.reader, f.newSet())
		if f.reader.cache.Load().get(newUserBan(4).ID).EndMillis == 0 {
			t.Error("the replaced ban is permanent again")
		}
	})
}

// The stale instance stopped polling before two bans were removed and two were added.
func TestRestore_NewestCacheWins(t *testing.T) {
	for _, isStaleFirst := range []bool{false, true} {
		runOnEachRedis(t, func(_ *testing.T, f *fixture) {
			stale := f.newSet()
			f.writeBans(actionPut, 0, 5, 0)
			f.poll(stale)
			f.writeBans(actionRemove, 0, 2, 0)
			f.writeBans(actionPut, 5, 7, 0)
			f.poll(f.reader)
			advanceClock()
			f.flushRedis()
			startedAfterLoss := f.newSet()
			f.writeBans(actionPut, 7, 8, 0)
			f.poll(startedAfterLoss)
			if isStaleFirst {
				f.poll(stale)
			}
			f.expectBans(2, 8, f.reader, stale, startedAfterLoss, f.reader, f.newSet())
		})
	}
}

func TestRestore_AfterRollbackToSnapshot(t *testing.T) {
	runOnEachRedis(t, func(t *testing.T, f *fixture) {
		f.writeBans(actionPut, 0, 5, 0)
		snapshot := f.client.HGetAll(t.Context(), hashKey).Val()
		advanceClock()
		f.writeBans(actionRemove, 0, 2, 0)
		f.writeBans(actionPut, 5, 7, 0)
		f.poll(f.reader)
		f.flushRedis()
		requireNoError(t, f.client.HSet(t.Context(), hashKey, snapshot).Err())
		f.expectBans(2, 7, f.reader, f.newSet())
	})
}

func TestRestore_ConcurrentInstances(t *testing.T) {
	f := newFixture(t, redistest.Start(t).Client())
	sets := make([]*Set, 6)
	f.writeBans(actionPut, 0, 500, 0)
	for i := range sets { // each has a different position
		sets[i] = f.newSet()
		f.writeBans(actionRemove, i, i+1, 0)
		f.poll(sets[i])
	}
	f.flushRedis()
	var polls sync.WaitGroup
	for _, s := range sets {
		polls.Go(func() {
			if err := s.poller.poll(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	f.writeBans(actionRemove, 400, 500, 0)
	polls.Wait()
	f.expectBans(len(sets), 400, append(sets, f.newSet())...)
}

func TestRestore_TakesOverExpiredLease(t *testing.T) {
	runOnEachRedis(t, func(t *testing.T, f *fixture) {
		f.writeBans(actionPut, 0, 5, 0)
		f.poll(f.reader)
		f.flushRedis()
		position := f.reader.poller.position
		abandoned := lease{position.timeMillis, position.sequence, time.Now().Add(50 * time.Millisecond).UnixMilli(), "crashed"}
		requireNoError(t, f.client.HSet(t.Context(), hashKey, leaseField, abandoned.encode()).Err())
		f.expectBans(0, 5, f.reader, f.newSet())
	})
}

// A commandHook calls its function before each command of the package, all of which are pipelined.
type commandHook func(redis.Cmder)

func (commandHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (commandHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }
func (h commandHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		h(cmds[0])
		return next(ctx, cmds)
	}
}

// Redis is flushed before the nth command of a poll that follows the log, or that restores an earlier loss.
func TestRestore_LossAtAnyCommand(t *testing.T) {
	for _, hasEarlierLoss := range []bool{false, true} {
		f, countdown := newFixture(t, redistest.Start(t).Client()), -1
		f.client.AddHook(commandHook(func(redis.Cmder) {
			if countdown--; countdown == 0 {
				f.flushRedis()
			}
		}))
		f.writeBans(actionPut, 0, 50, 0)
		for n := 1; countdown <= 0; n++ {
			f.poll(f.reader)
			if hasEarlierLoss {
				f.flushRedis()
			}
			f.writeBans(actionPut, 0, 2, 0)
			countdown = n
			_ = f.reader.poller.poll(t.Context())
			if countdown <= 0 {
				f.expectBans(0, 50, f.reader, f.newSet())
			}
			if t.Failed() {
				t.Fatalf("loss at command %d, earlier loss: %t", n, hasEarlierLoss)
			}
		}
	}
}
