package integration_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func newConcurrencyPolicy(n int) ratelimit.Policy {
	return ratelimit.Policy{Name: "slots", Limit: algorithms.InFlight(n)}
}

// waitForRenewal advances the store's clock past the lease of rltest.PeerKey, and waits until it is renewed.
func (pair *instancePair) waitForRenewal(p ratelimit.Policy, lease time.Duration) {
	pair.t.Helper()
	pair.Advance(2 * lease)
	rltest.WaitUntil(pair.t, "the lease is renewed", func() bool { return pair.getStatus(p, rltest.PeerKey).Used == 1 })
}

// waitForRelease allows for a concurrent renewal, which restores the slot until it is released again.
func (pair *instancePair) waitForRelease(p ratelimit.Policy) {
	pair.t.Helper()
	rltest.WaitUntil(pair.t, "the slot is released", func() bool { return pair.getStatus(p, rltest.PeerKey).Used == 0 })
}

var inFlightScenarios = []scenario{
	{"5 of 50 concurrent requests run, and all slots are released", func(t *testing.T, pair *instancePair) {
		var decided sync.WaitGroup
		decided.Add(50)
		blockUntilDecided := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { decided.Done(); decided.Wait() })
		ran := rltest.RunConcurrently(50, func(i int) bool {
			w := rltest.Request{}.Send(pair.pickInstance(i).Enforce(newConcurrencyPolicy(5))(blockUntilDecided))
			if w.Code != 200 {
				rltest.ExpectResponse(t, w, 429, "Retry-After", "1", rltest.HeaderLimit, "5", rltest.HeaderRemaining, "0")
				decided.Done()
			}
			return w.Code == 200
		})
		if ran != 5 {
			t.Errorf("%d ran", ran)
		}
		pair.expectUsed(newConcurrencyPolicy(5), 0)
	}},
	{"concurrency never exceeds the limit while slots are reused", func(t *testing.T, pair *instancePair) {
		var running, served atomic.Int64
		work := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			if n := running.Add(1); n > 3 {
				t.Errorf("%d run concurrently", n)
			}
			time.Sleep(time.Millisecond)
			running.Add(-1)
			served.Add(1)
		})
		deadline := time.Now().Add(20 * time.Second)
		rltest.RunConcurrently(6, func(i int) bool {
			for h := pair.pickInstance(i).Enforce(newConcurrencyPolicy(3))(work); served.Load() < 30; time.Sleep(time.Millisecond) {
				if time.Now().After(deadline) {
					t.Errorf("timed out after %d requests were served", served.Load())
					break
				}
				rltest.Request{}.Send(h)
			}
			return true
		})
		pair.expectUsed(newConcurrencyPolicy(3), 0)
	}},
	{"a released slot is available to another instance immediately, and Release is idempotent", func(t *testing.T, pair *instancePair) {
		p := newConcurrencyPolicy(5)
		first, second := pair.reserve(pair.a, p, 2), pair.reserve(pair.a, p, 2)
		expectRefusal(t, pair.reserve(pair.b, p, 2).Decision, ratelimit.Busy, time.Second)
		first.Release()
		first.Release()
		pair.expectUsed(p, 2)
		if third := pair.reserve(pair.b, p, 3); !third.Allowed || !second.Allowed {
			t.Errorf("after a release: %+v", third.Decision)
		}
	}},
	{"a slot is released after a panic, a disconnect and an inner refusal", func(t *testing.T, pair *instancePair) {
		limit := pair.a.Enforce(newConcurrencyPolicy(1))
		func() {
			defer func() { _ = recover() }()
			rltest.Request{}.Send(limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("broken") })))
		}()
		cancelledCtx, disconnect := context.WithCancel(t.Context())
		disconnect()
		limit(rltest.RespondWith(200)).ServeHTTP(httptest.NewRecorder(), rltest.Request{}.Build().WithContext(cancelledCtx))
		rltest.Request{}.ExpectStatuses(t, limit(pair.a.Enforce(rltest.NewMinutePolicy("none", 0, nil))(rltest.RespondWith(200))), 429)
		rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(newConcurrencyPolicy(1), rltest.NewMinutePolicy("one", 1, rltest.KeyByUserHeader))(rltest.RespondWith(200)), 200, 429)
		pair.expectUsed(newConcurrencyPolicy(1), 0)
	}},
	{"Shed responds with 503", func(t *testing.T, pair *instancePair) {
		p := ratelimit.Policy{Name: "shed", Key: keyfuncs.Global(), Limit: algorithms.InFlight(1), Shed: true}
		rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(p)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			rltest.ExpectResponse(t, rltest.GetFromPeer("192.0.2.9:1").Send(pair.b.Enforce(p)(rltest.RespondWith(200))), 503, "Retry-After", "1", rltest.HeaderLimit, "")
		})), 200, 200)
	}},
	{"a renewed slot counts once, and is released", func(_ *testing.T, pair *instancePair) {
		p := ratelimit.Policy{Name: "slots", Limit: algorithms.InFlight(5).WithLease(100 * time.Millisecond)}
		long := pair.reserve(pair.a, p, 1)
		pair.waitForRenewal(p, 100*time.Millisecond)
		pair.waitForRenewal(p, 100*time.Millisecond)
		long.Release()
		pair.waitForRelease(p)
	}},
	{"the slots of a closed instance expire", func(t *testing.T, pair *instancePair) {
		if pair.reserve(pair.a, newConcurrencyPolicy(1), 1); pair.Client != nil {
			pair.requireNoError(pair.a.Close())
		}
		pair.Advance(10*time.Second - time.Millisecond)
		pair.expectUsed(newConcurrencyPolicy(1), 1)
		if pair.Advance(time.Millisecond); !pair.reserve(pair.b, newConcurrencyPolicy(1), 1).Allowed {
			t.Error("the slot is held after its lease expired")
		}
	}},
	{"Allow rejects a concurrency limit", func(t *testing.T, pair *instancePair) {
		_, err := pair.a.Allow(t.Context(), newConcurrencyPolicy(1), rltest.PeerKey)
		rltest.ExpectErrorContaining(t, err, "call Reserve or Wait")
		pair.expectUsed(newConcurrencyPolicy(1), 0)
	}},
}

