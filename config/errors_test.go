package config_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/config"
)

func collectErrors(t *testing.T, text string) config.Errors {
	t.Helper()
	file, err := config.Parse("limits.yaml", []byte(text), funcs)
	errs, ok := errors.AsType[config.Errors](err)
	if !ok || file != nil {
		t.Fatalf("actual a file and %v, expected errors in\n%.400s", err, text)
	}
	return errs
}

// buildValidFile returns a valid policy, with these lines added from line 4.
func buildValidFile(lines ...string) string {
	return buildPolicyFile(append([]string{"limit: 5/m"}, lines...)...)
}

type errorCase struct {
	text  string
	line  int
	cause string
}

// schemaErrorCases are the errors that the schema finds too.
var schemaErrorCases = []errorCase{
	{buildPolicyFile("limt: 5/5m"), 3, `unknown field "limt"; did you mean "limit"?`},
	{buildPolicyFile("limit: -5/1m"), 3, "must be from 0 to 10^12, not -5"},
	{buildPolicyFile("limit: five/1m"), 3, `"five" is not a whole number`},
	{buildPolicyFile("key: ip"), 2, `the field "limit" is missing`},
	{buildPolicyFile("limit:"), 3, "limit: expected one value, found nothing"},
	{buildPolicyFile("limit: [5/m, 100/h]"), 3, "expected one value, found a list"},
	{"policies:\n  - limit: 5/m", 2, `the field "name" is missing`},
	{"policies:\n  - login", 2, `expected lines of "name: value", found "login"`},
	{"policies:\n  login: {limit: 5/m}", 2, `each policy starts with "- name:"`},
	{"policies:\n", 1, "found nothing"},
	{"trusted_proxies: []", 1, `the field "policies" is missing`},
	{"polices: []", 1, `did you mean "policies"?`},
	{"- name: a", 1, "found a list"},
	{"policies: []\ntrusted_proxies: [proxy.example]", 2, "neither an IP address nor a CIDR range"},
	{"policies: []\nclient_ip_header: X-Real-IP", 2, "read only from trusted_proxies"},
	{"policies: []\nmax_body: lots", 2, "expected a size"},
	{"policies: []\nmax_body: 0", 2, "expected a size"},
	{"policies: []\nproxy_count: 0", 2, "proxy_count: expected a whole number from 1 to 32"},
	{buildPolicyFile("limit: calendar 5/month", "reset_day: 32"), 4, "reset_day: expected a whole number from 1 to 31"},
	{buildPolicyFile("limit: calendar 5/month", "reset_day: 0"), 4, "reset_day: expected a whole number from 1 to 31"},
	{buildValidFile("header_suffix: LLM Tokens"), 4, `header_suffix: "LLM Tokens" is not a header token`},
	{buildValidFile("key: ip-prefix:33/48"), 4, "key: ipv4Bits is 33, expected 1 to 32"},
	{buildValidFile("key: ip-prefix:24/129"), 4, "key: ipv6Bits is 129, expected 1 to 128"},
	{buildValidFile("key: ip-prefix:48"), 4, "key: expected an IPv4 and an IPv6 prefix length"},
	{buildValidFile("key: ip-prefix"), 4, `as in "ip-prefix:24/48"`},
	{buildValidFile("key: id:Org"), 4, `key: kind "Org" is invalid`},
	{buildValidFile("key: id-header:X-Org"), 4, "id-header:KIND:HEADER"},
	{buildValidFile("limit_from: contract"), 4, `limit_from: unknown value "contract"`},
	{buildValidFile("burst: 20"), 4, "limit: 100/1h burst 20"},
	{buildValidFile("onFailure: open"), 4, `did you mean "on_failure"?`},
	{buildValidFile("on_failure: close"), 4, `did you mean "closed"?`},
	{buildValidFile("algorithm: gcra"), 4, "expected one of token-bucket, fixed-window"},
	{buildValidFile("match: []"), 4, "the list is empty"},
	{buildValidFile("match: login"), 4, `such as "POST /login"`},
	{buildValidFile("match: api/login"), 4, `a path starts with "/"`},
	{buildValidFile("match: GET,POST /a"), 4, "one method and one path"},
	{buildValidFile("match: /a /b"), 4, "one method and one path"},
	{buildValidFile("match: /api/*"), 4, `"*" is not a wildcard`},
	{buildValidFile("match: /a?b=1"), 4, "no query"},
	{buildValidFile("match: https://example.com/a"), 4, "no scheme, port or wildcard"},
	{buildValidFile("match: “/a”"), 4, "curly quotes"},
	{buildValidFile("key: []"), 4, "the list is empty"},
	{buildValidFile("key: {first: []}"), 4, "the list is empty"},
	{buildValidFile("key: heder:X"), 4, `did you mean "header:"?`},
	{buildValidFile("key: header"), 4, "needs an argument"},
	{buildValidFile(`key: "json:"`), 4, "needs an argument"},
	{buildValidFile("key: ip:v4"), 4, "unknown value"},
	{buildValidFile("key: json:email, ip"), 4, "a list is written in brackets"},
	{buildValidFile("tier: func:plan"), 4, `no "tiers"`},
	{buildValidFile("tiers: [pro]"), 4, "found a list"},
	{buildValidFile("tiers:", "  pro: many/h"), 5, `"many" is not a whole number`},
	{buildValidFile("cost: 0"), 4, "a whole number from 1"},
	{buildValidFile("cost: 1.5"), 4, "a whole number from 1"},
	{buildValidFile("skip: preflights"), 4, `did you mean "preflight"?`},
	{buildValidFile("exempt: [office]"), 4, "neither an IP address nor a CIDR range"},
	{buildValidFile("refund_if: 6xx"), 4, "expected a status"},
	{buildValidFile("warn_at: 80"), 4, "a fraction from 0 to 1"},
	{buildValidFile("warn_at: 0,8"), 4, "expected a fraction"},
	{buildValidFile("shadow: maybe"), 4, "expected true or false"},
	{buildValidFile("sync: 100"), 4, "not a length of time"},
	{buildValidFile("ban: {after: 3, within: 1m}"), 4, `ban: the field "for" is missing`},
	{buildValidFile("ban: {after: 0, within: 1m, for: 1m}"), 4, "ban.after: expected a whole number"},
}

