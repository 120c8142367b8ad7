package integration_test

import (
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

func withShadow(p ratelimit.Policy) ratelimit.Policy {
	p.Shadow = true
	return p
}

var shadowScenarios = []scenario{
	{"reports refusals to observers, and does not change the response", func(t *testing.T, pair *instancePair) {
		for _, p := range append(listHourlyPolicies(2), ratelimit.Policy{Name: "queue", Limit: rltest.LeakyBucket.NewLimitWithCapacity(2, time.Hour)}) {
			p.WarnAt = 0.1
			events := pair.recordEvents(p.Name)
			for i := range 4 {
				if w := (rltest.Request{}).Send(pair.pickInstance(i).Enforce(withShadow(p))(rltest.RespondWith(200))); w.Code != 200 || len(w.Header()) > 0 {
					t.Errorf("%v: %d, %v", p.Limit, w.Code, w.Header())
				}
				if e := events()[i]; e.Allowed != (i < 2) || !e.Shadow || !e.Served {
					t.Errorf("%v, request %d: event = %+v", p.Limit, i, e)
				}
			}
			if s := pair.getStatus(withShadow(p), rltest.PeerKey); s.Used != 2 || s.Allowed {
				t.Errorf("inspected: %+v", s)
			}
		}
	}},
	{"is excluded from all-or-nothing admission, also under concurrency", func(t *testing.T, pair *instancePair) {
		tight, loose, enforced := withShadow(rltest.NewMinutePolicy("tight", 3, nil)), withShadow(rltest.NewMinutePolicy("loose", 99, nil)), rltest.NewMinutePolicy("real", 10, nil)
		served := rltest.RunConcurrently(40, func(i int) bool {
			w := rltest.Request{}.Send(pair.pickInstance(i).Enforce(tight, enforced, loose)(rltest.RespondWith(200)))
			return w.Code == 200 && w.Header().Get(rltest.HeaderLimit) == "10"
		})
		if served != 10 {
			t.Errorf("%d were served", served)
		}
		pair.expectUsed(tight, 3)
		pair.expectUsed(loose, 40)
	}},
	{"its errors and bans refuse nothing", func(t *testing.T, pair *instancePair) {
		broken, enforced := withShadow(rltest.NewMinutePolicy("broken", 1, nil)), rltest.NewMinutePolicy("real", 10, nil)
		broken.Cost = func(*http.Request) (int, error) { return 0, errors.New("broken") }
		pair.requireNoError(pair.a.Ban(t.Context(), ratelimit.Ban{Policy: "banned", Key: rltest.PeerKey}))
		h := pair.a.Enforce(broken, withShadow(newEscalatingPolicy(1)), withShadow(rltest.NewMinutePolicy("banned", 1, nil)), enforced)(rltest.RespondWith(200))
		rltest.Request{}.ExpectStatuses(t, h, 200, 200, 200)
		pair.expectUsed(enforced, 3)
		if bans, _, _ := pair.a.Bans(t.Context(), ratelimit.Page{}); slices.ContainsFunc(bans, func(b ratelimit.Ban) bool { return b.Automatic }) {
			t.Errorf("listed: %+v", bans)
		}
	}},
	{"a shadow ban does not apply once the policy is enforced", func(t *testing.T, pair *instancePair) {
		rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(withShadow(newEscalatingPolicy(1)))(rltest.RespondWith(200)), 200, 200)
		if s := pair.getStatus(withShadow(newEscalatingPolicy(1)), rltest.PeerKey); s.Reason != ratelimit.Banned {
			t.Errorf("in shadow: %+v", s)
		}
		pair.Advance(10 * time.Second)
		rltest.Request{}.ExpectStatuses(t, pair.b.Enforce(newEscalatingPolicy(1))(rltest.RespondWith(200)), 200)
	}},
	{"around an enforced policy of the same name it consumes no quota", func(t *testing.T, pair *instancePair) {
		for _, p := range listHourlyPolicies(3) {
			h := pair.a.Enforce(withShadow(p))(pair.a.Enforce(p)(newSettlingHandler(t, p.Name, 1)))
			rltest.Request{}.ExpectStatuses(t, h, 200, 200, 200, 429)
		}
	}},
	{"its concurrency slot is released when the request is refused", func(t *testing.T, pair *instancePair) {
		concurrency, none := withShadow(ratelimit.Policy{Name: "concurrency", Limit: algorithms.InFlight(5)}), rltest.NewMinutePolicy("none", 0, nil)
		rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(concurrency, none)(rltest.RespondWith(200)), 429)
		_, err := pair.b.Reserve(t.Context(), ratelimit.Claim{Policy: concurrency, Key: rltest.PeerKey}, ratelimit.Claim{Policy: none, Key: rltest.PeerKey})
		pair.requireNoError(err)
		pair.expectUsed(concurrency, 0)
	}},
}

func TestShadow_RefusesNothingDuringOutage(t *testing.T) {
	runWithOutage(t, func(t *testing.T, pair *instancePair, down *atomic.Bool) {
		p := withShadow(rltest.NewMinutePolicy("trial", 1, nil))
		p.OnFailure = ratelimit.FailClosed
		down.Store(true)
		rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(p, rltest.NewMinutePolicy("real", 2, nil))(rltest.RespondWith(200)), 200, 200, 429)
		if !pair.allow(pair.a, p, rltest.PeerKey).Allowed {
			t.Error("Allow refused")
		}
	})
}
