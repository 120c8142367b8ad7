package main

import (
	"encoding/csv"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/manage"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// startService returns a service's limiter, on a Redis that it sets in RATELIMIT_REDIS_URL.
func startService(t *testing.T) (*ratelimit.Limiter, *miniredis.Miniredis) {
	server := miniredis.RunT(t)
	t.Setenv("RATELIMIT_REDIS_URL", "redis://"+server.Addr())
	return newServiceLimiter(t, redis.NewClient(&redis.Options{Addr: server.Addr()})), server
}

func newServiceLimiter(t *testing.T, client redis.UniversalClient) *ratelimit.Limiter {
	limiter := ratelimit.New(client, &ratelimit.Options{Timeout: 20 * time.Second})
	t.Cleanup(func() { limiter.Close(); client.Close() })
	return limiter
}

func chargeLogin(t *testing.T, l *ratelimit.Limiter, key keyfuncs.Key, units int) {
	t.Helper()
	login := ratelimit.Policy{Name: "login", Limit: algorithms.SlidingLog(5, 5*time.Minute)}
	if d, err := l.Check(t.Context(), ratelimit.Claim{Policy: login, Key: key, Cost: units}); !d.Allowed {
		t.Fatalf("refused: %+v, %v", d, err)
	}
}

type listOutput struct {
	Bans      []ratelimit.Ban
	Overrides []ratelimit.Override
}

func TestLookupAndReset(t *testing.T) {
	service, _ := startService(t)
	chargeLogin(t, service, keyfuncs.SecretKey("sk_live_1"), 5)

	runWithInput(t, "key:sk_live_1\r\n", "lookup", "-", "-c", deployedPolicies).
		expect(0, `login +ip +digest:\S+ +sliding-log 5/5m +5 +0 +\S+ +over-limit for \d`, `api +header:X-Api-Key +digest:\S+ +token-bucket 100/1h +0 +100 +- +if tier is default: allowed`).expectAbsent("note:")
	inCode := []string{"key:sk_live_1", "--policy", "login", "--limit", "sliding-log 5/5m", "--json"}
	if got := decodeOutput[manage.Lookup](runCommand(t, append([]string{"lookup"}, inCode...)...).expectAbsent("sk_live")); got.Statuses[0].Used != 5 {
		t.Errorf("got %+v", got)
	}
	runCommand(t, "lookup", "key:sk_live_1", "--policy", "login", "--limit", "sliding-log 5/5m").expect(0, `login +- +digest:`)
	runCommand(t, "lookup", "key:sk_live_1", "-c", deployedPolicies, "--prefix", "other").expect(0, "no usage was found")
	runCommand(t, "lookup", "key:other", "-c", deployedPolicies, "-p", "api", "--tier", "pro").expect(0, "1000/1h")

	runCommand(t, "reset", "key:sk_live_1", "--policy", "logn", "--limit", "sliding-log 5/5m").expect(0, "Reset 0 counters")
	runCommand(t, append([]string{"reset"}, inCode...)...).expect(0, `"resetCount": 1`).expectAbsent("note:")
	chargeLogin(t, service, keyfuncs.SecretKey("sk_live_1"), 5)
}

func TestBanAndUnban(t *testing.T) {
	service, _ := startService(t)
	runCommand(t, "ban", "203.0.113.7", "--for", "1d", "--note", "stuffing").expect(0, `ip:203.0.113.7: banned under all policies until 2\S+Z \(stuffing\)`)
	runCommand(t, "ban", "key:42", "--policy", "api").expect(0, "nothing checks that a policy is named")
	if bans, _, err := service.Bans(t.Context(), ratelimit.Page{}); len(bans) != 2 || time.Until(bans[1].Until).Round(time.Hour) != 24*time.Hour {
		t.Errorf("the service sees %+v, %v", bans, err)
	}
	runCommand(t, "list").expect(0, `ip:203.0.113.7 +\(all\) +banned +\S+Z +stuffing`, `digest:\S+ +api +banned +permanent`)
	runCommand(t, "list", "bans", "--policy", "login").expect(0, "203.0.113.7").expectAbsent("digest:")
	runCommand(t, "reset", "key:42", "-c", deployedPolicies, "--all-policies").expect(0, "Still active: digest:.* banned")

	runCommand(t, "unban", "key:42", "--policy", "apii").expect(exitRuleNotFound, `Still active: digest:\S+ banned under policy api`)
	runCommand(t, "unban", "203.0.113.7", "--policy", "api").expect(exitRuleNotFound, "Still active")
	runCommand(t, "unban", "key:42").expect(0, "under policy api")
	runCommand(t, "unban", "203.0.113.7").expect(0)
	runCommand(t, "list", "--json").expect(0, `"bans": \[\]`, `"overrides": \[\]`)
}

func TestOverride_SetAndRemove(t *testing.T) {
	startService(t)
	t.Setenv("RATELIMIT_CONFIG", deployedPolicies)
	runCommand(t, "override", "set", "192.0.2.1", "--tier", "pro").expect(0)
	runCommand(t, "override", "set", "192.0.2.1", "-p", "login", "--limit", "unlimited", "--for", "1h").expect(0).expectAbsent("note:")
	runCommand(t, "lookup", "192.0.2.1").expect(0, `login +ip +\S+ +unlimited`, `api .* token-bucket 1000/1h .*tier pro under all policies`)

	runCommand(t, "override", "remove", "192.0.2.1").expect(0, "Still active: ip:192.0.2.1: unlimited under policy login")
	if got := decodeOutput[listOutput](runCommand(t, "list", "overrides", "--json")); len(got.Overrides) != 1 || got.Overrides[0].Policy != "login" {
		t.Errorf("got %+v", got)
	}
	runCommand(t, "override", "remove", "192.0.2.1").expect(exitRuleNotFound, "the same --policy")

	runCommand(t, "override", "set", "user:1", "-p", "in-code", "--limit", "unlimited", "--config", "").expect(0)
	runCommand(t, "list").expect(0, `user:1 +in-code +unlimited \(matches no policy of the file\)`)
}

func TestRun_InvalidArgumentsChangeNothing(t *testing.T) {
	_, server := startService(t)
	runCommand(t, "lookup", "user:1").expect(exitUsage, "--config", `--limit "token-bucket`)
	t.Setenv("RATELIMIT_CONFIG", deployedPolicies)
	for line, expected := range map[string]string{
		"ban user:1 --policy logn":                         `"logn".*login, api`,
		"reset user:1 --policy logn":                       `"logn"`,
		"reset user:1 --policy=":                           "empty",
		"ban user:1 --policy=":                             "empty",
		"ban user:1 --for=":                                "empty",
		"ban user:1 --for soon":                            "--for",
		"ban user:1 --prefix {a}":                          "brace",
		"ban bob":                                          "the client",
		"lookup user:1 --tier gold":                        `"gold"`,
		"lookup user:1 --limit unlimited":                  "--policy",
		"override set user:1":                              "--limit",
		"override set user:1 --tier gold":                  `"gold"`,
		"override set user:1 --limit 5/1h --all-policies":  "--limit",
		"override set user:1 --limit unlimited":            "--all-policies",
		"override set user:1 -p api --limit 5/fortnight":   "--limit",
		"override set user:1 -p api --limit 5000/h":        "api counts by header:X-Api-Key.*--force",
		"ban user:1 -p login":                              "matches no request: login counts by ip.*--force",
		"ban 203.0.113.777":                                "the client: .*IP",
		"reset user:1":                                     "--all-policies",
		"usage":                                            "--policy.*login, api",
		"usage -p api --threshold 0.8":                     "--threshold.*80%",
		"usage -p api --csv --json":                        "together",
		"override set user:1 --tier pro --limit unlimited": "together",
	} {
		runCommand(t, strings.Fields(line)...).expect(exitUsage, expected)
	}
	if keys := server.Keys(); len(keys) > 0 {
		t.Errorf("Redis holds %q", keys)
	}
}

func TestRun_EscapesControlCharactersInStoredText(t *testing.T) {
	_, server := startService(t)
	const hostile = "\x1b[2J\u009b2J\u202e\r\n\U000e0041"
	runCommand(t, "ban", "192.0.2.1", "--note", "NOTE").expect(0)
	const rulesKey = "rl:{#}roster"
	fields, _ := server.HKeys(rulesKey)
	for _, field := range fields {
		server.HSet(rulesKey, field, strings.ReplaceAll(server.HGet(rulesKey, field), "NOTE", hostile))
	}
	for _, line := range []string{"list", "list --json", "lookup 192.0.2.1 -c " + deployedPolicies, "unban 192.0.2.1 -p other", "ban 192.0.2.1 --for 1h", "ban 192.0.2.1 --for 1h --dry-run"} {
		got := runCommand(t, strings.Fields(line)...).expectAbsent("\x1b").expectAbsent("\u009b").expectAbsent("\u202e").expectAbsent("\r").expectAbsent("\U000e0041")
		got.expect(got.code, `\[2J`)
	}
	if got := decodeOutput[listOutput](runCommand(t, "list", "--json")); got.Bans[0].Note != hostile {
		t.Errorf("JSON changed the note to %q", got.Bans[0].Note)
	}
}

func TestList_MoreThan1000Rules(t *testing.T) {
	server := redistest.Start(t)
	service := newServiceLimiter(t, server.Client())
	const bans = 1001
	for i := range bans {
		if err := service.Ban(t.Context(), ratelimit.Ban{Key: keyfuncs.UserKey(fmt.Sprint(i))}); err != nil {
			t.Fatal(err)
		}
	}
	if lines := strings.Count(runCommand(t, "list", "--redis", "redis://"+server.Addr).expect(0).out, "\n"); lines != bans+1 {
		t.Errorf("got %d lines for %d bans", lines, bans)
	}
}

const joinedPolicies = `policies:
  - {name: search, key: [user, route], limit: sliding-log 2/1h}
  - {name: monthly, key: user, limit: calendar 100/month Europe/Berlin, tiers: {pro: 1000/month Europe/Berlin}}`

// useJoinedPolicies selects joinedPolicies for the commands, and returns a function that charges a key.
func useJoinedPolicies(t *testing.T) (charge func(policyIndex int, key keyfuncs.Key, cost int)) {
	service, _ := startService(t)
	path := writeTempFile(t, "policies.yaml", joinedPolicies)
	t.Setenv("RATELIMIT_CONFIG", path)
	policies, err := (&operatorFlags{Config: path}).loadPolicies()
	if err != nil {
		t.Fatal(err)
	}
	return func(policyIndex int, key keyfuncs.Key, cost int) {
		t.Helper()
		if d, err := service.Check(t.Context(), ratelimit.Claim{Policy: policies[policyIndex], Key: key, Cost: cost, Tier: "pro"}); !d.Allowed {
			t.Fatalf("refused: %+v, %v", d, err)
		}
	}
}

func TestLookup_FindsJoinedKeysAndGuessesNoTier(t *testing.T) {
	charge, bob := useJoinedPolicies(t), keyfuncs.UserKey("bob")
	charge(0, keyfuncs.JoinKeys(bob, keyfuncs.RouteKey("GET", "/a")), 2)
	charge(0, keyfuncs.JoinKeys(bob, keyfuncs.RouteKey("GET", "/b")), 1)
	charge(1, bob, 301)
	runCommand(t, "lookup", "user:bob").expect(0,
		`search +user \+ route +user:bob \+ route:GET /a .* 2 +0 .* over-limit`, `route:GET /b .* 1 +1 .* allowed`,
		`301 +0 .* if tier is default: over-limit`, `301 +699 .* if tier is pro: allowed`)

	runCommand(t, "reset", "user:bob").expect(exitUsage, "--all-policies", "usage under: search, monthly")
	runCommand(t, "reset", "user:bob", "--all-policies", "--dry-run").expect(0, "Would reset 3 counters")
	runCommand(t, "reset", "user:bob", "-p", "search").expect(0, "Reset 2 counters", "Erased: user:bob . route:GET /a under policy search, 2 used")
	runCommand(t, "lookup", "user:bob").expect(0, `search +user \+ route +\(no counter\)( +-){6}`, "301")
}

func TestOverride_LimitTakesPolicyAlgorithm(t *testing.T) {
	useJoinedPolicies(t)
	for _, c := range [][3]string{
		{"search", "5000/h", "sliding-log 5000/1h"},
		{"search", "10r/s", "sliding-log 10/1s"},
		{"search", "10 req/s", "sliding-log 10/1s"},
		{"search", "100 requests per minute", "sliding-log 100/1m"},
		{"search", "1k/h", "sliding-log 1000/1h"},
		{"search", "token-bucket 100/1h burst=20", "token-bucket 100/1h burst 20"},
		{"monthly", "5000/month", "calendar 5000/month Europe/Berlin"},
	} {
		result := runCommand(t, "override", "set", "user:bob", "-p", c[0], "--limit", c[1], "--for", "1d12h", "--json").expect(0)
		if o := decodeOutput[ratelimit.Override](result); o.Limit.String() != c[2] || time.Until(o.Until).Round(time.Hour) != 36*time.Hour {
			t.Errorf("--limit %q: got %+v, expected %s for 36 hours", c[1], o, c[2])
		}
	}
	runCommand(t, "override", "set", "user:bob", "-p", "search", "--limit", "0.5/s").expect(exitUsage, "1/2s")
}

func TestBan_ReplacingPermanentBanRequiresForce(t *testing.T) {
	startService(t)
	runCommand(t, "ban", "203.0.113.0/24", "--note", "botnet").expect(0, "ip:203.0.113.0/24: banned under all policies permanently")
	runCommand(t, "ban", "203.0.113.0/24", "--for", "1h").expect(exitUsage, `nothing was changed.*permanently \(botnet\).*--force`)
	runCommand(t, "lookup", "203.0.113.7", "-c", deployedPolicies).expect(0, `banned +ip:203.0.113.0/24: banned .*botnet`)
	runCommand(t, "unban", "203.0.113.7", "-c", deployedPolicies).expect(exitRuleNotFound, "Still active: ip:203.0.113.0/24")
	runCommand(t, "ban", "203.0.113.0/24", "--for", "1h", "--force").expect(0, `Replaced: .*permanently \(botnet\)`)
}

func TestUnban_ReportsFullCounter(t *testing.T) {
	service, _ := startService(t)
	chargeLogin(t, service, keyfuncs.IPKey(netip.MustParseAddr("192.0.2.1")), 5)
	for config, expected := range map[string]string{deployedPolicies: "is still full", "": "may still be full"} {
		runCommand(t, "ban", "192.0.2.1").expect(0)
		runCommand(t, "unban", "192.0.2.1", "--config", config).expect(0, "Removed 1 ban", expected+": ip:192.0.2.1 under policy login, 5 used", "ratelimit reset")
	}
}

func TestUsage_TableJSONAndCSV(t *testing.T) {
	charge := useJoinedPolicies(t)
	const formula = `=1+1";=cmd|' /C calc'!A0,@SUM(1)`
	for id, cost := range map[string]int{"low": 10, "free": 90, "pro": 950, formula: 80} {
		charge(1, keyfuncs.UserKey(id), cost)
	}
	args := []string{"usage", "-p", "monthly", "--threshold", "80%"}
	runCommand(t, args...).expect(0, `user:pro +950 +1000 +95.0% +pro .*\nuser:free +90 +100 +90.0% +default`, "4 scanned, 3 at or above", "select one with --tier").expectAbsent("user:low")
	runCommand(t, append(args, "--tier", "default")...).expect(0, "user:pro +950 +100 ").expectAbsent("--tier")
	if report := decodeOutput[manage.UsageReport](runCommand(t, append(args, "--json", "--top", "1")...)); report.MatchCount != 3 || len(report.Rows) != 1 || report.Rows[0].Used != 950 {
		t.Errorf("got %+v", report)
	}

	output := runCommand(t, append(args, "--csv")...).expect(0).out
	records, err := csv.NewReader(strings.NewReader(output)).ReadAll()
	if err != nil || len(records) != 4 || records[3][0] != keyfuncs.UserKey(formula).String() || records[3][2] != "80" {
		t.Fatalf("got %q, %v", records, err)
	}
	// The client's cell is quoted from the start of the line, so no separator inside it starts a cell.
	if !strings.Contains(output, "\n\"user:=1+1\"\";=cmd") {
		t.Errorf("the client is not quoted in:\n%s", output)
	}
	for _, text := range []string{"=1", "+1", "-1", "@A1", " =1"} {
		if cell := quoteCSV(text); cell != `"'`+text+`"` {
			t.Errorf("quoteCSV(%q) = %s", text, cell)
		}
	}
}

// Loading the rules takes HSCAN, and seconds if there are a million. BenchmarkOperator has the times.
func TestLookupAndBan_DoNotLoadAllRules(t *testing.T) {
	server := redistest.Start(t)
	client := server.Client()
	t.Setenv("RATELIMIT_REDIS_URL", "redis://"+server.Addr)
	t.Setenv("RATELIMIT_CONFIG", deployedPolicies)
	hasScanned := func() bool { return strings.Contains(client.Info(t.Context(), "commandstats").Val(), "cmdstat_hscan") }
	for _, line := range []string{"ban 192.0.2.1", "override set 192.0.2.2 --tier pro", "lookup 192.0.2.1", "reset 192.0.2.1 -p login"} {
		if runCommand(t, strings.Fields(line)...).expect(0); hasScanned() {
			t.Fatalf("%q scanned the rules", line)
		}
	}
	if runCommand(t, "list").expect(0); !hasScanned() {
		t.Error("list did not scan the rules, so this test cannot detect a scan")
	}
}
