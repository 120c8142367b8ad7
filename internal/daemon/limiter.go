package daemon

import (
	"context"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redisflags"
)

// OpenLimiter returns a limiter on the Redis and the regions that flags select, or in memory if they select none.
// An unreachable Redis is logged, and is not an error. options.Logger is required.
func OpenLimiter(ctx context.Context, flags *redisflags.Flags, options ratelimit.Options) (limiter *ratelimit.Limiter, closeLimiter func(), err error) {
	if flags.Redis == "" && len(flags.Region) == 0 {
		options.Logger.Warn("--redis is not set: counters are in memory, per process, and are lost on restart")
		limiter = ratelimit.NewInMemory(&options)
		return limiter, func() { limiter.Close() }, nil
	}
	client, err := flags.Connect()
	if err != nil {
		return nil, nil, err
	}
	regions, closeRegions, err := flags.ConnectRegions()
	if err != nil {
		client.Close()
		return nil, nil, err
	}
	probeRedis(ctx, client, options.Logger)
	options.Prefix, options.Regions = flags.Prefix, regions
	limiter = ratelimit.New(client, &options)
	return limiter, func() {
		limiter.Close()
		closeRegions()
		client.Close()
	}, nil
}

// probeRedis logs at startup what the first request would otherwise reveal. It returns within a second.
func probeRedis(ctx context.Context, client redis.UniversalClient, logger *slog.Logger) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	result := make(chan error, 1)
	go func() { // in go-redis, a context does not interrupt a read
		err := client.Ping(ctx).Err()
		if _, isSingleNode := client.(*redis.Client); isSingleNode && err == nil && client.ClusterInfo(ctx).Err() == nil {
			logger.Warn("Redis runs in cluster mode, so its URL probably needs ?cluster=true")
		}
		result <- err
	}()
	var err error
	select {
	case err = <-result:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		logger.Error("Redis is unreachable; each policy follows its failure mode until it recovers", "error", err)
	}
}
