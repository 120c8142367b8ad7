package metrics_test

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/config"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/stats"
	"github.com/ratelimit/ratelimit/keyfuncs"
	"github.com/ratelimit/ratelimit/metrics"
)

var bob = keyfuncs.UserKey("bob")

func newHourlyPolicy(name string, n int) ratelimit.Policy {
	return ratelimit.Policy{Name: name, Limit: algorithms.SlidingLog(n, time.Hour)}
}

// newCollector returns a limiter, in memory if client is nil, and its collector.
func newCollector(t *testing.T, client redis.UniversalClient, opts *metrics.Options) (*ratelimit.Limiter, *metrics.Collector) {
	options := &ratelimit.Options{Timeout: 10 * time.Second, Logger: slog.New(slog.DiscardHandler)}
	var l *ratelimit.Limiter
	if client == nil {
		l = ratelimit.NewInMemory(options)
	} else {
		l = ratelimit.New(client, options)
	}
	t.Cleanup(func() { l.Close() })
	return l, metrics.New(l, opts)
}

func scrape(t *testing.T, c *metrics.Collector) string {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	w := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	if w.Code != http.StatusOK {
		t.Fatalf("the scrape got %d: %s", w.Code, w.Body)
	}
	return w.Body.String()
}

func expectSamples(t *testing.T, scraped string, samples ...string) {
	t.Helper()
	for _, sample := range samples {
		if !strings.Contains(scraped, "\nratelimit_"+sample+"\n") {
			t.Fatalf("no sample ratelimit_%s in:\n%s", sample, scraped)
		}
	}
}

func formatDecisions(policy, outcome string, shadow bool, source string, n int) string {
	return fmt.Sprintf(`decisions_total{outcome=%q,policy=%q,shadow="%t",source=%q} %d`, outcome, policy, shadow, source, n)
}

func TestCollect_OutcomePerPolicyAndRequestOnce(t *testing.T) {
	l, c := newCollector(t, nil, nil)
	trial := newHourlyPolicy("trial", 1)
	trial.Shadow = true
	for range 5 {
		claims := []ratelimit.Claim{{Policy: newHourlyPolicy("strict", 2), Key: bob, Tier: "gold"}, {Policy: newHourlyPolicy("lenient", 9), Key: bob}, {Policy: trial, Key: bob}}
		if _, err := l.Check(t.Context(), claims...); err != nil {
			t.Fatal(err)
		}
	}
	scraped := scrape(t, c)
	expectSamples(t, scraped,
		`requests_total{outcome="admitted"} 2`, `requests_total{outcome="refused"} 3`, `decision_duration_seconds_count 5`,
		formatDecisions("strict", "admitted", false, "memory", 2), formatDecisions("strict", "over-limit", false, "memory", 3),
		formatDecisions("lenient", "admitted", false, "memory", 2), formatDecisions("lenient", "refused-by-other", false, "memory", 3),
		formatDecisions("lenient", "over-limit", false, "memory", 0),
		formatDecisions("trial", "admitted", true, "memory", 1), formatDecisions("trial", "over-limit", true, "memory", 4))
	for _, absent := range []string{"bob", "gold", "ratelimit_redis", "ratelimit_policy_file"} {
		if strings.Contains(scraped, absent) {
			t.Errorf("the metrics mention %q", absent)
		}
	}
}

func TestCollect_EachReasonIsAnOutcome(t *testing.T) {
	l, c := newCollector(t, nil, nil)
	shed := newHourlyPolicy("overloaded", 0)
	shed.Shed = true
	if err := l.Ban(t.Context(), ratelimit.Ban{Policy: "banned", Key: keyfuncs.GlobalKey()}); err != nil {
		t.Fatal(err)
	}
	for _, p := range []ratelimit.Policy{newHourlyPolicy("never-fits", 0), newHourlyPolicy("banned", 1), shed, {Name: "busy", Limit: algorithms.InFlight(1)}} {
		p.Key = keyfuncs.Global()
		var handler http.Handler
		request := func(http.ResponseWriter, *http.Request) {
			handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
		}
		handler = l.Enforce(p)(http.HandlerFunc(request)) // an admitted request makes another
		request(nil, nil)
		expectSamples(t, scrape(t, c), formatDecisions(p.Name, p.Name, false, "memory", 1))
	}
}

