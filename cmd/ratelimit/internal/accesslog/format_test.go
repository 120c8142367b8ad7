package accesslog_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
)

func readInFormats(t *testing.T, text string, formats ...string) readResult {
	t.Helper()
	opts := accesslog.Options{Headers: keptHeaders}
	for _, source := range formats {
		format, err := accesslog.ParseFormat(source)
		if err != nil {
			t.Fatalf("%s: %v", source, err)
		}
		opts.Formats = append(opts.Formats, format)
	}
	return readWithOptions(t, opts, text, accesslog.Stdin)
}

var specifiedFormats = map[string]struct{ format, line, expected string }{
	"numeric vhost": {"vhost_combined", `10.0.0.1 192.0.2.1 - -` + get, `12:00:00 192.0.2.1 GET 10.0.0.1/a 200`},
	"lighttpd":      {"lighttpd", `192.0.2.1 198.51.100.200 -` + get, `12:00:00 192.0.2.1 GET 198.51.100.200/a 200`},
	"nginx directive": {
		"log_format main escape=default '$remote_addr - $remote_user [$time_local] '\n  '\"$request\" $status $body_bytes_sent $request_time \"$http_x_api_key\"';",
		`192.0.2.1 - -` + get + ` 0.500 "k \x22"`, `12:00:00 192.0.2.1 GET /a 200 [X-Api-Key: k "]`,
	},
	"Apache directive": {
		`LogFormat "%v:%p %{X-Forwarded-For}i %a %l %u %t \"%r\" %>s %O %D \"%{User-agent}i\"" proxied`,
		`h:443 198.51.100.1, 192.0.2.1 10.0.0.1 - -` + get + ` 12 "a b"`, `12:00:00 10.0.0.1 GET h/a 200 [X-Forwarded-For: 198.51.100.1, 192.0.2.1] [User-Agent: a b]`,
	},
	"chain without a peer": {`%{X-Forwarded-For}i %l %u %t "%r" %>s %b`, `198.51.100.1, 192.0.2.1 - -` + get, `12:00:00 192.0.2.1 GET /a 200 [X-Forwarded-For: 198.51.100.1]`},
	"Apache time parts": {
		`%a:%{remote}p [%{%d/%b/%Y %T}t.%{msec_frac}t %{%z}t] %m %U%q %s`,
		`2001:db8::1:4000 [01/Mar/2026 13:00:00.250 +0100] GET /100%?b=c 200`, `12:00:00 2001:db8::1 GET /100%?b=c 200`,
	},
	"Unix microseconds": {`%{usec}t %h "%r" %s`, `1772366400250000 192.0.2.1 "GET /a HTTP/1.1" 200`, `12:00:00.25 192.0.2.1 GET /a 200`},
	"time first":        {`$time_iso8601 $remote_addr $request $status`, `2026-03-01T12:00:00+00:00 192.0.2.1 GET /a HTTP/1.1 200`, `12:00:00 192.0.2.1 GET /a 200`},
	"start from duration": {
		`$msec|$request_time|$remote_addr|$request_method|$scheme://$host$request_uri|$status|$http_user_agent`,
		`1772366402.750|2.500|192.0.2.1|GET|https://h/a?b|200|a b`, `12:00:00.25 192.0.2.1 GET h/a?b 200 [User-Agent: a b]`,
	},
	"tabs and LTSV": {
		`time:$time_local\thost:$remote_addr\tmethod:$request_method\tpath:$uri\tquery:$args\tstatus:$status`,
		"time:01/Mar/2026:12:00:00 +0000\thost:::1\tmethod:GET\tpath:/a b\tquery:-\tstatus:200", `12:00:00 ::1 GET /a b 200`,
	},
	"status in the user name": {`$remote_addr $remote_user [$time_local] $status "$request"`, `192.0.2.1 a [b] 500 c` + noon + `200 "GET /a HTTP/1.1"`, `12:00:00 192.0.2.1 GET /a 200`},
	"PROXY protocol":          {`$remote_addr $proxy_protocol_addr - [$time_local] "$request" $status`, `10.0.0.1 192.0.2.1 -` + get, `12:00:00 192.0.2.1 GET /a 200`},
	"JSON mapping": {
		`{"@timestamp": "$time_iso8601", "client": {"ip": "$remote_addr"}, "http": {"line": "$request", "code": $status, "key": "$http_x_api_key"}}`,
		`{"http":{"code":200,"key":"k","line":"GET /a\u0026 HTTP/1.1","x":[1]},"client":{"ip":"192.0.2.1"},"@timestamp":"2026-03-01T12:00:00Z"}`,
		`12:00:00 192.0.2.1 GET /a& 200 [X-Api-Key: k]`,
	},
	"nginx JSON directive": {
		`log_format json escape=json '{"t":"$time_local",' '"ip":"$remote_addr","r":"$request_method $request_uri","s":$status,"xff":"$http_x_forwarded_for"}';`,
		`{"t":"01/Mar/2026:12:00:00 +0000","ip":"10.0.0.1","r":"GET /a","s":200,"xff":"192.0.2.1"}`, `12:00:00 10.0.0.1 GET /a 200 [X-Forwarded-For: 192.0.2.1]`,
	},
	"Istio JSON": {
		"envoy-json", `{"authority":"h","downstream_remote_address":"[2001:db8::1]:4000","method":"GET","path":"/a?b","response_code":200,"start_time":"2026-03-01T12:00:00.250Z","user_agent":"a b","x_forwarded_for":null}`,
		`12:00:00.25 [2001:db8::1]:4000 GET h/a?b 200 [User-Agent: a b]`,
	},
	"Envoy Gateway": {
		"envoy-json", `{":authority":"h","downstream_remote_address":"10.0.0.1:4000","method":"GET","response_code":0,"start_time":"2026-03-01T12:00:00.250Z","x-envoy-origin-path":"/a","x-forwarded-for":"192.0.2.1,10.0.0.1"}`,
		`12:00:00.25 10.0.0.1:4000 GET h/a 0 [X-Forwarded-For: 192.0.2.1,10.0.0.1]`,
	},
	"IPv6 in brackets": {
		"envoy", `[2026-03-01T12:00:00.250Z] "GET /a HTTP/2" 200 - 0 5 3 2 "[2001:db8::1]" "-" "id" "h" "-"`, `12:00:00.25 [2001:db8::1] GET h/a 200`,
	},
	"nginx-json": {
		"nginx-json", `{"time_iso8601":"2026-03-01T12:00:00Z","remote_addr":"10.0.0.1","request":"GET /a HTTP/1.1","status":"200","http_x_forwarded_for":"192.0.2.1","http_user_agent":""}`,
		`12:00:00 10.0.0.1 GET /a 200 [X-Forwarded-For: 192.0.2.1]`,
	},
}

