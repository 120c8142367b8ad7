package faults

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

const userCount = 30

var sharedKey = keyfuncs.UserKey("shared")

func newFailClosedPolicy(name string, limit algorithms.Limit) ratelimit.Policy {
	return ratelimit.Policy{Name: name, Limit: limit, OnFailure: ratelimit.FailClosed}
}

func startRing(t *testing.T) (servers []*redistest.Server, connect func() redis.UniversalClient) {
	addrs := map[string]string{}
	for i := range 3 {
		servers = append(servers, redistest.Start(t))
		addrs[fmt.Sprint("shard", i)] = servers[i].Addr
	}
	return servers, func() redis.UniversalClient {
		return closeOnCleanup(t, redis.NewRing(&redis.RingOptions{Addrs: addrs}))
	}
}

// A wrappedClient hides its type, as one that adds tracing may.
type wrappedClient struct{ redis.UniversalClient }

func TestAllOrNothing_EachTopology(t *testing.T) {
	sentinel, cluster := redistest.StartSentinel(t), redistest.StartCluster(t, 3, 0)
	_, ring := startRing(t)
	for name, connect := range map[string]func() redis.UniversalClient{
		"Sentinel":        func() redis.UniversalClient { return sentinel.Client() },
		"Cluster":         func() redis.UniversalClient { return cluster.Client() },
		"Ring":            ring,
		"wrapped Cluster": func() redis.UniversalClient { return wrappedClient{cluster.Client()} },
		"wrapped Ring":    func() redis.UniversalClient { return wrappedClient{ring()} },
		"RESP2":           newConnector(t, redis.Options{Addr: sentinel.Master.Addr, Protocol: 2}),
		"Sentinel with reads from replicas": func() redis.UniversalClient {
			return closeOnCleanup(t, redis.NewFailoverClusterClient(&redis.FailoverOptions{
				MasterName: redistest.MasterName, SentinelAddrs: []string{sentinel.Monitor.Addr}, RouteRandomly: true,
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			checkAllOrNothing(t, connect, 10, 200, func(requestCount *atomic.Int64) {
				waitUntil(t, "the limits are reached", func() bool { return requestCount.Load() > 1000 })
			})
		})
	}
}

func TestAllOrNothing_SlotMigration(t *testing.T) {
	c := redistest.StartCluster(t, 3, 0)
	checkAllOrNothing(t, func() redis.UniversalClient { return c.Client() }, 10, 1e9, func(requestCount *atomic.Int64) {
		waitUntil(t, "each user has a key", func() bool { return requestCount.Load() > 2*userCount })
		migrateSlots(t, c, findKeyOwner(t, c.Servers, "*shared*"))
	})
}

// checkAllOrNothing has two instances charge each user and sharedKey together, for as long as waitForEnd
// runs. Each counter must then hold exactly what was admitted.
func checkAllOrNothing(t *testing.T, connect func() redis.UniversalClient, userLimit, sharedLimit int, waitForEnd func(requestCount *atomic.Int64)) {
	log, bucket := newFailClosedPolicy(t.Name()+" log", algorithms.SlidingLog(1e6, year)), newFailClosedPolicy(t.Name()+" bucket", algorithms.TokenBucket(userLimit, year))
	shared := newFailClosedPolicy(t.Name(), algorithms.FixedWindow(sharedLimit, year))
	limiters := []*ratelimit.Limiter{newLimiter(t, connect(), longTimeout), newLimiter(t, connect(), longTimeout)}
	var requestCount atomic.Int64
	var admitted [userCount]atomic.Int64
	ctx, cancel := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	stop := func() { cancel(); callers.Wait() }
	defer stop()
	for caller := range 16 {
		callers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(requestInterval) {
				n := int(requestCount.Add(1)) % userCount
				claims := []ratelimit.Claim{{Policy: log, Key: newUserKey(n)}, {Policy: shared, Key: sharedKey}}
				if n%2 == 0 { // the other users continue to be admitted
					claims = append(claims, ratelimit.Claim{Policy: bucket, Key: newUserKey(n)})
				}
				if d, err := limiters[caller%2].Check(t.Context(), claims...); err != nil {
					t.Error(err)
					return
				} else if d.Allowed {
					admitted[n].Add(1)
				}
			}
		})
	}
	waitForEnd(&requestCount)
	stop()

	total := 0
	for n := range userCount {
		expected := int(admitted[n].Load())
		if actual := getUsed(t, limiters[0], log, newUserKey(n)); actual != expected {
			t.Errorf("user %d has used %d after %d admissions", n, actual, expected)
		}
		if actual := getUsed(t, limiters[0], bucket, newUserKey(n)); n%2 == 0 && (actual != expected || actual > userLimit) {
			t.Errorf("user %d has taken %d of %d tokens after %d admissions", n, actual, userLimit, expected)
		}
		total += expected
	}
	if actual := getUsed(t, limiters[0], shared, sharedKey); actual != total || total > sharedLimit || total == int(requestCount.Load()) || total == 0 {
		t.Errorf("sharedKey has used %d of %d, after %d admissions in %d requests", actual, sharedLimit, total, requestCount.Load())
	}
}