func TestCollect_ConcurrentDecisions(t *testing.T) {
	l, c := newCollector(t, nil, nil)
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			for i := range 500 {
				_, _ = l.Allow(t.Context(), newHourlyPolicy(fmt.Sprint("p", i%50), 100), bob)
			}
		})
	}
	scrape(t, c)
	callers.Wait()
	expectSamples(t, scrape(t, c), `requests_total{outcome="admitted"} 5000`, `requests_total{outcome="refused"} 3000`,
		formatDecisions("p7", "admitted", false, "memory", 100), formatDecisions("p7", "over-limit", false, "memory", 60))
}

func TestCollect_BoundsPolicyNames(t *testing.T) {
	l, c := newCollector(t, nil, nil)
	for i := range stats.MaxPolicies + 7 {
		_, _ = l.Allow(t.Context(), newHourlyPolicy(fmt.Sprint("p", i), 0), bob)
	}
	expectSamples(t, scrape(t, c), formatDecisions("(others)", "never-fits", false, "memory", 7))
}

func TestCollect_RedisMetrics(t *testing.T) {
	server := redistest.Start(t, "--maxmemory", "500000000")
	l, c := newCollector(t, server.Client(), nil)
	if _, err := l.Check(t.Context(), ratelimit.Claim{Policy: newHourlyPolicy("a", 1), Key: bob}, ratelimit.Claim{Policy: newHourlyPolicy("b", 1), Key: bob}); err != nil {
		t.Fatal(err)
	}
	l.Close() // observers may be notified of a call after its callers have returned
	node := fmt.Sprintf("{node=%q}", server.Addr)
	expectSamples(t, scrape(t, c), formatDecisions("a", "admitted", false, "redis", 1),
		"redis_up"+node+" 1", "breaker_open"+node+" 0", "redis_memory_max_bytes"+node+" 5e+08", "redis_call_failures_total 0", "redis_evicted_keys_total"+node+" 0",
		`redis_batch_size_bucket{le="1"} 0`, `redis_batch_size_bucket{le="2"} 1`, "redis_batch_size_sum 2", "redis_call_duration_seconds_count 1")
}

func TestCollect_EvictedKeys(t *testing.T) {
	server := redistest.Start(t, "--maxmemory", "3mb", "--maxmemory-policy", "volatile-lru")
	client := server.Client()
	_, c := newCollector(t, client, nil)
	for i := range 60 {
		client.Set(t.Context(), fmt.Sprint(i), strings.Repeat("x", 100_000), time.Hour)
	}
	client.ConfigSet(t.Context(), "maxmemory", "0") // no further evictions
	evictedCount := 60 - client.DBSize(t.Context()).Val()
	if evictedCount == 0 {
		t.Fatal("Redis evicted no key")
	}
	expectSamples(t, scrape(t, c), fmt.Sprintf("redis_evicted_keys_total{node=%q} %d", server.Addr, evictedCount))
}

func TestCollect_Outage(t *testing.T) {
	server := redistest.Start(t)
	l, c := newCollector(t, server.Client(), nil)
	opened := make(chan struct{})
	l.Observe(ratelimit.Observer{Breaker: func(string, bool) { close(opened) }})
	server.Kill()
	closed := newHourlyPolicy("closed", 1)
	closed.OnFailure = ratelimit.FailClosed
	for range 10 {
		_, _ = l.Allow(t.Context(), closed, bob)
	}
	<-opened
	scraped, node := scrape(t, c), fmt.Sprintf("{node=%q}", server.Addr)
	expectSamples(t, scraped, formatDecisions("closed", "unavailable", false, "failure-mode", 10), "redis_up"+node+" 0", "breaker_open"+node+" 1")
	if strings.Contains(scraped, "redis_call_failures_total 0") || strings.Contains(scraped, "memory_used") {
		t.Errorf("expected failed calls and no memory in:\n%s", scraped)
	}
}

func newRegionalLimiter(t *testing.T, regions map[string]redis.UniversalClient) *ratelimit.Limiter {
	l := ratelimit.New(redistest.Start(t).Client(), &ratelimit.Options{
		Regions: regions, MaxKeys: 1000, Timeout: 10 * time.Second, Logger: slog.New(slog.DiscardHandler),
	})
	t.Cleanup(func() { l.Close() })
	return l
}