func TestParseFormat_ReadsLine(t *testing.T) {
	for name, tc := range specifiedFormats {
		if actual := readInFormats(t, tc.line, tc.format); !slices.Equal(actual.entries, []string{tc.expected}) {
			t.Errorf("%s: entries = %q, expected %q; unreadable: %v", name, actual.entries, tc.expected, actual.Unreadable.First)
		}
	}
}

var proxyLogs = map[string]struct{ line, expected string }{
	"alb": {
		`h2 2026-03-01T12:00:02.000000Z app/a/0f 2001:db8::1:4000 - -1 -1 -1 460 - 90 0 "GET https://h:443/a?b HTTP/2.0" "a b" - - - "-" "h" "-" 0 2026-03-01T12:00:00.250000Z "forward" "-" "-" "198.51.100.50:8080"`,
		`12:00:00.25 2001:db8::1 GET h:443/a?b 460 [User-Agent: a b]`,
	},
	"cloudfront": {
		"#Version: 1.0\n#Fields: date time\n" + strings.ReplaceAll(`2026-03-01 12:00:00 LHR1 5 192.0.2.1 GET d.cloudfront.net /a%2520b 000 - a%20b c=%2526 - Error id h https 90 0.001 198.51.100.1,%20198.51.100.2 TLSv1.3`, " ", "\t"),
		`12:00:00 192.0.2.1 GET h/a b?c=%26 0 [User-Agent: a b] [X-Forwarded-For: 198.51.100.1, 198.51.100.2]`,
	},
	"envoy": {
		`[2026-03-01T12:00:00.250Z] "GET /a HTTP/2" 0 DC 0 0 3 - "198.51.100.1,192.0.2.1" "a "b\" "id" "h" "-"`,
		`12:00:00.25 192.0.2.1 GET h/a 0 [User-Agent: a "b\] [X-Forwarded-For: 198.51.100.1]`,
	},
	"istio": {
		`[2026-03-01T12:00:00.250Z] "GET /a HTTP/1.1" 200 - via_upstream - "-" 0 5 3 2 "192.0.2.1" "-" "id" "h" "10.0.0.5:80" inbound|80|| 127.0.0.6:4000 10.0.0.5:80 192.0.2.1:0 - default`,
		`12:00:00.25 192.0.2.1:0 GET h/a 200 [X-Forwarded-For: 192.0.2.1]`,
	},
	"haproxy": {
		`::ffff:192.0.2.1:4000 [01/Mar/2026:12:00:00.250] fe~ be/<NOSRV> 0/-1/-1/-1/3 -1 +0 - - CC-- 1/1/0/0/0 0/0 {h|a b} {} "GET https://h/a HTTP/2.0"`,
		`12:00:00.25 ::ffff:192.0.2.1 GET h/a 0`,
	},
}

