package manage

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

var (
	byUser = keyfuncs.User(func(*http.Request) string { return "" })

	search = ratelimit.Policy{Name: "search", Key: keyfuncs.Join(byUser, keyfuncs.Route()), Limit: algorithms.SlidingLog(2, time.Hour)}
	login  = ratelimit.Policy{
		Name: "login", Key: keyfuncs.Join(keyfuncs.IP(), keyfuncs.JSONField("email")), Limit: algorithms.SlidingLog(2, time.Hour),
		Ban: algorithms.Escalation{After: 2, Within: time.Minute, For: 2 * time.Hour, Max: 24 * time.Hour},
	}
	plans = ratelimit.Policy{
		Name: "plans", Key: byUser, Limit: algorithms.SlidingLog(100, time.Hour),
		Tiers: map[string]algorithms.Limit{"pro": algorithms.SlidingLog(1000, time.Hour)},
	}
	contracts = ratelimit.Policy{Name: "contracts", Key: byUser, Limit: algorithms.SlidingLog(10, time.Hour), LimitFunc: getNoLimit}
	networks  = ratelimit.Policy{Name: "networks", Key: keyfuncs.IPPrefix(24, 48), Limit: algorithms.SlidingLog(2, time.Hour)}
)

type fixture struct {
	*Manager
	t *testing.T
}

// newFixture counts in memory if client is nil.
func newFixture(t *testing.T, client redis.UniversalClient) fixture {
	limiter := ratelimit.NewInMemory(nil)
	if client != nil {
		limiter = ratelimit.New(client, &ratelimit.Options{Timeout: 20 * time.Second})
	}
	t.Cleanup(func() { limiter.Close() })
	return fixture{&Manager{Limiter: limiter, Policies: []ratelimit.Policy{search, login, plans, contracts, networks}}, t}
}

func runOnEachStore(t *testing.T, test func(*testing.T, fixture)) {
	t.Run("memory", func(t *testing.T) { test(t, newFixture(t, nil)) })
	t.Run("redis", func(t *testing.T) { test(t, newFixture(t, redistest.Start(t).Client())) })
}

func mustSucceed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// charge reports whether cost was admitted, in the tier pro.
func (f fixture) charge(p ratelimit.Policy, client string, cost int) bool {
	claim := ratelimit.Claim{Policy: p, Key: mustSucceed(keyfuncs.ParseKey(client)), Cost: cost, Tier: "pro"}
	return mustSucceed(f.Limiter.Check(f.t.Context(), claim)).Allowed
}

// expectLookup compares the statuses that have a key, each formatted as "policy used decision".
func (f fixture) expectLookup(request LookupRequest, expected ...string) Lookup {
	f.t.Helper()
	lookup := mustSucceed(f.Lookup(f.t.Context(), request))
	var actual []string
	for _, s := range lookup.Statuses {
		decision := "unknown"
		if s.Decision != nil {
			decision = fmt.Sprintf("of %d %s", s.Limit, s.Reason)
		}
		for _, tier := range s.Tiers {
			decision += fmt.Sprintf(" %s:%t", tier.Tier, tier.Allowed)
		}
		if !s.Key.IsZero() {
			actual = append(actual, strings.TrimSpace(fmt.Sprint(s.Policy, " ", s.Used, " ", decision)))
		} else if s.Decision != nil || s.Tiers != nil {
			f.t.Errorf("%s has a decision without a key: %+v", s.Policy, s)
		}
	}
	if !slices.Equal(actual, expected) {
		f.t.Errorf("lookup of %+v: got %q, expected %q", request, actual, expected)
	}
	return lookup
}

func newLookup(client, policy string) LookupRequest {
	return LookupRequest{Target: Target{client, policy}}
}

func expectText(t *testing.T, actual []string, expected string) {
	t.Helper()
	if !strings.Contains(strings.Join(actual, "\n"), expected) {
		t.Errorf("expected %q in %q", expected, actual)
	}
}

