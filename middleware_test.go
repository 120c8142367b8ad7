package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func TestEnforce_ConcurrentRequestsAdmitExactLimit(t *testing.T) {
	for _, race := range []struct{ instances, requests, n int }{{1, 100, 10}, {8, 800, 100}} {
		for _, limit := range []algorithms.Limit{
			algorithms.FixedWindow(race.n, time.Minute),
			algorithms.SlidingLog(race.n, time.Minute),
			algorithms.SlidingWindow(race.n, time.Minute),
			algorithms.TokenBucket(race.n, time.Minute),
			algorithms.LeakyBucket(race.n, time.Minute).WithQueue(race.n - 1), // capacity is the queue size plus one
		} {
			t.Run(fmt.Sprint(race.instances, " instances, ", limit), func(t *testing.T) {
				actual := sendConcurrentRequests(t, rltest.OpenRedis(t).NewFleet(race.instances), limit, race.requests)
				if strings.HasPrefix(limit.String(), "leaky") {
					actual[http.StatusOK] += actual[http.StatusServiceUnavailable] // still queued at the end
					delete(actual, http.StatusServiceUnavailable)
				}
				if expected := map[int]int{200: race.n, 429: race.requests - race.n}; !maps.Equal(actual, expected) {
					t.Errorf("got %v, expected %v", actual, expected)
				}
			})
		}
	}
}

// sendConcurrentRequests counts the statuses of requests that all reach the servers before any is decided.
// After the last decision it cancels those that are still delayed.
func sendConcurrentRequests(t *testing.T, fleet []*ratelimit.Limiter, limit algorithms.Limit, requests int) map[int]int {
	base, endQueued := context.WithCancel(t.Context())
	var arrived, decided, answered sync.WaitGroup
	arrived.Add(requests)
	decided.Add(requests)
	var servers []*httptest.Server
	for i, rl := range fleet {
		rl.Observe(ratelimit.Observer{Decision: func(context.Context, ratelimit.Event) { decided.Done() }})
		router := rltest.Mounts[i%len(rltest.Mounts)].NewRouter(rl.Enforce(ratelimit.Policy{Name: "race", Limit: limit}))
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			arrived.Done()
			arrived.Wait()
			router.ServeHTTP(w, r)
		}))
		server.Config.BaseContext = func(net.Listener) context.Context { return base }
		server.Start()
		defer server.Close()
		servers = append(servers, server)
	}

	statuses := make([]int, requests)
	for i := range requests {
		answered.Go(func() {
			server := servers[i%len(servers)]
			response, err := server.Client().Get(server.URL + "/shop/cart")
			if err != nil {
				t.Error(err)
				arrived.Done()
				decided.Done()
				return
			}
			defer response.Body.Close()
			statuses[i] = response.StatusCode
		})
	}
	decided.Wait()
	endQueued()
	answered.Wait()
	count := map[int]int{}
	for _, status := range statuses {
		count[status]++
	}
	return count
}

func TestEnforce_UsesTierLimit(t *testing.T) {
	rltest.ForEachBackend(t, rltest.DefaultBackends, func(t *testing.T, fixture *rltest.Fixture) {
		plans := rltest.NewMinutePolicy("plans", 2, rltest.KeyByUserHeader)
		plans.Tier = func(r *http.Request) (string, error) { return r.Header.Get("Plan"), nil }
		plans.Tiers = map[string]algorithms.Limit{"pro": algorithms.SlidingLog(5, time.Minute), "staff": algorithms.Unlimited()}
		h := fixture.NewLimiter(nil).Enforce(plans)(rltest.EchoBody)
		clear(plans.Tiers) // Enforce has its own copy

		rltest.GetWithHeader("User", "ann", "Plan", "unknown").ExpectStatuses(t, h, 200, 200, 429)
		rltest.ExpectResponse(t, rltest.GetWithHeader("User", "ann", "Plan", "pro").Send(h), 200, rltest.HeaderLimit, "5", rltest.HeaderRemaining, "2")
		rltest.ExpectResponse(t, rltest.GetWithHeader("User", "ann").Send(h), 429, rltest.HeaderLimit, "2", rltest.HeaderRemaining, "0")
		rltest.ExpectResponse(t, rltest.GetWithHeader("User", "ann", "Plan", "staff").Send(h), 200, rltest.HeaderLimit, "", rltest.HeaderRemaining, "", rltest.HeaderReset, "")
	})
}

