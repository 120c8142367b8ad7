package middleware_test

import (
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/headers"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func formatResetTime(n int64) string { return strconv.FormatInt(rltest.Epoch.Unix()+n, 10) }

func TestHeaders_RemainingDecreasesUntilRefusal(t *testing.T) {
	forEachMount(t, func(t *testing.T, fixture *rltest.Fixture, m rltest.Mount) {
		fixture.Advance(300 * time.Millisecond)
		h := m.NewRouter(fixture.NewLimiter(nil).Enforce(ratelimit.Policy{Name: "api", Limit: algorithms.TokenBucket(3, time.Minute)}))
		for i, reset := range []int64{21, 41, 61} {
			rltest.ExpectResponse(t, rltest.Request{}.Send(h), 200, rltest.HeaderLimit, "3", rltest.HeaderRemaining, strconv.Itoa(2-i), rltest.HeaderReset, formatResetTime(reset),
				"Retry-After", "", "Cache-Control", "", "RateLimit", "")
		}
		w := rltest.PostBody("for the handler").Send(h)
		rltest.ExpectResponse(t, w, 429, rltest.HeaderLimit, "3", rltest.HeaderRemaining, "0", rltest.HeaderReset, formatResetTime(21), "Retry-After", "20")
		expected := rltest.Problem{
			Type: "https://iana.org/assignments/http-problem-types#quota-exceeded", Title: "Too Many Requests",
			Detail: "The rate limit is used up.", Status: 429, RetryAfter: 20, Violated: []string{"api"},
		}
		if actual := rltest.DecodeProblem(t, w); !reflect.DeepEqual(actual, expected) {
			t.Errorf("got %+v, expected %+v", actual, expected)
		}
	})
}

func TestHeaders_RetryAfterRoundsUp(t *testing.T) {
	for wait, expected := range map[time.Duration]string{200 * time.Millisecond: "1", time.Second: "1", 1200 * time.Millisecond: "2"} {
		h := rltest.OpenMemory(t).NewLimiter(nil).Enforce(ratelimit.Policy{Name: "p", Limit: algorithms.SlidingLog(1, wait)})(rltest.EchoBody)
		rltest.Request{}.ExpectStatuses(t, h, 200)
		rltest.ExpectResponse(t, rltest.Request{}.Send(h), 429, "Retry-After", expected)
	}
}

func TestHeaders_ZeroLimitOmitsRetryAfter(t *testing.T) {
	w := rltest.Request{}.Send(rltest.OpenMemory(t).NewLimiter(nil).Enforce(rltest.NewMinutePolicy("closed", 0, nil))(rltest.EchoBody))
	rltest.ExpectResponse(t, w, 429, rltest.HeaderLimit, "0", rltest.HeaderRemaining, "0", "Retry-After", "")
	if p := rltest.DecodeProblem(t, w); p.RetryAfter != 0 {
		t.Errorf("got %+v", p)
	}
}

func TestHeaders_Styles(t *testing.T) {
	for style, shows := range map[headers.Style]struct{ x, ietf bool }{
		headers.XRateLimit: {x: true}, headers.IETF: {ietf: true}, headers.Both: {true, true}, headers.None: {},
	} {
		t.Run(style.String(), func(t *testing.T) {
			only := func(shown bool, value string) string { return map[bool]string{true: value}[shown] }
			fixture := rltest.OpenMemory(t)
			h := fixture.NewLimiter(&ratelimit.Options{Headers: style}).Enforce(rltest.NewMinutePolicy("api", 1, nil))(rltest.EchoBody)
			rltest.ExpectResponse(t, rltest.Request{}.Send(h), 200, rltest.HeaderLimit, only(shows.x, "1"), rltest.HeaderReset, only(shows.x, formatResetTime(60)),
				"RateLimit-Policy", only(shows.ietf, `"api";q=1;w=60`), "RateLimit", only(shows.ietf, `"api";r=0;t=60;a=0;w=60`))

			fixture.Advance(15 * time.Second)
			w := rltest.Request{}.Send(h)
			rltest.ExpectResponse(t, w, 429, "Retry-After", "45", rltest.HeaderRemaining, only(shows.x, "0"), "RateLimit", only(shows.ietf, `"api";r=0;t=45;a=0;w=45`))
			if named := len(rltest.DecodeProblem(t, w).Violated) > 0; named != (style != headers.None) {
				t.Errorf("the body is %s", w.Body)
			}
		})
	}
}

func TestHeaders_NestedLimitersCombineStyles(t *testing.T) {
	nest := func(outerStyle, innerStyle headers.Style, outer, inner int) http.Handler {
		limit := func(style headers.Style, name string, n int) func(http.Handler) http.Handler {
			return rltest.OpenMemory(t).NewLimiter(&ratelimit.Options{Headers: style}).Enforce(rltest.NewMinutePolicy(name, n, nil))
		}
		return limit(outerStyle, "outer", outer)(limit(innerStyle, "inner", inner)(rltest.EchoBody))
	}
	h := nest(headers.XRateLimit, headers.IETF, 10, 1)
	for _, status := range []int{200, 429} {
		rltest.ExpectResponse(t, rltest.Request{}.Send(h), status, rltest.HeaderLimit, "1", rltest.HeaderRemaining, "0", "RateLimit-Policy", `"outer";q=10;w=60, "inner";q=1;w=60`)
	}
	rltest.ExpectResponse(t, rltest.Request{}.Send(nest(headers.None, headers.XRateLimit, 1, 10)), 200, rltest.HeaderLimit, "10")
	rltest.ExpectResponse(t, rltest.Request{}.Send(nest(headers.XRateLimit, headers.None, 10, 1)), 200, rltest.HeaderLimit, "10")
}

func TestHeaders_ResetAccountsForDelay(t *testing.T) {
	queue := ratelimit.Policy{Name: "queue", Limit: algorithms.LeakyBucket(1, 10*time.Second).WithQueue(3)}
	tight, generous := rltest.NewMinutePolicy("tight", 2, nil), rltest.NewMinutePolicy("generous", 100, nil)
	for _, tc := range []struct {
		outer, inner ratelimit.Policy
		expected     string
		reset        int64
	}{
		{generous, queue, `"generous";r=98;t=50;a=98;w=50, "queue";r=2;t=10;a=2;w=10`, 20},
		{queue, generous, `"queue";r=2;t=10;a=2;w=10, "generous";r=98;t=60;a=98;w=60`, 20},
		{tight, queue, `"tight";r=0;t=50;a=0;w=50, "queue";r=2;t=10;a=2;w=10`, 60},
		{queue, tight, `"queue";r=2;t=10;a=2;w=10, "tight";r=0;t=60;a=0;w=60`, 70},
	} {
		synctest.Test(t, func(t *testing.T) {
			start, rl := time.Now().Unix(), rltest.NewLimiter(t, nil, &ratelimit.Options{Headers: headers.Both})
			h := rl.Enforce(tc.outer)(rl.Enforce(tc.inner)(rltest.EchoBody))
			rltest.Request{}.ExpectStatuses(t, h, 200)
			rltest.ExpectResponse(t, rltest.Request{}.Send(h), 200, "RateLimit", tc.expected, rltest.HeaderReset, fmt.Sprint(start+tc.reset))
		})
	}
}

func TestRefusal_CustomHandler(t *testing.T) {
	for name, tc := range map[string]struct {
		refuse func(http.ResponseWriter, *http.Request, ratelimit.Decision)
		status int
		body   string
	}{
		"status and body": {func(w http.ResponseWriter, r *http.Request, d ratelimit.Decision) {
			http.Error(w, fmt.Sprint(r.URL.Path, " ", d.Policy, " ", d.Reason, " ", d.RetryAfter), http.StatusForbidden)
		}, 403, "/shop/cart api over-limit 1m0s\n"},
		"only a body": {func(w http.ResponseWriter, _ *http.Request, _ ratelimit.Decision) { fmt.Fprint(w, "slow down") }, 429, "slow down"},
		"a flush first": {func(w http.ResponseWriter, _ *http.Request, _ ratelimit.Decision) {
			_ = http.NewResponseController(w).Flush()
		}, 429, ""},
		"nothing": {func(http.ResponseWriter, *http.Request, ratelimit.Decision) {}, 429, ""},
	} {
		t.Run(name, func(t *testing.T) {
			h := rltest.OpenMemory(t).NewLimiter(&ratelimit.Options{Refuse: tc.refuse}).Enforce(rltest.NewMinutePolicy("api", 1, nil))(rltest.EchoBody)
			rltest.Request{}.ExpectStatuses(t, h, 200)
			w := rltest.PostBody("for the handler").Send(h)
			if rltest.ExpectResponse(t, w, tc.status, "Retry-After", "60", rltest.HeaderRemaining, "0", "Cache-Control", "no-store"); w.Body.String() != tc.body {
				t.Errorf("the body is %q, expected %q", w.Body, tc.body)
			}
		})
	}
}

// forEachArrangement mounts two policies together and nested, in both orders.
func forEachArrangement(t *testing.T, a, b ratelimit.Policy, next http.Handler, test func(*testing.T, *ratelimit.Limiter, http.Handler)) {
	t.Helper()
	for _, p := range [][]ratelimit.Policy{{a, b}, {b, a}} {
		t.Run(p[0].Name+" with "+p[1].Name, func(t *testing.T) {
			rl := rltest.OpenMiniredis(t).NewLimiter(nil)
			test(t, rl, rl.Enforce(p...)(next))
		})
		t.Run(p[0].Name+" around "+p[1].Name, func(t *testing.T) {
			rl := rltest.OpenMiniredis(t).NewLimiter(nil)
			test(t, rl, rl.Enforce(p[0])(rl.Enforce(p[1])(next)))
		})
	}
}

func TestHeaders_ReportLowestRemainingFraction(t *testing.T) {
	small, large := rltest.NewMinutePolicy("small", 4, nil), rltest.NewMinutePolicy("large", 100, nil)
	large.Cost = func(*http.Request) (int, error) { return 50, nil }
	show := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d, found := ratelimit.FromContext(r.Context())
		fmt.Fprint(w, found, d.Allowed, d.Remaining, " ", d.Policy, " ", d.Source)
	})
	forEachArrangement(t, small, large, show, func(t *testing.T, _ *ratelimit.Limiter, h http.Handler) {
		w := rltest.Request{}.Send(h)
		if rltest.ExpectResponse(t, w, 200, rltest.HeaderLimit, "100", rltest.HeaderRemaining, "50"); w.Body.String() != "true true 50 large redis" {
			t.Errorf("the handler saw %q", w.Body)
		}
	})
	if d, found := ratelimit.FromContext(t.Context()); found || d.Allowed {
		t.Errorf("outside the middleware: %+v", d)
	}
}

