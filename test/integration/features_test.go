package integration_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A scenario tests one behavior of a feature with two instances.
type scenario struct {
	name string
	run  func(*testing.T, *instancePair)
}

// TestFeatures runs every scenario on every backend. Each feature's file defines its scenarios.
func TestFeatures(t *testing.T) {
	features := map[string][]scenario{
		"refund": refundScenarios, "settle": settleScenarios, "escalation": escalationScenarios, "override": overrideScenarios,
		"operator": operatorScenarios, "shadow": shadowScenarios, "quota": quotaScenarios, "in-flight": inFlightScenarios,
		"contract": contractScenarios, "usage": usageScenarios, "range": rangeScenarios,
	}
	rltest.ForEachBackend(t, append(rltest.AllBackends, rltest.Ring), func(t *testing.T, shared *rltest.Fixture) {
		t.Parallel()
		scenarioCount := 0
		for feature, scenarios := range features {
			for _, scenario := range scenarios {
				t.Run(feature+"/"+scenario.name, func(t *testing.T) {
					fixture := shared
					if scenarioCount++; fixture.Client == nil {
						fixture = rltest.OpenMemory(t)
					}
					fixture.SetTime(fixture.Now().Truncate(24 * time.Hour).Add(24 * time.Hour))
					scenario.run(t, newInstancePair(t, fixture, "scenario"+strconv.Itoa(scenarioCount)))
				})
			}
		}
	})
}

// An instancePair is two limiters with their own key prefix. In memory both are the same limiter.
type instancePair struct {
	*rltest.Fixture
	t      *testing.T
	prefix string
	a, b   *ratelimit.Limiter
}

func newInstancePair(t *testing.T, fixture *rltest.Fixture, prefix string) *instancePair {
	pair := &instancePair{Fixture: fixture, t: t, prefix: prefix}
	pair.a, pair.b = pair.newInstance(), pair.newInstance()
	return pair
}

// newInstance returns a limiter with empty caches.
func (pair *instancePair) newInstance() *ratelimit.Limiter {
	if pair.Client == nil {
		return pair.NewLimiter(nil)
	}
	return rltest.NewLimiter(pair.t, pair.Client, &ratelimit.Options{Prefix: pair.prefix})
}

func (pair *instancePair) pickInstance(i int) *ratelimit.Limiter {
	return []*ratelimit.Limiter{pair.a, pair.b}[i%2]
}

func (pair *instancePair) requireNoError(err error) {
	pair.t.Helper()
	if err != nil {
		pair.t.Fatal(err)
	}
}

func (pair *instancePair) getStatus(p ratelimit.Policy, key keyfuncs.Key) ratelimit.ClientStatus {
	pair.t.Helper()
	l := pair.newInstance()
	if pair.Client != nil {
		defer l.Close()
	}
	s, err := l.Inspect(pair.t.Context(), ratelimit.Claim{Policy: p, Key: key})
	pair.requireNoError(err)
	return s
}

// expectUsed checks the stored usage of rltest.PeerKey.
func (pair *instancePair) expectUsed(p ratelimit.Policy, expected int) {
	pair.t.Helper()
	if actual := pair.getStatus(p, rltest.PeerKey).Used; actual != expected {
		pair.t.Errorf("%s (%v): Used = %d, expected %d", p.Name, p.Limit, actual, expected)
	}
}

func (pair *instancePair) allow(l *ratelimit.Limiter, p ratelimit.Policy, key keyfuncs.Key) ratelimit.Decision {
	pair.t.Helper()
	decision, err := l.Allow(pair.t.Context(), p, key)
	pair.requireNoError(err)
	return decision
}

// reserve reserves cost units for rltest.PeerKey, and releases them when the test ends.
func (pair *instancePair) reserve(l *ratelimit.Limiter, p ratelimit.Policy, cost int) *ratelimit.Reservation {
	pair.t.Helper()
	r, err := l.Reserve(pair.t.Context(), ratelimit.Claim{Policy: p, Key: rltest.PeerKey, Cost: cost})
	pair.requireNoError(err)
	pair.t.Cleanup(r.Release)
	return r
}

// recordEvents returns a function that returns both instances' events for policy so far.
func (pair *instancePair) recordEvents(policy string) func() []ratelimit.Event {
	var mu sync.Mutex
	var events []ratelimit.Event
	for l := range map[*ratelimit.Limiter]bool{pair.a: true, pair.b: true} {
		l.Observe(ratelimit.Observer{Decision: func(_ context.Context, e ratelimit.Event) {
			mu.Lock()
			defer mu.Unlock()
			if e.Policy == policy {
				events = append(events, e)
			}
		}})
	}
	return func() []ratelimit.Event {
		mu.Lock()
		defer mu.Unlock()
		return events
	}
}

// listHourlyPolicies returns one policy for each algorithm that never delays a request.
func listHourlyPolicies(n int) []ratelimit.Policy {
	return []ratelimit.Policy{
		{Name: "fixed", Limit: algorithms.FixedWindow(n, time.Hour)},
		{Name: "log", Limit: algorithms.SlidingLog(n, time.Hour)},
		{Name: "sliding", Limit: algorithms.SlidingWindow(n, time.Hour)},
		{Name: "bucket", Limit: algorithms.TokenBucket(n, time.Hour)},
		{Name: "daily", Limit: algorithms.Daily(n, "")},
	}
}

// An outageHook is a go-redis hook. While it is active, every command fails before it is sent.
type outageHook struct{ active atomic.Bool }

var errOutage = errors.New("injected outage")

func (p *outageHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (p *outageHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if p.active.Load() {
			return errOutage
		}
		return next(ctx, cmd)
	}
}

func (p *outageHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if p.active.Load() {
			return errOutage
		}
		return next(ctx, cmds)
	}
}

// runWithOutage runs test on a single Redis, which is unreachable while down is true.
func runWithOutage(t *testing.T, test func(t *testing.T, pair *instancePair, down *atomic.Bool)) {
	t.Parallel()
	rltest.ForEachBackend(t, []rltest.Backend{rltest.Miniredis, rltest.Redis}, func(t *testing.T, fixture *rltest.Fixture) {
		p := new(outageHook)
		fixture.Client.AddHook(p)
		test(t, newInstancePair(t, fixture, "rl"), &p.active)
	})
}

// waitForRedis waits until the breaker of l is closed.
func (pair *instancePair) waitForRedis(l *ratelimit.Limiter) {
	pair.t.Helper()
	probe := ratelimit.Policy{Name: "probe", Limit: algorithms.FixedWindow(1e9, time.Hour)}
	rltest.WaitUntil(pair.t, "Redis decides", func() bool { return pair.allow(l, probe, rltest.PeerKey).Source == ratelimit.FromRedis })
}
