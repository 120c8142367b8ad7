// Package redisnode addresses the individual nodes behind a go-redis client of any topology: it routes
// keys, sends commands at most once, and reads each master's status.
package redisnode

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/callctx"
)

// unknownName is the name of a node whose address is unknown.
const unknownName = "redis"

// Name returns the name of a node in logs, metrics and the admin page.
func Name(client redis.UniversalClient) string {
	single, ok := client.(*redis.Client)
	switch {
	case !ok:
		return unknownName
	case single.Options().Addr == "FailoverClient": // go-redis does not expose the master's address
		return "sentinel"
	default:
		return single.Options().Addr
	}
}

// FindOwner returns the client of the node that holds key. It does I/O only on the first use of a
// Cluster client.
func FindOwner(ctx context.Context, client redis.UniversalClient, key string) (redis.UniversalClient, error) {
	switch c := client.(type) {
	case *redis.ClusterClient:
		return c.MasterForKey(ctx, key)
	case *redis.Ring:
		return c.GetShardClientForKey(key)
	default:
		return client, nil
	}
}

// ListMasters returns a client for each node that holds keys.
func ListMasters(ctx context.Context, client redis.UniversalClient) (masters []redis.UniversalClient, err error) {
	var mu sync.Mutex
	addMaster := func(_ context.Context, master *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		masters = append(masters, master)
		return nil
	}
	switch c := client.(type) {
	case *redis.ClusterClient:
		err = c.ForEachMaster(ctx, addMaster)
	case *redis.Ring:
		err = c.ForEachShard(ctx, addMaster)
	default:
		masters = append(masters, c)
	}
	if err == nil && len(masters) == 0 {
		err = errors.New("no Redis node is up")
	}
	return masters, err
}

// ReloadSlots makes a Cluster client reload its slot map in the background.
func ReloadSlots(client redis.UniversalClient) {
	if cluster, ok := client.(*redis.ClusterClient); ok {
		cluster.ReloadState(context.Background())
	}
}

// IsRedirect reports whether err is a Cluster node's MOVED or ASK reply.
func IsRedirect(err error) bool {
	if err == nil {
		return false
	}
	_, moved := redis.IsMovedError(err)
	_, ask := redis.IsAskError(err)
	return moved || ask
}

type singleAttemptCmd struct{ redis.Cmder }

func (singleAttemptCmd) NoRetry() bool { return true }

// SingleAttempt wraps cmd so that go-redis does not resend it when its reply is lost.
func SingleAttempt(cmd redis.Cmder) redis.Cmder { return singleAttemptCmd{cmd} }

// WithTimeout sets the socket deadlines of a single node's client, regardless of its options.
// It returns any other client unchanged. A deadline that passes while this process is not scheduled
// does not discard a reply that has arrived: see [guardSockets].
func WithTimeout(client redis.UniversalClient, timeout time.Duration) redis.UniversalClient {
	if single, ok := client.(*redis.Client); ok {
		guardSockets(single)
		return single.WithTimeout(timeout)
	}
	return client
}

// Process sends cmd to the node that holds key, at most once, with timeout as its socket deadline.
// It follows a Cluster's redirect. It does not wait for the pool that the application's commands use.
func Process(ctx context.Context, client redis.UniversalClient, key string, timeout time.Duration, cmd redis.Cmder) error {
	owner, err := FindOwner(ctx, client, key)
	if err != nil {
		return err
	}
	err = ProcessInPipeline(ctx, WithTimeout(owner, timeout), cmd)
	if _, isReply := errors.AsType[redis.Error](err); err != nil && (!isReply || IsRedirect(err)) {
		ReloadSlots(client)
	}
	if IsRedirect(err) && owner != client {
		return ProcessInPipeline(ctx, client, cmd)
	}
	return err
}

// ProcessInPipeline sends cmd at most once, through the connection pool that go-redis reserves for pipelines.
// It skips the idle connections that the server has closed, which may be all of that pool.
func ProcessInPipeline(ctx context.Context, client redis.UniversalClient, cmd redis.Cmder) (err error) {
	for range redis.DefaultPipelinePoolSize + 1 {
		pipeline := client.Pipeline()
		cmd.SetErr(nil)
		_ = pipeline.Process(ctx, SingleAttempt(cmd)) // only queues
		if _, err = pipeline.Exec(callctx.Decorate(ctx)); !errors.Is(err, ErrClosedByPeer) {
			break
		}
	}
	return err
}