// findUsers returns a user whose keys are on server, and one whose keys are not.
func findUsers(t *testing.T, l *ratelimit.Limiter, server *redistest.Server) (onServer, elsewhere keyfuncs.Key) {
	node := server.Client()
	for n := 0; onServer.IsZero() || elsewhere.IsZero(); n++ {
		before := node.DBSize(t.Context()).Val()
		_, err := l.Allow(t.Context(), newFailClosedPolicy("probe", algorithms.FixedWindow(1, year)), newUserKey(n))
		requireNoError(t, err)
		if node.DBSize(t.Context()).Val() > before {
			onServer = newUserKey(n)
		} else {
			elsewhere = newUserKey(n)
		}
	}
	return onServer, elsewhere
}

func TestCluster_DeadNodeAffectsOnlyItsKeys(t *testing.T) {
	c := redistest.StartCluster(t, 3, 0)
	l, p := newLimiter(t, c.Client(), time.Second), newFailClosedPolicy("p", algorithms.FixedWindow(1e9, year))
	deadKey, liveKey := findUsers(t, newLimiter(t, c.Client(), longTimeout), c.Servers[0])
	getUsed(t, l, p, liveKey)
	var opened sync.Map
	l.Observe(ratelimit.Observer{Breaker: func(node string, _ bool) { opened.Store(node, true) }})
	c.Servers[0].Kill()

	// The load lasts until the Cluster marks the node as failed, which changes how the client routes its keys.
	liveNode, admitted := c.Servers[1].Client(), 0
	sendRequest := func(l *ratelimit.Limiter) {
		other := p
		other.Name = "other"
		if d, _ := l.Check(t.Context(), ratelimit.Claim{Policy: other, Key: liveKey}, ratelimit.Claim{Policy: p, Key: deadKey}); d.Reason != ratelimit.Unavailable {
			t.Fatalf("with a key of the dead node: %+v", d)
		}
		if d, err := l.Allow(t.Context(), p, liveKey); !d.Allowed {
			t.Fatalf("a key of a live node: %+v, %v", d, err)
		}
		admitted++
	}
	waitUntil(t, "the node is marked as failed", func() bool {
		sendRequest(l)
		return !strings.Contains(liveNode.ClusterInfo(t.Context()).Val(), "cluster_slots_fail:0")
	})
	newInstance := newLimiter(t, closeOnCleanup(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs[1:]})), time.Second)
	for range 10 {
		sendRequest(l)
		sendRequest(newInstance)
	}
	for _, addr := range c.Addrs[1:] {
		if _, found := opened.Load(addr); found {
			t.Errorf("the breaker of %s, which is alive, opened", addr)
		}
	}

	requireNoError(t, c.Servers[0].Restart())
	for _, server := range c.Servers { // until they agree, a client's layout depends on which node it queries
		node := server.Client()
		waitUntil(t, "the node has rejoined", func() bool {
			return strings.Contains(node.ClusterInfo(t.Context()).Val(), "cluster_slots_ok:16384")
		})
	}
	for _, l := range []*ratelimit.Limiter{l, newInstance} {
		waitUntil(t, "the node decides again", func() bool {
			d, _ := l.Allow(t.Context(), p, deadKey)
			return d.Allowed
		})
	}
	reader := newLimiter(t, c.Client(), longTimeout)
	if actual := getUsed(t, reader, p, liveKey); actual != admitted {
		t.Errorf("used %d after %d admissions", actual, admitted)
	}
	if p.Name = "other"; getUsed(t, reader, p, liveKey) != 0 {
		t.Error("a refused request was not refunded")
	}
}

