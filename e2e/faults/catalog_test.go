package faults

import (
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

type fault struct {
	name          string
	setUp         func(*testing.T) scenario
	isTransparent bool // Redis must continue to decide every request
	losesData     bool
}

// A scenario is running servers, and the steps that start and end a fault.
type scenario struct {
	connect func() redis.UniversalClient // with default options
	inject  func()
	repair  func() // returns when Redis is available again
}

var faults = []fault{
	{name: "killed and restarted", setUp: setUpRestart, losesData: true},
	{name: "frozen", setUp: setUpFreeze},
	{name: "silent link", setUp: setUpLinkFault(redistest.Condition{Silent: true})},
	{name: "link slowed by 50 ms", setUp: setUpLinkFault(redistest.Condition{Delay: 50 * time.Millisecond}), isTransparent: true},
	{name: "link slowed by 2 s", setUp: setUpLinkFault(redistest.Condition{Delay: 2 * time.Second})},
	{name: "replies dropped", setUp: setUpLinkFault(redistest.Condition{Reply: redistest.NoReply})},
	{name: "cut in mid-reply", setUp: setUpLinkFault(redistest.Condition{Reply: redistest.HalfReply})},
	{name: "SCRIPT FLUSH", setUp: setUpFlush("script", "flush"), isTransparent: true},
	{name: "FLUSHALL", setUp: setUpFlush("flushall"), isTransparent: true, losesData: true},
	{name: "OOM", setUp: setUpOutOfMemory},
	{name: "READONLY", setUp: setUpReadOnly},
	{name: "LOADING", setUp: setUpLoading, losesData: true},
	{name: "wrong password", setUp: setUpWrongPassword},
	{name: "Sentinel failover, master killed", setUp: setUpSentinelFailover(killServer), losesData: true},
	{name: "Sentinel failover, master frozen", setUp: setUpSentinelFailover(freezeServer), losesData: true},
	{name: "Cluster failover, master killed", setUp: setUpClusterFailover(killServer), losesData: true},
	{name: "Cluster failover, master frozen", setUp: setUpClusterFailover(freezeServer), losesData: true},
	{name: "slot migration", setUp: setUpMigration, isTransparent: true},
}

func killServer(_ *testing.T, s *redistest.Server)   { s.Kill() }
func freezeServer(t *testing.T, s *redistest.Server) { requireNoError(t, s.Freeze()) }

func newConnector(t *testing.T, options redis.Options) func() redis.UniversalClient {
	return func() redis.UniversalClient { return closeOnCleanup(t, redis.NewClient(new(options))) }
}

// delayRepair returns a function that calls repair after faultDuration.
func delayRepair(repair func()) func() {
	return func() {
		time.Sleep(faultDuration)
		repair()
	}
}

func setUpRestart(t *testing.T) scenario {
	s := redistest.Start(t)
	return scenario{newConnector(t, redis.Options{Addr: s.Addr}), s.Kill, delayRepair(func() { requireNoError(t, s.Restart()) })}
}

func setUpFreeze(t *testing.T) scenario {
	s := redistest.Start(t)
	return scenario{newConnector(t, redis.Options{Addr: s.Addr}), func() { freezeServer(t, s) }, delayRepair(func() { requireNoError(t, s.Thaw()) })}
}

func setUpLinkFault(c redistest.Condition) func(*testing.T) scenario {
	return func(t *testing.T) scenario {
		link := redistest.StartLink(t, redistest.Start(t).Addr)
		return scenario{
			newConnector(t, redis.Options{Addr: link.Addr}),
			func() { link.Set(c) },
			delayRepair(func() { link.Set(redistest.Condition{}) }),
		}
	}
}

func setUpFlush(command ...any) func(*testing.T) scenario {
	return func(t *testing.T) scenario {
		s := redistest.Start(t)
		return scenario{newConnector(t, redis.Options{Addr: s.Addr}), func() { runCommand(t, s.Client(), command...) }, func() {}}
	}
}

func setUpOutOfMemory(t *testing.T) scenario {
	s := redistest.Start(t)
	return scenario{
		newConnector(t, redis.Options{Addr: s.Addr}),
		func() { runCommand(t, s.Client(), "config", "set", "maxmemory", 1) },
		delayRepair(func() { runCommand(t, s.Client(), "config", "set", "maxmemory", 0) }),
	}
}

// setUpReadOnly makes the server the replica of a master that never replies, so that it keeps its data.
func setUpReadOnly(t *testing.T) scenario {
	s := redistest.Start(t)
	master := redistest.StartLink(t, s.Addr)
	master.Set(redistest.Condition{Silent: true})
	host, port, err := net.SplitHostPort(master.Addr)
	requireNoError(t, err)
	return scenario{
		newConnector(t, redis.Options{Addr: s.Addr}),
		func() { runCommand(t, s.Client(), "replicaof", host, port) },
		delayRepair(func() { runCommand(t, s.Client(), "replicaof", "no", "one") }),
	}
}

func setUpLoading(t *testing.T) scenario {
	const keys = 50 // a loading server replies after every 2 MB that it reads
	s := redistest.Start(t, "--key-load-delay", strconv.FormatInt(faultDuration.Microseconds()/keys, 10), "--rdbcompression", "no")
	admin := s.Client()
	for i := range keys {
		runCommand(t, admin, "set", i, strings.Repeat("x", 1<<20))
	}
	runCommand(t, admin, "save")
	return scenario{newConnector(t, redis.Options{Addr: s.Addr}), func() { requireNoError(t, s.Restart()) }, func() { requireNoError(t, s.AwaitLoaded()) }}
}

func setUpWrongPassword(t *testing.T) scenario {
	s := redistest.Start(t)
	admin := s.Client()
	runCommand(t, admin, "acl", "setuser", "service", "on", ">first", "~*", "+@all")
	return scenario{
		newConnector(t, redis.Options{Addr: s.Addr, Username: "service", Password: "first"}),
		func() {
			runCommand(t, admin, "acl", "setuser", "service", "<first", ">second")
			runCommand(t, admin, "client", "kill", "user", "service")
		},
		delayRepair(func() { runCommand(t, admin, "acl", "setuser", "service", ">first") }),
	}
}

func setUpSentinelFailover(stopServer func(*testing.T, *redistest.Server)) func(*testing.T) scenario {
	return func(t *testing.T) scenario {
		s := redistest.StartSentinel(t)
		return scenario{
			func() redis.UniversalClient { return s.Client() },
			func() { stopServer(t, s.Master) },
			func() { requireNoError(t, s.Replica.AwaitPromotion()) },
		}
	}
}

// setUpClusterFailover stops the master that holds the known client.
func setUpClusterFailover(stopServer func(*testing.T, *redistest.Server)) func(*testing.T) scenario {
	return func(t *testing.T) scenario {
		c := redistest.StartCluster(t, 3, 1)
		masterIndex, addrs := 0, c.Addrs
		return scenario{
			func() redis.UniversalClient {
				return closeOnCleanup(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs}))
			},
			func() {
				masterIndex = findKeyOwner(t, c.Servers[:3], "*known*")
				stopServer(t, c.Servers[masterIndex])
			},
			func() {
				requireNoError(t, c.Servers[masterIndex+3].AwaitPromotion())
				addrs = []string{c.Addrs[masterIndex+3]}
			},
		}
	}
}

