package faults

import (
	"slices"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// An atomicMigration starts to move the slots from first to last, from source to target.
type atomicMigration func(source, target *redis.Client, first, last int)

// getAtomicMigration returns the command of Redis 8.4 or of Valkey 9, and skips the test on older servers.
func getAtomicMigration(t *testing.T) atomicMigration {
	client := redistest.Start(t).Client()
	hasCommand := func(name string) bool {
		info, err := client.Do(t.Context(), "command", "info", name).Slice()
		requireNoError(t, err)
		return info[0] != nil
	}
	switch {
	case hasCommand("cluster|migration"):
		return func(_, target *redis.Client, first, last int) {
			runCommand(t, target, "cluster", "migration", "import", first, last)
		}
	case hasCommand("cluster|migrateslots"):
		return func(source, target *redis.Client, first, last int) {
			runCommand(t, source, "cluster", "migrateslots", "slotsrange", first, last, "node", target.ClusterMyID(t.Context()).Val())
		}
	}
	t.Skip("the server has no atomic slot migration")
	return nil
}

// migrateAtomically moves the range of slots that holds key to the next master, and waits until all
// nodes report the new owner.
func migrateAtomically(t *testing.T, c *redistest.Cluster, startMigration atomicMigration, key string) {
	slot := int(c.Servers[0].Client().ClusterKeySlot(t.Context(), key).Val())
	findRange := func(node *redis.Client) redis.ClusterSlot {
		ranges, err := node.ClusterSlots(t.Context()).Result() //nolint:staticcheck // go-redis routes by this command
		requireNoError(t, err)
		if index := slices.IndexFunc(ranges, func(r redis.ClusterSlot) bool { return r.Start <= slot && slot <= r.End }); index >= 0 {
			return ranges[index]
		}
		return redis.ClusterSlot{Nodes: make([]redis.ClusterNode, 1)} // no owner yet
	}
	slots := findRange(c.Servers[0].Client())
	sourceIndex := slices.Index(c.Addrs, slots.Nodes[0].Addr)
	target := c.Servers[(sourceIndex+1)%len(c.Servers)]
	// The source keeps a slot, since a master with none becomes a replica.
	first, last := min(slots.Start+1, slot), max(slots.End-1, slot)
	startMigration(c.Servers[sourceIndex].Client(), target.Client(), first, last)
	for _, server := range c.Servers {
		node := server.Client()
		waitUntil(t, "the target owns the slots", func() bool { return findRange(node).Nodes[0].Addr == target.Addr })
	}
}

func findKey(t *testing.T, c *redistest.Cluster, pattern string) string {
	return c.Servers[findKeyOwner(t, c.Servers, pattern)].Client().Keys(t.Context(), pattern).Val()[0]
}

func TestAllOrNothing_AtomicSlotMigration(t *testing.T) {
	startMigration, c := getAtomicMigration(t), redistest.StartCluster(t, 3, 0)
	checkAllOrNothing(t, func() redis.UniversalClient { return c.Client() }, 10, 1e9, func(requestCount *atomic.Int64) {
		waitForRequests := func() {
			minCount := requestCount.Load() + 4*userCount
			waitUntil(t, "each user has sent requests", func() bool { return requestCount.Load() > minCount })
		}
		waitForRequests()
		key := findKey(t, c, "*shared*")
		for range len(c.Servers) {
			migrateAtomically(t, c, startMigration, key)
			waitForRequests()
		}
	})
}
