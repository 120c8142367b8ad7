package accesslog_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
)

const (
	noon = ` [01/Mar/2026:12:00:00 +0000] `
	get  = noon + `"GET /a HTTP/1.1" 200 5`

	caddyRequest = `"request":{"remote_ip":"192.0.2.1","remote_port":"4000","client_ip":"192.0.2.1","method":"GET","host":"h","uri":"/a"}`
	traefikRest  = `"DownstreamStatus":200,"Duration":5000000000,"RequestHost":"h","RequestMethod":"GET","StartUTC":"2026-03-01T12:00:00.25Z","time":"2026-03-01T12:00:05Z"`
)

func formatCaddyLine(members string) string {
	return `{` + members + `,` + caddyRequest + `,"status":200}`
}

func formatCaddyRequest(request string) string {
	return `{"ts":1772366400.5,"request":{"method":"GET","host":"h","uri":"/a",` + request + `},"status":200,"resp_headers":{"X-Api-Key":["no"]}}`
}

func formatTraefikLine(members string) string { return `{` + members + `,` + traefikRest + `}` }

var readableLines = map[string]struct{ line, expected string }{
	"common":          {`192.0.2.1 - -` + get, `12:00:00 192.0.2.1 GET /a 200`},
	"no size":         {`192.0.2.1 - bob` + noon + `"HEAD /a?b=c HTTP/2.0" 304 -`, `12:00:00 192.0.2.1 HEAD /a?b=c 304`},
	"time zone":       {`192.0.2.1 - - [01/Mar/2026:13:30:00 +0130] "GET /a HTTP/1.1" 200 5`, `12:00:00 192.0.2.1 GET /a 200`},
	"ISO time":        {`192.0.2.1 - - [2026-03-01T07:00:00-05:00] "GET /a HTTP/1.1" 200 5`, `12:00:00 192.0.2.1 GET /a 200`},
	"fraction":        {`192.0.2.1 - - [01/Mar/2026:12:00:00.125 +0000] "GET /a HTTP/1.1" 200 5`, `12:00:00.125 192.0.2.1 GET /a 200`},
	"IPv6":            {`2001:db8::1 - -` + get + ` "-" "-"`, `12:00:00 2001:db8::1 GET /a 200`},
	"Unix socket":     {`unix: - -` + get, `12:00:00 @ GET /a 200`},
	"vhost":           {`example.com:443 2001:db8::1 - -` + get, `12:00:00 2001:db8::1 GET example.com:443/a 200`},
	"numeric vhost":   {`10.0.0.1:80 192.0.2.1 - -` + get, `12:00:00 192.0.2.1 GET 10.0.0.1:80/a 200`},
	"forwarded":       {`10.0.0.1 - -` + get + ` "-" "curl" "198.51.100.1, 192.0.2.1" rt=0.1`, `12:00:00 10.0.0.1 GET /a 200 [User-Agent: curl] [X-Forwarded-For: 198.51.100.1, 192.0.2.1]`},
	"forwarded first": {`203.0.113.1, 198.51.100.1, 192.0.2.1 - -` + get, `12:00:00 192.0.2.1 GET /a 200 [X-Forwarded-For: 203.0.113.1, 198.51.100.1]`},
	"ingress-nginx":   {`192.0.2.1 - -` + get + ` "-" "-" 89 0.001 [default-web-80] [] 100.64.0.5:8080, 100.64.0.6:8080 0, 12 0.000, 0.001 502, 200 0f3a`, `12:00:00 192.0.2.1 GET /a 200`},
	"extra fields":    {`192.0.2.1 - -` + get + ` "-" "-" "-" rt=0.1 ua="10.0.0.2:3000" 192.0.2.1`, `12:00:00 192.0.2.1 GET /a 200`},
	"Traefik's CLF":   {`192.0.2.1 - -` + get + ` "-" "-" 7 "web@file" "http://10.0.0.2" 3ms`, `12:00:00 192.0.2.1 GET /a 200`},
	"nginx escapes":   {`192.0.2.1 - -` + noon + `"GET /\xE6\x97\xA5\x22a\x5Cb HTTP/1.1" 200 2 "-" "a\x22b\x09"`, "12:00:00 192.0.2.1 GET /日\"a\\b 200 [User-Agent: a\"b\t]"},
	"Apache escapes":  {`192.0.2.1 - ""` + noon + `"GET /\xe6\x97\xa5\"a\\b HTTP/1.1" 404 2 "-" "a\" \"b\t\\"`, "12:00:00 192.0.2.1 GET /日\"a\\b 404 [User-Agent: a\" \"b\t\\]"},
	"other scripts":   {`192.0.2.1 - -` + noon + `"GET /поиск/%E6%97%A5 HTTP/1.1" 200 2`, `12:00:00 192.0.2.1 GET /поиск/日 200`},
	"forged user":     {`192.0.2.1 - 10.0.0.9 [01/Jan/2020:00:00:00 +0000] \x22GET` + get, `12:00:00 192.0.2.1 GET /a 200`},
	"bracket in user": {`192.0.2.1 - a [b` + get, `12:00:00 192.0.2.1 GET /a 200`},
	"repeated hop":    {`10.0.0.1 - -` + get + ` "-" "-" "192.0.2.1" 192.0.2.1 10.0.0.9`, `12:00:00 10.0.0.1 GET /a 200 [X-Forwarded-For: 192.0.2.1]`},
	"absolute target": {`192.0.2.1 - -` + noon + `"GET http://h/a HTTP/1.1" 200 2`, `12:00:00 192.0.2.1 GET h/a 200`},
	"loose spaces":    {`192.0.2.1 - -` + noon + `"GET  /a  HTTP/1.1" 200 2`, `12:00:00 192.0.2.1 GET /a 200`},
	"HTTP/0.9":        {`192.0.2.1 - -` + noon + `"GET /a" 200 2`, `12:00:00 192.0.2.1 GET /a 200`},

	"Caddy logs the end":      {formatCaddyLine(`"ts":1772366402.75,"duration":2.5`), `12:00:00.25 192.0.2.1 GET h/a 200`},
	"Caddy with a log member": {formatCaddyLine(`"ts":1772366400,"log":"web"`), `12:00:00 192.0.2.1 GET h/a 200`},
	"Caddy milliseconds":      {formatCaddyLine(`"ts":1772366400250.5,"duration":"250ms"`), `12:00:00.0005 192.0.2.1 GET h/a 200`},
	"Caddy nanoseconds":       {formatCaddyLine(`"ts":1772366400250000000,"duration":1500`), `12:00:00.25 192.0.2.1 GET h/a 200`},
	"Caddy ISO 8601":          {formatCaddyLine(`"ts":"2026-03-01T13:00:00.500+0100","duration":5e-1`), `12:00:00 192.0.2.1 GET h/a 200`},
	"Caddy spaced":            {`{ "ts": 1772366400, "status": 0, ` + strings.ReplaceAll(caddyRequest, `":`, `": `) + ` }`, `12:00:00 192.0.2.1 GET h/a 0`},
	"Caddy headers":           {formatCaddyRequest(`"remote_ip":"::1","headers":{"X-Api-Key":["a\"}{","\u00e9"],"Accept":["*/*"]}`), `12:00:00.5 ::1 GET h/a 200 [X-Api-Key: a"}{] [X-Api-Key: é]`},
	"Caddy redacts":           {formatCaddyRequest(`"remote_ip":"::1","headers":{"Authorization":["REDACTED"],"X-Api-Key":"REDACTED"}`), `12:00:00.5 ::1 GET h/a 200 [Authorization?] [X-Api-Key?]`},
	"Caddy, older":            {formatCaddyRequest(`"remote_addr":"[::1]:4000","headers":{"Authorization":[]}`), `12:00:00.5 [::1]:4000 GET h/a 200 [Authorization?]`},
	"Caddy behind a proxy":    {formatCaddyRequest(`"remote_ip":"10.0.0.12","client_ip":"10.0.0.1"`), `12:00:00.5 10.0.0.12 GET h/a 200 [X-Forwarded-For: 10.0.0.1]`},

	"Traefik logs the start": {formatTraefikLine(`"ClientAddr":"[::1]:4000","ClientHost":"::1","RequestPath":"/a?b=1\u0026c=2"`), `12:00:00.25 [::1]:4000 GET h/a?b=1&c=2 200`},
	"Traefik behind a proxy": {formatTraefikLine(`"ClientAddr":"10.0.0.1:4000","ClientHost":"198.51.100.1, 192.0.2.1","RequestPath":"/a"`), `12:00:00.25 10.0.0.1:4000 GET h/a 200 [X-Forwarded-For: 198.51.100.1, 192.0.2.1]`},
	"Traefik headers": {
		formatTraefikLine(`"ClientHost":"192.0.2.1","RequestPath":"/a","request_Authorization":"REDACTED","request_X-Api-Key":"k","origin_User-Agent":"no"`),
		`12:00:00.25 192.0.2.1 GET h/a 200 [Authorization?] [X-Api-Key: k]`,
	},
}

