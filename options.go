package ratelimit

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/headers"
)

// minTimeout rejects a number of seconds or milliseconds without its unit, under which Redis would decide nothing.
const minTimeout = 100 * time.Microsecond

// Options configure a [Limiter]. The zero value of each field is a safe default.
type Options struct {
	// Prefix starts every Redis key. It has no braces. The default is "rl".
	Prefix string
	// Timeout is the maximum time that a request waits for Redis, whatever the client's options.
	// The default is 250 ms, and the minimum 100 µs.
	Timeout time.Duration
	// ClientIP returns the client's IP address. The default is the connection's;
	// behind a proxy use keyfuncs.BehindProxies.
	ClientIP func(*http.Request) netip.Addr
	// Logger receives outages and configuration errors. The default is slog.Default().
	Logger *slog.Logger

	// Headers chooses the headers that describe a limit. The default is X-RateLimit-*.
	Headers headers.Style
	// Refuse writes the body of a refusal, whose headers are already set. The status is the
	// decision's unless it writes another. The default writes application/problem+json.
	// It is not called for a gRPC request, which receives a gRPC status.
	Refuse func(http.ResponseWriter, *http.Request, Decision)

	// Regions holds the other regions' Redis, by name. Usage is added to their counters in the
	// background, and bans, overrides and resets reach them too. The caller closes the clients.
	Regions map[string]redis.UniversalClient
	// RegionSyncInterval is how long usage accumulates before it is sent to Regions. The default is 100 ms.
	RegionSyncInterval time.Duration

	// MaxKeys bounds how many counters this process holds or caches. When they are all in
	// use, those furthest from their limits are evicted. The default is 250,000.
	MaxKeys int
	// Clock replaces the system clock for [NewInMemory], in tests and replays.
	// [New] ignores it: it uses the clock of Redis.
	Clock func() time.Time
}

func (o *Options) withDefaults() Options {
	var filled Options
	if o != nil {
		filled = *o
	}
	switch {
	case strings.ContainsAny(filled.Prefix, "{}"):
		panic(fmt.Sprintf("ratelimit: Options.Prefix %q has a brace, which Redis Cluster would read as a hash tag", filled.Prefix))
	case filled.Timeout != 0 && filled.Timeout < minTimeout:
		panic(fmt.Sprintf("ratelimit: Options.Timeout is %v, less than %v; write a duration such as 250*time.Millisecond", filled.Timeout, minTimeout))
	case filled.MaxKeys < 0:
		panic(fmt.Sprintf("ratelimit: Options.MaxKeys is negative (%d)", filled.MaxKeys))
	case filled.RegionSyncInterval < 0:
		panic(fmt.Sprintf("ratelimit: Options.RegionSyncInterval is negative (%v)", filled.RegionSyncInterval))
	case filled.Headers > headers.None:
		panic(fmt.Sprintf("ratelimit: Options.Headers is the unknown %v", filled.Headers))
	}
	for name, client := range filled.Regions {
		if name == "" || client == nil {
			panic(fmt.Sprintf("ratelimit: Options.Regions[%q] needs a name and a client", name))
		}
	}
	filled.Regions = maps.Clone(filled.Regions)
	filled.RegionSyncInterval = cmp.Or(filled.RegionSyncInterval, 100*time.Millisecond)
	filled.Prefix = cmp.Or(filled.Prefix, "rl")
	filled.Timeout = cmp.Or(filled.Timeout, 250*time.Millisecond)
	filled.MaxKeys = cmp.Or(filled.MaxKeys, 250_000)
	filled.Logger = slog.New(recoveringHandler{cmp.Or(filled.Logger, slog.Default()).Handler()})
	return filled
}

// recoveringHandler keeps a panic in the user's slog.Handler from crashing one of the limiter's goroutines.
type recoveringHandler struct{ slog.Handler }

func (h recoveringHandler) Enabled(ctx context.Context, level slog.Level) bool {
	defer func() { _ = recover() }()
	return h.Handler.Enabled(ctx, level)
}

func (h recoveringHandler) Handle(ctx context.Context, r slog.Record) error {
	defer func() { _ = recover() }()
	return h.Handler.Handle(ctx, r)
}
