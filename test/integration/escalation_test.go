package integration_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

// newEscalatingPolicy admits one request per ten seconds, and bans after the given number of refusals within
// a minute.
func newEscalatingPolicy(after int) ratelimit.Policy {
	return ratelimit.Policy{
		Name: "strict", Limit: algorithms.FixedWindow(1, 10*time.Second),
		Ban: algorithms.Escalation{After: after, Within: time.Minute, For: time.Minute, Max: 3 * time.Minute},
	}
}

// causeRefusals exhausts the limit, causes the given number of refusals on new instances, and returns the
// last.
func (pair *instancePair) causeRefusals(p ratelimit.Policy, refusals int) (last ratelimit.Decision) {
	pair.t.Helper()
	fleet := []*ratelimit.Limiter{pair.newInstance(), pair.newInstance()}
	if first := pair.allow(fleet[0], p, rltest.PeerKey); !first.Allowed {
		pair.t.Fatalf("the first request: %+v", first)
	}
	for i := range refusals {
		last = pair.allow(fleet[i%2], p, rltest.PeerKey)
	}
	return last
}

func expectRefusal(t *testing.T, actual ratelimit.Decision, reason ratelimit.Reason, wait time.Duration) {
	t.Helper()
	if actual.Allowed || actual.Reason != reason || actual.RetryAfter != wait {
		t.Errorf("got %+v, expected %s for %v", actual, reason, wait)
	}
}

