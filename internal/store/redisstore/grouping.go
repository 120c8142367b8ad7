package redisstore

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redisnode"
)

// A keyGrouping determines which keys of a node may share a script call.
type keyGrouping uint32

const (
	undetected  keyGrouping = iota
	allKeys                 // a standalone server
	acrossSlots             // a Cluster node whose scripts may use undeclared keys of its other slots
	byTag                   // other Cluster nodes, proxies and wrapped clients
	byKey                   // a migrating slot
)

// getPart returns a string that is equal for the keys that may share a call.
func (g keyGrouping) getPart(key string) string {
	switch g {
	case byTag:
		return cutAfterTag(key)
	case byKey:
		return key
	default:
		return ""
	}
}

func cutAfterTag(key string) string { return key[:strings.IndexByte(key, '}')+1] }

// getMarker returns the key that deduplicates an adjustment, and the part of the adjustments that share it.
// The marker must be the same in each delivery, so only a single standalone server has one per request.
func (n *node) getMarker(it *item, grouping keyGrouping) (part, marker string) {
	tag := cutAfterTag(it.key)
	if grouping == allKeys && n == n.store.defaultNode {
		tag = it.key[:max(strings.IndexByte(it.key, '{'), 0)] + "{#}"
	}
	marker = tag + "0once:" + it.deduplicationKey
	return strconv.Itoa(it.group) + marker, marker
}

// getGrouping detects the kind of server before a node's first call.
func (n *node) getGrouping(b *batch) (keyGrouping, error) {
	if grouping := keyGrouping(n.grouping.Load()); grouping != undetected {
		return grouping, nil
	}
	client, isSingleNode := n.getClient().(*redis.Client)
	if !isSingleNode {
		return byTag, n.store.loadSlots(b, b.items[0].key)
	}
	grouping, err := n.detectGrouping(b, client, b.items[0].key)
	if err != nil && !isUnsupportedCommand(err) {
		return byTag, err
	}
	if !redisnode.IsRedirect(err) && !redis.IsClusterDownError(err) { // otherwise the next call detects again
		n.grouping.CompareAndSwap(uint32(undetected), uint32(grouping))
	}
	return grouping, nil
}

// crossSlotVersions matches the servers on which calls across slots were tested, also during resharding.
var crossSlotVersions = regexp.MustCompile(`^(redis [678]|valkey [789])\.`)

func (n *node) detectGrouping(ctx context.Context, client *redis.Client, key string) (keyGrouping, error) {
	_, isCluster := n.store.client.(*redis.ClusterClient)
	info, err := redisnode.ReadServerInfo(ctx, client)
	switch {
	case err != nil:
		return byTag, err
	// A sharding proxy may report that it is standalone, and route a script by its first key.
	case info.Mode == "standalone" && (info.Server == "redis" || info.Server == "valkey" || info.Server == "miniredis"):
		return allKeys, nil
	case info.Mode == "cluster" && isCluster && crossSlotVersions.MatchString(info.Server+" "+info.Version):
		return n.testCrossSlotAccess(ctx, client, key)
	default:
		return byTag, nil
	}
}

const crossSlotTest = `return {redis.pcall('MGET', ARGV[1]).err or '', redis.pcall('MGET', ARGV[2]).err or ''}`

// testCrossSlotAccess only reads. It requires that a script can read an undeclared key of another slot on
// this node, and cannot read a key of another node, which is what makes resharding safe.
func (n *node) testCrossSlotAccess(ctx context.Context, client *redis.Client, key string) (keyGrouping, error) {
	var localKey, remoteKey string
	for i := 0; i < 1000 && (localKey == "" || remoteKey == ""); i++ {
		candidate := key[:max(strings.IndexByte(key, '{'), 0)] + "{" + strconv.Itoa(i) + "}0probe"
		switch owner, err := redisnode.FindOwner(ctx, n.store.client, candidate); {
		case err != nil:
		case owner != n.origin:
			remoteKey = candidate
		case redisnode.ComputeSlot(candidate) != redisnode.ComputeSlot(key):
			localKey = candidate
		}
	}
	if localKey == "" || remoteKey == "" {
		return byTag, nil
	}
	cmd := redis.NewStringSliceCmd(ctx, "eval", crossSlotTest, 1, key, localKey, remoteKey)
	err := redisnode.ProcessInPipeline(ctx, client, cmd)
	if errs := cmd.Val(); err == nil && len(errs) == 2 && errs[0] == "" && strings.Contains(errs[1], "non local key") {
		return acrossSlots, nil
	}
	return byTag, err
}

// isUnsupportedCommand reports whether err rejects the command, as a proxy may, and is not a temporary failure.
func isUnsupportedCommand(err error) bool {
	_, isReply := errors.AsType[redis.Error](err)
	return isReply && !redis.IsAuthError(err) && !redis.IsLoadingError(err) &&
		!redis.IsMaxClientsError(err) && !redis.HasErrorPrefix(err, "BUSY")
}
