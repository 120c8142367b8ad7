package faults

import (
	"context"
	"log/slog"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

const (
	defaultTimeout = 250 * time.Millisecond
	// longTimeout is the timeout where no request may fail, however loaded the machine is.
	longTimeout = 20 * time.Second
	// year is a window in which no unit expires during a test.
	year = 366 * 24 * time.Hour
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis prints each failed dial
	os.Exit(m.Run())
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runCommand runs a command that must succeed.
func runCommand(t testing.TB, client redis.UniversalClient, command ...any) {
	t.Helper()
	requireNoError(t, client.Do(context.Background(), command...).Err())
}

func closeOnCleanup[C redis.UniversalClient](t testing.TB, client C) C {
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func newLimiter(t testing.TB, client redis.UniversalClient, timeout time.Duration) *ratelimit.Limiter {
	l := ratelimit.New(client, &ratelimit.Options{Timeout: timeout, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func newUserKey(n int) keyfuncs.Key { return keyfuncs.UserKey(strconv.Itoa(n)) }

// getUsed reads a client's usage of a policy from Redis.
func getUsed(t testing.TB, l *ratelimit.Limiter, p ratelimit.Policy, key keyfuncs.Key) int {
	t.Helper()
	status, err := l.Inspect(context.Background(), ratelimit.Claim{Policy: p, Key: key})
	requireNoError(t, err)
	return status.Used
}

// runConcurrently calls work with each index below count, from goroutineCount goroutines.
func runConcurrently(goroutineCount, count int, work func(int)) {
	var next atomic.Int64
	var running sync.WaitGroup
	for range goroutineCount {
		running.Go(func() {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				work(i)
			}
		})
	}
	running.Wait()
}

func waitUntil(t testing.TB, description string, isSatisfied func() bool) {
	t.Helper()
	for deadline := time.Now().Add(longTimeout); !isSatisfied(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timeout after %v waiting until %s", longTimeout, description)
		}
	}
}
