package redisnode

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"
)

const (
	// statusTimeout bounds each of the two steps: listing the nodes, and querying them.
	statusTimeout  = time.Second
	statusCacheTTL = 2 * time.Second
	// infoRetryInterval keeps a denied INFO from filling the server's ACL log.
	infoRetryInterval = time.Minute
)

var errStatusTimeout = errors.New("no reply within " + statusTimeout.String())

// A Status is the state of one master.
type Status struct {
	Name      string
	Err       error // nil if the node is up
	RoundTrip time.Duration
	Memory    *Memory // nil if INFO is unavailable, as under an ACL that denies it
}

// Memory is a node's memory usage, for all of its keys.
type Memory struct {
	Used     int64  `json:"used"`
	Max      int64  `json:"max"` // 0 if there is no limit
	Eviction string `json:"eviction"`
	// EvictedKeys counts the keys that the node has evicted since it started.
	EvictedKeys int64 `json:"evicted_keys"`
}

// A StatusReader queries the masters of one client. It runs no goroutine between calls.
type StatusReader struct {
	client redis.UniversalClient
	calls  singleflight.Group // by node name; "" lists the nodes

	infoDeniedAt sync.Map // node name to time.Time

	mu       sync.Mutex
	masters  map[string]redis.UniversalClient
	statuses []Status
	readTime time.Time
}

// NewStatusReader returns a reader for client, which may be nil and then has no nodes.
func NewStatusReader(client redis.UniversalClient) *StatusReader {
	return &StatusReader{client: client}
}

// Read returns the masters' statuses, ordered by name and at most two seconds old. It takes at most
// two seconds, regardless of the client's timeouts. Callers share the result.
func (r *StatusReader) Read() []Status {
	if r.client == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.readTime) >= statusCacheTTL {
		r.statuses = r.queryMasters()
		r.readTime = time.Now()
	}
	return r.statuses
}

func (r *StatusReader) queryMasters() []Status {
	masters, err := callWithTimeout(&r.calls, "", func(ctx context.Context) ([]redis.UniversalClient, error) {
		return ListMasters(ctx, r.client)
	})
	if err == nil { // otherwise the last known masters are queried
		r.masters = map[string]redis.UniversalClient{}
		for _, master := range masters {
			r.masters[Name(master)] = master
		}
	}
	if len(r.masters) == 0 {
		return []Status{{Name: unknownName, Err: err}}
	}

	statuses := make([]Status, len(r.masters))
	var queries sync.WaitGroup
	for i, name := range slices.Sorted(maps.Keys(r.masters)) {
		master := r.masters[name]
		queries.Go(func() {
			status, err := callWithTimeout(&r.calls, name, func(ctx context.Context) (Status, error) { return r.queryNode(ctx, master) })
			status.Name, status.Err = name, err
			statuses[i] = status
		})
	}
	queries.Wait()
	return statuses
}

// queryNode uses PING for liveness, since ACLs and proxies often deny INFO, some by disconnecting.
func (r *StatusReader) queryNode(ctx context.Context, client redis.UniversalClient) (Status, error) {
	startTime := time.Now()
	if err := ProcessInPipeline(ctx, client, redis.NewStatusCmd(ctx, "ping")); err != nil && !redis.IsPermissionError(err) {
		return Status{}, err
	}
	return Status{RoundTrip: time.Since(startTime), Memory: r.queryMemory(ctx, client)}, nil
}

func (r *StatusReader) queryMemory(ctx context.Context, client redis.UniversalClient) *Memory {
	if deniedAt, found := r.infoDeniedAt.Load(Name(client)); found && time.Since(deniedAt.(time.Time)) < infoRetryInterval {
		return nil
	}
	info := redis.NewInfoCmd(ctx, "info") // Redis 6.2 accepts only one section name
	if err := ProcessInPipeline(ctx, client, info); err != nil {
		if ctx.Err() == nil {
			r.infoDeniedAt.Store(Name(client), time.Now())
		}
		return nil
	}
	used, err := strconv.ParseInt(info.Item("Memory", "used_memory"), 10, 64)
	if err != nil {
		return nil
	}
	// Hosted services may omit these two.
	maxMemory, _ := strconv.ParseInt(info.Item("Memory", "maxmemory"), 10, 64)
	evictedKeys, _ := strconv.ParseInt(info.Item("Stats", "evicted_keys"), 10, 64)
	return &Memory{Used: used, Max: maxMemory, Eviction: info.Item("Memory", "maxmemory_policy"), EvictedKeys: evictedKeys}
}

// callWithTimeout bounds the wait for go-redis, which by default ignores a context's deadline during
// socket I/O. While a call hangs, later calls with the same key wait for it instead of starting another.
func callWithTimeout[T any](group *singleflight.Group, key string, call func(context.Context) (T, error)) (value T, err error) {
	results := group.DoChan(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), statusTimeout)
		defer cancel()
		return call(ctx)
	})
	select {
	case result := <-results:
		return result.Val.(T), result.Err
	case <-time.After(statusTimeout):
		return value, errStatusTimeout
	}
}