var loaderErrorCases = []errorCase{
	{buildPolicyFile("limit: 5/0s"), 3, "the window must be"},
	{buildPolicyFile("limit: 5"), 3, "a number and a window"},
	{buildPolicyFile("limit: 5/1M"), 3, "minutes or months"},
	{buildPolicyFile("algorithm: fixed-window", "limit: 5/m burst 2"), 4, "a burst fits only token-bucket"},
	{buildPolicyFile("algorithm: fixed-window", "limit: sliding-log 5/m"), 4, "conflicts with"},
	{buildPolicyFile("algorithm: sliding-log", "limit: 5/m", "sync: 1s"), 5, "cannot be used with sync"},
	{buildPolicyFile("limit: in-flight 5", "refund_if: 2xx"), 4, "takes no refund_if"},
	{buildValidFile("reset_day: 15"), 4, "reset_day: the policy has no monthly quota"},
	{buildValidFile("header_suffix: Tokens") + "  - {name: q, limit: 1/s, header_suffix: tokens}", 5, `header_suffix: "tokens" is also used on line 4`},
	{buildValidFile("key: id:user"), 4, `key: kind "user" collides with a built-in kind`},
	{buildValidFile("key: id:team"), 4, `no function "team" in config.Funcs.IDs`},
	{buildValidFile("key: id-header:org:X-Org"), 4, "read only from trusted_proxies"},
	{buildValidFile("limit_from: header:X-Limit") + "proxy_count: 1", 4, "read only from trusted_proxies"},
	{buildValidFile("limit_from: func:contracts"), 4, `in config.Funcs.Limits; did you mean "contract"?`},
	{buildValidFile("limit: 6/m"), 4, "given twice, first on line 3"},
	{buildValidFile() + "  - {name: p, limit: 1/s}", 4, `the policy on line 2 is also called "p"`},
	{"policies:\n  - {limit: 1/s, name: " + strings.Repeat("n", 129) + "}", 2, "longer than 128 bytes"},
	{buildValidFile("sync: 1s", "on_failure: closed"), 4, `"on_failure: closed" forbids`},
	{buildValidFile("sync: 0s"), 4, "above zero"},
	{buildValidFile("tiers:", "  a: 6/m", "  b: in-flight 3"), 6, "either requests in flight or a rate"},
	{buildValidFile("ban: {after: 1, within: 1m, for: 1h, max: 1m}"), 4, "shorter than the first"},
	{buildValidFile("match: PSOT /login"), 4, "did you mean POST?"},
	{buildValidFile("match: ANY /login"), 4, "write the path alone"},
	{buildValidFile("match: /users/:id"), 4, `a wildcard is written "{name}"`},
	{buildValidFile("match: /users/{id:[0-9]+}"), 4, "bad wildcard name"},
	{buildValidFile("match: /a/{rest...}/b"), 4, "wildcard not at end"},
	{buildValidFile("match: /a//b"), 4, `has "//"`},
	{buildValidFile("match: /a,/b"), 4, "stray comma"},
	{buildValidFile("match: /login\u200b"), 4, `"/login\u200b" has an invisible character`},
	{buildValidFile("match: !POST /login"), 4, "does not negate"},
	{buildValidFile("match: /" + strings.Repeat("a", 1024)), 4, "at most 1024 bytes"},
	{buildValidFile("skip: example.com/health"), 4, "any client can send"},
	{buildValidFile("key: header:X API"), 4, "not a header name"},
	{buildValidFile("key: header:Host"), 4, "not among the headers"},
	{buildValidFile("key: json:user.email"), 4, `for a nested member write "json:/user/email"`},
	{buildValidFile("key: user-header:X-User"), 4, "read only from trusted_proxies"},
	{buildValidFile("tiers: {pro: 9/m}", "tier: header:X-Plan"), 5, "read only from trusted_proxies"},
	{buildValidFile("cost: header:X-Cost"), 4, "read only from trusted_proxies"},
	{buildValidFile("key: func:tennant"), 4, `no function "tennant" in config.Funcs.Keys; did you mean "tenant"?`},
	{buildValidFile("refund_if: 500-400"), 4, "expected a status"},
	{"policies: []\ntrusted_proxies: ::1\nproxy_count: 2\nclient_ip_header: Forwarded", 4, "X-Forwarded-For only"},
	{"", 1, "the file is empty"},
	{"# nothing yet\n---\n", 1, "the file is empty"},
	{buildValidFile() + "---\n" + buildValidFile(), 5, "a second document"},
	{"policies:\n\t- name: a\n", 2, "spaces, not tabs"},
	{"```yaml\n" + buildValidFile() + "```\n", 1, "Markdown fence"},
	{buildValidFile() + "<<<<<<< HEAD\n    key: ip\n", 4, "merge conflict"},
	{buildValidFile("match: [GET /items/{id}]"), 4, "in quotes"},
	{buildValidFile("key:ip", "shed: true"), 4, "a space after the colon"},
	{buildValidFile("match: /caf\xe9"), 4, "save the file as UTF-8"},
	{buildValidFile("# \x00"), 4, "plain text"},
	{encodeUTF16("policies:\r\n\t- name: a\r\n"), 2, "spaces, not tabs"},
	{"policies:\r\t- name: a\r", 2, "spaces, not tabs"},
	{buildValidFile(`key: "\e[2J"`), 4, `\x1b[2J`},
	{"policies: &self [*self]", 1, "contains itself"},
	{"policies: " + strings.Repeat("[", 1<<20), 1, "depth"},
	{buildValidFile() + strings.Repeat("#", 2<<20), 1, "larger than 2 MiB"},
	{buildAliasBomb(), 1, "with its aliases expanded"},
	{"x-long: &a " + strings.Repeat("a", 1<<20) + "\npolicies: [*a, *a]", 1, "with its aliases expanded"},
}

