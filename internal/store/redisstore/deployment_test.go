package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redisnode"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/store"
)

// countCommands returns how often the server has run the command, also from scripts.
func countCommands(t *testing.T, client *redis.Client, command string) (count int64) {
	t.Helper()
	info, err := client.Info(t.Context(), "commandstats").Result()
	requireNoError(t, err)
	if _, stats, found := strings.Cut(info, "cmdstat_"+command+":calls="); found {
		_, err = fmt.Sscanf(stats, "%d", &count)
		requireNoError(t, err)
	}
	return count
}

// runScriptLate calls send while redisServer is frozen, closes s, and returns once the script has run.
// s must have received a reply since startTime.
func runScriptLate(t *testing.T, redisServer *redistest.Server, s *Store, startTime time.Time, send func()) {
	t.Helper()
	maxClockError, admin := time.Since(startTime), redisServer.Client() // of the store's estimate of Redis's clock
	scriptCount := countCommands(t, admin, "evalsha")
	requireNoError(t, redisServer.Freeze())
	send()
	s.Close() // so that no probe is counted
	time.Sleep(maxClockError)
	requireNoError(t, redisServer.Thaw())
	waitUntil(t, "Redis runs the script", func() bool { return countCommands(t, admin, "evalsha") > scriptCount })
}

func TestTimeout_LateScriptChargesNothing(t *testing.T) {
	t.Parallel()
	redisServer, op := redistest.Start(t), newOp("u", tenPerYear, 1)
	s, startTime := newStore(t, redisServer.Client(), 2*time.Second), time.Now()
	admitOps(t, s, op)

	results := make([]store.Result, 1)
	runScriptLate(t, redisServer, s, startTime, func() {
		requireNoError(t, s.Admit(t.Context(), []store.Op{op}, results, nil))
		if !errors.Is(results[0].Err, errTimeout) || results[0].NotExecuted {
			t.Errorf("result = %+v, expected a timeout after the call was written", results[0])
		}
	})
	expectUsed(t, newStore(t, redisServer.Client(), longTimeout), op, 1)
}

func TestTimeout_LateRenewalRestoresNoReleasedLease(t *testing.T) {
	t.Parallel()
	redisServer, op := redistest.Start(t), newOp("u", algorithms.InFlight(5).WithLease(time.Hour), 1)
	s, startTime := newStore(t, redisServer.Client(), 2*time.Second), time.Now()
	renewal := newAdjustment(op, 1, admitOps(t, s, op)[0].Receipt)
	renewal.Renew = true
	applyAdjustments(t, s, newAdjustment(op, -1, renewal.Receipt))

	results := make([]store.Result, 1)
	runScriptLate(t, redisServer, s, startTime, func() {
		requireNoError(t, s.Adjust(t.Context(), []store.Adjustment{renewal}, results, nil))
		if results[0].Err == nil || results[0].Receipt != renewal.Receipt {
			t.Errorf("result = %+v, expected a timeout and the previous receipt", results[0])
		}
	})
	expectUsed(t, newStore(t, redisServer.Client(), longTimeout), op, 0)
}

func TestPool_ExhaustedByApplication(t *testing.T) {
	const poolSize = 4
	client := closeWithTest(t, redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr, PoolSize: poolSize, MaxActiveConns: poolSize}))
	var calls callCounter
	client.AddHook(&calls)
	for range poolSize {
		go client.BLPop(context.Background(), 0, "empty")
	}
	waitUntil(t, "BLPOP holds every connection", func() bool {
		stats := client.PoolStats()
		return stats.Misses == poolSize && stats.IdleConns == 0
	})
	s, op := newStore(t, client, 10*time.Second), newOp("u", tenPerYear, 1)
	for range 3 {
		admitOps(t, s, op)
	}
	if expectUsed(t, s, op, 3); calls.scripts.Load() != 4 {
		t.Errorf("the client's hook saw %d scripts, expected 4", calls.scripts.Load())
	}
	var keys []string
	for page, err := range s.Scan(t.Context(), store.KeyFilter{}) {
		requireNoError(t, err)
		keys = append(keys, page...)
	}
	if len(keys) != 1 {
		t.Errorf("Scan yielded %q, expected only %s", keys, op.Key)
	}
}

func TestColdStart_TimeoutBelowTwoRoundTrips(t *testing.T) {
	t.Parallel()
	const roundTrip = 600 * time.Millisecond // also the delay that each step tolerates on a loaded machine
	link := redistest.StartLink(t, redistest.Start(t).Addr)
	link.Set(redistest.Condition{Delay: roundTrip})
	s := newStore(t, closeWithTest(t, redis.NewClient(&redis.Options{Addr: link.Addr})), 2*roundTrip-time.Millisecond)
	var callers sync.WaitGroup
	for _, op := range newClientOps(4, tenPerYear) {
		callers.Go(func() {
			results := make([]store.Result, 1)
			if _ = s.Admit(t.Context(), []store.Op{op}, results, nil); !results[0].Charged {
				t.Errorf("%s: %v", op.Key, results[0].Err)
			}
		})
		time.Sleep(roundTrip / 3)
	}
	callers.Wait()
}

