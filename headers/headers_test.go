package headers_test

import (
	"fmt"
	"math"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/headers"
)

var (
	now   = time.Unix(1_800_000_000, 0)
	quota = headers.Quota{Policy: "api", Limit: 100, Remaining: 50, Window: time.Hour, ResetAfter: 30 * time.Second}
)

func ExampleStyle_Write() {
	h := http.Header{}
	q := headers.Quota{Policy: "api", Limit: 100, Remaining: 50, Window: time.Hour, ResetAfter: 30 * time.Second}
	headers.Both.Write(h, q, time.Unix(1_800_000_000, 0))
	for _, name := range []string{"X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset", "RateLimit-Policy", "RateLimit"} {
		fmt.Printf("%s: %s\n", name, h.Get(name))
	}
	// Output:
	// X-RateLimit-Limit: 100
	// X-RateLimit-Remaining: 50
	// X-RateLimit-Reset: 1800000030
	// RateLimit-Policy: "api";q=100;w=3600
	// RateLimit: "api";r=50;t=30;a=50;w=30
}

func TestWrite_ReplacesHeadersOfStyle(t *testing.T) {
	for style, count := range map[headers.Style]int{headers.XRateLimit: 3, headers.IETF: 2, headers.Both: 5, headers.None: 0} {
		once, twice := http.Header{}, http.Header{}
		style.Write(once, quota, now)
		style.Write(twice, headers.Quota{Policy: "earlier", Limit: 1}, now)
		style.Write(twice, quota, now)
		if len(once) != count || !reflect.DeepEqual(once, twice) {
			t.Errorf("%v: once %v, twice %v; expected the same %d headers", style, once, twice, count)
		}
	}
}

func TestWrite_ValuesDoNotAlias(t *testing.T) {
	h := http.Header{}
	headers.Both.Write(h, quota, now)
	before := h.Clone()
	for name := range before {
		h.Add(name, "more")
	}
	for name := range before {
		if h.Get(name) != before.Get(name) {
			t.Errorf("%s became %q", name, h.Get(name))
		}
	}
}

func TestWrite_RoundsResetUp(t *testing.T) {
	for _, tc := range []struct {
		pastSecond, after time.Duration
		expected          int64
	}{
		{0, 0, 0},
		{0, -time.Hour, 0},
		{0, 1, 1},
		{0, time.Second, 1},
		{600 * time.Millisecond, 400 * time.Millisecond, 1},
		{600 * time.Millisecond, 401 * time.Millisecond, 2},
		{0, math.MaxInt64, 9_223_372_037},
	} {
		h := http.Header{}
		headers.XRateLimit.Write(h, headers.Quota{Policy: "p", ResetAfter: tc.after}, now.Add(tc.pastSecond))
		if actual, expected := h.Get("X-RateLimit-Reset"), strconv.FormatInt(now.Unix()+tc.expected, 10); actual != expected {
			t.Errorf("%+v: reset %s, expected %s", tc, actual, expected)
		}
	}
}

func TestWrite_IETFFields(t *testing.T) {
	for _, tc := range []struct {
		quota         headers.Quota
		policy, state string
	}{
		{headers.Quota{Policy: "p", Limit: 5, Remaining: -2, Window: time.Millisecond, ResetAfter: 1200 * time.Millisecond},
			`"p";q=5;w=1`, `"p";r=0;t=2;a=0;w=2`},
		{headers.Quota{Policy: "p", Limit: 5, Remaining: 4, Concurrent: true},
			`"p";q=5;qu="concurrent-requests"`, `"p";r=4;a=4`},
		{headers.Quota{Policy: "a\"b\\é%\r\n", Window: math.MaxInt64},
			`"a\"b\\%C3%A9%25%0D%0A";q=0;w=9223372037`, `"a\"b\\%C3%A9%25%0D%0A";r=0;t=0;a=0;w=0`},
	} {
		h := http.Header{}
		headers.IETF.Write(h, tc.quota, now)
		if h.Get("RateLimit-Policy") != tc.policy || h.Get("RateLimit") != tc.state {
			t.Errorf("actual %v, expected %s and %s", h, tc.policy, tc.state)
		}
	}
}

