package integration_test

import (
	"context"
	"errors"
	"math"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

func withCostTen(p ratelimit.Policy) ratelimit.Policy {
	p.Cost = func(*http.Request) (int, error) { return 10, nil }
	return p
}

func newSettlingHandler(t *testing.T, policy string, cost int) http.Handler {
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if err := ratelimit.Settle(r.Context(), policy, cost); err != nil {
			t.Error(err)
		}
	})
}

func newRowsPolicy() ratelimit.Policy {
	return withCostTen(ratelimit.Policy{Name: "rows", Limit: algorithms.TokenBucket(100, time.Hour)})
}

var settleScenarios = []scenario{
	{"the actual cost replaces the estimate", func(t *testing.T, pair *instancePair) {
		for _, p := range listHourlyPolicies(100) {
			used := 0
			for i, cost := range []int{3, 0, 10, 25} {
				rltest.Request{}.ExpectStatuses(t, pair.pickInstance(i).Enforce(withCostTen(p))(newSettlingHandler(t, p.Name, cost)), 200)
				used += cost
			}
			pair.expectUsed(p, used)
		}
	}},
	{"parallel settlements add up", func(t *testing.T, pair *instancePair) {
		for _, p := range listHourlyPolicies(1000) {
			rltest.RunConcurrently(40, func(i int) bool {
				return rltest.Request{}.Send(pair.pickInstance(i).Enforce(withCostTen(p))(newSettlingHandler(t, p.Name, i%20))).Code == 200
			})
			pair.expectUsed(p, 380)
		}
	}},
	{"only the named policy changes", func(t *testing.T, pair *instancePair) {
		outer, sibling := withCostTen(rltest.NewMinutePolicy("outer", 100, nil)), withCostTen(rltest.NewMinutePolicy("sibling", 100, nil))
		rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(outer)(pair.a.Enforce(sibling, newRowsPolicy())(newSettlingHandler(t, "rows", 1))), 200)
		rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(outer)(pair.a.Enforce(sibling, newRowsPolicy())(newSettlingHandler(t, "outer", 2))), 200)
		pair.expectUsed(outer, 12)
		pair.expectUsed(sibling, 20)
		pair.expectUsed(newRowsPolicy(), 11)
	}},
	{"Settle applies once to each counter of the policy name", func(t *testing.T, pair *instancePair) {
		daily := newRowsPolicy()
		daily.Limit = algorithms.Daily(1000, "")
		hourly := pair.a.Enforce(newRowsPolicy())
		rltest.Request{}.ExpectStatuses(t, hourly(pair.a.Enforce(daily)(hourly(newSettlingHandler(t, "rows", 4)))), 200)
		pair.expectUsed(newRowsPolicy(), 4)
		pair.expectUsed(daily, 4)
	}},
	{"Settle applies once, and takes precedence over RefundIf", func(t *testing.T, pair *instancePair) {
		p := withRefundUnlessUnauthorized(newRowsPolicy())
		rltest.Request{}.Send(pair.a.Enforce(p)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if done := rltest.RunConcurrently(8, func(int) bool { return ratelimit.Settle(r.Context(), "rows", 4) == nil }); done != 1 {
				t.Errorf("%d calls succeeded", done)
			}
			rltest.ExpectErrorContaining(t, ratelimit.Settle(r.Context(), "rows", 0), "already settled")
		})))
		pair.expectUsed(p, 4)
	}},
	{"Settle works after the request, and does not repeat a refund", func(t *testing.T, pair *instancePair) {
		ctx, disconnect := context.WithCancel(t.Context())
		var kept context.Context
		keep := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { kept = r.Context() })
		pair.a.Enforce(newRowsPolicy())(keep).ServeHTTP(httptest.NewRecorder(), rltest.Request{}.Build().WithContext(ctx))
		disconnect()
		pair.requireNoError(ratelimit.Settle(kept, "rows", 40))
		rltest.Request{}.Send(pair.a.Enforce(withRefundUnlessUnauthorized(newRowsPolicy()))(keep))
		pair.requireNoError(ratelimit.Settle(kept, "rows", 0))
		pair.expectUsed(newRowsPolicy(), 40)
	}},
	{"an invalid call returns an error and changes nothing", func(t *testing.T, pair *instancePair) {
		concurrency, skipped := ratelimit.Policy{Name: "concurrency", Limit: algorithms.InFlight(1)}, rltest.NewMinutePolicy("skipped", 1, nil)
		skipped.Skip = func(*http.Request) bool { return true }
		free := ratelimit.Policy{Name: "free", Limit: algorithms.Unlimited()}
		rltest.Request{}.Send(pair.a.Enforce(newRowsPolicy(), concurrency, skipped, free)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			rltest.ExpectErrorContaining(t, ratelimit.Settle(r.Context(), "rows", -1), "negative")
			rltest.ExpectErrorContaining(t, ratelimit.Settle(r.Context(), "skipped", -1), "negative")
			rltest.ExpectErrorContaining(t, ratelimit.Settle(r.Context(), "row", 1), `"row" does not apply`)
			rltest.ExpectErrorContaining(t, ratelimit.Settle(r.Context(), "concurrency", 1), "no cost to settle")
			pair.requireNoError(errors.Join(ratelimit.Settle(r.Context(), "skipped", 5), ratelimit.Settle(r.Context(), "free", 5)))
			pair.requireNoError(ratelimit.Settle(r.Context(), "rows", 2))
		})))
		rltest.ExpectErrorContaining(t, ratelimit.Settle(t.Context(), "rows", 1), "does not apply")
		pair.expectUsed(newRowsPolicy(), 2)
		pair.expectUsed(skipped, 0)
	}},
	{"an overrun lasts until a bucket refills or a window ends", func(t *testing.T, pair *instancePair) {
		waits := map[string]time.Duration{"bucket": 151 * time.Hour / 100, "fixed": time.Hour, "log": time.Hour, "daily": 24 * time.Hour}
		for _, p := range listHourlyPolicies(100) {
			wait, listed := waits[p.Name]
			if !listed {
				continue
			}
			pair.SetTime(pair.Now().Truncate(24 * time.Hour).Add(24 * time.Hour))
			pair.requireNoError(pair.reserve(pair.a, p, 10).Settle(p.Name, 250))
			if actual := pair.allow(pair.b, p, rltest.PeerKey); actual.Allowed || actual.Remaining != 0 || actual.RetryAfter != wait {
				t.Errorf("%v after an overrun: %+v, expected RetryAfter %v", p.Limit, actual, wait)
			}
			if pair.Advance(wait); !pair.allow(pair.newInstance(), p, rltest.PeerKey).Allowed {
				t.Errorf("%v: still refused after %v", p.Limit, wait)
			}
		}
	}},
	{"an overrun after the window's end is charged to the current window", func(_ *testing.T, pair *instancePair) {
		for _, p := range listHourlyPolicies(100) {
			r := pair.reserve(pair.a, p, 10)
			pair.Advance(24 * time.Hour)
			pair.requireNoError(r.Settle(p.Name, 30))
			pair.expectUsed(p, 20)
		}
	}},
	{"the largest cost does not overflow", func(t *testing.T, pair *instancePair) {
		for _, p := range listHourlyPolicies(100) {
			first, second := pair.reserve(pair.a, p, 1), pair.reserve(pair.b, p, 1)
			pair.requireNoError(errors.Join(first.Settle(p.Name, math.MaxInt), second.Settle(p.Name, math.MaxInt)))
			if actual := pair.getStatus(p, rltest.PeerKey); actual.Allowed || actual.RetryAfter <= 0 {
				t.Errorf("%v: %+v", p.Limit, actual)
			}
		}
	}},
	{"a refused reservation has nothing to refund", func(t *testing.T, pair *instancePair) {
		pair.reserve(pair.a, newRowsPolicy(), 95)
		refused := pair.reserve(pair.b, newRowsPolicy(), 10)
		if pair.requireNoError(refused.Settle("rows", 0)); refused.Allowed {
			t.Error("105 of 100 were reserved")
		}
		pair.expectUsed(newRowsPolicy(), 95)
	}},
	{"Settle reaches Redis under Sync", func(_ *testing.T, pair *instancePair) {
		for _, limit := range []algorithms.Limit{algorithms.FixedWindow(10_000, time.Hour), algorithms.TokenBucket(10_000, time.Hour)} {
			p := ratelimit.Policy{Name: "synced", Limit: limit, Sync: time.Millisecond}
			pair.reserve(pair.a, p, 100)
			local := pair.reserve(pair.a, p, 100)
			rltest.WaitUntil(pair.t, "the estimate is flushed", func() bool { return pair.getStatus(p, rltest.PeerKey).Used == 200 })
			pair.requireNoError(local.Settle("synced", 10))
			pair.expectUsed(p, 110)
		}
	}},
}

func TestSettle_FollowsFailureMode(t *testing.T) {
	runWithOutage(t, func(t *testing.T, pair *instancePair, down *atomic.Bool) {
		local, closed := newRowsPolicy(), newRowsPolicy()
		closed.Name, closed.OnFailure = "closed", ratelimit.FailClosed
		first, second := pair.reserve(pair.a, local, 10), pair.reserve(pair.a, closed, 10)
		down.Store(true)
		pair.requireNoError(first.Settle("rows", 150))
		if err := second.Settle("closed", 20); !errors.Is(err, ratelimit.ErrUnavailable) {
			t.Errorf("under FailClosed: %v", err)
		}
		if pair.allow(pair.a, local, rltest.PeerKey).Allowed {
			t.Error("the overrun is not enforced during the outage")
		}
		down.Store(false)
		rltest.WaitUntil(pair.t, "the overrun is flushed", func() bool { return pair.getStatus(local, rltest.PeerKey).Used == 150 })
	})
}
