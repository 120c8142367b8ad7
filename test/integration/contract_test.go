package integration_test

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// newContractPolicy takes each user's limit from contracts. Other users get 2 per hour, or 4 in the tier "pro".
func newContractPolicy(contracts map[string]algorithms.Limit) ratelimit.Policy {
	return ratelimit.Policy{
		Name: "api", Key: rltest.KeyByUserHeader, Limit: newHourlyLimit(2), OnFailure: ratelimit.FailClosed,
		Tier:      func(r *http.Request) (string, error) { return r.Header.Get("Plan"), nil },
		Tiers:     map[string]algorithms.Limit{"pro": newHourlyLimit(4)},
		LimitFunc: func(r *http.Request) (algorithms.Limit, error) { return contracts[r.Header.Get("User")], nil },
	}
}

var contractScenarios = []scenario{
	{"precedence is the override, LimitFunc, the tier, then Limit, and usage carries over", func(t *testing.T, pair *instancePair) {
		contracts := map[string]algorithms.Limit{}
		expectHeaders := func(plan, limit, remaining string) {
			t.Helper()
			w := rltest.GetWithHeader("User", "acme", "Plan", plan).Send(pair.newInstance().Enforce(newContractPolicy(contracts))(rltest.EchoBody))
			rltest.ExpectResponse(t, w, 200, rltest.HeaderLimit, limit, rltest.HeaderRemaining, remaining)
		}
		expectHeaders("", "2", "1")
		expectHeaders("pro", "4", "2")
		contracts["acme"] = newHourlyLimit(70)
		expectHeaders("pro", "70", "67")
		pair.setOverride(ratelimit.Override{Policy: "api", Key: keyfuncs.UserKey("acme"), Limit: newHourlyLimit(900), Until: pair.getTimeInOneHour()})
		expectHeaders("pro", "900", "896")
		pair.requireNoError(pair.b.RemoveOverride(t.Context(), "api", keyfuncs.UserKey("acme")))
		expectHeaders("pro", "70", "65")
		contracts["acme"] = algorithms.Unlimited()
		expectHeaders("pro", "", "")
	}},
	{"concurrent requests with distinct limits admit exactly each limit", func(t *testing.T, pair *instancePair) {
		const customerCount, requestsPerCustomer = 24, 10
		contracts := map[string]algorithms.Limit{}
		for i := range customerCount {
			count := 1 + i%8
			contracts[strconv.Itoa(i)] = []algorithms.Limit{
				algorithms.TokenBucket(count, time.Duration(100+i)*time.Hour), algorithms.SlidingLog(count, time.Duration(100+i)*time.Hour),
				algorithms.Monthly(count, "Europe/Berlin").WithResetDay(1 + i),
			}[i%3]
		}
		handlers := []http.Handler{pair.a.Enforce(newContractPolicy(contracts))(rltest.EchoBody), pair.b.Enforce(newContractPolicy(contracts))(rltest.EchoBody)}
		rltest.RunConcurrently(customerCount, func(customer int) bool {
			admitted := rltest.RunConcurrently(requestsPerCustomer, func(i int) bool {
				return rltest.GetWithHeader("User", strconv.Itoa(customer)).Send(handlers[i%2]).Code == 200
			})
			expectCount(t, fmt.Sprint("admitted for customer ", customer), admitted, 1+customer%8)
			return true
		})
	}},
	{"an invalid limit or an error responds with 500 and charges nothing", func(t *testing.T, pair *instancePair) {
		other, p := rltest.NewMinutePolicy("other", 9, nil), newContractPolicy(nil)
		for _, limit := range []algorithms.Limit{
			newHourlyLimit(-1), algorithms.TokenBucket(5, 0), algorithms.InFlight(5), algorithms.Monthly(5, "Middle/Earth"),
			algorithms.Monthly(5, "").WithResetDay(0), algorithms.Monthly(5, "").WithResetDay(32),
		} {
			p.LimitFunc = func(*http.Request) (algorithms.Limit, error) { return limit, nil }
			rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(other, p)(rltest.EchoBody), 500)
		}
		p.LimitFunc = func(*http.Request) (algorithms.Limit, error) {
			return newHourlyLimit(5), errors.New("injected failure")
		}
		rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(other, p)(rltest.EchoBody), 500)
		pair.expectUsed(other, 0)
		pair.expectUsed(p, 0)
	}},
	{"a quota resets on the billing day, and Reset finds its counter", func(t *testing.T, pair *instancePair) {
		limit := algorithms.Monthly(2, "").WithResetDay(15)
		p := newContractPolicy(map[string]algorithms.Limit{"acme": limit})
		expectStatuses := func(expected ...int) {
			t.Helper()
			rltest.GetWithHeader("User", "acme").ExpectStatuses(t, pair.newInstance().Enforce(p)(rltest.EchoBody), expected...)
		}
		pair.SetTime(time.Date(pair.Now().Year()+1, time.January, 31, 0, 0, 0, 0, time.UTC))
		status, err := pair.newInstance().Inspect(t.Context(), ratelimit.Claim{Policy: p, Key: keyfuncs.UserKey("acme"), Limit: limit})
		if err != nil || status.Used != 0 || status.ResetAfter != 15*24*time.Hour || status.EffectiveLimit != limit {
			t.Errorf("the unused quota: %+v, %v", status, err)
		}
		expectStatuses(200, 200, 429)
		pair.Advance(15*24*time.Hour - time.Second)
		expectStatuses(429)
		pair.Advance(time.Second)
		expectStatuses(200, 200, 429)
		pair.requireNoError(pair.newInstance().Reset(t.Context(), p, keyfuncs.UserKey("acme")))
		expectStatuses(200, 200, 429)
	}},
	{"IDs of different kinds have separate counters", func(t *testing.T, pair *instancePair) {
		getID := func(r *http.Request) string { return r.Header.Get("User") }
		for _, key := range []keyfuncs.Func{keyfuncs.User(getID), keyfuncs.ID("org", getID), keyfuncs.ID("project", getID)} {
			for i, status := range []int{200, 429} {
				rltest.GetWithHeader("User", "42").ExpectStatuses(t, pair.pickInstance(i).Enforce(rltest.NewMinutePolicy("api", 1, key))(rltest.EchoBody), status)
			}
		}
		expectCount(t, "Used by org:42", pair.getStatus(rltest.NewMinutePolicy("api", 1, nil), keyfuncs.IDKey("org", "42")).Used, 1)
	}},
	{"each policy reports its own numbers", func(t *testing.T, pair *instancePair) {
		requests, tokens := rltest.NewMinutePolicy("requests", 10, nil), withCostTen(rltest.NewMinutePolicy("tokens", 25, rltest.KeyByUserHeader))
		tokens.HeaderSuffix = "Tokens"
		printDecisions := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			for _, decision := range ratelimit.DecisionsFromContext(r.Context()) {
				fmt.Fprintf(w, "%s %v %d;", decision.Policy, decision.Key, decision.Remaining)
			}
		})
		for i, expected := range []struct {
			status                 int
			requests, tokens, body string
		}{
			{200, "9", "15", "requests ip:192.0.2.1 9;tokens user:ann 15;"},
			{200, "8", "5", "requests ip:192.0.2.1 8;tokens user:ann 5;"},
			{429, "8", "5", ""},
		} {
			w := rltest.GetWithHeader("User", "ann").Send(pair.pickInstance(i).Enforce(requests, tokens)(printDecisions))
			rltest.ExpectResponse(t, w, expected.status, rltest.HeaderLimit, "10", rltest.HeaderRemaining, expected.requests,
				"X-RateLimit-Limit-Tokens", "25", "X-RateLimit-Remaining-Tokens", expected.tokens)
			if expected.status == 200 && w.Body.String() != expected.body {
				t.Errorf("DecisionsFromContext = %q, expected %q", w.Body, expected.body)
			}
		}
	}},
}