func TestRetryAfter(t *testing.T) {
	for wait, expected := range map[time.Duration]int{
		math.MinInt64: 1, 0: 1, 200 * time.Millisecond: 1, time.Second: 1, 1200 * time.Millisecond: 2,
		math.MaxInt64: min(9_223_372_037, math.MaxInt),
	} {
		h := http.Header{"Retry-After": {"earlier"}}
		if actual := headers.RetryAfter(h, wait); actual != expected || h.Get("Retry-After") != strconv.Itoa(expected) {
			t.Errorf("%v: %d and %v, expected %d", wait, actual, h, expected)
		}
	}
}

func TestSetWarning(t *testing.T) {
	h := http.Header{}
	headers.SetWarning(h, quota)
	if actual, expected := h.Get("X-RateLimit-Warning"), "near the limit: 50 of 100 left"; actual != expected {
		t.Errorf("actual %q, expected %q", actual, expected)
	}
}

func TestStyle_Text(t *testing.T) {
	for expected, name := range []string{"x-ratelimit", "ietf", "both", "none"} {
		var style headers.Style
		if err := style.UnmarshalText([]byte(strings.ToUpper(name))); err != nil || int(style) != expected {
			t.Errorf("%s: actual %d, %v", name, style, err)
		}
		if text, err := style.MarshalText(); err != nil || string(text) != name || style.String() != name {
			t.Errorf("%s: marshals to %q, %v", name, text, err)
		}
	}
	if err := new(headers.Style).UnmarshalText([]byte("rfc")); err == nil || !strings.Contains(err.Error(), "ietf") {
		t.Errorf("error %v does not list the styles", err)
	}
	if _, err := headers.Style(9).MarshalText(); err == nil {
		t.Error("an unknown style was marshalled")
	}
}

func TestWrite_Allocations(t *testing.T) {
	for _, style := range []headers.Style{headers.XRateLimit, headers.IETF} {
		h := http.Header{}
		if n := testing.AllocsPerRun(100, func() { style.Write(h, quota, now) }); n > 2 {
			t.Errorf("%v: %v allocations", style, n)
		}
	}
}

func TestWrite_SeveralPolicies(t *testing.T) {
	tokens := headers.Quota{Policy: "llm", Suffix: "input-TOKENS", Limit: 9000, Remaining: 10, Window: time.Minute, ResetAfter: time.Second}
	h := http.Header{}
	headers.Both.Write(h, quota, now, quota, tokens)
	for name, expected := range map[string]string{
		"X-RateLimit-Remaining":              "50",
		"X-RateLimit-Limit-Input-Tokens":     "9000",
		"X-RateLimit-Remaining-Input-Tokens": "10",
		"X-RateLimit-Reset-Input-Tokens":     "1800000001",
		"RateLimit-Policy":                   `"api";q=100;w=3600, "llm";q=9000;w=60`,
		"RateLimit":                          `"api";r=50;t=30;a=50;w=30, "llm";r=10;t=1;a=10;w=1`,
	} {
		if actual := h.Get(name); actual != expected {
			t.Errorf("%s: actual %q, expected %q", name, actual, expected)
		}
	}

	headers.SetWarning(h, quota)
	h.Set("X-RateLimit-Limiter", "unrelated")
	if headers.Remove(h); len(h) != 1 || h.Get("X-RateLimit-Limiter") == "" {
		t.Errorf("after Remove: %v", h)
	}
	if headers.XRateLimit.Write(h, headers.Quota{}, now, tokens); len(h) != 4 || h.Get("X-RateLimit-Limit") != "" {
		t.Errorf("with only a suffixed policy: %v", h)
	}
}
