package replay_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

const (
	clientA, clientB = "192.0.2.1", "192.0.2.2"
	proxyIP          = "10.0.0.1"
)

func TestRun_Report(t *testing.T) {
	report := replayLines(t, formatPolicyFile(`match: ["POST /login"], limit: sliding-log 2/10s`),
		formatNginxLine(0, clientA, "POST /login", 401), formatNginxLine(7, clientA, "POST //login/", 401), formatNginxLine(6, clientA, "POST /login", 401),
		formatNginxLine(8, clientB, "POST /login", 200), formatNginxLine(9, clientA, "GET /login", 200), formatNginxLine(10, clientA, "POST /login", 200))
	three := algorithms.SlidingLog(3, 10*time.Second)
	expected := []replay.Policy{{Name: "p", Replayed: true, Requests: 5, Refused: 1, Limits: []replay.Limit{{
		Limit: algorithms.SlidingLog(2, 10*time.Second), Requests: 5, Refused: 1, Clients: 2, RefusedClients: 1,
		MinLimit99: three, MinLimit999: three, MinLimitAll: three,
		MostRefused: []replay.Client{{
			Key: "ip:" + clientA, Requests: 4, Refused: 1, MinLimit: three,
			FirstRefused: midnight.Add(7 * time.Second), Address: netip.MustParseAddr(clientA),
		}},
	}}}}
	if !reflect.DeepEqual(report.Policies, expected) {
		t.Errorf("actual  %+v\nwant %+v", report.Policies, expected)
	}
	if report.Requests != 6 || report.Refused != 1 || !report.From.Equal(midnight) || report.To.Sub(report.From) != 10*time.Second {
		t.Errorf("actual %+v", report)
	}
}

func TestRun_PolicyFields(t *testing.T) {
	getLine := func(peer string, headers ...string) string { return formatCaddyLine(0, peer, "GET /", 200, headers...) }
	for name, tc := range map[string]struct {
		fields, log                string
		requests, refused, clients int
	}{
		"an IPv6 /64":                 {`limit: 1/h`, getLine("2001:db8::1") + getLine("2001:db8::2") + getLine("2001:db8:0:1::1"), 3, 1, 2},
		"trusted proxy":               {`limit: 1/h`, appendForwardedFor(formatNginxLine(0, proxyIP, "GET /", 200), clientA) + appendForwardedFor(formatNginxLine(0, proxyIP, "GET /", 200), clientB), 2, 0, 2},
		"Unix socket":                 {`limit: 1/h`, appendForwardedFor(formatNginxLine(0, "unix:", "GET /", 200), clientA) + formatNginxLine(0, clientA, "GET /", 200), 2, 1, 1},
		"forged address":              {`limit: 1/h`, getLine(clientA, "X-Forwarded-For", "198.51.100.1") + getLine(clientA, "X-Forwarded-For", "198.51.100.2"), 2, 1, 1},
		"header, or none":             {`key: "header:X-API-Key", limit: 1/h`, getLine(clientA) + getLine(clientA, "X-API-Key", "k") + getLine(clientB, "X-API-Key", "k") + getLine(clientB), 4, 1, 3},
		"query":                       {`key: "query:k", limit: 1/h`, formatNginxLine(0, clientA, "GET /?k=a", 200) + formatNginxLine(0, clientB, "GET /?k=%61", 200), 2, 1, 1},
		"route":                       {`match: ["/a/{id}", "/b"], key: route, limit: 1/h`, formatNginxLine(0, clientA, "GET /a/1", 200) + formatNginxLine(0, clientB, "GET /a/2", 200) + formatNginxLine(0, clientB, "GET /b", 200), 3, 1, 2},
		"host":                        {`match: ["example.com/"], limit: 1/h`, getLine(clientA) + "example.com:443 " + formatNginxLine(0, clientA, "GET /", 200) + "example.org " + formatNginxLine(0, clientA, "GET /", 200), 2, 1, 1},
		"host with a port in the URL": {`match: ["example.com/a"], limit: 1/h`, formatALBLine("https://example.com:443/a") + formatALBLine("http://example.com:80/a") + formatALBLine("https://example.org:443/a"), 2, 1, 1},
		"user from a proxy":           {`key: "user-header:X-User", limit: 1/h`, repeatLine(2, getLine(proxyIP, "X-User", "a")) + getLine(proxyIP, "X-User", "b"), 3, 1, 2},
		"cost":                        {`cost: 4, limit: 10/h`, repeatLine(3, getLine(clientA)), 3, 1, 1},
		"exempt":                      {`exempt: [192.0.2.1], limit: 1/h`, repeatLine(3, getLine(clientA)+getLine(clientB)), 3, 2, 1},
		"exempt proxy that forwards":  {`exempt: [10.0.0.0/8], limit: 2/1h`, repeatLine(5, appendForwardedFor(formatNginxLine(0, proxyIP, "GET /", 200), clientA)), 5, 3, 1},
		"refund in a queue":           {`refund_if: 5xx, limit: leaky-bucket 1/h queue 1`, formatNginxLine(0, clientA, "GET /", 200) + repeatLine(3, formatNginxLine(0, clientA, "GET /", 500)) + repeatLine(2, formatNginxLine(0, clientA, "GET /", 200)), 6, 1, 1},
		"preflight": {
			`skip: preflight, limit: 1/h`,
			formatCaddyLine(0, clientA, "OPTIONS /", 204, "Origin", "o", "Access-Control-Request-Method", "GET") + getLine(clientA) + formatCaddyLine(0, clientA, "OPTIONS /", 204), 2, 1, 1,
		},
		"refund":                  {`refund_if: 2xx, limit: 1/h`, repeatLine(5, formatNginxLine(0, clientA, "GET /", 200)) + formatNginxLine(1, clientA, "GET /", 401) + formatNginxLine(2, clientA, "GET /", 200), 7, 1, 1},
		"no refund on disconnect": {`refund_if: 4xx, limit: 1/h`, formatNginxLine(0, clientA, "GET /", 404) + repeatLine(2, formatNginxLine(1, clientA, "GET /", 499)), 3, 1, 1},
		"the log's clock":         {`limit: calendar 1/day Asia/Tokyo`, formatNginxLine(15*3600-2, clientA, "GET /", 200) + formatNginxLine(15*3600-1, clientA, "GET /", 200) + formatNginxLine(15*3600, clientA, "GET /", 200), 3, 1, 1},
	} {
		p := replayLines(t, formatPolicyFile(tc.fields), tc.log).Policies[0]
		if len(p.Limits) != 1 || len(p.Gaps) > 0 || p.Requests != tc.requests || p.Refused != tc.refused || p.Limits[0].Clients != tc.clients {
			t.Errorf("%s: actual %+v, expected %d of %d refused among %d clients", name, p, tc.refused, tc.requests, tc.clients)
		}
	}
}

