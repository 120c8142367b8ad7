package redistest

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"
)

const slots = 16384

// Cluster is a Redis Cluster whose masters hold equal, consecutive ranges of slots.
type Cluster struct {
	Addrs   []string
	Servers []*Server // the masters, then the replicas: Servers[i] follows Servers[i%masters]

	clients clients
}

// LaunchCluster starts a Cluster and waits until all its nodes agree on it. That takes a little over the
// two seconds for which a new master refuses writes. A node is marked as failed after two seconds.
func LaunchCluster(masters, replicasEach int) (*Cluster, error) {
	c := &Cluster{}
	if err := c.start(masters, replicasEach); err != nil {
		c.Close()
		return nil, fmt.Errorf("forming a cluster: %w", err)
	}
	return c, nil
}

func (c *Cluster) start(masters, replicasEach int) error {
	nodes := make([]*redis.Client, masters*(1+replicasEach))
	for i := range nodes {
		server, err := Launch("--cluster-enabled", "yes", "--cluster-node-timeout", "2000",
			"--cluster-require-full-coverage", "no")
		if err != nil {
			return err
		}
		c.Servers, c.Addrs = append(c.Servers, server), append(c.Addrs, server.Addr)
		nodes[i] = server.Client()
	}
	defer func() {
		for _, server := range c.Servers {
			server.clients.close()
		}
	}()

	ctx := context.Background()
	for i, master := range nodes[:masters] {
		if err := master.ClusterAddSlotsRange(ctx, i*slots/masters, (i+1)*slots/masters-1).Err(); err != nil {
			return err
		}
	}
	if err := c.meetNodes(nodes); err != nil {
		return err
	}
	for i, replica := range nodes[masters:] {
		if err := startReplication(replica, nodes[i%masters]); err != nil {
			return err
		}
	}
	for _, node := range nodes {
		if err := waitUntil(func() error { return checkTopology(node, len(nodes)) }); err != nil {
			return err
		}
	}
	return nil
}

// meetNodes has every pair of nodes meet, with distinct epochs, which is quicker than gossip.
func (c *Cluster) meetNodes(nodes []*redis.Client) error {
	for i, node := range nodes {
		if err := expectReply(node, "OK", "cluster", "set-config-epoch", i+1); err != nil {
			return err
		}
		for _, earlier := range c.Servers[:i] {
			if err := expectReply(node, "OK", "cluster", "meet", host, earlier.port); err != nil {
				return err
			}
		}
	}
	return nil
}

func startReplication(replica, master *redis.Client) error {
	id, err := master.Do(context.Background(), "cluster", "myid").Text()
	if err != nil {
		return err
	}
	if err := waitUntil(func() error { return expectReply(replica, "OK", "cluster", "replicate", id) }); err != nil {
		return err
	}
	return waitForReplication(replica)
}

func waitForReplication(replica *redis.Client) error {
	return waitUntil(func() error { return expectReply(replica, "master_link_status:up", "info", "replication") })
}

func checkTopology(node *redis.Client, nodeCount int) error {
	ranges, err := node.ClusterSlots(context.Background()).Result() //nolint:staticcheck // go-redis routes by it, and Redis 6.2 has nothing else
	if err != nil {
		return err
	}
	serving := 0
	for _, r := range ranges {
		serving += len(r.Nodes)
	}
	if serving != nodeCount {
		return fmt.Errorf("%s knows %d of %d nodes", node.Options().Addr, serving, nodeCount)
	}
	return expectReply(node, "cluster_state:ok", "cluster", "info")
}

// Client returns a new client with default options, which is closed with the Cluster.
func (c *Cluster) Client() *redis.ClusterClient {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs})
	c.clients.add(client)
	return client
}

// Close ends the Cluster and its clients.
func (c *Cluster) Close() {
	c.clients.close()
	for _, server := range c.Servers {
		server.Close()
	}
}
