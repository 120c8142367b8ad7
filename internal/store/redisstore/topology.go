package redisstore

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redisnode"
)

// slotMapTTL outlasts the interval at which an outage reads the slot map again.
const slotMapTTL = 3 * probeInterval

type cachedSlotMap struct {
	slots    redisnode.SlotMap
	readTime time.Time
}

// loadSlots makes a Cluster client load its slots, after which routing does no I/O.
func (s *Store) loadSlots(ctx context.Context, key string) error {
	owner, err := redisnode.FindOwner(ctx, s.client, key)
	if err == nil && owner != s.client {
		s.canRoute.Store(true)
	}
	return err
}

// route returns the node that holds key. It requires canRoute, and does no I/O.
func (s *Store) route(key string) (*node, error) {
	client, err := redisnode.FindOwner(context.Background(), s.client, key)
	if err == nil && s.outageCount.Load() > 0 { // otherwise a redirect reveals a missing master, and starts an outage
		if cached := s.slotMap.Load(); cached != nil && time.Since(cached.readTime) < slotMapTTL && cached.slots.FindMaster(key) == "" {
			err = errNoOwner
		}
	}
	if err != nil {
		s.reportUnroutable(err, key)
		return nil, err
	}
	n, isKnown := s.nodes.Load(client)
	if !isKnown {
		s.removeStaleNodes()
		n, _ = s.nodes.LoadOrStore(client, s.newNode(client, key))
	}
	return n.(*node), nil
}

// findMaster returns the address of key's master according to a Cluster node, or "" if it has none.
func (s *Store) findMaster(ctx context.Context, cluster *redis.ClusterClient, source redis.UniversalClient, key string) (string, error) {
	cached := s.slotMap.Load()
	if cached == nil || time.Since(cached.readTime) >= probeInterval/2 {
		slots, err := redisnode.ReadSlotMap(ctx, cluster, source)
		if err != nil {
			return "", err
		}
		cached = &cachedSlotMap{slots, time.Now()}
		s.slotMap.Store(cached)
	}
	return cached.slots.FindMaster(key), nil
}

// isUnowned reports whether replyErr is a live Cluster node's reply for a key that has no master.
func (n *node) isUnowned(ctx context.Context, key string, replyErr error) bool {
	cluster, isCluster := n.store.client.(*redis.ClusterClient)
	if !isCluster || n == n.store.defaultNode || !redisnode.IsRedirect(replyErr) && !redis.IsClusterDownError(replyErr) {
		return false
	}
	address, err := n.store.findMaster(ctx, cluster, n.getClient(), key)
	return err == nil && address == ""
}

// reportUnroutable starts an outage for a key that belongs to no node.
func (s *Store) reportUnroutable(err error, key string) {
	if s.outageCount.Load() == 0 { // otherwise its cause is already logged
		s.defaultNode.breaker.markDegraded(err, key)
	}
}

// removeStaleNodes bounds the nodes as servers are replaced. One that only lost a slot is discovered again.
func (s *Store) removeStaleNodes() {
	for origin, value := range s.nodes.Range {
		n := value.(*node)
		if owner, err := redisnode.FindOwner(context.Background(), s.client, n.sampleKey); err == nil && owner != n.origin && !n.breaker.isDegraded.Load() {
			s.nodes.CompareAndDelete(origin, n)
		}
	}
}

// findSuccessor returns the client of the node that holds key, if that is no longer n.
func (n *node) findSuccessor(key string) (successor redis.UniversalClient) {
	s := n.store
	if !s.canRoute.Load() {
		return nil
	}
	owner, err := redisnode.FindOwner(s.ctx, s.client, key)
	if err != nil || owner == n.origin {
		return nil
	}
	if cluster, isCluster := s.client.(*redis.ClusterClient); isCluster {
		ctx, cancel := context.WithTimeout(s.ctx, s.Timeout)
		defer cancel()
		defer recoverHookPanic(&err)
		// After an error the address is "", and the next probe interval tries again.
		if address, _ := s.findMaster(ctx, cluster, redisnode.WithTimeout(owner, s.Timeout), key); address == "" || address == n.name {
			return nil
		}
	}
	return owner
}

// followPromotion sends n's calls to a replica that has replaced it. A Cluster client would discover
// that itself, but it may be querying the silent node, for as long as its own timeouts.
func (n *node) followPromotion(key string) (err error) {
	s := n.store
	cluster, isCluster := s.client.(*redis.ClusterClient)
	if !isCluster || n == s.defaultNode {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.ctx, s.Timeout)
	defer cancel()
	defer recoverHookPanic(&err)
	master, _ := cluster.MasterForKey(ctx, key)
	replica, err := cluster.SlaveForKey(ctx, key)
	if err != nil || n.origin != redis.UniversalClient(master) || replica == master {
		return err
	}
	info, err := redisnode.ReadServerInfo(ctx, replica.WithTimeout(s.Timeout))
	if info.Role == "master" {
		n.setClient(replica)
	}
	return err
}