func TestGrouping_ClientSideCaching(t *testing.T) {
	client := closeWithTest(t, redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr, ClientSideCacheConfig: &redis.ClientSideCacheConfig{}}))
	s, ops := newStore(t, client, longTimeout), newClientOps(5, tenPerYear)
	admitOps(t, s, ops...)
	admitOps(t, s, ops...)
	if expectUsed(t, s, ops[0], 2); keyGrouping(s.defaultNode.grouping.Load()) != allKeys {
		t.Errorf("grouping = %d, expected allKeys", s.defaultNode.grouping.Load())
	}
}

// startShardingProxy behaves as Envoy's Redis proxy does: it reports that it is standalone, and routes
// a script by its first key.
func startShardingProxy(t *testing.T) string {
	shards := closeWithTest(t, redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": redistest.Start(t).Addr, "b": redistest.Start(t).Addr}}))
	proxy, err := server.NewServer("127.0.0.1:0")
	requireNoError(t, err)
	t.Cleanup(proxy.Close)
	requireNoError(t, proxy.Register("HELLO", func(peer *server.Peer, _ string, _ []string) {
		peer.WriteStrings([]string{"server", "envoy-redis-proxy", "mode", "standalone"})
	}))
	forwardScript := func(peer *server.Peer, command string, args []string) {
		forwarded := []any{command}
		for _, arg := range args {
			forwarded = append(forwarded, arg)
		}
		shard, _ := shards.GetShardClientForKey(args[2])
		if reply, err := shard.Do(context.Background(), forwarded...).Text(); err != nil {
			peer.WriteError(err.Error())
		} else {
			peer.WriteBulk(reply)
		}
	}
	requireNoError(t, errors.Join(proxy.Register("EVAL", forwardScript), proxy.Register("EVALSHA", forwardScript)))
	return proxy.Addr().String()
}

func TestGrouping_ShardingProxyIsExact(t *testing.T) {
	s := newStore(t, closeWithTest(t, redis.NewClient(&redis.Options{Addr: startShardingProxy(t), Protocol: 2})), longTimeout)
	ops, chargedCount := newClientOps(16, tenPerYear), 0
	for range 2 * len(ops) {
		ops = append(ops[1:], ops[0]) // another first key
		for _, result := range admitOps(t, s, ops...) {
			if result.Charged {
				chargedCount++
			}
		}
	}
	if chargedCount != 10*len(ops) {
		t.Errorf("%d ops were charged, expected %d", chargedCount, 10*len(ops))
	}
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	var clock redistest.VirtualClock
	var calls callCounter
	clock.Set(epoch)
	client := cluster.Client()
	client.OnNewNode(func(node *redis.Client) {
		node.AddHook(&calls)
		node.AddHook(&clock)
	})
	s := newStore(t, client, longTimeout)
	ops := newClientOps(store.MaxOps, algorithms.SlidingLog(10, time.Minute))

	t.Run("OneCallPerNode", func(t *testing.T) {
		admitOps(t, s, ops...) // loads the slots, and tests the nodes
		before := calls.scripts.Load()
		admitOps(t, s, ops...)
		if count := calls.scripts.Load() - before; count != 3 {
			t.Errorf("%d hash tags took %d calls, expected 3", len(ops), count)
		}
		expectUsed(t, s, ops[0], 2)
	})
	t.Run("Scan", func(t *testing.T) { testScan(t, client) })
	t.Run("ScanOfWrappedClient", func(t *testing.T) {
		testScan(t, struct{ redis.UniversalClient }{redistest.Start(t).Client()})
		var errs []error
		for _, err := range newStore(t, struct{ redis.UniversalClient }{client}, longTimeout).Scan(t.Context(), store.KeyFilter{}) {
			errs = append(errs, err)
		}
		if len(errs) != 1 || !errors.Is(errs[0], errWrappedCluster) {
			t.Errorf("errors = %v, expected only errWrappedCluster", errs)
		}
	})
	t.Run("Deduplication", func(t *testing.T) { testDeduplication(t, s) })
	t.Run("MigratingSlot", func(t *testing.T) {
		// The clock shim deletes an expired key first, so the log must expire before its key does.
		clock.Advance(time.Second)
		admitOps(t, s, ops...)
		clock.Advance(time.Minute)
		expiredLog, newKey := ops[5], newOp("u5", tenPerYear, 1)
		newKey.Group = store.MaxOps
		startMigration(t, cluster, string(expiredLog.Key))
		for used := range int64(3) {
			admitOps(t, s, append(ops[:20:20], newKey)...)
			expectUsed(t, s, ops[0], used+1)
			expectUsed(t, s, expiredLog, used+1)
			expectUsed(t, s, newKey, used+1)
		}
	})
}

// startMigration leaves the slot of key in the migrating state, with its existing keys on the source.
func startMigration(t *testing.T, cluster *redistest.Cluster, key string) {
	ctx, slot := t.Context(), redisnode.ComputeSlot(key)
	sourceIndex := slot * len(cluster.Servers) / 16384
	source, target := cluster.Servers[sourceIndex].Client(), cluster.Servers[(sourceIndex+1)%len(cluster.Servers)].Client()
	requireNoError(t, target.Do(ctx, "cluster", "setslot", slot, "importing", source.ClusterMyID(ctx).Val()).Err())
	requireNoError(t, source.Do(ctx, "cluster", "setslot", slot, "migrating", target.ClusterMyID(ctx).Val()).Err())
}