// findKeyOwner returns the index of the first server that has a key that matches pattern.
func findKeyOwner(t *testing.T, servers []*redistest.Server, pattern string) int {
	for i, s := range servers {
		if len(s.Client().Keys(t.Context(), pattern).Val()) > 0 {
			return i
		}
	}
	t.Fatalf("no server has a key that matches %s", pattern)
	return 0
}

func setUpMigration(t *testing.T) scenario {
	c := redistest.StartCluster(t, 3, 0)
	return scenario{
		func() redis.UniversalClient { return c.Client() },
		func() {},
		func() { migrateSlots(t, c, findKeyOwner(t, c.Servers, "*known*")) },
	}
}

// migrateSlots moves each slot in which a master has a key to the next master.
func migrateSlots(t *testing.T, c *redistest.Cluster, master int) {
	from, to := c.Servers[master], c.Servers[(master+1)%len(c.Servers)]
	node, tags := from.Client(), map[string]bool{}
	for _, key := range node.Keys(t.Context(), "*").Val() {
		tags[key[:strings.IndexByte(key, '}')+1]] = true
	}
	if len(tags) == 0 {
		t.Fatal("the master has no keys to migrate")
	}
	for tag := range tags {
		requireNoError(t, redistest.Migrate(int(node.ClusterKeySlot(t.Context(), tag).Val()), from, to, 30*time.Millisecond))
	}
}