func TestRead_DetectedFormats(t *testing.T) {
	for name, tc := range readableLines {
		if actual := readText(t, tc.line); !slices.Equal(actual.entries, []string{tc.expected}) {
			t.Errorf("%s:\n actual %q, unreadable %+v\nwant %q", name, actual.entries, actual.Unreadable.First, tc.expected)
		}
	}
}

var unreadableLines = map[string]string{
	formatCaddyLine(`"ts":1772366400`) + "\r" + formatCaddyLine(`"ts":1772366400`): "carriage return",
	`hello`: "--log-format",
	`192.0.2.1 - -` + noon + `"GET / HTTP/1.1" OK 5`:                                                    "status",
	`2026/03/01 12:00:00 [error] 7#7: *1 open() "/a" failed`:                                            "--log-format",
	`crawler.example.com - -` + get:                                                                     "other than an IP address",
	`192.0.2.1 - - [31/Feb/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 5`:                                 "time",
	`192.0.2.1 - - [01/Mar/2026:12:00:00] "GET / HTTP/1.1" 200 5`:                                       "time",
	`192.0.2.1 - - [01/Mar/9999:12:00:00 +0000] "GET / HTTP/1.1" 200 5`:                                 "time",
	`192.0.2.1 - -` + noon + `"GET / HTTP/1.1" 20`:                                                      "truncated",
	`192.0.2.1 - -` + get + ` "-" "curl" "198.51.10`:                                                    "truncated",
	`192.0.2.1 - -` + get + ` "-" "curl"192.0.2.1 - -` + get:                                            "truncated",
	formatCaddyLine(`"ts":1772366400`) + formatCaddyLine(`"ts":1772366400`):                             "truncated",
	`{"ts":17` + formatCaddyLine(`"ts":1772366400`):                                                     "truncated",
	formatCaddyLine(`"ts":1772366400`) + " " + formatCaddyLine(`"ts":1772366400`):                       "truncated",
	formatCaddyLine(`"ts":1772366400,"a":` + strings.Repeat("[", 10_001) + strings.Repeat("]", 10_001)): "truncated",
	formatCaddyLine(`"ts":"2026/03/01 12:00:00"`):                                                       "time",
	formatCaddyLine(`"ts":1e400`):                                                                       "time",
	formatCaddyLine(`"ts":1772366400,"logger":"http.log.error.log0"`):                                   "not a request",
	`{"level":"info","ts":1772366400,"msg":"serving initial configuration"}`:                            "not a request",
	`{"remote_addr":"192.0.2.1","request":"GET / HTTP/1.1","status":200}`:                               "not a request",
}

