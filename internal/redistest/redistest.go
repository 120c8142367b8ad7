// Package redistest starts real Redis servers on free loopback ports, for tests and benchmarks.
//
// The Launch functions return errors, and leave Close to the caller. The Start functions wrap them for tests.
//
// The program is redis-server on the PATH, or the one that RATELIMIT_REDIS_SERVER names. Without one a test
// is skipped, unless RATELIMIT_REQUIRE_REDIS=1 makes that a failure.
package redistest

import (
	"errors"
	"os"
	"testing"
)

// Start runs a server until the test ends. The extra arguments go to redis-server, as in "--maxmemory", "2mb".
func Start(tb testing.TB, extraArgs ...string) *Server {
	tb.Helper()
	server, err := Launch(extraArgs...)
	closeWithTest(tb, server, err)
	return server
}

// StartCluster runs a Redis Cluster until the test ends.
func StartCluster(tb testing.TB, masters, replicasEach int) *Cluster {
	tb.Helper()
	cluster, err := LaunchCluster(masters, replicasEach)
	closeWithTest(tb, cluster, err)
	return cluster
}

// StartSentinel runs a master, its replica and a sentinel until the test ends.
func StartSentinel(tb testing.TB) *Sentinel {
	tb.Helper()
	sentinel, err := LaunchSentinel()
	closeWithTest(tb, sentinel, err)
	return sentinel
}

func closeWithTest(tb testing.TB, launched interface{ Close() }, err error) {
	tb.Helper()
	if errors.Is(err, ErrNotInstalled) && os.Getenv("RATELIMIT_REQUIRE_REDIS") != "1" {
		tb.Skipf("this test needs a real Redis: %v", err)
	}
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(launched.Close)
}
