package conformance_test

import (
	_ "embed"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// formatV1 is the content of Redis at formatV1Time, in version 1 of the stored format. The fixture and
// the decisions below only grow: a new format gets a fixture of its own.
//
//go:embed testdata/format-v1.txt
var formatV1 string

var formatV1Time = rltest.Epoch.Add(70 * time.Second)

// A pinnedClient is a client of the fixture, with the expected decision for its next request.
type pinnedClient struct {
	policy, limit, key string // key is a user ID, unless ParseKey accepts it
	cost               int

	reason                 ratelimit.Reason
	capacity, remaining    int
	retryAfter, resetAfter time.Duration
}

var pinnedClients = []pinnedClient{
	{"api", "fixed-window 10/1m", "plain", 1, "", 10, 6, 0, 50 * time.Second},
	{"api", "sliding-log 10/1m", "plain", 5, ratelimit.OverLimit, 10, 2, 40 * time.Second, time.Minute},
	{"api", "sliding-window 10/1m", "plain", 4, ratelimit.OverLimit, 10, 2, 14 * time.Second, 110 * time.Second},
	{"api", "token-bucket 10/1m", "plain", 1, "", 10, 4, 0, 34 * time.Second},
	{"api", "leaky-bucket 10/1m queue 9", "plain", 6, ratelimit.OverLimit, 10, 5, 4 * time.Second, 28 * time.Second},
	{"api", "calendar 10/month Europe/Berlin", "plain", 1, "", 10, 1, 0, 25*24*time.Hour - time.Hour - 70*time.Second},
	{"api", "in-flight 10 lease 1h", "plain", 3, ratelimit.Busy, 10, 2, time.Second, 0},
	{"api", "token-bucket 1000000/1000s", "large", 1, "", 1000000, 499999, 0, 500001 * time.Millisecond},
	{"api", "token-bucket 10/1m", "refunded", 1, "", 10, 7, 0, 18 * time.Second},
	{"login", "fixed-window 1/1m", "insistent", 1, ratelimit.Banned, 1, 0, 10 * time.Minute, 10 * time.Minute},
	{"api", "fixed-window 10/1m", "barred", 1, ratelimit.Banned, 10, 0, 0, 0},
	{"api", "fixed-window 10/1m", "favoured", 1, "", 500, 499, 0, 3530 * time.Second},
	{"api", "fixed-window 10/1m", "promoted", 1, "", 100, 99, 0, 50 * time.Second},
	{"api", "fixed-window 10/1m", "joined", 1, "", 10, 8, 0, 50 * time.Second},
	{"api", "calendar 10/day", "plain", 1, "", 10, 3, 0, 24*time.Hour - 70*time.Second},
	{"api", "token-bucket 10/250ms", "plain", 1, "", 10, 4, 0, 150 * time.Millisecond},
	{"login", "fixed-window 1/1m", "relapsed", 1, ratelimit.Banned, 1, 0, 20 * time.Minute, 20 * time.Minute},
	{"login", "fixed-window 1/1m", "relapsed", 1, ratelimit.Banned, 1, 0, 20 * time.Minute, 20 * time.Minute}, // as the script stored it
	{"api", "fixed-window 10/1m", "lapsed", 1, "", 10, 9, 0, 50 * time.Second},
	{"api", "fixed-window 10/1m", "key:sk_live_partner", 1, "", 0, 0, 0, 0},
	{"api", "fixed-window 10/1m", "ip:203.0.113.7", 1, "", 10, 8, 0, 50 * time.Second},
	{"api", "fixed-window 10/1m", "ip:2001:db8:1:2::9", 1, "", 10, 8, 0, 50 * time.Second},
	{"api", "fixed-window 10/1m", "ip:unknown", 1, "", 10, 8, 0, 50 * time.Second},
	{"api", "fixed-window 10/1m", "global", 1, "", 10, 8, 0, 50 * time.Second},
	{"api", "fixed-window 10/1m", "route:unmatched", 1, "", 10, 8, 0, 50 * time.Second},
	{"api", "fixed-window 10/1m", "key:sk_live_4eC39", 1, "", 10, 8, 0, 50 * time.Second},
	{"api", "fixed-window 10/1m", strings.Repeat("x", 129), 1, "", 10, 8, 0, 50 * time.Second},
	{"api", "fixed-window 10/1m", "a |b%", 1, "", 10, 8, 0, 50 * time.Second},
	{"api", "in-flight 10 lease 1h", "leased", 3, ratelimit.Busy, 10, 2, time.Second, 0}, // entries with lease IDs
	{"api", "fixed-window 10/1m", "org:42", 1, "", 10, 8, 0, 50 * time.Second},
	{"api", "fixed-window 10/1m", "org:" + strings.Repeat("x", 129), 1, "", 10, 8, 0, 50 * time.Second},
	{"api", "fixed-window 10/1m", "ip:2001:db8:7::/48", 1, "", 10, 8, 0, 50 * time.Second},
	{"api", "fixed-window 10/1m", "cidr:2001:db8:1:2::9/128", 1, "", 10, 8, 0, 50 * time.Second},
	{"api", "calendar 10/month Europe/Berlin reset-day 15", "plain", 1, "", 10, 3, 0, 8*24*time.Hour - time.Hour - 70*time.Second},
	{"api", "fixed-window 10/1m", "ip:10.9.8.7", 1, ratelimit.Banned, 10, 0, 0, 0},
	{"api", "fixed-window 10/1m", "ip:2001:db8:9:1::1", 1, "", 48, 47, 0, 50 * time.Second},
	{"api", "fixed-window 10/1m", "org:7", 1, "", 7, 6, 0, 8*24*time.Hour - time.Hour - 70*time.Second},
	{"api", "fixed-window 10/1m", "route:GET /" + strings.Repeat("x", 129), 1, "", 10, 8, 0, 50 * time.Second},
}

func (c pinnedClient) buildClaim(t *testing.T) ratelimit.Claim {
	limit, err := algorithms.ParseLimit(c.limit)
	if err != nil {
		t.Fatal(err)
	}
	claim := rltest.NewFailClosedClaim(c.policy, limit)
	claim.Key, claim.Cost = keyfuncs.UserKey(c.key), c.cost
	if key, err := keyfuncs.ParseKey(c.key); err == nil {
		claim.Key = key
	}
	switch c.key {
	case "insistent", "relapsed", "shadowed":
		claim.Policy.Ban = algorithms.Escalation{After: 2, Within: time.Minute, For: 10 * time.Minute, Max: time.Hour}
	case "promoted":
		claim.Policy.Tiers = map[string]algorithms.Limit{"pro": algorithms.FixedWindow(100, time.Minute)}
	case "joined":
		claim.Key = keyfuncs.JoinKeys(claim.Key, keyfuncs.FieldKey("Ada@example.com"), keyfuncs.RouteKey("GET", "/items/{id}"))
	}
	return claim
}

func TestFormatV1_Decisions(t *testing.T) {
	rltest.ForEachBackend(t, []rltest.Backend{rltest.Miniredis, rltest.Redis}, func(t *testing.T, fixture *rltest.Fixture) {
		fixture.SetTime(formatV1Time)
		restoreKeys(t, fixture, formatV1)
		for _, expected := range pinnedClients {
			d, actual := fixture.ReserveUncached(t, expected.buildClaim(t)), expected
			actual.reason, actual.capacity, actual.remaining, actual.retryAfter, actual.resetAfter = d.Reason, d.Limit, d.Remaining, d.RetryAfter, d.ResetAfter
			if actual != expected {
				t.Errorf("got %+v\nexpected %+v", actual, expected)
			}
		}
	})
}

func TestFormatV1_ListsAndWritesBans(t *testing.T) {
	rltest.ForEachBackend(t, []rltest.Backend{rltest.Miniredis, rltest.Redis}, func(t *testing.T, fixture *rltest.Fixture) {
		fixture.SetTime(formatV1Time)
		restoreKeys(t, fixture, formatV1)
		l := fixture.NewLimiter(nil)
		bans, _, err := l.Bans(t.Context(), ratelimit.Page{})
		if err != nil {
			t.Fatal(err)
		}
		expected := []ratelimit.Ban{
			{Key: keyfuncs.PrefixKey(netip.MustParsePrefix("10.9.0.0/16")), Note: "range"},
			{Policy: "api", Key: keyfuncs.IPKey(netip.MustParseAddr("198.51.100.9")), Until: time.UnixMilli(1893978070000)},
			{Key: keyfuncs.UserKey("barred"), Note: "scraping"},
			{Policy: "login", Key: keyfuncs.UserKey("insistent"), Until: time.UnixMilli(1893975069999), Automatic: true},
		}
		if !slices.Equal(bans, expected) {
			t.Errorf("got %+v\nexpected %+v", bans, expected)
		}

		// In a rolling upgrade, older instances read what this one writes.
		if err := l.Ban(t.Context(), ratelimit.Ban{Key: keyfuncs.UserKey("new"), Note: "spam"}); err != nil {
			t.Fatal(err)
		}
		written, err := fixture.Client.HMGet(t.Context(), "rl:{#}roster", "#5", "user:new\t\tb").Result()
		if err != nil || !slices.Equal(written, []any{"5:1893974470000:user:new\t\tb", "0\t\t\tspam"}) {
			t.Errorf("a ban was stored as %q: %v", written, err)
		}
	})
}

func TestFormatV1_PolicyIndex(t *testing.T) {
	fixture := openFormatV1(t)
	l, key := fixture.NewLimiter(nil), keyfuncs.UserKey("favoured")
	if err := l.Ban(t.Context(), ratelimit.Ban{Policy: "export", Key: key}); err != nil {
		t.Fatal(err)
	}
	index, err := fixture.Client.HMGet(t.Context(), "rl:{#}roster", "#policies", "#indexed").Result()
	if err != nil || !slices.Equal(index, []any{"\tlogin\tapi\texport\t", "5"}) {
		t.Errorf("the index is %q: %v", index, err)
	}
	for _, state := range []string{"with the index", "without the index"} {
		if bans, overrides, err := l.ListRules(t.Context(), key); err != nil || len(bans) != 1 || len(overrides) != 1 {
			t.Errorf("%s, ListRules returns %+v, %+v, %v", state, bans, overrides, err)
		}
		fixture.RunCommand(t, "hdel", "rl:{#}roster", "#policies", "#indexed")
	}
}

func TestFormatV1_ShadowBan(t *testing.T) {
	l := openFormatV1(t).NewLimiter(nil)
	claim := pinnedClient{policy: "login", limit: "fixed-window 1/1m", key: "shadowed"}.buildClaim(t)
	for _, isShadow := range []bool{true, false} {
		claim.Policy.Shadow = isShadow
		if status, err := l.Inspect(t.Context(), claim); err != nil || (status.Reason == ratelimit.Banned) != isShadow {
			t.Errorf("with Shadow %t, the status is %+v: %v", isShadow, status, err)
		}
	}
}

// openFormatV1 returns a miniredis with the keys of formatV1, none of which expire during the test.
func openFormatV1(t *testing.T) *rltest.Fixture {
	fixture := rltest.OpenMiniredis(t)
	fixture.SetTime(formatV1Time)
	restoreKeys(t, fixture, formatV1)
	return fixture
}

// restoreKeys runs one command per line, with Go-quoted arguments separated by tabs. It uses a script, so
// that TTLs follow the fixture's clock.
func restoreKeys(t *testing.T, fixture *rltest.Fixture, commands string) {
	for line := range strings.Lines(commands) {
		words := strings.Split(strings.TrimSpace(line), "\t")
		script := []any{"eval", "return redis.call('" + words[0] + "', KEYS[1], unpack(ARGV))", 1}
		for _, word := range words[1:] {
			argument, err := strconv.Unquote(word)
			if err != nil {
				t.Fatalf("%s: %v", word, err)
			}
			script = append(script, argument)
		}
		fixture.RunCommand(t, script...)
	}
}
