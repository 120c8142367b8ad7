package rules

import (
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

const (
	hashKey     = "rl:{#}roster"
	testTimeout = 20 * time.Second
)

func requireNoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func newUserBan(user int) Rule { return Rule{ID: ID{Ban, keyfuncs.UserKey(strconv.Itoa(user)), ""}} }

// A logBuffer collects the output of a logger.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// A fixture is a Redis with one Set that writes and one that reads. They poll only on request.
type fixture struct {
	t              testing.TB
	client         *redis.Client
	log            *logBuffer
	writer, reader *Set
}

func newFixture(tb testing.TB, client *redis.Client) *fixture {
	f := &fixture{t: tb, client: client, log: new(logBuffer)}
	f.writer, f.reader = f.newSet(), f.newSet()
	return f
}

func (f *fixture) newSet() *Set {
	s := NewInRedis(f.client, hashKey, testTimeout, slog.New(slog.NewTextHandler(f.log, nil)))
	f.t.Cleanup(s.Close)
	return s
}

func runOnEachRedis(t *testing.T, test func(*testing.T, *fixture)) {
	for name, startServer := range map[string]func(*testing.T) string{
		"miniredis": func(t *testing.T) string { return miniredis.RunT(t).Addr() },
		"redis":     func(t *testing.T) string { return redistest.Start(t).Addr },
	} {
		t.Run(name, func(t *testing.T) {
			client := redis.NewClient(&redis.Options{Addr: startServer(t)})
			t.Cleanup(func() { client.Close() })
			test(t, newFixture(t, client))
		})
	}
}

// writeBans applies a to the bans of the users in [first, end).
func (f *fixture) writeBans(a action, first, end int, ttl time.Duration) {
	var operations []operation
	for user := first; user < end; user++ {
		ban := newUserBan(user)
		operations = append(operations, operation{a, ban.encodeField(), ban.encodeBody(), ttl.Milliseconds()})
	}
	requireNoError(f.t, f.writer.hash.write(f.t.Context(), operations))
}

func (f *fixture) poll(sets ...*Set) {
	f.t.Helper()
	for _, s := range sets {
		requireNoError(f.t, s.poller.poll(f.t.Context()))
	}
}

// expectBans polls once with each of sets, and checks that exactly the users in [first, end) are banned.
func (f *fixture) expectBans(first, end int, sets ...*Set) {
	f.t.Helper()
	for i, s := range sets {
		f.poll(s)
		if count := countActive(s, Ban); count != end-first || s.IsEmpty() != (first == end) {
			f.t.Errorf("set %d: %d bans, expected %d", i, count, end-first)
		}
		for user := first; user < end; user++ {
			if s.Find(Query{Policy: "any", Key: newUserBan(user).Key}).Ban == nil {
				f.t.Fatalf("set %d: user %d is not banned", i, user)
			}
		}
	}
}

func (f *fixture) flushRedis() { requireNoError(f.t, f.client.FlushAll(f.t.Context()).Err()) }

func countActive(s *Set, kind Kind) int {
	return s.listCached(ListOptions{Kinds: []Kind{kind}, Size: 1}).Total
}

func waitUntil(tb testing.TB, description string, condition func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("timeout while waiting until %s", description)
		}
	}
}
