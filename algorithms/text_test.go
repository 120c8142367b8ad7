package algorithms_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	_ "time/tzdata" // for machines that have no zone files

	"github.com/ratelimit/ratelimit/algorithms"
)

const day = 24 * time.Hour

// spellings lists texts of each limit. The first is the one that it prints.
var spellings = map[algorithms.Limit][]string{
	algorithms.FixedWindow(100, time.Hour): {
		"fixed-window 100/1h", "fixed-window 100/h", "fixed-window 100 / hour", "fixed-window 100/60m",
		"Fixed_Window 100 per Hour", " fixed-window\t100/3600s\r\n", "fixed-window\u00a0100/1 hr",
	},
	algorithms.SlidingLog(1000, day):                        {"sliding-log 1000/1d", "sliding-log 1,000/day", "sliding-log 1_000/24h"},
	algorithms.SlidingWindow(5, 90*time.Second):             {"sliding-window 5/90s", "sliding-window 5/1m30s", "sliding-window 5/1.5m"},
	algorithms.SlidingWindow(0, time.Millisecond):           {"sliding-window 0/1ms"},
	algorithms.FixedWindow(1e12, 366*day):                   {"fixed-window 1000000000000/366d"},
	algorithms.TokenBucket(10, 14*day):                      {"token-bucket 10/14d", "token-bucket 10/2 weeks burst 10"},
	algorithms.TokenBucket(100, time.Hour).WithBurst(20):    {"token-bucket 100/1h burst 20", "token-bucket 100/h BURST 20", "token-bucket 100/1h burst=20", "token-bucket 100r/h, burst: 20"},
	algorithms.LeakyBucket(30, time.Minute):                 {"leaky-bucket 30/1m", "leaky-bucket 30/min queue 5"},
	algorithms.LeakyBucket(10, time.Second).WithQueue(0):    {"leaky-bucket 10/1s queue 0"},
	algorithms.Daily(1000, ""):                              {"calendar 1000/day UTC", "calendar 1000/day", "calendar 1000/1d"},
	algorithms.Monthly(5, "America/Argentina/Buenos_Aires"): {"calendar 5/month America/Argentina/Buenos_Aires", "calendar 5 per month America/Argentina/Buenos_Aires"},
	algorithms.InFlight(10):                                 {"in-flight 10", "in-flight 10 lease 10s"},
	algorithms.InFlight(10).WithLease(time.Minute):          {"in-flight 10 lease 1m"},
	algorithms.TokenBucket(10, time.Second):                 {"token-bucket 10/1s", "token-bucket 10r/s", "token-bucket 10 req/s", "token-bucket 10 Requests per second", "token-bucket 010/s"},
	algorithms.FixedWindow(1500, 36*time.Hour):              {"fixed-window 1500/36h", "fixed-window 1.5k/1d12h", "fixed-window 1.5K requests / 1 day 12 hours", "fixed-window 1500/1.5d"},
	algorithms.Monthly(2e6, "").WithResetDay(15):            {"calendar 2000000/month UTC reset-day 15", "calendar 2M/month reset_day=15"},
	algorithms.Unlimited():                                  {"unlimited", "Unlimited"},
}

// invalidTexts maps each text to a substring of its expected error.
var invalidTexts = map[string]string{
	"":                                   "start with",
	"100/1h":                             "start with",
	"10r/s":                              `as in "token-bucket 10/1s"`,
	"100 requests per minute":            `as in "token-bucket 100/1m"`,
	"1k/month":                           `as in "calendar 1000/month UTC"`,
	"token-bucket 0.5/s":                 "write 1/2s",
	"token-bucket 2.5r/m":                "write 5/2m",
	"token-bucket 1.000/h":               "whole number",
	"token-bucket 1m/h":                  "whole number",
	"token-bucket 5/m burst":             "burst must be followed",
	"token-bucket 5/1d12":                "not a length of time",
	"token-bucket 5/1d h":                "not a length of time",
	"token-bucket 5/100000d100000d":      "not a length of time",
	"token-buckt 5/m":                    "token-bucket",
	"unlimited 5":                        "start with",
	"token-bucket 5":                     "100/1h",
	"token-bucket -5/1m":                 "not -5",
	"token-bucket five/1m":               `"five" is not a whole number`,
	"token-bucket 1.5/1m":                "whole number",
	"token-bucket 1,00/1m":               "whole number",
	"token-bucket 1000000000001/1m":      "10^12",
	"sliding-log 99999999999999999999/s": "out of range",
	"token-bucket 5/0s":                  "not 0s",
	"token-bucket 5/-1s":                 "not -1s",
	"token-bucket 5/60":                  "not a length of time",
	"token-bucket 5/1500us":              "whole milliseconds",
	"token-bucket 5/367d":                "366 days",
	"token-bucket 5/99999999999999d":     "not a length of time",
	"token-bucket 5/1M":                  "minutes or months",
	"token-bucket 5/month":               "calendar",
	"token-bucket 5/m burst 0":           "burst must be from 1",
	"token-bucket 5/m burst 2 burst 3":   "one option",
	"token-bucket 5/m queue 2":           "only leaky-bucket",
	"fixed-window 5/m burst 2":           "only token-bucket",
	"unlimited burst 2":                  "only token-bucket",
	"leaky-bucket 5/m queue -1":          "not -1",
	"in-flight 5/m":                      "whole number",
	"in-flight 5 lease 1ms":              "at least 100ms",
	"calendar 5/week":                    "day or month",
	"calendar 5/day Mars/Olympus":        "Mars/Olympus",
	"calendar 5/day Local":               "differ between instances",
	strings.Repeat("9", 201):             "at most 200 bytes",
}

