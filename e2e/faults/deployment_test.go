package faults

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// useAllCommands uses each feature that has Redis commands of its own, and expects every call to succeed.
func useAllCommands(t *testing.T, connect func() redis.UniversalClient) {
	l, ctx := newLimiter(t, connect(), longTimeout), t.Context()
	l.Observe(ratelimit.Observer{Call: func(c ratelimit.Call) {
		if c.Err != nil {
			t.Errorf("a call failed: %v", c.Err)
		}
	}})
	for _, limit := range []algorithms.Limit{
		algorithms.FixedWindow(6, year), algorithms.SlidingLog(6, year), algorithms.SlidingWindow(6, year),
		algorithms.TokenBucket(6, year), algorithms.Monthly(6, "UTC"),
	} {
		p := newFailClosedPolicy(limit.String(), limit)
		p.Ban = algorithms.Escalation{After: 2, Within: time.Hour, For: time.Hour}
		for _, cost := range []int{3, 1, 0} {
			reservation, err := l.Reserve(ctx, ratelimit.Claim{Policy: p, Key: sharedKey, Cost: 2})
			requireNoError(t, err)
			requireNoError(t, reservation.Settle(p.Name, cost))
		}
		if actual := getUsed(t, l, p, sharedKey); actual != 4 {
			t.Errorf("%v: used = %d, expected 4", limit, actual)
		}
		for range 3 {
			_, err := l.Check(ctx, ratelimit.Claim{Policy: p, Key: sharedKey, Cost: 6})
			requireNoError(t, err)
		}
		requireNoError(t, l.Reset(ctx, p, sharedKey))
		requireNoError(t, l.Unban(ctx, p.Name, sharedKey))
	}

	// Entries expire from a log that stays in use.
	shortPolicy := newFailClosedPolicy("short", algorithms.SlidingLog(1000, 100*time.Millisecond))
	for range 30 {
		_, err := l.Allow(ctx, shortPolicy, sharedKey)
		requireNoError(t, err)
		time.Sleep(10 * time.Millisecond)
	}

	requireNoError(t, l.SetOverride(ctx, ratelimit.Override{AllPolicies: true, Key: newUserKey(1), Limit: algorithms.Unlimited()}))
	requireNoError(t, l.Ban(ctx, ratelimit.Ban{Key: newUserKey(2)}))
	requireNoError(t, l.RemoveOverride(ctx, "", newUserKey(1)))
	if d, err := newLimiter(t, connect(), longTimeout).Allow(ctx, shortPolicy, newUserKey(2)); d.Reason != ratelimit.Banned {
		t.Errorf("a banned user on a new instance: %+v, %v", d, err)
	}
}

