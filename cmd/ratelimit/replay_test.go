package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
)

const replayPolicies = `trusted_proxies: [10.0.0.0/8]
policies:
  - {name: login, match: ["POST /login"], key: ip, limit: sliding-log 5/5m}
  - {name: api, match: ["/api/"], key: "header:X-API-Key", limit: token-bucket 100/1h}
  - {name: users, match: ["/me"], key: "user-header:X-User", limit: 0/h, shadow: true}`

func runReplay(t *testing.T, log string, args ...string) (out, errorText string, code int) {
	t.Helper()
	return runReplayWith(t, replayPolicies, log, args...)
}

func runReplayWith(t *testing.T, policyText, log string, args ...string) (out, errorText string, code int) {
	t.Helper()
	policies := filepath.Join(t.TempDir(), "policies.yaml")
	if err := os.WriteFile(policies, []byte(policyText), 0o600); err != nil {
		t.Fatal(err)
	}
	var stdout, stderr strings.Builder
	code = run(t.Context(), append([]string{"replay", "--config", policies}, args...), &streams{in: strings.NewReader(log), out: &stdout, err: &stderr})
	return stdout.String(), stderr.String(), code
}

// generateReplayLog returns 200 clients that log in once, and three that keep trying.
func generateReplayLog() string {
	var log strings.Builder
	addLines := func(n int, peer, request string) {
		for i := range n {
			fmt.Fprintf(&log, "%s - - [01/Mar/2026:12:00:%02d +0000] \"%s HTTP/1.1\" 200 5\n", peer, i, request)
		}
	}
	for i := range 200 {
		addLines(1, fmt.Sprint("192.0.2.", i), "POST /login")
	}
	addLines(40, "203.0.113.7", "POST /login")
	addLines(9, "2001:db8::1", "POST /login")
	addLines(6, "198.51.100.4", "POST /login")
	addLines(12, "192.0.2.1", "GET /api/items")
	return log.String() + "192.0.2.1 - - [01/Mar/2026:12:0"
}

func TestReplay_OutputMatchesDocs(t *testing.T) {
	out, errorText, code := runReplay(t, generateReplayLog(), "--top", "2")
	docs, err := os.ReadFile("../../docs/replay.md")
	if err != nil || code != 0 || errorText != "" || !strings.Contains(string(docs), "```text\n"+out+"```") {
		t.Errorf("exit %d, %q, %v:\n%s", code, errorText, err, out)
	}
}

func TestReplay_JSON(t *testing.T) {
	out, _, _ := runReplay(t, generateReplayLog(), "--json", "--top=0", "-")
	var actual struct {
		Lines, Refused int
		Policies       []struct {
			Limits []struct {
				Spares99    string
				MostRefused []struct{ Key string }
			}
		}
	}
	if err := json.Unmarshal([]byte(out), &actual); err != nil {
		t.Fatal(err)
	}
	if login := actual.Policies[0].Limits[0]; actual.Lines != 268 || actual.Refused != 40 || login.Spares99 != "sliding-log 6/5m" || len(login.MostRefused) != 3 {
		t.Errorf("actual %s", out)
	}
}

func TestReplay_EscapesTerminalControls(t *testing.T) {
	const controlText = "a\x1b[2J\t\u009b\u202e\xff\rb\n"
	const user = `{"ts":1772366400,"status":200,"request":{"remote_ip":"10.0.0.1","method":"GET","uri":"/me","headers":{"X-User":["a\u001b[2J\u009b\n"]}}}`
	for _, log := range []string{controlText, controlText + user} {
		for _, flags := range [][]string{nil, {"--json"}} {
			out, errorText, _ := runReplay(t, log, flags...)
			text := out + errorText
			if strings.Count(text, "[2J") != strings.Count(log, "[2J") || strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }) {
				t.Errorf("actual %q", text)
			}
		}
	}
}

func TestReplay_Errors(t *testing.T) {
	for expected, args := range map[string][]string{"the logs are empty": nil, "absent.log": {"absent.log"}, "--top": {"--top=-1"}, "--log-format: \"ngnix\"": {"--log-format", "ngnix"}} {
		if out, errorText, code := runReplay(t, "", args...); code == 0 || out != "" || !strings.Contains(errorText, expected) {
			t.Errorf("%q: exit %d, %q, %q", args, code, out, errorText)
		}
	}
}

// Each sample has five requests from three clients, some of them behind the load balancer 192.0.2.10.
// The samples are model-written.
func TestReplay_CountsClientsInEachLayout(t *testing.T) {
	const (
		policies = "trusted_proxies: [192.0.2.0/24]\npolicies: [{name: all, limit: 0/1h}]"
		combined = `[$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent"`
	)
	expected := []string{"ip:203.0.113.7 3", "ip:198.51.100.10 1", "ip:198.51.100.9 1"}
	for name, tc := range map[string]struct {
		format     string
		isDetected bool
	}{
		"aws-alb":                        {"alb", true},
		"docker-compose-prefix":          {"combined", true},
		"docker-json-file":               {"combined", true},
		"docker-logs-timestamps":         {"combined", true},
		"envoy-default":                  {"envoy", true},
		"haproxy-httplog":                {"haproxy", true},
		"rsyslog-sender-is-name":         {"combined", true},
		"syslog-bsd":                     {"combined", true},
		"traefik-clf-list-without-space": {"traefik-common", true},
		"traefik-clf-no-status":          {"traefik-common", true},
		"lighttpd-host-is-address":       {"lighttpd", false},
		"nginx-escape-json":              {"nginx-json", false},
		"xff-after-request-time":         {`$remote_addr - $remote_user ` + combined + ` $request_time "$http_x_forwarded_for"`, false},
		"xff-before-peer":                {`%{X-Forwarded-For}i %h %l %u %t \"%r\" %>s %b`, false},
		"xff-in-brackets-old-ingress":    {`$remote_addr - [$proxy_add_x_forwarded_for] - $remote_user ` + combined, false},
		"xff-quoted-first":               {`"$http_x_forwarded_for" $remote_addr - $remote_user ` + combined, false},
	} {
		path := filepath.Join("testdata", "logs", name+".log")
		for _, flags := range [][]string{nil, {"--log-format", tc.format}} {
			out, errorText, code := runReplayWith(t, policies, "", append(flags, "--json", path)...)
			if flags == nil && !tc.isDetected {
				if code != 1 || out != "" || !strings.Contains(errorText, "--log-format") || !strings.Contains(errorText, "line 1") || !strings.Contains(errorText, "203.0.113.7") {
					t.Errorf("%s: exit %d, %q, %q; expected an error that shows the line and names the flag", name, code, out, errorText)
				}
				continue
			}
			var report replay.Report
			if err := json.Unmarshal([]byte(out), &report); err != nil {
				t.Errorf("%s %q: %v: %s", name, flags, err, errorText)
				continue
			}
			var actual []string
			for _, client := range report.Policies[0].Limits[0].MostRefused {
				actual = append(actual, fmt.Sprint(client.Key, " ", client.Requests))
			}
			if !slices.Equal(actual, expected) {
				t.Errorf("%s %q: clients = %q, expected %q", name, flags, actual, expected)
			}
		}
	}
}