func TestParseLimit_Spellings(t *testing.T) {
	for expected, texts := range spellings {
		if expected.String() != texts[0] {
			t.Errorf("%q prints as %q", texts[0], expected)
		}
		for _, text := range texts {
			if got, err := algorithms.ParseLimit(text); got != expected || err != nil {
				t.Errorf("ParseLimit(%q) = %v, %v; expected %v", text, got, err, expected)
			}
		}
	}
}

func TestParseLimit_ErrorNamesCause(t *testing.T) {
	for text, cause := range invalidTexts {
		limit, err := algorithms.ParseLimit(text)
		if err == nil || !strings.Contains(err.Error(), cause) || limit.Validate() == nil {
			t.Errorf("ParseLimit(%q) = %v, %v; expected an error with %q", text, limit, err, cause)
		}
	}
}

func TestLimit_JSON(t *testing.T) {
	expected := algorithms.TokenBucket(100, time.Hour).WithBurst(20)
	var got algorithms.Limit
	text, _ := json.Marshal(expected)
	if err := json.Unmarshal(text, &got); err != nil || got != expected {
		t.Errorf("%s reads as %v, %v", text, got, err)
	}
	for _, bad := range []algorithms.Limit{{}, algorithms.FixedWindow(-1, time.Hour), algorithms.Limit{}.WithBurst(1)} {
		if text, err := json.Marshal(bad); err == nil {
			t.Errorf("an invalid limit is written as %s", text)
		}
	}
}

func TestUnmarshalText_KeepsReceiverOnError(t *testing.T) {
	limit := algorithms.InFlight(3)
	if err := limit.UnmarshalText([]byte("in-flight x")); err == nil || limit != algorithms.InFlight(3) {
		t.Errorf("limit %v, error %v", limit, err)
	}
}

func TestParseLimitLike(t *testing.T) {
	quota := algorithms.Monthly(1, "Europe/Berlin").WithResetDay(15)
	for _, test := range []struct {
		base           algorithms.Limit
		text, expected string // expected is the limit's text or the end of the error
	}{
		{algorithms.TokenBucket(1, time.Second).WithBurst(9), "5000/h", "token-bucket 5000/1h"},
		{algorithms.TokenBucket(1, time.Second), "100/1h burst=20", "token-bucket 100/1h burst 20"},
		{algorithms.SlidingLog(1, time.Second), "fixed-window 1k/h", "fixed-window 1000/1h"},
		{algorithms.InFlight(1).WithLease(time.Minute), "20", "in-flight 20 lease 1m"},
		{quota, "5k/month", "calendar 5000/month Europe/Berlin reset-day 15"},
		{quota, "5/day", "calendar 5/day Europe/Berlin"},
		{quota, "calendar 5/month", "calendar 5/month UTC"},
		{quota, "unlimited", "unlimited"},
		{quota, "5000/h", `by day or month, not "h"`},
		{quota, "token-buckt 5/m", `as in "token-bucket 100/1h"`},
		{algorithms.Unlimited(), "5000/h", `as in "token-bucket 5000/1h"`},
	} {
		limit, err := algorithms.ParseLimitLike(test.text, test.base)
		if limit.String() != test.expected && (err == nil || !strings.HasSuffix(err.Error(), test.expected)) {
			t.Errorf("%q like %v = %v, %v; expected %s", test.text, test.base, limit, err, test.expected)
		}
	}
}

// FuzzParseLimit checks that each text is rejected, or parses to a valid limit that round-trips through String.
func FuzzParseLimit(f *testing.F) {
	for _, texts := range spellings {
		for _, text := range texts {
			f.Add(text)
		}
	}
	for text := range invalidTexts {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		limit, err := algorithms.ParseLimitLike(text, algorithms.TokenBucket(1, time.Second))
		if (err == nil) != (limit.Validate() == nil) {
			t.Fatalf("got %v with the error %v", limit, err)
		}
		if reparsed, reparseErr := algorithms.ParseLimit(limit.String()); err == nil && reparsed != limit {
			t.Fatalf("it prints as %q, which reads as %v, %v", limit, reparsed, reparseErr)
		}
	})
}
