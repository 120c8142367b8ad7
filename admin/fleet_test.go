package admin_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

type status struct {
	Instance, InstanceID, Scope, FleetError string
	Traffic                                 traffic
	Instances                               []struct {
		ID, Name, State   string
		Admitted, Refused int
	}
}

func sum(counts []int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}

// waitForStatus polls the status endpoint with query until isExpected accepts the reply.
func waitForStatus(t *testing.T, handler http.Handler, query string, isExpected func(status) bool) status {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(100 * time.Millisecond) {
		s := decodeJSON[status](t, serveRequest(handler, newRequest("/api/status?"+query, "")).Body.String())
		if isExpected(s) {
			return s
		}
		if time.Now().After(deadline) {
			t.Fatalf("timeout; the last status for %q was %+v", query, s)
		}
	}
}

func hasTotals(admitted, refused int) func(status) bool {
	return func(s status) bool {
		return s.Scope == "fleet" && sum(s.Traffic.Requests.Admitted) == admitted && sum(s.Traffic.Requests.Refused) == refused
	}
}

func TestFleet_TotalsEqualRequestsBehindLoadBalancer(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	policy := ratelimit.Policy{Name: "public", Limit: algorithms.SlidingLog(40, time.Hour)}
	var instances []*fixture
	var upstreams []*url.URL
	for i := range 3 {
		f := newFixture(t, server.Client(), admin.Options{InstanceName: fmt.Sprint("web-", i)})
		mux := http.NewServeMux()
		mux.Handle("/api/", f)
		mux.Handle("/", f.limiter.Enforce(policy)(http.NotFoundHandler()))
		upstream := httptest.NewServer(mux)
		t.Cleanup(upstream.Close)
		upstreamURL, _ := url.Parse(upstream.URL)
		instances, upstreams = append(instances, f), append(upstreams, upstreamURL)
	}
	var requestCount atomic.Int32
	balancer := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(upstreams[requestCount.Add(1)%3]) }}
	for range 99 {
		serveRequest(balancer, newRequest("/", ""))
	}

	for _, span := range []string{"2m", "15m", "2h"} {
		for i := range instances {
			s := waitForStatus(t, balancer, "span="+span, func(s status) bool { return s.Instance == fmt.Sprint("web-", i) && hasTotals(40, 59)(s) })
			expectPrinted(t, "most refused", s.Traffic.MostRefused, "[{ip:127.0.0.1 public over-limit 59}]")
			expectPrinted(t, "policy totals", []int{sum(s.Traffic.Policies[0].Admitted), sum(s.Traffic.Policies[0].Refused)}, "[40 59]")
			expectPrinted(t, "latency count", sum(s.Traffic.Latency.Counts), "99")
			expectPrinted(t, "instance count", len(s.Instances), "3")
		}
	}
	for i, row := range waitForStatus(t, balancer, "", hasTotals(40, 59)).Instances {
		s := waitForStatus(t, balancer, "instance="+row.ID, func(s status) bool { return s.Scope == row.ID })
		if total := sum(s.Traffic.Requests.Admitted) + sum(s.Traffic.Requests.Refused); total != 33 || row.Admitted+row.Refused != 33 || row.Name != fmt.Sprint("web-", i) {
			t.Errorf("instance %+v has %d requests, expected 33", row, total)
		}
	}

	// The requests just before a shutdown stay in the totals.
	instances[0].countAdmitted(api, bob, 3)
	instances[0].Close()
	s := waitForStatus(t, instances[1], "", hasTotals(42, 60))
	expectPrinted(t, "the last instance", []string{s.Instances[2].Name, s.Instances[2].State}, "[web-0 stopped]")
}

func TestFleet_FallsBackToThisInstanceAndRecovers(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	f := newFixtureWithTimeout(t, server.Client(), admin.Options{}, 200*time.Millisecond)
	if err := server.Freeze(); err != nil {
		t.Skip(err)
	}
	f.countAdmitted(api, bob, 3)   // 2 admitted and one 429, under FailLocal
	f.countAdmitted(login, bob, 4) // 503, under FailClosed
	s := waitForStatus(t, f, "", func(s status) bool { return s.FleetError != "" && sum(s.Traffic.Requests.Refused) == 5 })
	if s.Scope != s.InstanceID {
		t.Errorf("the scope is %q, expected this instance, %q", s.Scope, s.InstanceID)
	}
	counts := decodeJSON[struct {
		Traffic struct{ Requests struct{ Unavailable []int } }
	}](t, f.call("status?instance=self", ""))
	expectPrinted(t, "the count of 503s", sum(counts.Traffic.Requests.Unavailable), "4")
	if err := server.Thaw(); err != nil {
		t.Fatal(err)
	}
	waitForStatus(t, f, "", hasTotals(2, 5))
}

