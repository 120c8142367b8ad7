package integration_test

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/headers"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func expectPanic(t *testing.T, expected string, setUp func()) {
	t.Helper()
	defer func() {
		t.Helper()
		if actual := recover(); actual == nil || !strings.Contains(fmt.Sprint(actual), expected) {
			t.Errorf("got the panic %v, expected one with %q", actual, expected)
		}
	}()
	setUp()
}

func TestPolicy_ValidationNamesPolicyAndField(t *testing.T) {
	type policy = ratelimit.Policy
	limit := func(l algorithms.Limit) func(*policy) { return func(p *policy) { p.Limit = l } }
	tier := func(l algorithms.Limit) func(*policy) {
		return func(p *policy) { p.Tiers = map[string]algorithms.Limit{"pro": l} }
	}
	always := func(int) bool { return true }
	ban := algorithms.Escalation{After: 1, Within: time.Minute, For: time.Minute}
	rl := rltest.OpenMemory(t).NewLimiter(nil)

	for field, mutations := range map[string][]func(*policy){
		"Name": {
			func(p *policy) { p.Name = "" },
			func(p *policy) { p.Name = "a\r\nb" },
			func(p *policy) { p.Name = "\xff" },
			func(p *policy) { p.Name = strings.Repeat("n", 129) },
		},
		"Limit": {
			limit(algorithms.Limit{}),
			limit(algorithms.FixedWindow(-1, time.Minute)),
			limit(algorithms.FixedWindow(1e12+1, time.Minute)),
			limit(algorithms.SlidingLog(5, 0)),
			limit(algorithms.SlidingLog(5, 60)), // nanoseconds
			limit(algorithms.SlidingWindow(5, 1500*time.Microsecond)),
			limit(algorithms.TokenBucket(5, 367*24*time.Hour)),
			limit(algorithms.TokenBucket(5, time.Minute).WithBurst(-1)),
			limit(algorithms.TokenBucket(5, time.Minute).WithQueue(3)),
			limit(algorithms.FixedWindow(5, time.Minute).WithBurst(3)),
			limit(algorithms.LeakyBucket(5, time.Minute).WithQueue(-1)),
			limit(algorithms.Daily(5, "Middle/Earth")),
			limit(algorithms.Monthly(5, "").WithResetDay(0)),
			limit(algorithms.Monthly(5, "").WithResetDay(32)),
			limit(algorithms.Monthly(5, "").WithResetDay(257)), // 1 modulo 256
			limit(algorithms.Daily(5, "").WithResetDay(2)),
			limit(algorithms.TokenBucket(5, time.Minute).WithResetDay(2)),
			func(p *policy) { p.Limit, p.Sync = algorithms.SlidingLog(5, time.Minute), time.Second },
			func(p *policy) { p.Limit, p.RefundIf = algorithms.InFlight(5), always },
		},
		`Tiers["pro"]`: {tier(algorithms.Limit{}), tier(algorithms.TokenBucket(-1, time.Hour)), tier(algorithms.InFlight(5))},
		"Exempt":       {func(p *policy) { p.Exempt = []string{"10.0.0.0/33"} }, func(p *policy) { p.Exempt = []string{"localhost"} }},
		"OnFailure":    {func(p *policy) { p.OnFailure = 9 }},
		"WarnAt":       {func(p *policy) { p.WarnAt = 80 }, func(p *policy) { p.WarnAt = math.NaN() }},
		"Ban":          {func(p *policy) { p.Ban.After = 3 }},
		"HeaderSuffix": {
			func(p *policy) { p.HeaderSuffix = "two words" },
			func(p *policy) { p.HeaderSuffix = "a\r\nb" },
			func(p *policy) { p.HeaderSuffix = "a:b" },
			func(p *policy) { p.HeaderSuffix = "é" },
		},
		"Sync": {
			func(p *policy) { p.Sync = -time.Second },
			func(p *policy) { p.Sync, p.OnFailure = time.Second, ratelimit.FailClosed },
			func(p *policy) { p.Sync, p.RefundIf = time.Second, always },
			func(p *policy) { p.Sync, p.Ban = time.Second, ban },
		},
	} {
		for i, mutate := range mutations {
			t.Run(fmt.Sprint(field, " ", i), func(t *testing.T) {
				p := policy{Name: "api", Limit: algorithms.TokenBucket(5, time.Minute)}
				if err := p.Validate(); err != nil {
					t.Fatal(err)
				}
				mutate(&p)
				expected := fmt.Sprintf("ratelimit: policy %q: %s: ", p.Name, field)
				if err := p.Validate(); err == nil || !strings.HasPrefix(err.Error(), expected) {
					t.Errorf("got %v, expected %q and the cause", err, expected)
				}
				expectPanic(t, expected, func() { rl.Enforce(rltest.NewMinutePolicy("valid", 1, nil), p) })
			})
		}
	}
}

func TestSetup_InvalidArgumentsPanic(t *testing.T) {
	rl, p := rltest.OpenMemory(t).NewLimiter(nil), rltest.NewMinutePolicy("api", 1, nil)
	var many []ratelimit.Policy
	for i := range 1000 {
		many = append(many, rltest.NewMinutePolicy(fmt.Sprint(i), 1, nil))
	}
	tokens, sameSuffix := rltest.NewMinutePolicy("tokens", 1, nil), rltest.NewMinutePolicy("other", 1, nil)
	tokens.HeaderSuffix, sameSuffix.HeaderSuffix = "Tokens", "tokens"
	for expected, setUp := range map[string]func(){
		`policy "other": HeaderSuffix`:          func() { rl.Enforce(tokens, sameSuffix) },
		`"user"`:                                func() { keyfuncs.ID("user", func(*http.Request) string { return "" }) },
		"ipv4Bits":                              func() { keyfuncs.IPPrefix(33, 48) },
		"ipv6Bits":                              func() { keyfuncs.IPPrefix(32, 129) },
		"at least one policy":                   func() { rl.Enforce() },
		`policy "api": Name: it is given twice`: func() { rl.Enforce(p, p) },
		"policies can apply to one request":     func() { rl.Enforce(many...) },
		"handler behind Enforce is nil":         func() { rl.Enforce(p)(nil) },
		"use NewInMemory":                       func() { ratelimit.New(nil, nil) },
		"Options.Prefix":                        func() { ratelimit.NewInMemory(&ratelimit.Options{Prefix: "{a}"}) },
		"Options.Timeout":                       func() { ratelimit.NewInMemory(&ratelimit.Options{Timeout: -1}) },
		"Options.Timeout is 250ns":              func() { ratelimit.NewInMemory(&ratelimit.Options{Timeout: 250}) },
		"Options.MaxKeys":                       func() { ratelimit.NewInMemory(&ratelimit.Options{MaxKeys: -1}) },
		"Options.Headers":                       func() { ratelimit.NewInMemory(&ratelimit.Options{Headers: headers.None + 1}) },
	} {
		expectPanic(t, expected, setUp)
	}
}
