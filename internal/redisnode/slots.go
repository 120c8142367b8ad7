package redisnode

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A SlotMap is one Cluster node's view of the slots' masters. It omits a master that has failed
// without a replacement, for whose keys go-redis names an arbitrary node.
type SlotMap []redis.ClusterSlot

// ReadSlotMap reads the slots from the source that cluster uses: its ClusterSlots option, or else one of its nodes.
func ReadSlotMap(ctx context.Context, cluster *redis.ClusterClient, node redis.UniversalClient) (SlotMap, error) {
	if listSlots := cluster.Options().ClusterSlots; listSlots != nil {
		return listSlots(ctx)
	}
	// CLUSTER SLOTS still lists a failed master, but Redis 6.2 has nothing else.
	shards := redis.NewClusterShardsCmd(ctx, "cluster", "shards")
	err := ProcessInPipeline(ctx, node, shards)
	if _, isReply := errors.AsType[redis.Error](err); !isReply {
		return newSlotMap(shards.Val()), err
	}
	slots := redis.NewClusterSlotsCmd(ctx, "cluster", "slots")
	err = ProcessInPipeline(ctx, node, slots)
	return slots.Val(), err
}

func newSlotMap(shards []redis.ClusterShard) (slotMap SlotMap) {
	for _, shard := range shards {
		for _, node := range shard.Nodes {
			if node.Role != "master" || node.Health != "online" {
				continue
			}
			master := []redis.ClusterNode{{Addr: net.JoinHostPort(node.Endpoint, strconv.FormatInt(cmp.Or(node.Port, node.TLSPort), 10))}}
			for _, slots := range shard.Slots {
				slotMap = append(slotMap, redis.ClusterSlot{Start: int(slots.Start), End: int(slots.End), Nodes: master})
			}
		}
	}
	return slotMap
}

// FindMaster returns the address of the master that holds key, or "" if there is none.
func (m SlotMap) FindMaster(key string) string {
	slot := ComputeSlot(key)
	for _, slots := range m {
		if slots.Start <= slot && slot <= slots.End && len(slots.Nodes) > 0 {
			return slots.Nodes[0].Addr
		}
	}
	return ""
}

// ComputeSlot returns the Cluster slot of key: the CRC-16/XMODEM of its hash tag, modulo 16384.
func ComputeSlot(key string) int {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, found := strings.Cut(rest, "}"); found && tag != "" {
		key = tag
	}
	var crc uint16
	for _, b := range []byte(key) {
		crc ^= uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
	}
	return int(crc % 16384)
}