// Redis 8 lists a dead master with no slots. The client is given such a layout here, whatever the version.
func TestCluster_UnownedSlotsAffectNoLiveNode(t *testing.T) {
	c := redistest.StartCluster(t, 3, 0)
	deadKey, liveKey := findUsers(t, newLimiter(t, c.Client(), longTimeout), c.Servers[0])
	allSlots, err := c.Servers[1].Client().ClusterSlots(t.Context()).Result() //nolint:staticcheck // the option takes this form
	requireNoError(t, err)
	var hasRecovered atomic.Bool
	client := closeOnCleanup(t, redis.NewClusterClient(&redis.ClusterOptions{
		ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
			return slices.DeleteFunc(slices.Clone(allSlots), func(s redis.ClusterSlot) bool {
				return s.Nodes[0].Addr == c.Addrs[0] && !hasRecovered.Load()
			}), nil
		},
	}))
	runCommand(t, client, "ping") // loads the layout
	l, p := newLimiter(t, client, longTimeout), newFailClosedPolicy("p", algorithms.FixedWindow(1e9, year))
	l.Observe(ratelimit.Observer{Call: func(call ratelimit.Call) {
		if call.Err != nil && !hasRecovered.Load() && slices.Contains(c.Addrs[1:], call.Node) {
			t.Errorf("%s, which is alive, is reported with the error: %v", call.Node, call.Err)
		}
	}})
	c.Servers[0].Kill()

	runConcurrently(4, 200, func(int) {
		if d, _ := l.Allow(t.Context(), p, deadKey); d.Reason != ratelimit.Unavailable {
			t.Errorf("a key without an owner: %+v", d)
		}
		if d, err := l.Allow(t.Context(), p, liveKey); !d.Allowed {
			t.Errorf("a key of a live node: %v", err)
		}
	})

	hasRecovered.Store(true)
	requireNoError(t, c.Servers[0].Restart())
	waitUntil(t, "the node decides again", func() bool {
		d, _ := l.Allow(t.Context(), p, deadKey)
		return d.Allowed
	})
}

func TestRing_RehashesDeadShard(t *testing.T) {
	servers, connect := startRing(t)
	before := redistest.LimiterGoroutines()
	l, p := newLimiter(t, connect(), time.Second), newFailClosedPolicy("p", algorithms.FixedWindow(1e9, year))
	deadKey, liveKey := findUsers(t, l, servers[0])
	var open atomic.Int64
	l.Observe(ratelimit.Observer{Breaker: func(_ string, opened bool) {
		if open.Add(-1); opened {
			open.Add(2)
		}
	}})
	servers[0].Kill()
	waitUntil(t, "another shard has the key", func() bool {
		if d, err := l.Allow(t.Context(), p, liveKey); !d.Allowed {
			t.Fatalf("a key of a live shard: %+v, %v", d, err)
		}
		d, _ := l.Allow(t.Context(), p, deadKey)
		return d.Allowed
	})
	waitUntil(t, "all breakers are closed", func() bool { return open.Load() == 0 })

	requireNoError(t, servers[0].Restart())
	node := servers[0].Client()
	waitUntil(t, "the shard has its key again", func() bool {
		_, _ = l.Allow(t.Context(), p, deadKey)
		return len(node.Keys(t.Context(), "*:p").Val()) > 0
	})
	requireNoError(t, l.Close())
	before.CheckNoMore(t)
}
