package storetest_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/store/cachedstore"
	"github.com/ratelimit/ratelimit/internal/store/memstore"
	"github.com/ratelimit/ratelimit/internal/store/redisstore"
	"github.com/ratelimit/ratelimit/internal/store/storetest"
)

const maxKeys = 10_000

func TestContract_Memory(t *testing.T) {
	var clock redistest.VirtualClock
	storetest.Run(t, storetest.Subject{Store: memstore.New(maxKeys, clock.Now), SetTime: clock.Set})
}

func TestContract_Miniredis(t *testing.T) {
	server := miniredis.RunT(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer client.Close()
	runRedisStores(t, client, server.SetTime, false)
}

func TestContract_Redis(t *testing.T) {
	var clock redistest.VirtualClock
	client := redistest.Start(t).Client()
	client.AddHook(&clock)
	runRedisStores(t, client, clock.Set, false)
}

func TestContract_Cluster(t *testing.T) {
	var clock redistest.VirtualClock
	client := redistest.StartCluster(t, 3, 0).Client()
	client.OnNewNode(func(node *redis.Client) { node.AddHook(&clock) })
	runRedisStores(t, client, clock.Set, true)
}

func runRedisStores(t *testing.T, client redis.UniversalClient, setTime func(time.Time), isCluster bool) {
	newRedisStore := func() *redisstore.Store {
		return redisstore.New(client, redisstore.Config{Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler)})
	}
	run := func(name string, subject store.Store, splitsGroups bool) {
		defer subject.Close()
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, storetest.Subject{Store: subject, SetTime: setTime, SplitsGroups: splitsGroups})
		})
	}
	run("redisstore", newRedisStore(), isCluster)
	run("cachedstore", cachedstore.New(newRedisStore(), maxKeys), false)
}