func TestRead_ProxyLogsByNameAndByDetection(t *testing.T) {
	for name, tc := range proxyLogs {
		for _, formats := range [][]string{nil, {name}} {
			if actual := readInFormats(t, tc.line, formats...); !slices.Equal(actual.entries, []string{tc.expected}) || actual.Lines != 1 {
				t.Errorf("%s, formats %q: entries = %q, expected %q; %v, %v", name, formats, actual.entries, tc.expected, actual.Unreadable.First, actual.err)
			}
		}
	}
}

func TestRead_SeveralFormats(t *testing.T) {
	first, second := specifiedFormats["lighttpd"], specifiedFormats["nginx-json"]
	actual := readInFormats(t, first.line+"\n"+second.line+"\n"+first.line, first.format, second.format)
	if expected := []string{first.expected, second.expected, first.expected}; !slices.Equal(actual.entries, expected) {
		t.Errorf("entries = %q, expected %q", actual.entries, expected)
	}
}

// The short format also matches the start of each long line, and would drop its X-Forwarded-For.
func TestRead_SeveralFormats_SelectsLongestMatch(t *testing.T) {
	const (
		shortFormat = `$remote_addr - - [$time_local] "$request" $status $body_bytes_sent`
		longFormat  = shortFormat + ` $request_time "$http_x_forwarded_for"`
		pairCount   = 100 // several chunks
	)
	text := strings.Repeat(`10.0.0.1 - -`+get+"\n"+`10.0.0.1 - -`+get+` 0.5 "192.0.2.1"`+"\n", pairCount)
	expected := slices.Repeat([]string{`12:00:00 10.0.0.1 GET /a 200`, `12:00:00 10.0.0.1 GET /a 200 [X-Forwarded-For: 192.0.2.1]`}, pairCount)
	for _, formats := range [][]string{{shortFormat, longFormat}, {longFormat, shortFormat}, {"combined", longFormat}} {
		if actual := readInFormats(t, text, formats...).entries; !slices.Equal(actual, expected) {
			t.Errorf("formats %q: %d entries that start with %q, expected %q repeated", formats, len(actual), actual[:min(len(actual), 4)], expected[:2])
		}
	}
}