func TestLookupAndReset_ReportCounterOfOnePart(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, f fixture) {
		account := ratelimit.Policy{Name: "account", Key: keyfuncs.JSONField("email"), Limit: algorithms.SlidingLog(3, time.Hour)}
		f.Policies = append(f.Policies, account)
		f.charge(login, "192.0.2.1 + email:bob@example.com", 2)
		f.charge(account, "email:bob@example.com", 3)
		const client = "email:bob@example.com + 192.0.2.1"
		f.expectLookup(newLookup(client, ""), "login 2 of 2 over-limit", "account 3 of 3 over-limit")

		change := mustSucceed(f.Reset(t.Context(), ResetRequest{Target: Target{Client: client}, AllPolicies: true}))
		if *change.ResetCount != 1 || len(change.FullCounters) != 1 || change.FullCounters[0].Policy != "account" {
			t.Errorf("expected login to be reset, and account to be reported as full: %+v", change)
		}
	})
}

func TestLookup_FindsPartsInAnyOrder(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, f fixture) {
		f.charge(login, "192.0.2.1 + email:bob@example.com", 2)
		f.charge(login, "192.0.2.2 + email:bob@example.com", 1)
		f.charge(login, "198.51.100.1 + email:eve@example.com", 1)
		f.charge(networks, "192.0.2.0/24", 2)

		f.expectLookup(newLookup("email:Bob@Example.com", ""), "login 2 of 2 over-limit", "login 1 of 2")
		f.expectLookup(newLookup("email:bob@example.com + 192.0.2.1", ""), "login 2 of 2 over-limit")
		f.expectLookup(newLookup("192.0.2.0/24", "login"), "login 2 of 2 over-limit", "login 1 of 2")
		f.expectLookup(newLookup("192.0.2.99", "networks"), "networks 2 of 2 over-limit")
		f.expectLookup(newLookup("user:bob", "search"))
		f.expectLookup(newLookup("user:bob + route:GET /a", "search"), "search 0 of 2")

		change := mustSucceed(f.Reset(t.Context(), ResetRequest{Target: Target{"email:bob@example.com", "login"}}))
		if *change.ResetCount != 2 || len(change.Erased) != 2 || !f.charge(login, "192.0.2.1 + email:bob@example.com", 2) {
			t.Errorf("got %+v, expected 2 erased counters and an admitted client", change)
		}
		f.expectLookup(newLookup("email:eve@example.com", ""), "login 1 of 2")
	})
}

func TestLookup_NoDecisionFromUnknownLimit(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, f fixture) {
		f.charge(plans, "user:bob", 301)
		mustSucceed(f.Limiter.Check(t.Context(), ratelimit.Claim{Policy: contracts, Key: keyfuncs.UserKey("bob"), Cost: 70, Limit: algorithms.SlidingLog(500, 24*time.Hour)}))
		f.expectLookup(newLookup("user:bob", ""), "plans 301 unknown default:false pro:true", "contracts 70 unknown")
		f.expectLookup(LookupRequest{Target{"user:bob", "plans"}, "pro"}, "plans 301 of 1000")
		f.expectLookup(LookupRequest{Target{"user:bob", "plans"}, defaultTier}, "plans 301 of 100 over-limit")

		mustSucceed(f.Override(t.Context(), OverrideRequest{BanRequest: BanRequest{Target: Target{Client: "user:bob"}}, Tier: "pro"}))
		f.expectLookup(newLookup("user:bob", ""), "plans 301 of 1000", "contracts 70 unknown")

		change := mustSucceed(f.Reset(t.Context(), ResetRequest{Target: Target{Client: "user:bob"}, AllPolicies: true}))
		expectText(t, []string{change.Summary}, "Reset 2 counters")
		f.expectLookup(newLookup("user:bob", ""), "plans 0 of 1000", "contracts 0 unknown default:true")
	})
}

func TestUnban_AutomaticBanAndFullCounter(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, f fixture) {
		const client = "192.0.2.1 + email:bob@example.com"
		triggerBan := func() {
			for range 6 {
				f.charge(login, client, 1)
			}
		}
		triggerBan()
		change := mustSucceed(f.Unban(t.Context(), Target{client, "login"}))
		expectText(t, change.Details, "Removed: banned automatically")
		expectText(t, change.Details, "The counter is still full: ip:192.0.2.1 + digest:")

		// The ban outlives the counter, and is still found by one part of its key.
		triggerBan()
		change = mustSucceed(f.Reset(t.Context(), ResetRequest{Target: Target{"email:bob@example.com", "login"}}))
		expectText(t, change.Details, "Still active: ip:192.0.2.1 + digest:")
		f.expectLookup(newLookup("email:bob@example.com", ""), "login 0 of 2 banned")
	})
}