func TestEnforce_ChargesCost(t *testing.T) {
	rltest.ForEachBackend(t, rltest.DefaultBackends, func(t *testing.T, fixture *rltest.Fixture) {
		p := rltest.NewMinutePolicy("costly", 10, nil)
		p.Cost = func(r *http.Request) (int, error) {
			body, err := keyfuncs.Body(r)
			cost, _ := strconv.Atoi(string(body))
			return cost, err
		}
		h := fixture.NewLimiter(nil).Enforce(p)(rltest.EchoBody)

		rltest.ExpectResponse(t, rltest.PostBody("11").Send(h), 429, rltest.HeaderRemaining, "10", "Retry-After", "")
		rltest.ExpectResponse(t, rltest.PostBody("9223372036854775807").Send(h), 429, rltest.HeaderRemaining, "10", "Retry-After", "")
		rltest.ExpectResponse(t, rltest.PostBody("-3").Send(h), 500)
		rltest.ExpectResponse(t, rltest.PostBody("0").Send(h), 200, rltest.HeaderRemaining, "9")
		w := rltest.PostBody("6").Send(h)
		if rltest.ExpectResponse(t, w, 200, rltest.HeaderRemaining, "3"); w.Body.String() != "6" {
			t.Errorf("the handler read %q", w.Body)
		}
		rltest.ExpectResponse(t, rltest.PostBody("4").Send(h), 429, rltest.HeaderRemaining, "3", "Retry-After", "60")
		rltest.ExpectResponse(t, rltest.PostBody("3").Send(h), 200, rltest.HeaderRemaining, "0")
	})
}

func TestEnforce_SkipAndExemptApplyPerPolicy(t *testing.T) {
	narrow := rltest.NewMinutePolicy("narrow", 1, nil)
	narrow.Skip = func(r *http.Request) bool { return r.Header.Get("Skip") != "" }
	narrow.Exempt = []string{"198.51.100.0/24", "2001:db8::7"}
	for name, tc := range map[string]struct {
		request  rltest.Request
		expected []int
	}{
		"skipped":                               {rltest.GetWithHeader("Skip", "yes"), []int{200, 200, 429}},
		"in the range":                          {rltest.GetFromPeer("198.51.100.9:1"), []int{200, 200, 429}},
		"in the range, mapped":                  {rltest.GetFromPeer("[::ffff:198.51.100.9]:1"), []int{200, 200, 429}},
		"the IP address, with a zone":           {rltest.GetFromPeer("[2001:db8::7%eth0]:1"), []int{200, 200, 429}},
		"an adjacent IP address":                {rltest.GetFromPeer("[2001:db8::8]:1"), []int{200, 429}},
		"a proxy in the range":                  {rltest.GetFromPeer("198.51.100.9:1", "X-Forwarded-For", "198.51.100.9, 203.0.113.7"), []int{200, 429}},
		"a proxy with X-Real-IP":                {rltest.GetFromPeer("198.51.100.9:1", "X-Real-IP", "203.0.113.7"), []int{200, 429}},
		"a proxy with Forwarded":                {rltest.GetFromPeer("198.51.100.9:1", "Forwarded", "for=203.0.113.7"), []int{200, 429}},
		"the proxy's own host":                  {rltest.GetFromPeer("198.51.100.9:1", "X-Forwarded-For", "198.51.100.9"), []int{200, 200, 429}},
		"a forged X-Forwarded-For in the range": {rltest.GetWithHeader("X-Forwarded-For", "198.51.100.9"), []int{200, 429}},
	} {
		t.Run(name, func(t *testing.T) {
			h := rltest.OpenMemory(t).NewLimiter(nil).Enforce(narrow, rltest.NewMinutePolicy("wide", 2, nil))(rltest.EchoBody)
			tc.request.ExpectStatuses(t, h, tc.expected...)
		})
	}
	rltest.ExpectResponse(t, rltest.GetWithHeader("Skip", "yes").Send(rltest.OpenMemory(t).NewLimiter(nil).Enforce(narrow)(rltest.EchoBody)), 200, rltest.HeaderLimit, "")

	h := rltest.OpenMemory(t).NewLimiter(&ratelimit.Options{ClientIP: keyfuncs.BehindProxies("198.51.100.1")}).Enforce(narrow)(rltest.EchoBody)
	rltest.GetFromPeer("198.51.100.1:1", "X-Forwarded-For", "198.51.100.9").ExpectStatuses(t, h, 200, 200)
	rltest.GetFromPeer("198.51.100.1:1", "X-Forwarded-For", "203.0.113.7").ExpectStatuses(t, h, 200, 429)
	rltest.GetFromPeer("198.51.100.2:1", "X-Forwarded-For", "203.0.113.7").ExpectStatuses(t, h, 200, 429) // a proxy that is not listed
}