// The user names have every length around that of a client's ID, and differ only in their last bytes.
func TestRun_CountsManyClientsSeparately(t *testing.T) {
	const clientCount = 3000
	var log strings.Builder
	for i := range clientCount {
		log.WriteString(formatCaddyLine(0, proxyIP, "GET /", 200, "X-User", fmt.Sprint(strings.Repeat("u", i%50), i)))
	}
	limit := replayLines(t, formatPolicyFile(`key: "user-header:X-User", limit: 1/h`), log.String(), log.String()).Policies[0].Limits[0]
	isMiscounted := func(c replay.Client) bool { return c.Requests != 2 || c.Refused != 1 }
	if limit.Clients != clientCount || len(limit.MostRefused) != clientCount || slices.ContainsFunc(limit.MostRefused, isMiscounted) {
		t.Errorf("%d clients, %d refused, expected %d with one refusal each", limit.Clients, len(limit.MostRefused), clientCount)
	}
}

func TestRun_AllOrNothingAndShadows(t *testing.T) {
	report := replayLines(t, `policies: [{name: second, limit: sliding-log 2/s}, {name: day, limit: sliding-log 3/day}, {name: trial, limit: 1/day, shadow: true}]`,
		repeatLine(10, formatNginxLine(0, clientA, "GET /", 200)), repeatLine(2, formatNginxLine(5, clientA, "GET /", 200)))
	actual := [...]int{report.Refused, report.Policies[0].Refused, report.Policies[1].Refused, report.Policies[2].Refused}
	if expected := [...]int{9, 8, 1, 11}; actual != expected {
		t.Errorf("refused in all and by each: actual %v, expected %v", actual, expected)
	}
}