// buildAliasBomb returns one line that expands to 10^20 values.
func buildAliasBomb() string {
	text := "{x-0: &a0 [ip]"
	for i := range 20 {
		text += fmt.Sprintf(", x-%d: &a%[1]d [%s]", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 10))
	}
	return text + ", policies: [{name: p, limit: 1/s, key: *a20}]}"
}

func TestParse_ErrorHasLineAndCause(t *testing.T) {
	for _, expected := range append(loaderErrorCases, schemaErrorCases...) {
		t.Run(expected.cause, func(t *testing.T) {
			actual := collectErrors(t, expected.text)
			if len(actual) != 1 || actual[0].Line != expected.line || !strings.Contains(actual[0].Message, expected.cause) {
				t.Errorf("actual\n%v\nexpected one error, on line %d, in\n%.400s", actual, expected.line, expected.text)
			}
		})
	}
}

func TestParse_ReportsAllErrorsInOrder(t *testing.T) {
	actual := collectErrors(t, `x-shared: &shared {on_failure: shut}
policies:
  - {name: a, <<: *shared, limt: 5/5m}
  - name: b
    <<: *shared
    sync: soon
    limit: 5/0s
trusted_proxies: [10.0.0.0/33]`).Error()
	expected := `limits.yaml:1: on_failure: unknown value "shut"; expected one of local, open, closed
limits.yaml:3: unknown field "limt"; did you mean "limit"?
limits.yaml:6: sync: "soon" is not a length of time such as 30s, 5m, 1h or 7d
limits.yaml:7: limit: "5/0s": the window must be whole milliseconds from 1ms to 366 days, not 0s
limits.yaml:8: trusted_proxies: "10.0.0.0/33" is neither an IP address nor a CIDR range such as 10.0.0.0/8`
	if actual != expected {
		t.Errorf("actual\n%s\nexpected\n%s", actual, expected)
	}
}

