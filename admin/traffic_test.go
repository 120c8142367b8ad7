package admin_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/config"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

var refuseAll = ratelimit.Policy{Name: "refuse-all", Limit: algorithms.FixedWindow(0, time.Hour)}

type series struct {
	Policy            string
	Admitted, Refused []int
}

type traffic struct {
	Seconds        []float64
	Requests       series
	Policies       []series
	ActivePolicies int
	Latency        struct{ Counts []int }
	MostRefused    []struct {
		Key, Policy, Reason string
		Count               int
	}
}

func (f *fixture) getTraffic(span string) traffic {
	f.t.Helper()
	return decodeJSON[struct{ Traffic traffic }](f.t, f.call("status?span="+span, "")).Traffic
}

func advanceTime(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func expectPrinted[T any](t *testing.T, what string, got T, expected string) {
	t.Helper()
	if fmt.Sprint(got) != expected {
		t.Errorf("%s: got %v, expected %s", what, got, expected)
	}
}

func TestTraffic_RecordedAndExpiredPerSpan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil, admin.Options{})
		f.call("status", "", `"seconds":[]`, `"policies":[]`, `"mostRefused":[]`, `"redis":[]`)
		f.countAdmitted(api, bob, 5)
		advanceTime(2 * time.Second)
		for range 2 {
			_, _ = f.limiter.Check(t.Context(), ratelimit.Claim{Policy: api, Key: bob}, ratelimit.Claim{Policy: login, Key: bob})
		}
		f.countAdmitted(login, bob, 2)
		advanceTime(time.Second)

		got := f.getTraffic("2m")
		expectPrinted(t, "requests", got.Requests, "{ [2 0 1] [3 0 3]}")
		expectPrinted(t, "policies", got.Policies, "[{api [2 0 0] [3 0 2]} {login [0 0 1] [0 0 1]}]")
		expectPrinted(t, "most refused", got.MostRefused, "[{user:bob api over-limit 5} {user:bob login over-limit 1}]")
		expectPrinted(t, "decisions that took no time", got.Latency.Counts[0], "9")

		advanceTime(10 * time.Second)
		got = f.getTraffic("15m")
		expectPrinted(t, "seconds", got.Seconds, "[10 3]")
		expectPrinted(t, "requests", got.Requests, "{ [3 0] [6 0]}")

		for _, c := range []struct {
			span   string
			length time.Duration
			points int
		}{{"2m", 2 * time.Minute, 120}, {"15m", 15 * time.Minute, 90}, {"2h", 2 * time.Hour, 120}} {
			if len(f.getTraffic(c.span).MostRefused) == 0 {
				t.Errorf("%s expired too soon", c.span)
			}
			advanceTime(c.length)
			if got := f.getTraffic(c.span); len(got.Seconds) != c.points || len(got.MostRefused)+len(got.Policies) > 0 {
				t.Errorf("%s: got %+v, expected %d empty points", c.span, got, c.points)
			}
		}
	})
}

func TestTraffic_MostRefusedAmongManyOneTimeKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil, admin.Options{})
		for i := range 60_000 {
			f.countAdmitted(refuseAll, keyfuncs.UserKey(strconv.Itoa(i)), 1)
			for name, every := range map[string]int{"first": 20, "second": 50, "third": 100} {
				if i%every == 0 {
					f.countAdmitted(refuseAll, keyfuncs.UserKey(name), 1)
				}
			}
			if i%20_000 == 19_999 {
				advanceTime(time.Second)
			}
		}
		got := f.getTraffic("15m").MostRefused
		for i, expected := range []int{3000, 1200, 600} {
			if n := got[i].Count; n > expected || n < expected*8/10 {
				t.Errorf("rank %d is %+v, expected %d or a little less", i+1, got[i], expected)
			}
		}
		expectPrinted(t, "the count of a key that came once", got[3].Count, "1")
	})
}

func TestTraffic_MostRefusedOmitsOverlongTier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil, admin.Options{})
		for user, tier := range map[string]string{"a": "pro", "b": strings.Repeat("x", 1<<16)} {
			if _, err := f.limiter.Check(t.Context(), ratelimit.Claim{Policy: refuseAll, Key: keyfuncs.UserKey(user), Tier: tier}); err != nil {
				t.Fatal(err)
			}
		}
		advanceTime(time.Second)
		if reply := f.call("status", "", `"key":"user:b"`, `"tier":"pro"`); strings.Count(reply, `"tier"`) != 1 {
			t.Errorf("expected only the tier pro in a reply of %d bytes", len(reply))
		}
	})
}

func TestTraffic_ChartsPoliciesWithMostRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil, admin.Options{})
		for i := range 100 {
			f.countAdmitted(ratelimit.Policy{Name: strconv.Itoa(i), Limit: api.Limit}, bob, 2)
		}
		f.countAdmitted(refuseAll, bob, 1)
		advanceTime(time.Second)
		got := f.getTraffic("")
		if got.ActivePolicies != 101 || len(got.Policies) != 24 || !slices.ContainsFunc(got.Policies, func(s series) bool { return s.Policy == "refuse-all" }) {
			t.Errorf("got %d of %d policies: %v", len(got.Policies), got.ActivePolicies, got.Policies)
		}
	})
}

func TestStatus_ReportsRedisAndPolicyFile(t *testing.T) {
	status := config.Status{Path: "limits.yaml", Reloads: 2, Failures: 1, Err: errors.New("line 4: no limit")}
	server := redistest.Start(t, "--maxmemory", "9000000", "--maxmemory-policy", "volatile-ttl")
	f := newFixture(t, server.Client(), admin.Options{Reloads: func() config.Status { return status }})
	f.call("status", "", `"breakerOpen":false`, `"max":9000000,"eviction":"volatile-ttl"`,
		`"path":"limits.yaml"`, `"reloads":2,"failures":1,"error":"line 4: no limit"`)
}