func TestLookup_FindsBanOfLongerKeyInRuleCache(t *testing.T) {
	f := newFixture(t, nil)
	f.HasRuleCache = true
	mustSucceed(f.Ban(t.Context(), BanRequest{Target: Target{Client: "user:bob + route:GET /a"}}))
	f.expectLookup(newLookup("user:bob", "search"), "search 0 of 2 banned")
	f.expectLookup(newLookup("user:bo", "search"))
	mustSucceed(f.Ban(t.Context(), BanRequest{Target: Target{Client: "192.0.2.1 + email:bob@example.com"}}))
	f.expectLookup(newLookup("192.0.2.0/24", "login"), "login 0 of 2 banned")
}

func TestReset_MoreCountersThanListed(t *testing.T) {
	f := newFixture(t, nil)
	const count = maxListedCounters + 50
	for i := range count {
		f.charge(search, fmt.Sprintf("user:bob + route:GET /%d", i), 1)
	}
	expectText(t, mustSucceed(f.Lookup(t.Context(), newLookup("user:bob", ""))).Warnings, "omits 50 counters")
	for _, dryRun := range []bool{true, false} {
		if change := mustSucceed(f.Reset(t.Context(), ResetRequest{Target: Target{"user:bob", "search"}, DryRun: dryRun})); *change.ResetCount != count {
			t.Errorf("DryRun %t: ResetCount = %d, expected %d", dryRun, *change.ResetCount, count)
		}
	}
	f.expectLookup(newLookup("user:bob", "search"))
}

func TestLookup_ScanDeniedByACL(t *testing.T) {
	client := redistest.Start(t).Client()
	mustSucceed(client.Do(t.Context(), "acl", "setuser", "default", "-scan").Result())
	f := newFixture(t, client)
	f.charge(plans, "user:bob", 5)
	expectText(t, f.expectLookup(LookupRequest{Target{"user:bob", "plans"}, "pro"}, "plans 5 of 1000").Warnings, "NOPERM")
	change := mustSucceed(f.Reset(t.Context(), ResetRequest{Target: Target{"user:bob", "plans"}}))
	expectText(t, []string{change.Summary}, "Reset 1 counter of")
	expectText(t, change.Warnings, "may be missing")
}

func TestStoreRule_RequiresForceIfNothingMatches(t *testing.T) {
	for _, c := range []struct {
		kind           RuleKind
		client, policy string
		matches        bool
	}{
		{BanRule, "user:bob", "search", true},
		{BanRule, "user:bob", "login", false},
		{BanRule, "usr:bob", "", false},
		{BanRule, "192.0.2.1 + email:a@example.com", "login", true},
		{BanRule, "email:a@example.com + 192.0.2.1", "login", false},
		{BanRule, "192.0.2.0/24", "search", true},
		{OverrideRule, "192.0.2.0/24", "plans", true},
		{OverrideRule, "email:a@example.com", "plans", false},
	} {
		f := newFixture(t, nil)
		store := func(force bool) error {
			request := BanRequest{Target: Target{c.client, c.policy}, Force: force}
			if c.kind == BanRule {
				_, err := f.Ban(t.Context(), request)
				return err
			}
			_, err := f.Override(t.Context(), OverrideRequest{BanRequest: request, Limit: "unlimited"})
			return err
		}
		list := func() []Rule { return mustSucceed(f.ListRules(t.Context(), c.kind, ratelimit.Page{})).Items }
		if err := store(false); errors.Is(err, ErrForceRequired) == c.matches || (len(list()) == 1) != c.matches {
			t.Errorf("%+v: got %v and the list %v", c, err, list())
		}
		if err := store(true); err != nil || (list()[0].Warning == "") != c.matches {
			t.Errorf("%+v with Force: got %v and the list %+v", c, err, list())
		}
	}
}