func TestRun_BansAndQueues(t *testing.T) {
	banned := replayLines(t, formatPolicyFile(`limit: fixed-window 1/s, ban: {after: 2, within: 1m, for: 1h}`),
		repeatLine(3, formatNginxLine(0, clientA, "GET /", 200)), formatNginxLine(3599, clientA, "GET /", 200), formatNginxLine(3600, clientA, "GET /", 200)).Policies[0].Limits[0]
	if banned.Refused != 3 || banned.Banned != 2 {
		t.Errorf("actual %+v", banned)
	}
	queued := replayLines(t, formatPolicyFile(`limit: leaky-bucket 1/h queue 2`), repeatLine(4, formatNginxLine(0, clientA, "GET /", 200))).Policies[0].Limits[0]
	if queued.Refused != 1 || queued.Delayed != 2 || queued.MaxDelaySeconds != 7200 {
		t.Errorf("actual %+v", queued)
	}
}

func TestRun_Tiers(t *testing.T) {
	const tiers = `limit: 1/h, tiers: {pro: 2/h, staff: unlimited, unused: 9/h}`
	var log string
	for i, plan := range []string{"", "pro", "staff", "unlisted"} {
		log += repeatLine(3, formatCaddyLine(0, proxyIP, "GET /", 200, "X-Forwarded-For", fmt.Sprint("192.0.2.", i), "X-Plan", plan))
	}
	var actual []string
	for _, l := range replayLines(t, formatPolicyFile(tiers+`, tier: "header:X-Plan"`), log).Policies[0].Limits {
		actual = append(actual, fmt.Sprintf("%s %d/%d", l.Tier, l.Refused, l.Requests))
	}
	if expected := []string{" 4/6", "pro 1/3", "staff 0/3"}; !reflect.DeepEqual(actual, expected) {
		t.Errorf("actual %q, expected %q", actual, expected)
	}
	if p := replayLines(t, formatPolicyFile(tiers), log).Policies[0]; !p.TierUnknown || p.Refused != 8 {
		t.Errorf("with no source of tiers: actual %+v", p)
	}
}

func TestRun_ReportsMissingInputs(t *testing.T) {
	postLine := formatNginxLine(0, clientA, "POST /", 200)
	for _, tc := range []struct{ fields, line, text, reason string }{
		{`key: [ip, "json:email"]`, postLine, "json:email", "body"},
		{`key: user`, postLine, "user", "only the program"},
		{`key: "header:X-API-Key"`, postLine, "header:X-API-Key", "does not show this header"},
		{`key: "header:X-API-Key"`, formatCaddyLine(0, clientA, "GET /", 200, "Accept", "*/*"), "header:X-API-Key", "does not show this header"},
		{`key: bearer`, formatCaddyLine(0, clientA, "GET /", 200, "Authorization", "REDACTED"), "bearer", "redacts"},
		{`key: "query:k"`, formatNginxLine(0, clientA, "GET /?k=REDACTED", 200), "query:k", "redacts"},
		{`key: "user-header:X-User"`, formatCaddyLine(0, clientA, "GET /", 200, "X-User", "forged"), "user-header:X-User", "trusted proxy"},
		{`tiers: {pro: 5/h}, tier: "header:X-Plan"`, formatNginxLine(0, proxyIP, "GET /", 200), "header:X-Plan", "does not show this header"},
		{`cost: "func:tokens"`, postLine, "func:tokens", "only the program"},
		{`refund_if: "func:cached"`, postLine, "func:cached", "only the program"},
		{`skip: preflight`, formatNginxLine(0, clientA, "OPTIONS /", 204), "preflight", "does not show this header"},
		{`match: ["example.com/"]`, postLine, "example.com/", "host"},
		{`algorithm: in-flight`, postLine, "in-flight 1", "in flight"},
	} {
		limit := ", limit: 1/h"
		if tc.reason == "in flight" {
			limit = ", limit: 1"
		}
		report := replayLines(t, formatPolicyFile(tc.fields+limit), repeatLine(3, tc.line))
		p := report.Policies[0]
		if p.Replayed || report.Refused != 0 || len(p.Gaps) != 1 || p.Gaps[0].Text != tc.text || p.Gaps[0].Requests != 3 || !strings.Contains(p.Gaps[0].Reason, tc.reason) {
			t.Errorf("%s: actual %+v", tc.fields, p)
		}
	}
}

func TestRun_SkipsOnlyRequestsWithMissingInputs(t *testing.T) {
	p := replayLines(t, formatPolicyFile(`key: "header:X-API-Key", limit: 1/h`), repeatLine(2, formatCaddyLine(0, clientA, "GET /", 200, "X-API-Key", "k")), repeatLine(5, formatNginxLine(1, clientA, "GET /", 200))).Policies[0]
	if !p.Replayed || p.Requests != 2 || p.Refused != 1 || p.Gaps[0].Requests != 5 {
		t.Errorf("actual %+v", p)
	}
}