func TestRefusal_ReportsLongestRetryAfter(t *testing.T) {
	short, long := rltest.NewMinutePolicy("short", 1, nil), ratelimit.Policy{Name: "long", Limit: algorithms.SlidingLog(1, time.Hour)}
	for _, both := range [][]ratelimit.Policy{{short, long}, {long, short}} {
		h := rltest.OpenMiniredis(t).NewLimiter(nil).Enforce(both...)(rltest.EchoBody)
		rltest.Request{}.ExpectStatuses(t, h, 200)
		w := rltest.Request{}.Send(h)
		rltest.ExpectResponse(t, w, 429, "Retry-After", "3600", rltest.HeaderReset, formatResetTime(3600))
		if p := rltest.DecodeProblem(t, w); !slices.Equal(p.Violated, []string{"long"}) {
			t.Errorf("got %+v", p)
		}
	}
}

func TestRefusal_ReportsOnlyRefusingPolicy(t *testing.T) {
	generous := rltest.NewMinutePolicy("generous", 10, nil)
	generous.WarnAt = 0.1
	forEachArrangement(t, rltest.NewMinutePolicy("tight", 1, nil), generous, rltest.EchoBody, func(t *testing.T, _ *ratelimit.Limiter, h http.Handler) {
		rltest.Request{}.ExpectStatuses(t, h, 200)
		rltest.ExpectResponse(t, rltest.Request{}.Send(h), 429, rltest.HeaderLimit, "1", rltest.HeaderRemaining, "0", "X-RateLimit-Warning", "")
	})
}