// createDocumentedUser creates the user that docs/failure.md shows.
func createDocumentedUser(t *testing.T, admin *redis.Client, sections ...string) {
	for _, name := range sections {
		_, text, _ := readSection(t, name)
		var command []any
		for word := range strings.FieldsSeq(text) {
			if !strings.HasPrefix(word, "```") && word != `\` && word != "redis-cli" {
				command = append(command, strings.Trim(word, "'"))
			}
		}
		runCommand(t, admin, command...)
	}
}

func checkNothingDenied(t *testing.T, admin *redis.Client) {
	denials, err := admin.ACLLog(t.Context(), 100).Result()
	requireNoError(t, err)
	for _, denial := range denials {
		// go-redis sends these by itself, and ignores their errors.
		if !strings.HasPrefix(denial.Object, "client") {
			t.Errorf("denied: %s %s", denial.Reason, denial.Object)
		}
	}
}

func TestDocumentedACL_SingleNode(t *testing.T) {
	s := redistest.Start(t)
	admin := s.Client()
	createDocumentedUser(t, admin, "acl")
	useAllCommands(t, newConnector(t, redis.Options{Addr: s.Addr, Username: "ratelimit", Password: "PASSWORD"}))
	checkNothingDenied(t, admin)
}

func TestDocumentedACL_Cluster(t *testing.T) {
	c := redistest.StartCluster(t, 3, 0)
	for _, s := range c.Servers {
		createDocumentedUser(t, s.Client(), "acl", "cluster acl")
	}
	connect := func() redis.UniversalClient {
		return closeOnCleanup(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs, Username: "ratelimit", Password: "PASSWORD"}))
	}
	useAllCommands(t, connect)
	checkAllOrNothing(t, connect, 1, 1e9, func(requestCount *atomic.Int64) {
		waitUntil(t, "some requests are refused", func() bool { return requestCount.Load() > 3*userCount })
		migrateSlots(t, c, findKeyOwner(t, c.Servers, "*shared*"))
	})
	for _, s := range c.Servers {
		checkNothingDenied(t, s.Client())
	}
}

// The scripts have branches that useAllCommands does not reach.
func TestDocumentedACL_ListsAllScriptCommands(t *testing.T) {
	_, acl, _ := readSection(t, "acl")
	scripts, err := filepath.Glob("../../lua/*.lua")
	if requireNoError(t, err); len(scripts) == 0 {
		t.Fatal("no scripts")
	}
	for _, path := range scripts {
		source, err := os.ReadFile(path)
		requireNoError(t, err)
		for _, call := range regexp.MustCompile(`call\('(\w+)'`).FindAllStringSubmatch(string(source), -1) {
			if !slices.Contains(strings.Fields(acl), "+"+strings.ToLower(call[1])) {
				t.Errorf("%s calls %s", path, call[1])
			}
		}
	}
}

// startTLS returns the options for a server's TLS port. It uses net/http/httptest's certificate.
func startTLS(t *testing.T, extraArgs ...string) (*redistest.Server, redis.Options) {
	tlsServer := httptest.NewTLSServer(nil)
	tlsServer.Close()
	key, err := x509.MarshalPKCS8PrivateKey(tlsServer.TLS.Certificates[0].PrivateKey)
	requireNoError(t, err)
	file := filepath.Join(t.TempDir(), "redis.pem")
	requireNoError(t, os.WriteFile(file, slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: tlsServer.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	), 0o600))

	addr, err := redistest.FreeAddr()
	requireNoError(t, err)
	_, port, _ := net.SplitHostPort(addr)
	s := redistest.Start(t, append(extraArgs, "--tls-port", port, "--tls-cert-file", file, "--tls-key-file", file, "--tls-auth-clients", "no")...)
	roots := x509.NewCertPool()
	roots.AddCert(tlsServer.Certificate())
	return s, redis.Options{Addr: addr, TLSConfig: &tls.Config{RootCAs: roots}}
}

func TestTLS(t *testing.T) {
	s, options := startTLS(t)
	useAllCommands(t, newConnector(t, options))

	l := newLimiter(t, newConnector(t, options)(), longTimeout)
	for range 2 {
		_, err := l.Allow(t.Context(), newFailClosedPolicy("restart", algorithms.FixedWindow(9, year)), sharedKey)
		requireNoError(t, err)
		requireNoError(t, s.Restart())
		requireNoError(t, s.AwaitLoaded())
		time.Sleep(time.Second) // a recently used TLS connection is not checked before reuse
	}
}

func TestIdleTimeout_LosesNoRequest(t *testing.T) {
	s, tlsOptions := startTLS(t, "--timeout", "1")
	p := newFailClosedPolicy("idle", algorithms.FixedWindow(1e9, year))
	var limiters []*ratelimit.Limiter
	for _, options := range []redis.Options{{Addr: s.Addr}, tlsOptions} {
		options.MinIdleConns = 4
		limiters = append(limiters, newLimiter(t, newConnector(t, options)(), longTimeout))
	}
	sendBurst := func() {
		runConcurrently(200, 2000, func(i int) {
			if _, err := limiters[i%2].Allow(t.Context(), p, sharedKey); err != nil {
				t.Error(err)
			}
		})
	}
	sendBurst()
	admin := s.Client()
	waitUntil(t, "only the polling connections remain", func() bool {
		return strings.Count(admin.ClientList(t.Context()).Val(), "\n") <= len(limiters)+1
	})
	sendBurst()
	if actual := getUsed(t, limiters[0], p, sharedKey); actual != 4000 {
		t.Errorf("used = %d, expected 4000", actual)
	}
}

func TestEviction_CorruptsNoCounter(t *testing.T) {
	s := redistest.Start(t, "--maxmemory", "3mb", "--maxmemory-policy", "allkeys-lru")
	l, admin := newLimiter(t, s.Client(), longTimeout), s.Client()
	newClaim := func(n int) ratelimit.Claim {
		c := newSingleUseClaim(n, ratelimit.FailClosed)
		c.Key = keyfuncs.JoinKeys(c.Key, keyfuncs.UserKey(strings.Repeat("x", 40)))
		return c
	}
	const clientCount = 20_000
	for round := range 2 {
		runConcurrently(32, clientCount/(1+9*round), func(n int) {
			// A counter is either intact or absent.
			if d, err := l.Check(t.Context(), newClaim(n)); !d.Allowed || d.Remaining != singleUseLimit-1 && d.Remaining != singleUseLimit-1-round {
				t.Errorf("decision = %+v, error = %v", d, err)
			}
		})
	}
	if admin.InfoMap(t.Context(), "stats").Item("Stats", "evicted_keys") == "0" {
		t.Error("nothing was evicted")
	}
}
