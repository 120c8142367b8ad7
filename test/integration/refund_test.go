package integration_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

func withRefundUnlessUnauthorized(p ratelimit.Policy) ratelimit.Policy {
	p.RefundIf = func(status int) bool { return status != http.StatusUnauthorized }
	return p
}

func newLoginPolicy() ratelimit.Policy {
	return withRefundUnlessUnauthorized(rltest.NewMinutePolicy("login", 5, nil))
}

var refundScenarios = []scenario{
	{"only failures count", func(t *testing.T, pair *instancePair) {
		for _, p := range listHourlyPolicies(2) {
			p = withRefundUnlessUnauthorized(p)
			rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(p)(rltest.RespondWith(200)), 200, 200, 200)
			rltest.Request{}.ExpectStatuses(t, pair.b.Enforce(p)(rltest.RespondWith(401)), 401)
			rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(p)(rltest.RespondWith(200)), 200, 200, 200)
			rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(p)(rltest.RespondWith(401)), 401, 429)
			rltest.Request{}.ExpectStatuses(t, pair.b.Enforce(p)(rltest.RespondWith(200)), 429, 429)
			pair.expectUsed(p, 2)
		}
	}},
	{"of 50 parallel wrong passwords 5 reach the handler", func(t *testing.T, pair *instancePair) {
		for _, p := range listHourlyPolicies(5) {
			reached := rltest.RunConcurrently(50, func(i int) bool {
				return rltest.Request{}.Send(pair.pickInstance(i).Enforce(withRefundUnlessUnauthorized(p))(rltest.RespondWith(401))).Code == 401
			})
			if reached != 5 {
				t.Errorf("%v: %d reached the handler", p.Limit, reached)
			}
		}
	}},
	{"parallel successes leave exactly the failures", func(_ *testing.T, pair *instancePair) {
		for _, p := range listHourlyPolicies(100) {
			rltest.RunConcurrently(60, func(i int) bool {
				rltest.Request{}.Send(pair.pickInstance(i).Enforce(withRefundUnlessUnauthorized(p))(rltest.RespondWith([]int{200, 200, 401}[i%3])))
				return true
			})
			pair.expectUsed(p, 20)
		}
	}},
	{"each policy uses its own RefundIf", func(t *testing.T, pair *instancePair) {
		login, plain, errorsFree := newLoginPolicy(), rltest.NewMinutePolicy("plain", 5, nil), rltest.NewMinutePolicy("errors", 5, nil)
		errorsFree.RefundIf = func(status int) bool { return status >= 500 }
		rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(login, plain, errorsFree)(rltest.RespondWith(200)), 200)
		rltest.Request{}.ExpectStatuses(t, pair.b.Enforce(login, plain, errorsFree)(rltest.RespondWith(500)), 500)
		pair.expectUsed(login, 0)
		pair.expectUsed(plain, 2)
		pair.expectUsed(errorsFree, 1)
	}},
	{"no refund applies to a later window", func(t *testing.T, pair *instancePair) {
		for _, p := range listHourlyPolicies(3) {
			p = withRefundUnlessUnauthorized(p)
			rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(p)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				pair.Advance(24 * time.Hour)
				rltest.Request{}.ExpectStatuses(t, pair.b.Enforce(p)(rltest.RespondWith(401)), 401, 401)
			})), 200)
			pair.expectUsed(p, 2)
		}
	}},
	{"a policy mounted twice is refunded once", func(t *testing.T, pair *instancePair) {
		limit := pair.a.Enforce(newLoginPolicy())
		rltest.Request{}.ExpectStatuses(t, limit(limit(rltest.RespondWith(401))), 401, 401)
		rltest.Request{}.ExpectStatuses(t, limit(limit(rltest.RespondWith(200))), 200)
		pair.expectUsed(newLoginPolicy(), 2)
	}},
	{"the last SetRefund overrides the status", func(t *testing.T, pair *instancePair) {
		plain := rltest.NewMinutePolicy("plain", 5, nil)
		for used, refund := range []bool{true, false} {
			status := []int{401, 200}[used]
			h := pair.a.Enforce(newLoginPolicy())(pair.a.Enforce(plain)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				ratelimit.SetRefund(r.Context(), !refund)
				ratelimit.SetRefund(r.Context(), refund)
				w.WriteHeader(status)
			})))
			rltest.Request{}.ExpectStatuses(t, h, status)
			pair.expectUsed(newLoginPolicy(), used)
		}
		pair.expectUsed(plain, 2)
		ratelimit.SetRefund(t.Context(), true) // outside Enforce it does nothing
	}},
	{"no refund after a panic, a hijack or a disconnect", func(t *testing.T, pair *instancePair) {
		ends := []func(w http.ResponseWriter, r *http.Request, disconnect func()){
			func(w http.ResponseWriter, _ *http.Request, _ func()) {
				w.WriteHeader(http.StatusOK)
				panic(http.ErrAbortHandler)
			},
			func(w http.ResponseWriter, _ *http.Request, _ func()) {
				if conn, _, err := http.NewResponseController(w).Hijack(); err != nil {
					t.Error(err)
				} else {
					conn.Close()
				}
			},
			func(w http.ResponseWriter, r *http.Request, disconnect func()) {
				disconnect()
				<-r.Context().Done()
				w.WriteHeader(http.StatusOK)
			},
		}
		for i, end := range ends {
			ctx, disconnect := context.WithCancel(t.Context())
			done := make(chan struct{})
			limited := pair.a.Enforce(newLoginPolicy())(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				ratelimit.SetRefund(r.Context(), true)
				end(w, r, disconnect)
			}))
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				defer close(done)
				r.RemoteAddr = "192.0.2.1:1"
				limited.ServeHTTP(w, r)
			}))
			request, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, nil)
			if response, err := server.Client().Do(request); err == nil {
				response.Body.Close()
			}
			<-done
			server.Close()
			disconnect()
			pair.expectUsed(newLoginPolicy(), i+1)
		}
	}},
	{"a disconnect after the status is refunded", func(t *testing.T, pair *instancePair) {
		ctx, disconnect := context.WithCancel(t.Context())
		defer disconnect()
		pair.a.Enforce(newLoginPolicy())(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusOK)
			disconnect()
		})).ServeHTTP(httptest.NewRecorder(), rltest.Request{}.Build().WithContext(ctx))
		pair.expectUsed(newLoginPolicy(), 0)
	}},
	{"a panic in RefundIf releases the concurrency slot", func(t *testing.T, pair *instancePair) {
		login, concurrency := newLoginPolicy(), ratelimit.Policy{Name: "concurrency", Limit: algorithms.InFlight(1)}
		login.RefundIf = func(int) bool { panic("broken") }
		defer func() {
			if recover() != "broken" {
				t.Error("the panic did not propagate")
			}
			pair.expectUsed(concurrency, 0)
			pair.expectUsed(login, 1)
		}()
		rltest.Request{}.Send(pair.a.Enforce(login, concurrency)(rltest.RespondWith(200)))
	}},
}