func TestInFlight_LongRequestKeepsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit := rltest.NewLimiter(t, nil, nil).Enforce(newConcurrencyPolicy(1))
		rltest.Request{}.Send(limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			for range 500 {
				time.Sleep(7 * time.Second)
				rltest.Request{}.ExpectStatuses(t, limit(rltest.RespondWith(200)), 429)
			}
		})))
		rltest.Request{}.ExpectStatuses(t, limit(rltest.RespondWith(200)), 200)
	})
}

func TestInFlight_FollowsFailureMode(t *testing.T) {
	runWithOutage(t, func(t *testing.T, pair *instancePair, down *atomic.Bool) {
		p := ratelimit.Policy{Name: "slots", Limit: algorithms.InFlight(2).WithLease(2 * time.Second)}
		before := pair.reserve(pair.a, p, 1)
		down.Store(true)
		during := pair.reserve(pair.a, p, 1)
		if third := pair.reserve(pair.a, p, 1); !during.Allowed || third.Allowed {
			t.Errorf("the second: %+v; the third: %+v", during.Decision, third.Decision)
		}
		before.Release()
		if again := pair.reserve(pair.a, p, 1); !again.Allowed {
			t.Errorf("after a release: %+v", again.Decision)
		} else {
			again.Release()
		}

		open, closed := p, p
		open.OnFailure, closed.OnFailure = ratelimit.FailOpen, ratelimit.FailClosed
		if _, err := pair.a.Reserve(t.Context(), ratelimit.Claim{Policy: closed, Key: rltest.PeerKey}); !errors.Is(err, ratelimit.ErrUnavailable) {
			t.Errorf("under FailClosed: %v", err)
		}
		if !pair.reserve(pair.a, open, 2).Allowed {
			t.Error("FailOpen refused")
		}

		down.Store(false)
		pair.waitForRenewal(p, 2*time.Second) // the renewal stores the slot that was acquired during the outage
		during.Release()
		pair.waitForRelease(p)
	})
}

func TestClose_StopsBackgroundGoroutines(t *testing.T) {
	fixture := rltest.OpenMiniredis(t)
	before := redistest.LimiterGoroutines()
	pair := newInstancePair(t, fixture, "rl")
	pair.setOverride(ratelimit.Override{Key: rltest.UserKey, Tier: "pro", Until: pair.getTimeInOneHour()})
	held := pair.reserve(pair.a, newConcurrencyPolicy(1), 1)
	for range 2 {
		pair.allow(pair.b, newEscalatingPolicy(1), rltest.PeerKey)
	}
	pair.requireNoError(errors.Join(pair.a.Close(), pair.b.Close()))
	held.Release()
	if err := pair.a.Ban(t.Context(), ratelimit.Ban{Key: rltest.UserKey}); !errors.Is(err, ratelimit.ErrUnavailable) {
		t.Errorf("an operator's call after Close: %v", err)
	}
	before.CheckNoMore(t)
	if bans, _, err := pair.newInstance().Bans(t.Context(), ratelimit.Page{}); len(bans) != 1 || err != nil {
		t.Errorf("the ban from just before Close: %+v, %v", bans, err)
	}
}
