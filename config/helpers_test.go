package config_test

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/config"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

var (
	startTime     = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	discardLogger = slog.New(slog.DiscardHandler)
	okHandler     = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
)

func getPlan(r *http.Request) (string, error) { return r.Header.Get("Test-Plan"), nil }

// getContractOrPlan differs from the default, so that a test can tell which was called.
func getContractOrPlan(r *http.Request) (string, error) {
	return cmp.Or(r.Header.Get("Test-Contract"), r.Header.Get("Test-Plan")), nil
}

var funcs = &config.Funcs{
	User: func(r *http.Request) string { return r.Header.Get("Test-User") },
	IDs:  map[string]func(*http.Request) string{"org": func(r *http.Request) string { return r.Header.Get("Test-Org") }},
	Limits: map[string]func(*http.Request) (algorithms.Limit, error){"contract": func(r *http.Request) (limit algorithms.Limit, err error) {
		if text := r.Header.Get("Test-Limit"); text != "" {
			return algorithms.ParseLimit(text)
		}
		return limit, nil
	}},
	Tier: getPlan,
	Keys: map[string]keyfuncs.Func{"tenant": func(r *http.Request, _ netip.Addr) (keyfuncs.Key, error) {
		return keyfuncs.UserKey(r.Header.Get("Test-Tenant")), nil
	}},
	Tiers:   map[string]func(*http.Request) (string, error){"plan": getContractOrPlan},
	Costs:   map[string]func(*http.Request) (int, error){"weight": func(*http.Request) (int, error) { return 4, nil }},
	Skips:   map[string]func(*http.Request) bool{"probe": func(r *http.Request) bool { return r.Header.Get("Test-Probe") != "" }},
	Refunds: map[string]func(int) bool{"teapot": func(status int) bool { return status == http.StatusTeapot }},
}

// newFrozenLimiter counts in memory, on a stopped clock.
func newFrozenLimiter(tb testing.TB) *ratelimit.Limiter {
	rl := ratelimit.NewInMemory(&ratelimit.Options{Clock: func() time.Time { return startTime }, Logger: discardLogger})
	tb.Cleanup(func() { rl.Close() })
	return rl
}

func mustParse(tb testing.TB, text string) *config.File {
	tb.Helper()
	file, err := config.Parse("limits.yaml", []byte(text), funcs)
	if err != nil {
		tb.Fatal(err)
	}
	return file
}

// buildPolicyFile returns a file whose one policy starts on line 2 and has these lines from line 3.
func buildPolicyFile(lines ...string) string {
	return "policies:\n  - name: p\n    " + strings.Join(lines, "\n    ") + "\n"
}

func buildLargeFile(n int) string {
	var text strings.Builder
	text.WriteString("policies:\n")
	for i := range n {
		fmt.Fprintf(&text, "  - {name: p%d, match: [\"GET /api/r%[1]d/{id}\", /v%[1]d/], limit: 1000000000/s}\n", i)
	}
	return text.String()
}

func readFixture(tb testing.TB, name string) string {
	tb.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		tb.Fatal(err)
	}
	return string(data)
}

// newRequest builds a request from "METHOD target" and "Name: value" headers. It comes from 192.0.2.1.
func newRequest(line string, headers ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	r := httptest.NewRequest(method, target, nil)
	for _, header := range headers {
		if name, value, found := strings.Cut(header, ": "); found {
			r.Header.Add(name, value)
		}
	}
	return r
}

func setPeer(peer string, r *http.Request) *http.Request {
	r.RemoteAddr = peer + ":4000"
	return r
}

func serveRequest(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func assertStatus(t *testing.T, h http.Handler, r *http.Request, expected int) {
	t.Helper()
	if actual := serveRequest(h, r); actual.Code != expected {
		t.Errorf("%s %.80s %v from %s: status %d, expected %d %s", r.Method, r.RequestURI, r.Header, r.RemoteAddr, actual.Code, expected, actual.Body)
	}
}

// summarize prints the comparable fields of a file's policies.
func summarize(file *config.File) string {
	var text strings.Builder
	for _, p := range file.Policies() {
		fmt.Fprintln(&text, p.Name, p.Limit, p.Tiers, p.Exempt, p.OnFailure, p.WarnAt, p.Ban, p.Shed, p.Shadow, p.Sync, p.HeaderSuffix)
		for _, need := range file.Needs(p.Name) {
			fmt.Fprintln(&text, " ", need.Field, need.Source, need.Name, need.IsProxyOnly)
		}
	}
	return text.String()
}