func TestRun_CountsRejectedAndProxyRequests(t *testing.T) {
	report := replayLines(t, formatPolicyFile(`key: {first: ["query:k", ip]}, limit: 1/h`),
		formatNginxLine(0, clientA, "GET /?k=a&k=b", 200), repeatLine(2, formatNginxLine(0, proxyIP, "GET /", 200)), repeatLine(3, appendForwardedFor(formatNginxLine(0, "172.16.0.1", "GET /", 200), clientA)))
	if report.Rejected != 1 || report.CountedAsProxy != 2 || report.FromUntrustedProxy != 3 || report.Policies[0].Requests != 5 {
		t.Errorf("actual %+v", report)
	}
}

func TestRun_InvalidCostRejectsOnlyItsRequest(t *testing.T) {
	var log string
	for _, cost := range []string{"-1", "many", "1"} {
		log += formatCaddyLine(0, proxyIP, "GET /", 200, "X-Cost", cost)
	}
	if report := replayLines(t, formatPolicyFile(`cost: "header:X-Cost", limit: 1/h`), log); report.Rejected != 2 || report.Refused != 0 {
		t.Errorf("actual %+v", report)
	}
}

func TestRun_ReportsSecretsAsDigests(t *testing.T) {
	line := formatCaddyLine(0, clientA, "GET /", 200, "X-API-Key", "hunter2")
	text, err := json.Marshal(replayLines(t, formatPolicyFile(`key: "header:X-API-Key", limit: 1/h`), line, line, line[:len(line)-5]))
	if err != nil || strings.Contains(string(text), "hunter2") || !strings.Contains(string(text), keyfuncs.SecretKey("hunter2").String()) {
		t.Errorf("actual %s, %v", text, err)
	}
}

func TestRun_Top(t *testing.T) {
	log := repeatLine(2, formatNginxLine(0, clientA, "GET /", 200)) + repeatLine(3, formatNginxLine(0, clientB, "GET /", 200))
	report, err := tryReplay(t, formatPolicyFile(`limit: 1/h`), strings.NewReader(log), 1)
	if err != nil {
		t.Fatal(err)
	}
	if l := report.Policies[0].Limits[0]; l.RefusedClients != 2 || len(l.MostRefused) != 1 || l.MostRefused[0].Key != "ip:"+clientB {
		t.Errorf("actual %+v", l)
	}
}

func TestRun_EvictsNoActiveCounter(t *testing.T) {
	t.Parallel()
	const clients, policies = 33_000, 8 // more counters than a limiter holds by default
	var log strings.Builder
	line := formatNginxLine(0, "", "GET /", 200)
	for i := range clients {
		fmt.Fprintf(&log, "11.%d.%d.%d%s", i>>16, i>>8&255, i&255, line)
	}
	repeatedLines := slices.Collect(strings.Lines(log.String()))[:1000]
	limits := slices.Repeat([]string{"fixed-window 1/h"}, policies)
	for _, l := range replayShadows(t, log.String()+strings.Join(repeatedLines, ""), "", limits...) {
		if l.Refused != len(repeatedLines) {
			t.Errorf("%d were refused, expected %d", l.Refused, len(repeatedLines))
		}
	}
}

func TestRun_NoReadableLine(t *testing.T) {
	for log, expected := range map[string]string{
		"\n":            "the logs are empty",
		"\nhello\x1b\n": `line 2: it is not in a format that can be detected; specify its format with --log-format: "hello\x1b"`,
		formatNginxLine(0, clientA, "example.com GET /", 200): "if the log has a custom layout, specify it with --log-format",
	} {
		if _, err := tryReplay(t, formatPolicyFile(`limit: 1/h`), strings.NewReader(log), 0); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: actual %v, expected %s", log, err, expected)
		}
	}
}

// Without trusted_proxies the proxy is the client, and its exemption must not cover the requests that it forwards.
func TestRun_UntrustedExemptProxyIsLimitedAsLive(t *testing.T) {
	const file = `policies: [{name: p, exempt: [10.0.0.0/8], limit: 2/1h}]`
	direct := formatNginxLine(0, proxyIP, "GET /", 200)
	report := replayLines(t, file, repeatLine(5, appendForwardedFor(direct, clientA)), repeatLine(4, direct))
	if report.Refused != 3 || report.Policies[0].Requests != 5 {
		t.Errorf("report = %+v, expected 3 of 5 refused", report)
	}
}