func TestFleet_UsesRedisClockAndSkipsCorruptReports(t *testing.T) {
	t.Parallel()
	server := miniredis.RunT(t)
	redisTime := time.Now().Add(-3 * time.Hour)
	server.SetTime(redisTime)
	const index = "rl:{#fleet}"
	server.HSet(index, "expired", fmt.Sprint(redisTime.Add(-121*time.Minute).Unix()), "bad-time", "x")
	for id, report := range map[string]string{
		"bad-json":     "{",
		"short-series": fmt.Sprintf(`{"traffic": {"end": %q, "seconds": [1, 1], "withoutRedis": [0, 0]}}`, redisTime.Format(time.RFC3339)),
		"crashed": fmt.Sprintf(`{"name": "crashed", "traffic": {"end": %q, "seconds": [1], "withoutRedis": [0], "requests": {"admitted": [7], "refused": [0], "unavailable": [0]}}}`,
			redisTime.Add(-30*time.Second).Format(time.RFC3339)),
	} {
		server.HSet(index, id, fmt.Sprint(redisTime.Unix()))
		_ = server.Set(index+id+":2m", report)
	}
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { client.Close() })
	f := newFixture(t, client, admin.Options{})
	f.countAdmitted(api, bob, 3)

	s := waitForStatus(t, f, "", hasTotals(9, 1))
	if len(s.Instances) != 2 || s.Instances[0].State != "running" || s.Instances[1].State != "unresponsive" {
		t.Errorf("got instances %+v", s.Instances)
	}
	if ids, _ := server.HKeys(index); slices.Contains(ids, "expired") || slices.Contains(ids, "bad-time") {
		t.Errorf("the index was not pruned: %q", ids)
	}
}

// A commandCounter is a go-redis hook that counts the commands in pipelines, by name.
type commandCounter struct {
	mu            sync.Mutex
	counts        map[string]int
	pipelineCount int
}

func (*commandCounter) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*commandCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }
func (c *commandCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if strings.Contains(cmds[0].String(), "{#fleet}") {
			c.mu.Lock()
			c.pipelineCount++
			for _, cmd := range cmds {
				c.counts[cmd.Name()]++
			}
			c.mu.Unlock()
		}
		return next(ctx, cmds)
	}
}

func TestFleet_PublishesFiveCommandsToBoundedExpiringKeys(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client, counter := server.Client(), &commandCounter{counts: map[string]int{}}
	client.AddHook(counter)
	startTime := time.Now()
	f := newFixture(t, client, admin.Options{})
	for i, key := range newUserKeys(300) {
		f.countAdmitted(ratelimit.Policy{Name: fmt.Sprint("policy-", i), Limit: refuseAll.Limit}, key, 1)
	}
	f.Close()
	waitForStatus(t, f, "", func(s status) bool { return hasTotals(0, 300)(s) && s.Instances[0].State == "stopped" })

	counter.mu.Lock()
	defer counter.mu.Unlock()
	n := counter.pipelineCount
	if expected := (map[string]int{"set": 3 * n, "hset": n, "pexpire": n}); !maps.Equal(counter.counts, expected) || n > 3+int(time.Since(startTime)/(2*time.Second)) {
		t.Errorf("%d pipelines in %v had the commands %v", n, time.Since(startTime), counter.counts)
	}
	keys := client.Keys(t.Context(), "*fleet*").Val()
	expectPrinted(t, "key count", len(keys), "4")
	for _, key := range keys {
		report := client.Get(t.Context(), key).Val() // "" for the index
		if ttl := client.PTTL(t.Context(), key).Val(); ttl <= 0 || ttl > 2*time.Hour || strings.Count(report, `"policy"`) > 48+50 {
			t.Errorf("%s has a TTL of %v and the value %s", key, ttl, report)
		}
	}
}
