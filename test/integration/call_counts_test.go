package integration_test

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/racetest"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A scriptCounter counts a client's EVALSHA calls on counters.
type scriptCounter struct{ atomic.Int64 }

func countScriptCalls(client redis.UniversalClient) *scriptCounter {
	counter := new(scriptCounter)
	client.AddHook(counter)
	return counter
}

func (*scriptCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (s *scriptCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		s.count(cmd)
		return next(ctx, cmd)
	}
}

func (s *scriptCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			s.count(cmd)
		}
		return next(ctx, cmds)
	}
}

func (s *scriptCounter) count(cmd redis.Cmder) {
	if cmd.Name() != "evalsha" {
		return
	}
	if key, _ := cmd.Args()[3].(string); !strings.Contains(key, "{#}") { // the hash tag of the rules
		s.Add(1)
	}
}

func mustReserve(tb testing.TB, l *ratelimit.Limiter, claims ...ratelimit.Claim) ratelimit.Decision {
	tb.Helper()
	r, err := l.Reserve(context.Background(), claims...)
	if err != nil {
		tb.Fatal(err)
	}
	return r.Decision
}

func TestReserve_CommandCountPerDecision(t *testing.T) {
	server := redistest.Start(t)
	client := server.Client()
	calls, l := countScriptCalls(client), rltest.NewLimiter(t, client, nil)
	onCounters := regexp.MustCompile(`cmdstat_(?:m?get|set\w*|incr\w*|del|l[a-z]+|rpush|pttl|pexpire\w*):calls=(\d+)`)
	measure := func(name string, maxCount int, claims ...ratelimit.Claim) {
		const decisions = 20
		mustReserve(t, l, claims...)
		calls.Store(0)
		client.ConfigResetStat(t.Context())
		for range decisions {
			mustReserve(t, l, claims...)
		}
		commands, stats := 0, client.Info(t.Context(), "commandstats").Val()
		for _, match := range onCounters.FindAllStringSubmatch(stats, -1) {
			n, _ := strconv.Atoi(match[1])
			commands += n
		}
		if calls.Load() != decisions || commands < decisions || commands > maxCount*decisions {
			t.Errorf("%s: %d decisions took %d calls and %d commands, expected one and %d each\n%s", name, decisions, calls.Load(), commands, maxCount, stats)
		}
	}

	for _, a := range rltest.RateAlgorithms {
		maxCount := 2 // a read and a write
		if a.Name == rltest.SlidingLog.Name {
			maxCount = 4 // also the list's header
		}
		measure(a.Name, maxCount, rltest.NewFailClosedClaim("one", a.NewLimitWithCapacity(100, rltest.MaxWindow)))
	}
	var three []ratelimit.Claim
	for _, id := range []string{"a", "b", "c"} {
		claim := rltest.NewFailClosedClaim(id, algorithms.TokenBucket(100, rltest.MaxWindow))
		claim.Key = keyfuncs.UserKey(id)
		three = append(three, claim)
	}
	measure("three policies", 4, three...)
	three[0].Policy.Ban = algorithms.Escalation{After: 5, Within: time.Minute, For: time.Minute}
	measure("with escalation", 2, three[0])
}

func TestCachedRefusal_BoundsScriptCalls(t *testing.T) {
	const requestCount = 5000
	server := redistest.Start(t)
	for _, a := range rltest.RateAlgorithms {
		client := server.Client()
		calls, l := countScriptCalls(client), rltest.NewLimiter(t, client, nil)
		tight, wide := rltest.NewFailClosedClaim("tight", a.NewLimitWithCapacity(3, rltest.MaxWindow)), rltest.NewFailClosedClaim("wide", a.NewLimitWithCapacity(100, rltest.MaxWindow))
		for range 3 {
			mustReserve(t, l, tight)
		}
		// A policy without cached state may cause a few more calls.
		for extra, claims := range map[int64][]ratelimit.Claim{1: {tight}, 17: {wide, tight}} {
			calls.Store(0)
			startTime := time.Now()
			for range requestCount {
				if d := mustReserve(t, l, claims...); d.Allowed || d.Policy != "tight" || d.RetryAfter <= 0 {
					t.Fatalf("%s: %+v", a.Name, d)
				}
			}
			if maxCount := extra + int64(time.Since(startTime)/(900*time.Millisecond)) + 1; calls.Load() > maxCount {
				t.Errorf("%s, %d policies: %d refusals took %d calls, expected %d at most", a.Name, len(claims), requestCount, calls.Load(), maxCount)
			}
		}
	}
}

