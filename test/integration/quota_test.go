package integration_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

var quotaScenarios = []scenario{
	{"a quota under concurrency lasts exactly a short day, a long day or a short month", func(t *testing.T, pair *instancePair) {
		zone, err := time.LoadLocation("America/New_York")
		pair.requireNoError(err)
		year := pair.Now().Year() + 1
		sunday := func(month time.Month, earliest int) time.Time {
			day := time.Date(year, month, earliest, 0, 0, 0, 0, zone)
			return day.AddDate(0, 0, (7-int(day.Weekday()))%7)
		}
		february := time.Date(year, time.February, 1, 0, 0, 0, 0, zone)
		for _, period := range []struct {
			limit  algorithms.Limit
			start  time.Time
			length time.Duration
		}{
			{algorithms.Monthly(5, zone.String()), february, february.AddDate(0, 1, 0).Sub(february)},
			{algorithms.Daily(5, zone.String()), sunday(time.March, 8), 23 * time.Hour},
			{algorithms.Daily(5, zone.String()), sunday(time.November, 1), 25 * time.Hour},
		} {
			claim := rltest.NewFailClosedClaim("quota", period.limit)
			pair.SetTime(period.start)
			if admitted := rltest.ReserveConcurrently(t, []*ratelimit.Limiter{pair.newInstance(), pair.newInstance()}, 30, claim); admitted != 5 {
				t.Errorf("%v: %d admitted", period.start, admitted)
			}
			pair.Advance(period.length - time.Second)
			expectRefusal(t, pair.allow(pair.newInstance(), claim.Policy, rltest.UserKey), ratelimit.OverLimit, time.Second)
			pair.Advance(time.Second)
			if actual := pair.allow(pair.newInstance(), claim.Policy, rltest.UserKey); !actual.Allowed || actual.Remaining != 4 {
				t.Errorf("the period after %v: %+v", period.start, actual)
			}
		}
	}},
}

func TestQuota_ContinuesDuringOutage(t *testing.T) {
	runWithOutage(t, func(t *testing.T, pair *instancePair, down *atomic.Bool) {
		p := ratelimit.Policy{Name: "quota", Limit: algorithms.Monthly(4, "Asia/Tokyo")}
		h := pair.a.Enforce(p)(rltest.RespondWith(200))
		rltest.Request{}.ExpectStatuses(t, h, 200, 200)
		down.Store(true)
		rltest.Request{}.ExpectStatuses(t, h, 200, 200, 429)
		down.Store(false)
		rltest.WaitUntil(pair.t, "the outage's requests are flushed", func() bool { return pair.getStatus(p, rltest.PeerKey).Used == 4 })
	})
}