func TestEnforce_PolicyFunctionErrorRejectsWithoutCharge(t *testing.T) {
	breakers := map[string]func(*ratelimit.Policy, error){
		"Key": func(p *ratelimit.Policy, err error) {
			p.Key = keyfuncs.Join(keyfuncs.IP(), func(*http.Request, netip.Addr) (keyfuncs.Key, error) { return keyfuncs.Key{}, err })
		},
		"Tier": func(p *ratelimit.Policy, err error) { p.Tier = func(*http.Request) (string, error) { return "", err } },
		"Cost": func(p *ratelimit.Policy, err error) { p.Cost = func(*http.Request) (int, error) { return 1, err } },
	}
	cause := errors.New("the cause")
	for field, breakPolicy := range breakers {
		for _, tc := range []struct {
			err    error
			status int
			detail string // only client errors have a detail
		}{
			{cause, 500, ""},
			{fmt.Errorf("private: %w", &keyfuncs.StatusError{Status: 401, Err: cause}), 401, "the cause"},
			{&keyfuncs.StatusError{Status: 502, Err: cause}, 502, ""},
			{&keyfuncs.StatusError{Status: 200, Err: cause}, 500, ""},
			{&keyfuncs.StatusError{Err: cause}, 500, ""},
		} {
			t.Run(fmt.Sprint(field, " ", tc.status), func(t *testing.T) {
				var log rltest.Log
				rl := rltest.OpenMemory(t).NewLimiter(&ratelimit.Options{Logger: log.NewLogger()})
				valid, broken := rltest.NewMinutePolicy("valid", 1, nil), rltest.NewMinutePolicy("broken", 1, nil)
				breakPolicy(&broken, tc.err)

				if p := rltest.DecodeProblem(t, rltest.PostBody("x").Send(rl.Enforce(valid, broken)(rltest.EchoBody))); p.Status != tc.status || p.Detail != tc.detail {
					t.Errorf("got %+v", p)
				}
				logged := strings.Contains(log.String(), `policy=broken error="the `+field+` function: the cause"`)
				if logged != (tc.status >= 500) {
					t.Errorf("the log: %q", &log)
				}
				broken.Shadow = true
				rltest.PostBody("x").ExpectStatuses(t, rl.Enforce(valid, broken)(rltest.EchoBody), 200, 429)
			})
		}
	}
}

func TestEnforce_ChargesCancelledRequest(t *testing.T) {
	rltest.ForEachBackend(t, rltest.DefaultBackends, func(t *testing.T, fixture *rltest.Fixture) {
		h := fixture.NewLimiter(nil).Enforce(rltest.NewMinutePolicy("p", 1, nil))(rltest.EchoBody)
		cancelledCtx, leave := context.WithCancel(t.Context())
		leave()
		h.ServeHTTP(httptest.NewRecorder(), rltest.Request{}.Build().WithContext(cancelledCtx))
		rltest.Request{}.ExpectStatuses(t, h, 429)
	})
}

func TestEnforce_LeakyBucketSpacesRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, served := time.Now(), make(chan time.Duration, 10)
		p := ratelimit.Policy{Name: "even", Limit: algorithms.LeakyBucket(4, time.Second).WithQueue(3)}
		h := rltest.NewLimiter(t, nil, nil).Enforce(p)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			served <- time.Since(start)
		}))
		var burst sync.WaitGroup
		for range 4 {
			burst.Go(func() { rltest.ExpectResponse(t, rltest.Request{}.Send(h), 200, rltest.HeaderLimit, "4") })
		}
		synctest.Wait()
		rltest.ExpectResponse(t, rltest.Request{}.Send(h), 429, "Retry-After", "1")
		burst.Wait()

		const step = 250 * time.Millisecond
		actual := []time.Duration{<-served, <-served, <-served, <-served}
		if expected := []time.Duration{0, step, 2 * step, 3 * step}; !slices.Equal(actual, expected) || len(served) > 0 {
			t.Errorf("served at %v and %d more, expected %v", actual, len(served), expected)
		}
	})
}

func TestEnforce_DelayedRequestTimesOutBeforeHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		served := 0
		slow := ratelimit.Policy{Name: "slow", Limit: algorithms.LeakyBucket(1, time.Minute).WithQueue(5)}
		one := ratelimit.Policy{Name: "one", Limit: algorithms.InFlight(1)}
		h := rltest.NewLimiter(t, nil, nil).Enforce(slow, one)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served++ }))
		rltest.Request{}.ExpectStatuses(t, h, 200)

		start, w := time.Now(), httptest.NewRecorder()
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		h.ServeHTTP(w, rltest.Request{}.Build().WithContext(ctx))
		if p := rltest.DecodeProblem(t, w); p.Status != 503 || served != 1 || time.Since(start) != 10*time.Second {
			t.Errorf("got %+v after %v, with %d served", p, time.Since(start), served)
		}
		rltest.Request{}.ExpectStatuses(t, h, 200) // its concurrency slot was released
	})
}

// A deferred Close in the function that builds the router would otherwise go unnoticed.
func TestEnforce_LogsUseAfterClose(t *testing.T) {
	var log rltest.Log
	rl := rltest.OpenMiniredis(t).NewLimiter(&ratelimit.Options{Logger: log.NewLogger()})
	h := rl.Enforce(rltest.NewMinutePolicy("p", 1, nil))(rltest.EchoBody)
	_ = rl.Close()
	rltest.Request{}.ExpectStatuses(t, h, 200, 429)
	if !strings.Contains(log.String(), "after Close") {
		t.Errorf("the log: %q", &log)
	}
}