func TestRefund_FollowsFailureMode(t *testing.T) {
	runWithOutage(t, func(t *testing.T, pair *instancePair, down *atomic.Bool) {
		pair.waitForRedis(pair.a)
		down.Store(true)
		open, closed := newLoginPolicy(), newLoginPolicy()
		open.Name, open.OnFailure, closed.Name, closed.OnFailure = "open", ratelimit.FailOpen, "closed", ratelimit.FailClosed
		rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(open)(rltest.RespondWith(401)), 401, 401, 401, 401, 401, 401)
		rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(closed)(rltest.RespondWith(200)), 503)

		for _, p := range listHourlyPolicies(3) {
			limit := pair.a.Enforce(withRefundUnlessUnauthorized(p))
			rltest.Request{}.ExpectStatuses(t, limit(rltest.RespondWith(401)), 401)
			rltest.Request{}.ExpectStatuses(t, limit(rltest.RespondWith(200)), 200, 200, 200, 200)
			rltest.Request{}.ExpectStatuses(t, limit(rltest.RespondWith(401)), 401)
		}
		down.Store(false)
		pair.waitForRedis(pair.a)
		for _, p := range listHourlyPolicies(3) {
			rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(withRefundUnlessUnauthorized(p))(rltest.RespondWith(401)), 401, 429)
		}
	})
}