func TestRead_SeveralFormats_SelectsFirstOfEqualMatches(t *testing.T) {
	const members = `"t": "$msec", "r": "$request", "s": "$status"`
	const both, onlySecond = `{"t":1772366400,"r":"GET /a HTTP/1.1","s":200,"a":"192.0.2.1","b":"10.0.0.1"}`, `{"t":1772366400,"r":"GET /a HTTP/1.1","s":200,"b":"10.0.0.1"}`
	actual := readInFormats(t, onlySecond+"\n"+both, `{"a": "$remote_addr", `+members+`}`, `{"b": "$remote_addr", `+members+`}`)
	if expected := []string{`12:00:00 10.0.0.1 GET /a 200`, `12:00:00 192.0.2.1 GET /a 200`}; !slices.Equal(actual.entries, expected) {
		t.Errorf("entries = %q, expected %q", actual.entries, expected)
	}
}

func TestRead_MismatchNamesTheField(t *testing.T) {
	actual := readInFormats(t, `192.0.2.1 - -`+get, `$remote_addr - - [$time_local] "$request" $status "$http_referer"`)
	if first := actual.Unreadable.First; first == nil || !strings.Contains(first.Reason, "--log-format at $status") {
		t.Errorf("unreadable = %v", first)
	}
}

func TestRead_UnwrapsLines(t *testing.T) {
	addPrefix := func(prefix string) func(string) string { return func(line string) string { return prefix + line } }
	wrappers := map[string]func(string) string{
		"Docker timestamps": addPrefix("2026-03-02T01:02:03.123456789Z "),
		"Kubernetes file":   addPrefix("2026-03-02T01:02:03.123456789+01:00 stdout F "),
		"kubectl":           addPrefix("[pod/web-5d9/nginx] 2026-03-02T01:02:03Z "),
		"Compose":           addPrefix("web-1  | "),
		"Compose in color":  addPrefix("\x1b[36mweb_1  |\x1b[0m 2026-03-02T01:02:03.123Z "),
		"Swarm":             addPrefix("web.1.x7k@node1    | "),
		"RFC 3164":          addPrefix("<190>Mar  2 01:02:03 10.0.0.7 nginx[12]: "),
		"RFC 3164, no host": addPrefix("Mar 12 01:02:03 haproxy[12]: "),
		"syslog tag":        addPrefix("haproxy[12]: "),
		"RFC 5424":          addPrefix(`<190>1 2026-03-02T01:02:03Z web1 nginx 12 - [meta a="\]"] `),
		"rsyslog":           addPrefix("2026-03-02T01:02:03.123456+00:00 10.0.0.7 docker/web[12]: "),
		"json-file": func(line string) string {
			quoted, _ := json.Marshal(line + "\r\n")
			return `{"stream":"stdout","log":` + string(quoted) + `,"time":"2026-03-02T01:02:03Z"}`
		},
	}
	for wrapperName, wrap := range wrappers {
		for name, tc := range readableLines {
			if actual := readText(t, wrap(tc.line)); !slices.Equal(actual.entries, []string{tc.expected}) {
				t.Errorf("%s in %s: entries = %q; %v", name, wrapperName, actual.entries, actual.Unreadable.First)
			}
		}
		for name, tc := range specifiedFormats {
			if actual := readInFormats(t, wrap(tc.line), tc.format); !slices.Equal(actual.entries, []string{tc.expected}) {
				t.Errorf("%s in %s: entries = %q; %v", name, wrapperName, actual.entries, actual.Unreadable.First)
			}
		}
	}
}