func TestBan_RequiresForceToDiscardBan(t *testing.T) {
	for _, c := range []struct {
		oldFor, oldNote, newFor, newNote string
		requiresForce                    bool
	}{
		{"", "", "1h", "", true},
		{"", "fraud", "", "", true},
		{"", "fraud", "", "fraud", false},
		{"", "", "", "fraud", false},
		{"7d", "", "1h", "", true},
		{"1h", "fraud", "1h", "", false},
		{"1h", "", "", "", false},
	} {
		f, target := newFixture(t, nil), Target{Client: "user:bob"}
		mustSucceed(f.Ban(t.Context(), BanRequest{Target: target, For: c.oldFor, Note: c.oldNote}))
		change, err := f.Ban(t.Context(), BanRequest{Target: target, For: c.newFor, Note: c.newNote})
		if errors.Is(err, ErrForceRequired) != c.requiresForce || err == nil && change.Removed[0].Note != c.oldNote {
			t.Errorf("%+v: got %+v, %v", c, change, err)
		}
	}
}

func TestAcceptsLimit_AgreesWithLimiter(t *testing.T) {
	rate, concurrency, unlimited := algorithms.FixedWindow(5, time.Hour), algorithms.InFlight(5), algorithms.Unlimited()
	l := newFixture(t, nil).Limiter
	for _, limits := range [][2]algorithms.Limit{{rate, rate}, {rate, unlimited}, {concurrency, concurrency}, {concurrency, unlimited}, {unlimited, rate}, {unlimited, concurrency}} {
		p := ratelimit.Policy{Name: "api", Limit: limits[0], Tiers: map[string]algorithms.Limit{"trial": limits[1]}}
		for _, limit := range []algorithms.Limit{rate, concurrency, unlimited} {
			o := ratelimit.Override{Key: keyfuncs.UserKey("bob"), Limit: limit, AllPolicies: true}
			if err := l.SetOverride(t.Context(), o); err != nil {
				t.Fatal(err)
			}
			isApplied := false
			for _, tier := range []string{"", "trial"} {
				isApplied = isApplied || mustSucceed(l.Inspect(t.Context(), ratelimit.Claim{Policy: p, Key: o.Key, Tier: tier})).Override != nil
			}
			if acceptsLimit(p, limit) != isApplied {
				t.Errorf("%v for a policy of %v: the limiter applies it: %t, but acceptsLimit disagrees", limit, limits, isApplied)
			}
		}
	}
}

func TestUsage_ThresholdTiersAndOverrides(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, f fixture) {
		for client, cost := range map[string]int{"user:low": 10, "user:free": 80, "user:mid": 301, "user:pro": 990, "user:capped": 5} {
			f.charge(plans, client, cost)
		}
		f.charge(contracts, "user:acme", 3)
		f.charge(networks, "10.1.2.0/24", 1)
		f.charge(networks, "11.1.2.0/24", 1)
		mustSucceed(f.Override(t.Context(), OverrideRequest{BanRequest: BanRequest{Target: Target{"user:capped", "plans"}}, Limit: "5/h"}))
		for expected, request := range map[string]UsageRequest{
			"3: user:capped 5/5, user:pro 990/1000pro, user:free 80/100default": {Target: Target{Policy: "plans"}, Threshold: "80%"},
			"2: user:capped 5/5, user:pro 990/1000":                             {Target: Target{Policy: "plans"}, Threshold: "80 %", Tier: "pro"},
			"2: user:pro 990/1000pro, user:mid 301/1000pro":                     {Target: Target{Policy: "plans"}, Threshold: "300"},
			"5: user:capped 5/5":    {Target: Target{Policy: "plans"}, Size: 1},
			"1: user:acme 3/0":      {Target: Target{Policy: "contracts"}, Threshold: "80%"},
			"1: ip:10.1.2.0/24 1/2": {Target: Target{"10.0.0.0/8", "networks"}},
		} {
			report := mustSucceed(f.Usage(t.Context(), request))
			var rows []string
			for _, row := range report.Rows {
				rows = append(rows, fmt.Sprintf("%s %d/%d%s", row.Key, row.Used, row.Limit, row.AssumedTier))
			}
			if actual := fmt.Sprintf("%d: %s", report.MatchCount, strings.Join(rows, ", ")); actual != expected {
				t.Errorf("%+v: got %q, expected %q", request, actual, expected)
			}
		}
	})
}