func TestHeaders_OmitShadowAndUnlimitedPolicies(t *testing.T) {
	for _, silent := range []ratelimit.Policy{
		{Name: "shadow", Limit: algorithms.SlidingLog(1, time.Minute), Shadow: true, WarnAt: 0.5},
		{Name: "shadow queue", Limit: algorithms.LeakyBucket(1, time.Hour).WithQueue(5), Shadow: true},
		{Name: "unlimited", Limit: algorithms.Unlimited()},
	} {
		forEachArrangement(t, silent, rltest.NewMinutePolicy("real", 3, nil), rltest.EchoBody, func(t *testing.T, rl *ratelimit.Limiter, h http.Handler) {
			for _, remaining := range []string{"2", "1", "0"} {
				rltest.ExpectResponse(t, rltest.Request{}.Send(h), 200, rltest.HeaderLimit, "3", rltest.HeaderRemaining, remaining, "X-RateLimit-Warning", "")
			}
			rltest.Request{}.ExpectStatuses(t, h, 429)
			rltest.ExpectResponse(t, rltest.Request{}.Send(rl.Enforce(silent)(rltest.EchoBody)), 200, rltest.HeaderLimit, "", rltest.HeaderRemaining, "", rltest.HeaderReset, "")
		})
	}
}

func TestNesting_AllOrNothingPerEnforce(t *testing.T) {
	rltest.ForEachBackend(t, rltest.DefaultBackends, func(t *testing.T, fixture *rltest.Fixture) {
		rl, wide, closed := fixture.NewLimiter(nil), rltest.NewMinutePolicy("wide", 10, nil), rltest.NewMinutePolicy("closed", 0, nil)
		rltest.Request{}.ExpectStatuses(t, rl.Enforce(wide, closed)(rltest.EchoBody), 429, 429)
		rltest.ExpectResponse(t, rltest.Request{}.Send(rl.Enforce(wide)(rltest.EchoBody)), 200, rltest.HeaderRemaining, "9")
		rltest.Request{}.ExpectStatuses(t, rl.Enforce(wide)(rl.Enforce(closed)(rltest.EchoBody)), 429, 429)
		rltest.ExpectResponse(t, rltest.Request{}.Send(rl.Enforce(wide)(rltest.EchoBody)), 200, rltest.HeaderRemaining, "6")
	})
}