func TestParse_BoundsErrorCount(t *testing.T) {
	if actual := collectErrors(t, "policies:\n"+strings.Repeat("  - a\n", 5000)); len(actual) != 1000 {
		t.Errorf("actual %d", len(actual))
	}
}

func TestParse_UserKeyRequiresFunc(t *testing.T) {
	_, err := config.Parse("f", []byte(buildValidFile("key: user")), nil)
	if err == nil || !strings.Contains(err.Error(), "f:4: key: \"user\" needs the program to supply config.Funcs.User") {
		t.Errorf("actual %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(readFixture(f, "sample.yaml"))
	f.Add(readFixture(f, "pinned.yaml"))
	f.Add(readFixture(f, "pinned-contracts.yaml"))
	for _, m := range append(loaderErrorCases, schemaErrorCases...) {
		if len(m.text) < 500 {
			f.Add(m.text)
		}
	}
	rl := newFrozenLimiter(f)
	f.Fuzz(func(t *testing.T, text string) {
		file, err := config.Parse("f", []byte(text), funcs)
		if err != nil {
			for _, m := range collectErrors(t, text) {
				if m.Line < 1 || m.Message == "" || strings.ContainsFunc(m.Message, func(r rune) bool { return !strconv.IsPrint(r) }) {
					t.Errorf("line %d: %q", m.Line, m.Message)
				}
			}
			return
		}
		_, _ = file.Match(newRequest("POST /partner/1?_method=PUT"), nil)
		for _, p := range file.Policies() {
			rl.Enforce(p) // panics unless the policy is valid
			if p.Key != nil {
				r := newRequest("POST /api/x/../y")
				_, _ = p.Key(r, file.ClientIP(r))
			}
		}
	})
}
