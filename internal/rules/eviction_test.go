package rules

import (
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/internal/redisnode"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestEvictionMonitor_LogsOncePerInterval(t *testing.T) {
	client, ctx := redistest.Start(t, "--maxmemory", "3mb", "--maxmemory-policy", "volatile-lru").Client(), t.Context()
	log, now := new(logBuffer), time.Now()
	monitor := newEvictionMonitor(slog.New(slog.NewTextHandler(log, nil)))
	expectLog := func(elapsed time.Duration, text string, count int) {
		t.Helper()
		now = now.Add(elapsed)
		if monitor.check(redisnode.NewStatusReader(client).Read(), now); strings.Count(log.String(), text) != count {
			t.Fatalf("expected %q %d times in: %s", text, count, log)
		}
	}
	flood := func() {
		for i := range 60 {
			requireNoError(t, client.Set(ctx, strconv.Itoa(i), strings.Repeat("x", 100_000), time.Hour).Err())
		}
	}

	expectLog(0, "ratelimit:", 0)
	flood()
	expectLog(0, "has evicted keys", 1)
	flood()
	expectLog(evictionCheckInterval, "has evicted keys", 1)
	expectLog(evictionLogInterval, "has evicted keys", 2)
	expectLog(evictionLogInterval, "has evicted keys", 2)

	requireNoError(t, client.ConfigResetStat(ctx).Err()) // as after a restart
	expectLog(evictionLogInterval, "has evicted keys", 2)
	flood()
	expectLog(0, "has evicted keys", 3)

	requireNoError(t, client.Do(ctx, "acl", "setuser", "default", "-info").Err())
	expectLog(0, "add +info", 1)
	expectLog(evictionLogInterval, "add +info", 1)
}