var escalationScenarios = []scenario{
	{"warn, throttle, block", func(t *testing.T, pair *instancePair) {
		p := newEscalatingPolicy(2)
		p.Limit, p.WarnAt = algorithms.FixedWindow(3, 10*time.Second), 0.6
		events := pair.recordEvents(p.Name)
		for i, expected := range []struct {
			status              int
			warning, retryAfter string
			reason              ratelimit.Reason
		}{
			{200, "", "", ""},
			{200, "near the limit: 1 of 3 left", "", ""},
			{200, "near the limit: 0 of 3 left", "", ""},
			{429, "", "10", ratelimit.OverLimit},
			{429, "", "60", ratelimit.Banned},
			{429, "", "60", ratelimit.Banned},
		} {
			w := rltest.Request{}.Send(pair.pickInstance(i).Enforce(p)(rltest.RespondWith(200)))
			rltest.ExpectResponse(t, w, expected.status, "X-RateLimit-Warning", expected.warning, "Retry-After", expected.retryAfter)
			if e := events()[i]; e.Warning != (expected.warning != "") || e.Reason != expected.reason {
				t.Errorf("request %d: event = %+v", i, e)
			}
		}
	}},
	{"ban durations double up to Max, expire, and reset", func(t *testing.T, pair *instancePair) {
		for _, ban := range []time.Duration{time.Minute, 2 * time.Minute, 3 * time.Minute, 3 * time.Minute} {
			expectRefusal(t, pair.causeRefusals(newEscalatingPolicy(3), 3), ratelimit.Banned, ban)
			pair.Advance(ban - time.Second)
			expectRefusal(t, pair.allow(pair.newInstance(), newEscalatingPolicy(3), rltest.PeerKey), ratelimit.Banned, time.Second)
			pair.Advance(time.Second)
		}
		pair.Advance(3 * time.Minute)
		expectRefusal(t, pair.causeRefusals(newEscalatingPolicy(3), 3), ratelimit.Banned, time.Minute)
	}},
	{"refusals outside Within start no ban", func(t *testing.T, pair *instancePair) {
		for range 3 {
			expectRefusal(t, pair.causeRefusals(newEscalatingPolicy(3), 2), ratelimit.OverLimit, 10*time.Second)
			pair.Advance(time.Minute)
		}
	}},
	{"concurrent refusals start one ban", func(t *testing.T, pair *instancePair) {
		p := newEscalatingPolicy(3)
		if admitted := rltest.RunConcurrently(24, func(i int) bool { return pair.allow(pair.pickInstance(i), p, rltest.PeerKey).Allowed }); admitted != 1 {
			t.Errorf("%d admitted", admitted)
		}
		expectRefusal(t, pair.getStatus(p, rltest.PeerKey).Decision, ratelimit.Banned, time.Minute)
	}},
	{"cached refusals count as violations", func(t *testing.T, pair *instancePair) {
		p, fromMemory := newEscalatingPolicy(200), 0
		for i := range 201 {
			if pair.allow(pair.pickInstance(i), p, rltest.PeerKey).Source == ratelimit.FromMemory {
				fromMemory++
			}
		}
		if fromMemory < 100 {
			t.Errorf("only %d refusals came from the cache", fromMemory)
		}
		rltest.WaitUntil(pair.t, "the ban begins", func() bool { return pair.getStatus(p, rltest.PeerKey).Reason == ratelimit.Banned })
	}},
	{"another policy's refusals are no violations, and a banned request is not charged", func(t *testing.T, pair *instancePair) {
		p, tight, generous := newEscalatingPolicy(2), rltest.NewMinutePolicy("tight", 1, nil), rltest.NewMinutePolicy("generous", 9, nil)
		p.Limit = algorithms.FixedWindow(2, 10*time.Second)
		rltest.Request{}.ExpectStatuses(t, pair.a.Enforce(p, tight)(rltest.RespondWith(200)), 200, 429, 429, 429)
		rltest.Request{}.ExpectStatuses(t, pair.b.Enforce(p, generous)(rltest.RespondWith(200)), 200, 429, 429)
		pair.Advance(10 * time.Second)
		rltest.Request{}.ExpectStatuses(t, pair.newInstance().Enforce(p, generous)(rltest.RespondWith(200)), 429)
		pair.expectUsed(p, 0)
		pair.expectUsed(generous, 1)
	}},
	{"another instance lists and removes the ban", func(t *testing.T, pair *instancePair) {
		p := newEscalatingPolicy(2)
		for _, policy := range []string{p.Name, ""} {
			for range 3 {
				pair.allow(pair.a, p, rltest.PeerKey)
			}
			var bans []ratelimit.Ban
			rltest.WaitUntil(pair.t, "the ban is listed", func() bool {
				bans, _, _ = pair.b.Bans(t.Context(), ratelimit.Page{})
				return len(bans) > 0
			})
			ban := pair.getStatus(p, rltest.PeerKey).Ban
			if b := bans[0]; len(bans) > 1 || !b.Automatic || b.Key != rltest.PeerKey || b.Policy != p.Name {
				t.Errorf("listed: %+v", bans)
			}
			if ban == nil || !ban.Automatic || !ban.Until.Equal(pair.Now().Add(time.Minute)) { // Unban also resets the ban duration
				t.Errorf("inspected: %+v", ban)
			}

			pair.requireNoError(pair.b.Reset(t.Context(), p, rltest.PeerKey))
			expectRefusal(t, pair.getStatus(p, rltest.PeerKey).Decision, ratelimit.Banned, time.Minute)
			pair.requireNoError(pair.b.Unban(t.Context(), policy, rltest.PeerKey))
			rltest.WaitUntil(pair.t, "the first instance admits again", func() bool { return pair.allow(pair.a, p, rltest.PeerKey).Allowed })
			if bans, _, err := pair.a.Bans(t.Context(), ratelimit.Page{}); len(bans) > 0 || err != nil {
				t.Errorf("still listed: %+v, %v", bans, err)
			}
		}
	}},
}

func TestEscalation_BansPersistAndStartDuringOutage(t *testing.T) {
	runWithOutage(t, func(t *testing.T, pair *instancePair, down *atomic.Bool) {
		p := newEscalatingPolicy(2)
		for range 3 {
			pair.allow(pair.a, p, rltest.UserKey)
		}
		down.Store(true)
		for range 2 {
			pair.allow(pair.a, p, rltest.PeerKey)
		}
		if known, fresh := pair.allow(pair.a, p, rltest.UserKey), pair.allow(pair.a, p, rltest.PeerKey); known.Reason != ratelimit.Banned || fresh.Reason != ratelimit.Banned {
			t.Errorf("banned before the outage: %+v; during it: %+v", known, fresh)
		}
		down.Store(false)
		rltest.WaitUntil(pair.t, "the ban is stored in Redis", func() bool { return pair.getStatus(p, rltest.PeerKey).Reason == ratelimit.Banned })
		rltest.WaitUntil(pair.t, "both bans are listed", func() bool {
			bans, _, _ := pair.b.Bans(t.Context(), ratelimit.Page{})
			return len(bans) == 2
		})
	})
}
