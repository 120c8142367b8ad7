package conformance_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

// TestConcurrency_EightInstancesAdmitExactLimit runs on Redis's own clock, with a client for each instance.
func TestConcurrency_EightInstancesAdmitExactLimit(t *testing.T) {
	server := redistest.Start(t)
	fleet := make([]*ratelimit.Limiter, 8)
	for i := range fleet {
		fleet[i] = rltest.NewLimiter(t, server.Client(), nil)
	}
	limits := []algorithms.Limit{algorithms.Monthly(100, ""), algorithms.InFlight(100).WithLease(time.Hour)}
	for _, a := range rltest.RateAlgorithms {
		limits = append(limits, a.NewLimitWithCapacity(100, rltest.MaxWindow))
	}
	for _, limit := range limits {
		claim := rltest.NewFailClosedClaim("plain", limit)
		if admitted := rltest.ReserveConcurrently(t, fleet, 800, claim); admitted != 100 {
			t.Errorf("%v: %d of 800 admitted", limit, admitted)
		}
		claim.Policy.Name, claim.Cost = "costly", 7
		if admitted := rltest.ReserveConcurrently(t, fleet, 200, claim); admitted != 14 {
			t.Errorf("%v: %d of cost 7 admitted, expected 14", limit, admitted)
		}
		claim.Policy.Name, claim.Cost = "escalating", 1
		claim.Policy.Ban = algorithms.Escalation{After: 1000, Within: time.Hour, For: time.Hour}
		if admitted := rltest.ReserveConcurrently(t, fleet, 100, claim); admitted != 100 {
			t.Errorf("%v with escalation: %d of 100 admitted", limit, admitted)
		}
	}
}

// Each request of a batch is decided by the limit of its own tier.
func TestConcurrency_TiersShareCounter(t *testing.T) {
	rltest.ForEachBackend(t, rltest.DefaultBackends, func(t *testing.T, fixture *rltest.Fixture) {
		for _, a := range rltest.RateAlgorithms {
			free := rltest.NewFailClosedClaim("plans", a.NewLimitWithCapacity(10, time.Hour))
			free.Policy.Tiers = map[string]algorithms.Limit{"pro": a.NewLimitWithCapacity(60, time.Hour)}
			pro := free
			pro.Tier = "pro"
			l := fixture.NewLimiter(nil)
			var freeAdmitted atomic.Int64
			admitted := rltest.RunConcurrently(200, func(i int) bool {
				r, err := l.Reserve(t.Context(), []ratelimit.Claim{free, pro}[i%2])
				if err != nil {
					t.Error(err)
				}
				if r.Allowed && i%2 == 0 {
					freeAdmitted.Add(1)
				}
				return r.Allowed
			})
			if admitted != 60 || freeAdmitted.Load() > 10 {
				t.Errorf("%s: %d admitted, %d of them under the limit of 10; expected 60 in all", a.Name, admitted, freeAdmitted.Load())
			}
		}
	})
}

func TestConcurrency_HTTPRequestsAdmitExactLimit(t *testing.T) {
	rltest.ForEachBackend(t, rltest.DefaultBackends, func(t *testing.T, fixture *rltest.Fixture) {
		for _, a := range rltest.RateAlgorithms {
			per := time.Minute
			if a.Name == rltest.LeakyBucket.Name {
				per = 100 * time.Millisecond // the delay elapses in real time, although the fixture's clock is stopped
			}
			policy := rltest.NewFailClosedClaim("http", a.NewLimitWithCapacity(10, per)).Policy
			server := httptest.NewServer(fixture.NewLimiter(nil).Enforce(policy)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
			admitted := rltest.RunConcurrently(100, func(int) bool {
				response, err := server.Client().Get(server.URL)
				if err != nil {
					t.Error(err)
					return false
				}
				defer response.Body.Close()
				if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusTooManyRequests {
					t.Error(response.Status)
				}
				return response.StatusCode == http.StatusOK
			})
			if server.Close(); admitted != 10 {
				t.Errorf("%v: %d of 100 admitted", policy.Limit, admitted)
			}
		}
	})
}
