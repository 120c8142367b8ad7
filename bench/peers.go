package main

import (
	"context"
	"net/http"
	"strconv"

	"github.com/go-chi/httprate"
	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	throttledredis "github.com/throttled/throttled/v2/store/goredisstore.v9"
	ulule "github.com/ulule/limiter/v3"
	ululehttp "github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"
)

var (
	ululePeer      = newPeer("ulule", withGoRedis(newUlule))
	ululePipelined = newPeer("ulule/autopipeline", withGoRedis(withAutoPipeline(newUlule)))
	increxPeer     = newPeer("rueidis/increx", withRueidis(newIncrexCounter))

	// fastPeers are the candidates for the best peer of a row on Redis.
	fastPeers = []implementation{ululePeer, ululePipelined, newPeer("rueidis/script", withRueidis(newScriptCounter))}
	// otherPeers run in one row, where they can be compared with fastPeers.
	otherPeers = []implementation{
		newPeer("redis_rate", withGoRedis(newRedisRate)),
		newPeer("redis_rate/autopipeline", withGoRedis(withAutoPipeline(newRedisRate))),
		newPeer("throttled", withGoRedis(newThrottled)),
	}
	memoryPeers = markInMemory(
		newPeer("httprate", openHTTPRate),
		newPeer("ulule", withGoRedis(newUlule)),
		newPeer("sethvargo", openSethvargo),
	)
)

// newPeer makes one call per policy, which is how these libraries apply several.
func newPeer(name string, open openFunc) implementation {
	return implementation{name: name, class: classPeer, open: func(addrs []string, cfg limiterConfig) (*limiter, error) {
		l, err := open(addrs, cfg)
		if err != nil || cfg.policyCount <= 1 {
			return l, err
		}
		decideOne := l.decide
		l.decide = func(ctx context.Context, id string) (d decision, err error) {
			for policyIndex := range cfg.policyCount {
				if d, err = decideOne(ctx, strconv.Itoa(policyIndex)+id); err != nil || !d.allowed {
					break
				}
			}
			return d, err
		}
		return l, nil
	}}
}

func withAutoPipeline(build goRedisBuilder) goRedisBuilder {
	return func(client redis.UniversalClient, cfg limiterConfig) (*limiter, error) {
		pipelined, err := client.AutoPipeline()
		if err != nil {
			return nil, err
		}
		return build(pipelined, cfg)
	}
}

func newUlule(client redis.UniversalClient, cfg limiterConfig) (_ *limiter, err error) {
	var store ulule.Store
	if client == nil {
		store = ululememory.NewStore()
	} else if store, err = ululeredis.NewStore(client); err != nil {
		return nil, err
	}
	l := ulule.New(store, ulule.Rate{Limit: int64(cfg.limit), Period: cfg.window})
	// The default handler panics on an error, as when wrk disconnects at the end of an iteration.
	handleError := func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusInternalServerError) }
	return &limiter{
		decide: func(ctx context.Context, id string) (decision, error) {
			c, err := l.Get(ctx, id)
			return decision{allowed: !c.Reached, limit: int(c.Limit), remaining: int(c.Remaining)}, err
		},
		middleware: ululehttp.NewMiddleware(l, ululehttp.WithKeyGetter(getUserID), ululehttp.WithErrorHandler(handleError)).Handler,
	}, nil
}

func newRedisRate(client redis.UniversalClient, cfg limiterConfig) (*limiter, error) {
	l, limit := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: cfg.limit, Burst: cfg.limit, Period: cfg.window}
	return &limiter{decide: func(ctx context.Context, id string) (decision, error) {
		r, err := l.Allow(ctx, id, limit)
		if err != nil {
			return decision{}, err
		}
		return decision{allowed: r.Allowed > 0, limit: cfg.limit, remaining: r.Remaining}, nil
	}}, nil
}

func newThrottled(client redis.UniversalClient, cfg limiterConfig) (*limiter, error) {
	store, err := throttledredis.NewCtx(client, "throttled:")
	if err != nil {
		return nil, err
	}
	l, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerDuration(cfg.limit, cfg.window), MaxBurst: cfg.limit - 1})
	return &limiter{decide: func(ctx context.Context, id string) (decision, error) {
		limited, r, err := l.RateLimitCtx(ctx, id, 1)
		return decision{allowed: !limited, limit: r.Limit, remaining: r.Remaining}, err
	}}, err
}

// openHTTPRate disables httprate's headers, which it sets while deciding, and reads usage only for the verifier.
func openHTTPRate(_ []string, cfg limiterConfig) (*limiter, error) {
	l := httprate.NewRateLimiter(cfg.limit, cfg.window, httprate.WithResponseHeaders(httprate.ResponseHeaders{}))
	request := &http.Request{}
	return &limiter{decide: func(ctx context.Context, id string) (decision, error) {
		d := decision{allowed: !l.OnLimit(nil, request, id), limit: cfg.limit}
		if ctx != verificationContext {
			return d, nil
		}
		_, used, err := l.Status(id)
		d.remaining = cfg.limit - int(used)
		return d, err
	}}, nil
}

func openSethvargo(_ []string, cfg limiterConfig) (*limiter, error) {
	store, err := memorystore.New(&memorystore.Config{Tokens: uint64(cfg.limit), Interval: cfg.window})
	return &limiter{decide: func(ctx context.Context, id string) (decision, error) {
		limit, remaining, _, allowed, err := store.Take(ctx, id)
		return decision{allowed: allowed, limit: int(limit), remaining: int(remaining)}, err
	}}, err
}
