package redisstore

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/callctx"
	"github.com/ratelimit/ratelimit/internal/glob"
	"github.com/ratelimit/ratelimit/internal/redisnode"
	"github.com/ratelimit/ratelimit/internal/store"
)

// scanCount is the number of keys that one SCAN examines, which blocks Redis no longer than a full batch.
const scanCount = 250

var errWrappedCluster = errors.New("the client's type hides the nodes of a Cluster; pass the *redis.ClusterClient itself")

// listMasters rejects a wrapped Cluster client, which would send each SCAN to a random node and so omit keys.
func (s *Store) listMasters(ctx context.Context) ([]redis.UniversalClient, error) {
	masters, err := redisnode.ListMasters(callctx.Decorate(ctx), s.client)
	if err != nil {
		return nil, err
	}
	if _, isSingleNode := masters[0].(*redis.Client); !isSingleNode {
		// If HELLO fails, so does SCAN, unless a proxy rejects only the former.
		if info, _ := redisnode.ReadServerInfo(ctx, masters[0]); info.Mode == "cluster" {
			return nil, errWrappedCluster
		}
	}
	return masters, nil
}

// Scan implements [store.Store]. It visits the masters in sequence, and each SCAN has its own timeout.
func (s *Store) Scan(ctx context.Context, filter store.KeyFilter) iter.Seq2[[]string, error] {
	pattern := glob.Escape(filter.Prefix) + "*"
	if filter.Substring != "" {
		pattern += glob.Escape(filter.Substring) + "*"
	}
	pattern += glob.Escape(filter.Suffix)

	return func(yield func([]string, error) bool) {
		masters, err := s.listMasters(ctx)
		if err != nil {
			yield(nil, fmt.Errorf("listing the Redis nodes: %w", err))
			return
		}
		for _, master := range masters {
			client := redisnode.WithTimeout(master, s.Timeout)
			for cursor, done := uint64(0), false; !done; done = cursor == 0 {
				cmd := redis.NewScanCmd(ctx, client.Process, "scan", cursor, "match", pattern, "count", scanCount)
				if err := redisnode.ProcessInPipeline(ctx, client, cmd); err != nil {
					yield(nil, fmt.Errorf("SCAN on Redis node %s: %w", redisnode.Name(master), err))
					return
				}
				var keys []string
				if keys, cursor = cmd.Val(); len(keys) > 0 && !yield(keys, nil) {
					return
				}
			}
		}
	}
}