func TestNesting_RepeatedPolicyIsChargedOnce(t *testing.T) {
	forEachMount(t, func(t *testing.T, fixture *rltest.Fixture, m rltest.Mount) {
		rl, p := fixture.NewLimiter(nil), rltest.NewMinutePolicy("p", 2, nil)
		limit := rl.Enforce(p)
		h := limit(rl.Enforce(rltest.NewMinutePolicy("between", 10, nil))(m.NewRouter(func(next http.Handler) http.Handler {
			return rl.Enforce(rltest.NewMinutePolicy("sibling", 10, nil), p)(limit(next))
		})))
		rltest.ExpectResponse(t, rltest.Request{}.Send(h), 200, rltest.HeaderLimit, "2", rltest.HeaderRemaining, "1")
		rltest.Request{}.ExpectStatuses(t, h, 200, 429)
	})
}

func TestNesting_InnerPolicyAppliesIfOuterDidNotCharge(t *testing.T) {
	p := rltest.NewMinutePolicy("p", 1, nil)
	skipped, shadow, otherWindow := p, p, p
	skipped.Skip = func(*http.Request) bool { return true }
	shadow.Shadow, shadow.Key = true, keyfuncs.Global()
	otherWindow.Limit = algorithms.SlidingLog(10, time.Hour)
	for _, outer := range []ratelimit.Policy{skipped, shadow, otherWindow} {
		rl := rltest.OpenMemory(t).NewLimiter(nil)
		rltest.Request{}.ExpectStatuses(t, rl.Enforce(outer)(rl.Enforce(p)(rltest.EchoBody)), 200, 429)
	}
	otherLimiter := rltest.OpenMemory(t).NewLimiter(nil).Enforce(rltest.NewMinutePolicy("p", 10, nil))
	rltest.Request{}.ExpectStatuses(t, otherLimiter(rltest.OpenMemory(t).NewLimiter(nil).Enforce(p)(rltest.EchoBody)), 200, 429)
}

func TestHeaders_WarningQuotesPolicyThatReachedWarnAt(t *testing.T) {
	quota := ratelimit.Policy{Name: "quota", Limit: algorithms.Monthly(100, ""), WarnAt: 0.8}
	quota.Cost = func(*http.Request) (int, error) { return 81, nil }
	burst := rltest.NewMinutePolicy("burst", 10, nil)
	burst.Cost = func(*http.Request) (int, error) { return 9, nil }
	forEachArrangement(t, quota, burst, rltest.EchoBody, func(t *testing.T, _ *ratelimit.Limiter, h http.Handler) {
		rltest.ExpectResponse(t, rltest.Request{}.Send(h), 200, rltest.HeaderRemaining, "1", "X-RateLimit-Warning", "near the limit: 19 of 100 left")
	})
}

func TestHeaders_IETFFieldsListEveryPolicy(t *testing.T) {
	const policies = `"minute";q=2;w=60, "hour";q=3;w=3600`
	minute, hour := rltest.NewMinutePolicy("minute", 2, nil), ratelimit.Policy{Name: "hour", Limit: algorithms.SlidingLog(3, time.Hour)}
	rltest.ForEachBackend(t, []rltest.Backend{rltest.Memory, rltest.Redis}, func(t *testing.T, fixture *rltest.Fixture) {
		for _, step := range []struct {
			advance time.Duration
			status  int
			state   string
		}{
			{0, 200, `"minute";r=1;t=60;a=1;w=60, "hour";r=2;t=3600;a=2;w=3600`},
			{0, 200, `"minute";r=0;t=60;a=0;w=60, "hour";r=1;t=3600;a=1;w=3600`},
			{10 * time.Second, 429, `"minute";r=0;t=50;a=0;w=50, "hour";r=1;t=3590;a=1;w=3590`},
			{time.Minute, 200, `"minute";r=1;t=60;a=1;w=60, "hour";r=0;t=3600;a=0;w=3600`},
		} {
			fixture.Advance(step.advance)
			h := fixture.NewLimiter(&ratelimit.Options{Headers: headers.IETF}).Enforce(minute, hour)(rltest.EchoBody)
			rltest.ExpectResponse(t, rltest.Request{}.Send(h), step.status, "RateLimit-Policy", policies, "RateLimit", step.state)
		}
	})
}
