package ratelimit

import (
	"maps"
	"net/http"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/internal/store/cachedstore"
	"github.com/ratelimit/ratelimit/internal/store/memstore"
	"github.com/ratelimit/ratelimit/internal/store/redisstore"
	"github.com/ratelimit/ratelimit/internal/store/regionstore"
	"github.com/ratelimit/ratelimit/middleware"
)

// rulesKeySuffix follows Options.Prefix in the key of the Redis hash that holds bans and overrides.
const rulesKeySuffix = ":{#}roster"

// A Limiter decides requests. A program needs one, and may use it from any goroutine.
type Limiter struct {
	options    Options
	client     redis.UniversalClient
	observers  *engine.Observers
	engine     *engine.Engine
	httpConfig *middleware.Config
	regions    *regionstore.Store // nil without Options.Regions
}

// New returns a limiter that counts in Redis: a single node, Sentinel, Cluster or Ring.
// It does no I/O, and the caller still closes the client. The options may be nil;
// New panics if they are invalid.
func New(client redis.UniversalClient, opts *Options) *Limiter {
	if client == nil {
		panic("ratelimit.New: the Redis client is nil; without Redis use NewInMemory")
	}
	o := opts.withDefaults()
	o.Clock = nil // Redis has the clock
	observers := engine.NewObservers(o.Logger)
	redisStore := redisstore.New(client, redisstore.Config{
		Timeout: o.Timeout, Logger: o.Logger, OnCall: observers.NotifyCall, OnBreaker: observers.NotifyBreaker,
	})
	ruleSet := rules.NewInRedis(client, o.Prefix+rulesKeySuffix, o.Timeout, o.Logger)
	counters := cachedstore.New(redisStore, o.MaxKeys)
	if len(o.Regions) == 0 {
		return newLimiter(o, client, observers, counters, ruleSet)
	}

	for _, name := range slices.Sorted(maps.Keys(o.Regions)) {
		ruleSet.AddRegion(name, o.Regions[name])
	}
	regions := regionstore.New(counters, regionstore.Config{
		Local: client, Regions: o.Regions, Prefix: o.Prefix, MaxKeys: o.MaxKeys,
		SyncInterval: o.RegionSyncInterval, Timeout: o.Timeout, Logger: o.Logger,
	})
	l := newLimiter(o, client, observers, regions, ruleSet)
	l.regions = regions
	return l
}

// NewInMemory returns a limiter that behaves like that of [New], and counts in this process only.
func NewInMemory(opts *Options) *Limiter {
	o := opts.withDefaults()
	if len(o.Regions) > 0 {
		panic("ratelimit.NewInMemory: Options.Regions requires a local Redis; use New")
	}
	counters := memstore.New(o.MaxKeys, o.Clock)
	return newLimiter(o, nil, engine.NewObservers(o.Logger), counters, rules.NewInMemory(counters.Now))
}

func newLimiter(o Options, client redis.UniversalClient, observers *engine.Observers, counters engine.Store, ruleSet *rules.Set) *Limiter {
	eng := engine.New(engine.Config{Store: counters, Rules: ruleSet, Observers: observers, Prefix: o.Prefix, Logger: o.Logger})
	config := &middleware.Config{Engine: eng, Logger: o.Logger, Headers: o.Headers, ClientIP: o.ClientIP}
	if o.Refuse != nil {
		config.Refuse = func(w http.ResponseWriter, r *http.Request, d *engine.Decision) { o.Refuse(w, r, newDecision(d)) }
	}
	return &Limiter{options: o, client: client, observers: observers, engine: eng, httpConfig: config}
}

// Client returns the client that was given to [New], or nil for an in-memory limiter.
func (l *Limiter) Client() redis.UniversalClient { return l.client }

// Prefix returns the prefix of the limiter's Redis keys.
func (l *Limiter) Prefix() string { return l.options.Prefix }

// Close lets waiting callers finish, sends pending usage to Redis and to other regions, and stops the
// limiter's goroutines. Later requests are decided by their failure modes. The error is always nil.
func (l *Limiter) Close() error {
	l.engine.Close()
	return nil
}
