package replay_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
	"github.com/ratelimit/ratelimit/config"
)

var midnight = time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)

func parsePolicyFile(tb testing.TB, text string) *config.File {
	tb.Helper()
	file, err := config.Parse("policies.yaml", []byte(text), &config.Funcs{AllowMissing: true})
	if err != nil {
		tb.Fatal(err)
	}
	return file
}

func tryReplay(tb testing.TB, policies string, log io.Reader, top int) (*replay.Report, error) {
	tb.Helper()
	logs, err := accesslog.Open([]string{accesslog.Stdin}, log)
	if err != nil {
		tb.Fatal(err)
	}
	return replay.Run(tb.Context(), parsePolicyFile(tb, policies), logs, replay.Options{Top: top})
}

func replayLines(t *testing.T, policies string, lines ...string) *replay.Report {
	t.Helper()
	report, err := tryReplay(t, policies, strings.NewReader(strings.Join(lines, "")), 0)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// formatPolicyFile returns a file with one policy, named p, that has the given fields.
func formatPolicyFile(fields string) string {
	return "trusted_proxies: [10.0.0.0/8, unix]\npolicies: [{name: p, " + fields + "}]"
}

// formatNginxLine returns a line in the combined format.
func formatNginxLine(second int, peer, request string, status int) string {
	at := midnight.Add(time.Duration(second) * time.Second).Format("02/Jan/2006:15:04:05 -0700")
	return fmt.Sprintf("%s - - [%s] \"%s HTTP/1.1\" %d 5 \"-\" \"curl\"\n", peer, at, request, status)
}

func formatALBLine(url string) string {
	const at = "2026-03-01T00:00:00.000000Z"
	return fmt.Sprintf(`h2 %s app/a/0f %s:4000 10.0.0.5:80 0 0 0 200 200 9 5 "GET %s HTTP/2.0" "curl" - - - "-" "-" "-" 0 %[1]s`+"\n", at, clientA, url)
}

func appendForwardedFor(line, client string) string {
	return fmt.Sprintf("%s %q\n", line[:len(line)-1], client)
}

// formatCaddyLine takes headers as alternating names and values.
func formatCaddyLine(at time.Duration, peer, request string, status int, headers ...string) string {
	method, uri, _ := strings.Cut(request, " ")
	header := http.Header{}
	for i := 0; i < len(headers); i += 2 {
		header.Add(headers[i], headers[i+1])
	}
	logged, _ := json.Marshal(header)
	return fmt.Sprintf(`{"ts":%.6f,"request":{"remote_ip":%q,"method":%q,"host":"example.com","uri":%q,"headers":%s},"status":%d}`+"\n",
		float64(midnight.Add(at).UnixMicro())/1e6, peer, method, uri, logged, status)
}

func repeatLine(n int, line string) string { return strings.Repeat(line, n) }