func TestRead_UnreadableLines(t *testing.T) {
	for line, reason := range unreadableLines {
		actual := readText(t, formatLine(0, "/")+"\n"+line+"\n"+line+"\n"+formatLine(1, "/"))
		first := actual.Unreadable.First
		if len(actual.entries) != 2 || actual.Lines != 4 || actual.Unreadable.Count != 2 || first.Number != 3 || !strings.Contains(first.Reason, reason) {
			t.Errorf("%s: actual %+v, first %+v; expected the reason %q", line, actual, first, reason)
		} else if reason != "carriage return" && !strings.Contains(first.Reason, "--log-format") {
			t.Errorf("%s: the reason %q does not name the flag", line, first.Reason)
		}
	}
}

func TestRead_InvalidRequests(t *testing.T) {
	for _, request := range []string{``, `-`, `\x16\x03\x01`, `GET /a b HTTP/1.1`, `GET /a`, `GET /%zz HTTP/1.1`, `GET /\x1b[2J HTTP/1.1`, `CONNECT h:443 HTTP/1.1`} {
		if actual := readText(t, `192.0.2.1 - -`+noon+`"`+request+`" 400 0`); actual.Invalid.Count != 1 || actual.Unreadable.Count != 0 {
			t.Errorf("%s: actual %+v", request, actual)
		}
	}
}

func TestRead_TruncatedLineIsNeverMisread(t *testing.T) {
	for name, tc := range readableLines {
		for end := 1; end < len(tc.line); end++ {
			actual := readLogs(t, 0, tc.line[:end], accesslog.Stdin)
			// A combined line that ends between two fields is a complete line of a shorter format.
			if len(actual.entries) == 1 && (tc.line[0] == '{' || !strings.HasPrefix(tc.expected, actual.entries[0])) {
				t.Errorf("%s: %s was read as %s", name, tc.line[:end], actual.entries[0])
			}
		}
	}
}

func TestEntry_IsHeaderKnown(t *testing.T) {
	with, without := formatCaddyRequest(`"remote_ip":"::1","headers":{"X-Api-Key":["k"]}`)+"\n", formatCaddyRequest(`"remote_ip":"::1","headers":{}`)+"\n"
	redacted := strings.Replace(with, `"k"`, `"REDACTED"`, 1)
	for text, expected := range map[string][]bool{
		without + without:              {false, false},
		without + with:                 {true, true},
		without + redacted:             {false, false},
		with + redacted:                {true, false},
		with + formatLine(50_000, "/"): {true, false},
	} {
		logs, err := accesslog.Open([]string{accesslog.Stdin}, strings.NewReader(text))
		if err != nil {
			t.Fatal(err)
		}
		var actual []bool
		_, err = logs.Read(t.Context(), accesslog.Options{Headers: keptHeaders}, func(e *accesslog.Entry) {
			actual = append(actual, e.IsHeaderKnown("X-Api-Key"))
		})
		if err != nil || !slices.Equal(actual, expected) {
			t.Errorf("%s: actual %v, %v; expected %v", text, actual, err, expected)
		}
	}
}

