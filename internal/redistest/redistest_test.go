package redistest_test

import (
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRestart_KeepsPortAndLosesData(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := server.Client()
	requireNoError(t, client.Set(t.Context(), "k", 1, 0).Err())
	requireNoError(t, server.Restart())
	if err := client.Get(t.Context(), "k").Err(); !errors.Is(err, redis.Nil) {
		t.Fatalf("GET after a restart: %v, expected no such key", err)
	}
}

func TestFreeze_SilencesServerUntilThaw(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	err := server.Freeze()
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	requireNoError(t, err)
	shortTimeout := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: 100 * time.Millisecond, MaxRetries: -1})
	defer shortTimeout.Close()
	if shortTimeout.Ping(t.Context()).Err() == nil {
		t.Fatal("a frozen server answered")
	}
	requireNoError(t, server.Thaw())
	requireNoError(t, server.Client().Ping(t.Context()).Err())
}

func TestLaunch_ErrorNamesBadArgument(t *testing.T) {
	t.Parallel()
	redistest.Start(t) // skips without Redis
	if _, err := redistest.Launch("--no-such-setting", "1"); err == nil || !strings.Contains(err.Error(), "no-such-setting") {
		t.Fatalf("got %v, expected the server's error message", err)
	}
}

func TestLaunch_OnlyDefaultBinaryMayBeMissing(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv("RATELIMIT_REDIS_SERVER", "")
	if _, err := redistest.Launch(); !errors.Is(err, redistest.ErrNotInstalled) {
		t.Errorf("with no binary: %v", err)
	}
	t.Setenv("RATELIMIT_REDIS_SERVER", filepath.Join(t.TempDir(), "missing"))
	if _, err := redistest.Launch(); err == nil || errors.Is(err, redistest.ErrNotInstalled) {
		t.Errorf("with a mistyped binary: %v, expected an error that skips no test", err)
	}
}

func TestCluster_DistributesKeys(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 1)
	client := cluster.Client()
	for i := range 30 {
		requireNoError(t, client.Set(t.Context(), strconv.Itoa(i), 1, 0).Err())
	}
	for _, master := range cluster.Servers[:3] {
		if master.Client().DBSize(t.Context()).Val() == 0 {
			t.Errorf("%s has no key", master.Addr)
		}
	}
}

func TestSentinel_PromotesReplica(t *testing.T) {
	t.Parallel()
	sentinel := redistest.StartSentinel(t)
	client := sentinel.Client()
	requireNoError(t, client.Set(t.Context(), "before", 1, 0).Err())
	sentinel.Master.Kill()
	for deadline := time.Now().Add(time.Minute); client.Set(t.Context(), "after", 1, 0).Err() != nil; {
		if time.Now().After(deadline) {
			t.Fatal("no failover")
		}
		time.Sleep(100 * time.Millisecond)
	}
	requireNoError(t, sentinel.Replica.Client().Get(t.Context(), "after").Err())
}