var ambiguousLines = []string{
	`192.0.2.1 10.0.0.1 - -` + get,
	`192.0.2.1:5000 10.0.0.1 - -` + get,
	`198.51.100.1, 192.0.2.1 10.0.0.1 - -` + get,
	`"198.51.100.1, 192.0.2.1" 10.0.0.1 - -` + get,
	`192.0.2.10 - -` + get + ` "-" "curl" "10.0.0.5:8080"`,
	`192.0.2.10 - -` + get + ` "-" "curl" "10.0.0.5" "203.0.113.7"`,
	`192.0.2.10 - -` + get + ` "-" "curl" <203.0.113.7>`,
	`10.0.0.1 (192.0.2.1) - -` + get,
	`10.0.0.1 - 192.0.2.1` + get,
	`10.0.0.1 - [2001:db8::1] - -` + get,
	`10.0.0.1 - -` + get + ` 192.0.2.1`,
	`10.0.0.1 - -` + get + ` "192.0.2.1"`,
	`10.0.0.1 - -` + get + ` "-" "192.0.2.1" "curl"`,
	`10.0.0.1 - -` + get + ` "-" "curl" "-" 0.1 "192.0.2.1:5000"`,
	`10.0.0.1 - -` + get + ` "-" "curl" "h" xff:2001:db8::1`,
	`10.0.0.1 - -` + get + ` "-" "curl" 89 0.001 [web] [] 10.0.0.5:80 12 0.000 200 0f3a real_ip=192.0.2.1`,
	`10.0.0.1:4000 [01/Mar/2026:12:00:00.250] fe be/s 0/0/1/2/3 200 5 - - ---- 1/1/0/0/0 0/0 {h|192.0.2.1} "GET /a HTTP/1.1"`,
}

// The other lines are the load balancer's health checks, which have no second address.
func TestRead_RejectsAmbiguousLayout(t *testing.T) {
	for _, line := range ambiguousLines {
		actual := readInFormats(t, formatLines(0, 50, 1)+line)
		if actual.err == nil || !strings.Contains(actual.err.Error(), "line 51") || !strings.Contains(actual.err.Error(), "--log-format") {
			t.Errorf("%s: error = %v, unreadable = %v", line, actual.err, actual.Unreadable.First)
		}
	}
}

func TestRead_SkipsRareAmbiguousLine(t *testing.T) {
	actual := readText(t, formatLines(0, 99, 1)+`10.0.0.1 - 192.0.2.1`+get)
	if len(actual.entries) != 99 || actual.Unreadable.Count != 1 || !strings.Contains(actual.Unreadable.First.Reason, "--log-format") {
		t.Errorf("%d entries, %+v", len(actual.entries), actual.Summary)
	}
}

func TestParseFormat_Errors(t *testing.T) {
	const complete = `$remote_addr [$time_local] "$request" $status`
	for format, expected := range map[string]string{
		``:                                       "neither a format string nor one of combined",
		`elb`:                                    `"elb" is neither`,
		`[$time_local] "$request" $status`:       "lacks the client's IP address",
		`%h "%r" %>s`:                            "lacks the time",
		`%h %t %U %>s`:                           "lacks the request",
		`%h %t "%r"`:                             "lacks the status",
		`%h %{%s}t "%r" %s`:                      `time pattern "%s"`,
		`$host` + complete:                       "nothing separates $host from $remote_addr",
		`$http_user_agent ` + complete:           "has no quotes",
		`{"a": "$remote_addr",}`:                 "JSON mapping is invalid",
		`{"a": "$status$host"}`:                  `member "a": nothing separates`,
		strings.Repeat("${time:%Y} ", 5):         "more than 4 time patterns",
		complete + strings.Repeat(" $_", 30_000): "longer than 64 KiB",
		strings.Repeat(`{"a":`, 99) + `"$_"` + strings.Repeat("}", 99): "nested deeper",
	} {
		if _, err := accesslog.ParseFormat(format); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.60s: error = %v, expected %q", format, err, expected)
		}
	}
}

// Any format either fails to compile or accounts for every line.
func FuzzParseFormat(f *testing.F) {
	for _, tc := range specifiedFormats {
		f.Add(tc.format, tc.line)
	}
	for name, tc := range proxyLogs {
		f.Add(name, tc.line)
	}
	f.Fuzz(func(t *testing.T, source, text string) {
		format, err := accesslog.ParseFormat(source)
		if err != nil {
			return
		}
		actual := readWithOptions(t, accesslog.Options{Formats: []*accesslog.Format{format}, Headers: keptHeaders}, "\n"+text, accesslog.Stdin)
		if count := len(actual.entries) + actual.Unreadable.Count + actual.Invalid.Count; actual.err != nil || count != actual.Lines {
			t.Fatalf("%d of %d lines are accounted for: %v", count, actual.Lines, actual.err)
		}
	})
}