func TestCachedRefusal_ExpiresAfterOneSecond(t *testing.T) {
	t.Parallel()
	fixture := rltest.OpenMiniredis(t)
	claim, limiter := rltest.NewFailClosedClaim("p", algorithms.TokenBucket(1, time.Hour)), fixture.NewLimiter(nil)
	mustReserve(t, limiter, claim)
	if err := fixture.NewLimiter(nil).Reset(t.Context(), claim.Policy, claim.Key); err != nil {
		t.Fatal(err)
	}
	for end := time.Now().Add(time.Second); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		if mustReserve(t, limiter, claim).Allowed {
			return
		}
	}
	if d := mustReserve(t, limiter, claim); !d.Allowed {
		t.Errorf("one second after a Reset on another instance, with continuous refusals: %+v", d)
	}
}

func TestCachedRefusal_AdmitsLowerCost(t *testing.T) {
	fixture := rltest.OpenMiniredis(t)
	for _, a := range rltest.RateAlgorithms {
		l, claim := fixture.NewLimiter(nil), rltest.NewFailClosedClaim("p", a.NewLimitWithCapacity(10, time.Hour))
		for _, attempt := range []struct {
			cost    int
			allowed bool
		}{{6, true}, {5, false}, {5, false}, {4, true}, {1, false}} {
			if claim.Cost = attempt.cost; mustReserve(t, l, claim).Allowed != attempt.allowed {
				t.Errorf("%s: expected %+v", a.Name, attempt)
			}
		}
	}
}

func TestAllow_AllocsInProcess(t *testing.T) {
	racetest.SkipIfRacing(t)
	allocations := func(l *ratelimit.Limiter, p ratelimit.Policy) float64 {
		// Until the rules are loaded, each request reads them from Redis, and so allocates.
		_, _, err := l.Bans(t.Context(), ratelimit.Page{})
		requireNoError(t, err)
		return testing.AllocsPerRun(2000, func() { _, _ = l.Allow(context.Background(), p, rltest.UserKey) })
	}
	client := redistest.Start(t).Client()
	for _, a := range rltest.RateAlgorithms {
		generous, exhausted := ratelimit.Policy{Name: "generous", Limit: a.NewLimit(rltest.MaxUnits, rltest.MaxWindow)}, ratelimit.Policy{Name: "spent", Limit: a.NewLimit(1, rltest.MaxWindow)}
		if n := allocations(rltest.NewLimiter(t, nil, nil), generous); n > 0 {
			t.Errorf("%s, in memory: %v allocations", a.Name, n)
		}
		if n := allocations(rltest.NewLimiter(t, client, nil), exhausted); n > 0 {
			t.Errorf("%s, cached refusal: %v allocations", a.Name, n)
		}
		l, claim := rltest.NewLimiter(t, nil, nil), ratelimit.Claim{Policy: exhausted, Key: rltest.UserKey}
		if n := testing.AllocsPerRun(2000, func() { _, _ = l.Reserve(context.Background(), claim) }); n > 0 {
			t.Errorf("%s, refused Reserve: %v allocations", a.Name, n)
		}
	}
}

func TestAllow_AllocsOnRedis(t *testing.T) {
	racetest.SkipIfRacing(t)
	const callers, requestsPerCaller = 256, 40
	l := rltest.NewLimiter(t, redistest.Start(t).Client(), nil)
	keys := make([]keyfuncs.Key, callers)
	for i := range keys {
		keys[i] = keyfuncs.UserKey(strconv.Itoa(i))
	}
	for _, a := range []rltest.RateAlgorithm{rltest.FixedWindow, rltest.SlidingLog, rltest.SlidingWindow, rltest.TokenBucket} {
		policy := rltest.NewFailClosedClaim("p", a.NewLimit(10_000, rltest.MaxWindow)).Policy
		all := testing.AllocsPerRun(1, func() {
			rltest.RunConcurrently(callers, func(i int) bool {
				for range requestsPerCaller {
					if d, err := l.Allow(context.Background(), policy, keys[i]); !d.Allowed {
						t.Error(d, err)
					}
				}
				return true
			})
		})
		if n := all / (callers * requestsPerCaller); n > 3 {
			t.Errorf("%s: %.1f allocations per decision with %d callers, expected at most 3", a.Name, n, callers)
		}
	}
}