func TestCollect_Regions(t *testing.T) {
	stopped := redistest.Start(t)
	l := newRegionalLimiter(t, map[string]redis.UniversalClient{"eu": redistest.Start(t).Client(), "asia": stopped.Client()})
	c := metrics.New(l, nil)
	stopped.Kill()
	allowUsers := func(count int) {
		for i := range count {
			_, _ = l.Allow(t.Context(), newHourlyPolicy("api", 5), keyfuncs.UserKey(fmt.Sprint(i)))
		}
	}
	waitForStatuses := func(condition func(asia, eu ratelimit.RegionStatus) bool) {
		t.Helper()
		for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
			if statuses := l.RegionStatuses(); condition(statuses[0], statuses[1]) {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("timeout with the statuses %+v", statuses)
			}
		}
	}

	allowUsers(3)
	waitForStatuses(func(asia, eu ratelimit.RegionStatus) bool { return asia.Err != nil && eu.Backlog == 0 })
	scraped := scrape(t, c)
	expectSamples(t, scraped, `region_up{region="asia"} 0`, `region_backlog{region="asia"} 3`, `region_dropped_total{region="asia"} 0`,
		`region_up{region="eu"} 1`, `region_backlog{region="eu"} 0`, `region_lag_seconds{region="eu"} 0`)
	allowUsers(1500) // more than MaxKeys
	waitForStatuses(func(asia, _ ratelimit.RegionStatus) bool { return asia.Dropped > 0 })
	scraped = scrape(t, c)
	for _, name := range []string{"region_lag_seconds", "region_dropped_total"} {
		if !regexp.MustCompile(name + `\{region="asia"\} [\d.]*[1-9]`).MatchString(scraped) {
			t.Errorf("%s is not positive in:\n%s", name, scraped)
		}
	}
}

func TestCollect_PolicyFileReloads(t *testing.T) {
	status := config.Status{Loaded: time.Unix(1234, 0), Reloads: 3, Failures: 2, Err: errors.New("line 4")}
	_, c := newCollector(t, nil, &metrics.Options{Reloads: func() config.Status { return status }})
	expectSamples(t, scrape(t, c), `policy_file_reloads_total{result="ok"} 3`, `policy_file_reloads_total{result="failed"} 2`,
		"policy_file_valid 0", "policy_file_loaded_timestamp_seconds 1234")
	status.Err = nil
	expectSamples(t, scrape(t, c), "policy_file_valid 1")
}

func TestCollect_PassesPrometheusLint(t *testing.T) {
	if problems, err := testutil.CollectAndLint(newFullCollector(t)); err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, %v", problems, err)
	}
}

func TestRegister_TwoLimiters(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for _, name := range []string{"edge", "jobs"} {
		_, c := newCollector(t, nil, nil)
		prometheus.WrapRegistererWith(prometheus.Labels{"limiter": name}, registry).MustRegister(c)
	}
	if n, err := testutil.GatherAndCount(registry, "ratelimit_requests_total"); n != 4 || err != nil {
		t.Errorf("got %d series and %v, expected 4", n, err)
	}
}

// newFullCollector returns a collector that has a sample of each metric.
func newFullCollector(t *testing.T) *metrics.Collector {
	l := newRegionalLimiter(t, map[string]redis.UniversalClient{"eu": redistest.Start(t).Client()})
	c := metrics.New(l, &metrics.Options{Reloads: func() config.Status { return config.Status{} }})
	_, _ = l.Allow(t.Context(), newHourlyPolicy("p", 1), bob)
	return c
}

// The breaker's metric has its node's name from the limiter, and the others from the scrape.
func TestCollect_NodeNameMatchesObserver(t *testing.T) {
	for topology, client := range map[string]redis.UniversalClient{
		"single":   redistest.Start(t).Client(),
		"sentinel": redistest.StartSentinel(t).Client(),
	} {
		t.Run(topology, func(t *testing.T) {
			l, c := newCollector(t, client, nil)
			nodes := make(chan string, 1)
			l.Observe(ratelimit.Observer{Call: func(call ratelimit.Call) {
				select {
				case nodes <- call.Node:
				default:
				}
			}})
			if _, err := l.Allow(t.Context(), newHourlyPolicy("api", 1), bob); err != nil {
				t.Fatal(err)
			}
			expectSamples(t, scrape(t, c), fmt.Sprintf("breaker_open{node=%q} 0", <-nodes))
		})
	}
}
