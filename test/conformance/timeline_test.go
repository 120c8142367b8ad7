package conformance_test

import (
	"cmp"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

// A timeline is the requests of one client under one limit, with the expected decisions.
type timeline struct {
	name  string
	limit algorithms.Limit
	start time.Time // rltest.Epoch, if zero
	steps []step
}

// A step is requests at one instant: admitCount admissions, then refuseCount refusals.
type step struct {
	at        time.Duration    // since timeline.start
	tierLimit algorithms.Limit // the client's tier, if it has one
	cost      int
	useCheck  bool // Check accepts no delay, unlike Reserve

	admitCount, refuseCount int
	remaining               int           // Remaining after the last request
	retryAfter              time.Duration // of each refusal; 0 for NeverFits
	resetAfter              time.Duration // after the last request; not checked if 0
	delay                   time.Duration // of the last request; not checked if 0
}

func (tl timeline) run(t *testing.T, fixture *rltest.Fixture) {
	start := cmp.Or(tl.start, rltest.Epoch)
	for i, m := range tl.steps {
		fixture.SetTime(start.Add(m.at))
		claim := rltest.NewFailClosedClaim(t.Name(), tl.limit)
		claim.Policy.Name = claim.Policy.Name[max(len(t.Name())-128, 0):]
		claim.Cost = m.cost
		if m.tierLimit != (algorithms.Limit{}) {
			claim.Tier, claim.Policy.Tiers = "tier", map[string]algorithms.Limit{"tier": m.tierLimit}
		}

		decide := fixture.ReserveUncached
		if m.useCheck {
			decide = fixture.CheckUncached
		}
		var d ratelimit.Decision
		for n := range m.admitCount + m.refuseCount {
			expected := ratelimit.Decision{Allowed: true}
			if n >= m.admitCount {
				expected = ratelimit.Decision{Reason: ratelimit.OverLimit, RetryAfter: m.retryAfter}
				if m.retryAfter == 0 {
					expected.Reason = ratelimit.NeverFits
				}
			}
			d = decide(t, claim)
			if d.Allowed != expected.Allowed || d.Reason != expected.Reason || d.RetryAfter != expected.RetryAfter {
				t.Fatalf("step %d (at %v), request %d: allowed %t %q, retry after %v; expected %t %q, %v",
					i, m.at, n+1, d.Allowed, d.Reason, d.RetryAfter, expected.Allowed, expected.Reason, expected.RetryAfter)
			}
		}
		if d.Remaining != m.remaining || m.resetAfter != 0 && d.ResetAfter != m.resetAfter || m.delay != 0 && d.Delay != m.delay {
			t.Fatalf("step %d (at %v): remaining %d, reset after %v, delay %v; expected %d, %v, %v",
				i, m.at, d.Remaining, d.ResetAfter, d.Delay, m.remaining, m.resetAfter, m.delay)
		}
	}
}
