package main

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

type class string

const (
	classOurs      class = "ours"
	classBaseline  class = "baseline" // ours, built from the checkout that -baseline names
	classPeer      class = "peer"
	classUnlimited class = "unlimited" // enforces no limit: the upper bound of its row
)

// An implementation is a rate limiter library in one configuration.
type implementation struct {
	name      string
	class     class
	algorithm algorithm // ours only
	// open connects to addrs: one Redis, the masters of a Cluster, or none if inMemory is set.
	open openFunc

	inMemory   bool
	refundsAll bool // nothing stays charged after a request
}

type openFunc func(addrs []string, cfg limiterConfig) (*limiter, error)

func markInMemory(implementations ...implementation) []implementation {
	for i := range implementations {
		implementations[i].inMemory = true
	}
	return implementations
}

// A quota's limit is also a bucket's capacity.
type quota struct {
	limit  int
	window time.Duration
}

// limiterConfig is what a workload requires of a limiter.
type limiterConfig struct {
	quota
	policyCount           int // per request; 0 means 1
	maxClients            int // from -max-clients; 0 means no cap
	syncInterval, timeout time.Duration
	verifying             bool // the instance only reads back the counters, after the last iteration
}

// A limiter adapts one library to the workloads.
type limiter struct {
	decide     decideFunc
	middleware func(http.Handler) http.Handler // the library's own, if it has one
	// verifyRequest, if set, runs in the handler and reports a request that was admitted incorrectly.
	verifyRequest func(*http.Request) error
	cleanupStack
}

type decideFunc func(ctx context.Context, id string) (decision, error)

type decision struct {
	allowed          bool
	limit, remaining int
	fromRedis        bool // ours only
}

type goRedisBuilder func(redis.UniversalClient, limiterConfig) (*limiter, error)

// withGoRedis passes build a new go-redis client, or nil if there is no address, and closes it with the limiter.
func withGoRedis(build goRedisBuilder) openFunc {
	return func(addrs []string, cfg limiterConfig) (*limiter, error) {
		if len(addrs) == 0 {
			return build(nil, cfg)
		}
		client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: addrs})
		l, err := build(client, cfg)
		if err != nil {
			client.Close()
			return nil, err
		}
		l.cleanupStack = append(cleanupStack{func() { client.Close() }}, l.cleanupStack...)
		return l, nil
	}
}

const userHeader = "X-User"

func getUserID(r *http.Request) string { return r.Header.Get(userHeader) }

// wrapHandler applies the library's middleware, or a minimal one that sets the same three headers.
func (l *limiter) wrapHandler(next http.Handler) http.Handler {
	if l.middleware != nil {
		return l.middleware(next)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d, err := l.decide(r.Context(), getUserID(r))
		if err != nil {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		w.Header().Set("X-Ratelimit-Limit", strconv.Itoa(d.limit))
		w.Header().Set("X-Ratelimit-Remaining", strconv.Itoa(d.remaining))
		w.Header().Set("X-Ratelimit-Reset", strconv.FormatInt(time.Now().Unix(), 10))
		if !d.allowed {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		next.ServeHTTP(w, r)
	})
}

var headersOnly = implementation{
	name: "headers-only", class: classUnlimited, inMemory: true,
	open: func(_ []string, cfg limiterConfig) (*limiter, error) {
		return &limiter{decide: func(context.Context, string) (decision, error) {
			return decision{allowed: true, limit: cfg.limit, remaining: cfg.limit - 1}, nil
		}}, nil
	},
}