func TestRead_RedactsSkippedLine(t *testing.T) {
	for _, line := range []string{
		`192.0.2.1 - -` + noon + `"GET /a?key=hunter2 HTTP/1.1" 2`,
		`{"request":{"headers":{"X-Other":["hunter2"]`,
		`{"request_X-Other":"hunter2"`,
		`-Key":["sk_live_hunter2_0123456789"]}}`,
		`{"http_x_api_key":"hunter2"}`,
		`192.0.2.1 Bearer hunter2`,
	} {
		if shown := readText(t, line).Unreadable.First.Text; strings.Contains(shown, "hunter2") || shown[0] != line[0] {
			t.Errorf("%s is shown as %s", line, shown)
		}
	}
}

func FuzzTarget(f *testing.F) {
	for _, target := range []string{"/", "//a/../b~", "/a?", "/a?b?c#d", "/a%2Fb?%zz", "/a;b", "/$&+,:=@", "/(a)!*'", "/a?\x7f", "*", "a/b", "?a"} {
		f.Add(target)
	}
	f.Fuzz(func(t *testing.T, target string) {
		var escaped string
		for _, b := range []byte(target) {
			escaped += fmt.Sprintf(`\x%02X`, b)
		}
		logs, _ := accesslog.Open([]string{accesslog.Stdin}, strings.NewReader(formatLine(0, escaped)))
		expected, err := url.ParseRequestURI(target)
		summary, _ := logs.Read(t.Context(), accesslog.Options{}, func(e *accesslog.Entry) {
			if !reflect.DeepEqual(e.URL, expected) {
				t.Errorf("actual %#v, expected %#v", e.URL, expected)
			}
		})
		if target != "" && (summary.Invalid.Count == 0) != (err == nil && expected.Opaque == "") {
			t.Errorf("actual %+v, and net/url returns %v", summary, err)
		}
	})
}

// A member that encoding/json accepts does not change how the rest of its line is read.
func FuzzOtherMembers(f *testing.F) {
	for _, value := range []string{`""`, `"\\"`, `"1234567\"}{\\\""`, `"é日本語¢Ü#]"`, `-1.5E+3`, `null`, `{}`, `[ ]`, `[{"status" : [1, "]"]}, true]`} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if !json.Valid([]byte(value)) || strings.ContainsAny(value, "\r\n") || len(value) > 100 {
			t.Skip()
		}
		actual := readText(t, `{"a":`+value+`,"ts":1772366400,`+caddyRequest+`,"status":200,"z":`+value+`}`)
		if !slices.Equal(actual.entries, []string{`12:00:00 192.0.2.1 GET h/a 200`}) {
			t.Errorf("actual %q, unreadable %+v", actual.entries, actual.Unreadable.First)
		}
	})
}

func FuzzRead(f *testing.F) {
	for _, tc := range readableLines {
		f.Add(tc.line)
	}
	for line := range unreadableLines {
		f.Add(line)
	}
	f.Add(compressText(formatLines(0, 3, 1)))
	f.Add("\xff\xfe{\x00")
	f.Fuzz(func(t *testing.T, text string) {
		actual := readLogs(t, 0, text, accesslog.Stdin)
		if actual.err != nil {
			if !strings.HasPrefix(text, "\x1f\x8b") && !strings.Contains(actual.err.Error(), "second IP address") {
				t.Fatalf("plain text failed: %v", actual.err)
			}
			return
		}
		if accounted := len(actual.entries) + actual.Unreadable.Count + actual.Invalid.Count + actual.Late.Count; accounted != actual.Lines {
			t.Fatalf("%d of %d lines are accounted for", accounted, actual.Lines)
		}
		// Whatever comes before it, a good line is read, and it changes no other.
		before, after := readLogs(t, 0, "\n"+text, accesslog.Stdin), readLogs(t, 0, "\n"+text+"\n"+formatLine(0, "/good"), accesslog.Stdin)
		if before.err != nil { // an ambiguous layout
			return
		}
		good := slices.Index(after.entries, "00:00:00 192.0.2.1 GET /good 200")
		if good < 0 || len(after.entries) != len(before.entries)+1 {
			t.Fatalf("actual %q, and with a good line %q", before.entries, after.entries)
		}
	})
}
