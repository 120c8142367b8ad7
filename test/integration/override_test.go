package integration_test

import (
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func newHourlyLimit(n int) algorithms.Limit { return algorithms.FixedWindow(n, time.Hour) }

func newPlanPolicy() ratelimit.Policy {
	return ratelimit.Policy{Name: "api", Limit: newHourlyLimit(1e6), Tiers: map[string]algorithms.Limit{"pro": newHourlyLimit(2e6)}}
}

// getTimeInOneHour returns a value for Until, which is on the caller's clock.
func (pair *instancePair) getTimeInOneHour() time.Time {
	if pair.Client == nil {
		return pair.Now().Add(time.Hour)
	}
	return time.Now().Add(time.Hour)
}

func (pair *instancePair) setOverride(o ratelimit.Override) {
	pair.t.Helper()
	pair.requireNoError(pair.a.SetOverride(pair.t.Context(), o))
}

func (pair *instancePair) expectLimit(l *ratelimit.Limiter, p ratelimit.Policy, key keyfuncs.Key, expected int) {
	pair.t.Helper()
	if actual := pair.allow(l, p, key).Limit; actual != expected {
		pair.t.Errorf("%v under %s: Limit = %d, expected %d", key, p.Name, actual, expected)
	}
}

// waitForLimit waits until the second instance applies the expected limit to key.
func (pair *instancePair) waitForLimit(key keyfuncs.Key, expected int) {
	pair.t.Helper()
	rltest.WaitUntil(pair.t, "the limit is "+strconv.Itoa(expected), func() bool { return pair.allow(pair.b, newPlanPolicy(), key).Limit == expected })
}

var overrideScenarios = []scenario{
	{"applies locally at once, on others after a poll, and on a new instance from the first request", func(t *testing.T, pair *instancePair) {
		pair.expectLimit(pair.b, newPlanPolicy(), rltest.UserKey, 1e6)
		pair.setOverride(ratelimit.Override{Policy: "api", Key: rltest.UserKey, Limit: newHourlyLimit(7)})
		pair.expectLimit(pair.a, newPlanPolicy(), rltest.UserKey, 7)
		pair.expectLimit(pair.a, newPlanPolicy(), rltest.PeerKey, 1e6)
		pair.expectLimit(pair.newInstance(), newPlanPolicy(), rltest.UserKey, 7)
		pair.waitForLimit(rltest.UserKey, 7)
		pair.requireNoError(pair.a.RemoveOverride(t.Context(), "api", rltest.UserKey))
		pair.expectLimit(pair.a, newPlanPolicy(), rltest.UserKey, 1e6)
		pair.expectLimit(pair.newInstance(), newPlanPolicy(), rltest.UserKey, 1e6)
	}},
	{"usage carries over", func(t *testing.T, pair *instancePair) {
		p := ratelimit.Policy{Name: "api", Limit: newHourlyLimit(2)}
		h := pair.a.Enforce(p)(rltest.RespondWith(200))
		rltest.Request{}.ExpectStatuses(t, h, 200, 200, 429)
		pair.setOverride(ratelimit.Override{Policy: "api", Key: rltest.PeerKey, Limit: newHourlyLimit(3)})
		rltest.Request{}.ExpectStatuses(t, h, 200, 429)
		pair.setOverride(ratelimit.Override{Policy: "api", Key: rltest.PeerKey, Limit: algorithms.Unlimited()})
		rltest.ExpectResponse(t, rltest.Request{}.Send(h), 200, rltest.HeaderLimit, "")
		pair.setOverride(ratelimit.Override{Policy: "api", Key: rltest.PeerKey, Limit: newHourlyLimit(0)})
		rltest.ExpectResponse(t, rltest.Request{}.Send(h), 429, "Retry-After", "")
	}},
	{"concurrent requests use the override", func(t *testing.T, pair *instancePair) {
		pair.setOverride(ratelimit.Override{AllPolicies: true, Key: rltest.UserKey, Limit: algorithms.SlidingLog(9, time.Hour)})
		if admitted := rltest.ReserveConcurrently(t, []*ratelimit.Limiter{pair.a, pair.newInstance()}, 50, ratelimit.Claim{Policy: newPlanPolicy(), Key: rltest.UserKey}); admitted != 9 {
			t.Errorf("%d admitted", admitted)
		}
	}},
	{"precedence is the named policy, then the whole key, then a key part", func(_ *testing.T, pair *instancePair) {
		join, other := keyfuncs.JoinKeys(rltest.UserKey, keyfuncs.RouteKey("GET", "/items/{id}")), newPlanPolicy()
		other.Name = "other"
		for n, o := range []ratelimit.Override{{Key: rltest.UserKey, AllPolicies: true}, {Key: join, AllPolicies: true}, {Key: rltest.UserKey, Policy: "api"}, {Key: join, Policy: "api"}} {
			o.Limit = newHourlyLimit(100 + n)
			pair.setOverride(o)
			pair.expectLimit(pair.a, newPlanPolicy(), join, 100+n)
		}
		pair.expectLimit(pair.newInstance(), other, join, 101)
		pair.expectLimit(pair.newInstance(), other, keyfuncs.JoinKeys(rltest.PeerKey, rltest.UserKey), 100)
	}},
	{"an IP override applies under any key only if it names the policy", func(t *testing.T, pair *instancePair) {
		named, other := rltest.NewMinutePolicy("named", 1, rltest.KeyByUserHeader), rltest.NewMinutePolicy("other", 1, rltest.KeyByUserHeader)
		pair.setOverride(ratelimit.Override{Policy: "named", Key: rltest.PeerKey, Limit: algorithms.Unlimited()})
		pair.setOverride(ratelimit.Override{AllPolicies: true, Key: rltest.PeerKey, Limit: algorithms.Unlimited()})
		l := pair.newInstance()
		rltest.GetWithHeader("User", "ann").ExpectStatuses(t, l.Enforce(named)(rltest.EchoBody), 200, 200, 200)
		rltest.GetFromPeer("192.0.2.2:1", "User", "ann").ExpectStatuses(t, l.Enforce(named)(rltest.EchoBody), 200, 429)
		rltest.GetWithHeader("User", "ann").ExpectStatuses(t, l.Enforce(other)(rltest.EchoBody), 200, 429)
	}},
	{"an override changes the refill rate of an empty bucket immediately", func(t *testing.T, pair *instancePair) {
		const refillTime = 51 * time.Hour / 1000 // from 100 used to 49 used
		p := ratelimit.Policy{Name: "api", Limit: algorithms.TokenBucket(100, time.Hour)}
		pair.reserve(pair.a, p, 100)
		pair.setOverride(ratelimit.Override{Policy: "api", Key: rltest.PeerKey, Limit: algorithms.TokenBucket(1000, time.Hour).WithBurst(50)})
		expectRefusal(t, pair.allow(pair.newInstance(), p, rltest.PeerKey), ratelimit.OverLimit, refillTime)
		pair.Advance(refillTime)
		if decision := pair.allow(pair.newInstance(), p, rltest.PeerKey); !decision.Allowed {
			t.Errorf("after %v: %+v", refillTime, decision)
		}
	}},
	{"a temporary tier", func(t *testing.T, pair *instancePair) {
		pair.setOverride(ratelimit.Override{Key: rltest.UserKey, Tier: "pro", Until: pair.getTimeInOneHour(), Note: "trial"})
		pair.waitForLimit(rltest.UserKey, 2e6)
		s := pair.getStatus(newPlanPolicy(), rltest.UserKey)
		if o := s.Override; s.EffectiveLimit != newHourlyLimit(2e6) || o == nil || o.Note != "trial" || pair.Now().Add(time.Hour).Sub(o.Until).Abs() > 20*time.Second {
			t.Errorf("inspected: %+v, %+v", s, o)
		}
		pair.Advance(time.Hour + time.Second)
		pair.waitForLimit(rltest.UserKey, 1e6)
		if list, _, err := pair.b.Overrides(t.Context(), ratelimit.Page{}); len(list) > 0 || err != nil {
			t.Errorf("still listed: %+v, %v", list, err)
		}
		if pair.Client != nil {
			rltest.WaitUntil(pair.t, "the expired override is deleted from Redis", func() bool {
				return !strings.Contains(strings.Join(pair.Client.HKeys(t.Context(), pair.prefix+":{#}roster").Val(), ""), "someone")
			})
		}
	}},
	{"a rate limit does not replace a concurrency limit", func(t *testing.T, pair *instancePair) {
		p := ratelimit.Policy{Name: "concurrency", Limit: algorithms.InFlight(2)}
		pair.setOverride(ratelimit.Override{AllPolicies: true, Key: rltest.PeerKey, Limit: newHourlyLimit(50)})
		pair.setOverride(ratelimit.Override{AllPolicies: true, Key: rltest.UserKey, Limit: algorithms.InFlight(50)})
		pair.expectLimit(pair.a, newPlanPolicy(), rltest.UserKey, 1e6)
		if rate, slots := pair.getStatus(p, rltest.PeerKey), pair.getStatus(p, rltest.UserKey); rate.Limit != 2 || rate.Override != nil || slots.Limit != 50 {
			t.Errorf("rate override: %+v; concurrency override: %+v", rate, slots)
		}
		p.Tiers = map[string]algorithms.Limit{"": algorithms.Unlimited()}
		if rate, slots := pair.getStatus(p, rltest.PeerKey), pair.getStatus(p, rltest.UserKey); rate.Override != nil || slots.Limit != 50 {
			t.Errorf("in an unlimited tier, rate override: %+v; concurrency override: %+v", rate, slots)
		}
	}},
	{"unusual names and every kind of limit round-trip", func(t *testing.T, pair *instancePair) {
		expected := map[keyfuncs.Key]ratelimit.Override{}
		for id, limit := range map[string]algorithms.Limit{
			"#": algorithms.Monthly(5, "Asia/Kolkata"), "a\tb\to": algorithms.TokenBucket(5, time.Second).WithBurst(9),
			"x + ip:1.2.3.4": algorithms.LeakyBucket(5, time.Second).WithQueue(0), "\xff}{": algorithms.Unlimited(),
			strings.Repeat("long", 99): algorithms.InFlight(3).WithLease(time.Minute),
		} {
			o := ratelimit.Override{Policy: "pol:icy é", Key: keyfuncs.UserKey(id), Limit: limit, Note: `"a": <b> é`}
			pair.setOverride(o)
			expected[o.Key] = o
		}
		list, _, err := pair.newInstance().Overrides(t.Context(), ratelimit.Page{})
		if pair.requireNoError(err); len(list) != len(expected) {
			t.Errorf("%d are listed, expected %d", len(list), len(expected))
		}
		for _, actual := range list {
			if actual != expected[actual.Key] {
				t.Errorf("got %+v, expected %+v", actual, expected[actual.Key])
			}
		}
	}},
}

func TestSetOverride_InvalidArguments(t *testing.T) {
	l := rltest.NewLimiter(t, nil, nil)
	for expected, o := range map[string]ratelimit.Override{
		"either Limit or Tier": {Key: rltest.UserKey},
		"set either":           {Key: rltest.UserKey, Limit: newHourlyLimit(1), Tier: "pro"},
		"Limit:":               {Policy: "api", Key: rltest.UserKey, Limit: newHourlyLimit(-1)},
		"Tier:":                {Key: rltest.UserKey, Tier: "a\tb"},
		"AllPolicies":          {Key: rltest.UserKey, Limit: newHourlyLimit(1)},
		"Key:":                 {Tier: "pro"},
		"Policy:":              {Key: rltest.UserKey, Tier: "pro", Policy: "a\tb"},
		"has passed":           {Key: rltest.UserKey, Tier: "pro", Until: time.Now().Add(-time.Second)},
		"one line":             {Key: rltest.UserKey, Tier: "pro", Note: "a\nb"},
		"500 bytes":            {Key: rltest.UserKey, Tier: "pro", Note: strings.Repeat("a", 501)},
	} {
		rltest.ExpectErrorContaining(t, l.SetOverride(t.Context(), o), expected)
	}
}

func TestRules_StayActiveDuringOutage(t *testing.T) {
	runWithOutage(t, func(t *testing.T, pair *instancePair, down *atomic.Bool) {
		ctx, open := t.Context(), newPlanPolicy()
		open.OnFailure = ratelimit.FailOpen
		pair.requireNoError(pair.a.Ban(ctx, ratelimit.Ban{Key: rltest.PeerKey}))
		pair.setOverride(ratelimit.Override{AllPolicies: true, Key: rltest.UserKey, Limit: newHourlyLimit(7)})
		_, _, err := pair.b.Bans(ctx, ratelimit.Page{}) // loads the rules
		pair.requireNoError(err)
		pair.waitForLimit(rltest.UserKey, 7)

		down.Store(true)
		list, _, listing := pair.b.Overrides(ctx, ratelimit.Page{})
		_, inspecting := pair.b.Inspect(ctx, ratelimit.Claim{Policy: open, Key: rltest.UserKey})
		for i, err := range []error{
			listing, inspecting, pair.b.Reset(ctx, open, rltest.UserKey), pair.b.Unban(ctx, "", rltest.PeerKey), pair.b.RemoveOverride(ctx, "", rltest.UserKey),
			pair.b.Ban(ctx, ratelimit.Ban{Key: rltest.UserKey}), pair.b.SetOverride(ctx, ratelimit.Override{Key: rltest.UserKey, Tier: "pro"}),
		} {
			if !errors.Is(err, ratelimit.ErrUnavailable) {
				t.Errorf("call %d: %v", i, err)
			}
		}
		if len(list) != 1 {
			t.Errorf("the cached list: %+v", list)
		}
		pair.expectLimit(pair.b, newPlanPolicy(), rltest.UserKey, 7)
		expectRefusal(t, pair.allow(pair.b, open, rltest.PeerKey), ratelimit.Banned, 0)

		late := pair.newInstance()
		pair.expectLimit(late, newPlanPolicy(), rltest.UserKey, 1e6)
		down.Store(false)
		rltest.WaitUntil(pair.t, "an instance that started during the outage loads the rules", func() bool { return pair.allow(late, newPlanPolicy(), rltest.UserKey).Limit == 7 })
	})
}
