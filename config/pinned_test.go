package config_test

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func TestPinnedFile_Decisions(t *testing.T) {
	assertPinnedDecisions(t, "pinned")
	assertPinnedDecisions(t, "pinned-contracts")
}

func assertPinnedDecisions(t *testing.T, name string) {
	var elapsed atomic.Int64
	rl := ratelimit.NewInMemory(&ratelimit.Options{Logger: discardLogger, Clock: func() time.Time { return startTime.Add(time.Duration(elapsed.Load())) }})
	defer rl.Close()
	enforce := mustParse(t, readFixture(t, name+".yaml")).Enforce(rl)

	for i, line := range strings.Split(readFixture(t, name+".txt"), "\n") {
		if line == "" || line[0] == '#' {
			continue
		}
		input, expected, _ := strings.Cut(line, " => ")
		cells := strings.Split(input, "|")
		cell := func(i int) string { return strings.TrimSpace(cells[i]) }
		wait, _ := time.ParseDuration(cell(0))
		elapsed.Add(int64(wait))
		r := setPeer(cell(1), newRequest(cell(2), strings.Split(cell(3), "; ")...))
		if body := strings.Replace(cell(4), "LARGE", strings.Repeat(" ", 1025), 1); body != "" {
			r.Body = io.NopCloser(strings.NewReader(body))
		}
		status, _ := strconv.Atoi(cell(5))
		w := serveRequest(enforce(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })), r)

		actual := strconv.Itoa(w.Code)
		if limit := w.Header().Get("X-RateLimit-Limit"); limit != "" {
			actual += " " + limit + "/" + w.Header().Get("X-RateLimit-Remaining")
		}
		actual = strings.TrimSpace(actual + " " + w.Header().Get("Retry-After"))
		if w.Header().Get("X-RateLimit-Warning") != "" {
			actual += " warning"
		}
		if remaining := w.Header().Get("X-RateLimit-Remaining-Tokens"); remaining != "" {
			actual += " tokens=" + remaining
		}
		if actual != expected {
			t.Errorf("%s.txt:%d: %s\n  actual %s\nexpected %s", name, i+1, input, actual, expected)
		}
	}
}

// A policy's name, algorithm and window and the client's key name a counter in Redis. If one of them
// were read differently, an upgrade would reset every counter, which no run in memory shows.
func TestPinnedFile_CounterKeys(t *testing.T) {
	r := setPeer("10.0.0.1", newRequest("GET /items/1?email=b@example.com", "CF-Connecting-IP: 203.0.113.1", "X-API-Key: k1",
		"X-User: ann", "Test-User: bob", "Test-Tenant: acme", "Content-Type: application/json"))
	actual := ""
	file := mustParse(t, readFixture(t, "pinned.yaml"))
	for _, p := range file.Policies() {
		body := map[string]string{"login": `{"email": "A@example.com"}`}[p.Name]
		r.Body = io.NopCloser(strings.NewReader(body))
		if p.Key == nil {
			p.Key = keyfuncs.IP()
		}
		key, err := p.Key(r, file.ClientIP(r))
		if err != nil {
			t.Fatal(err)
		}
		actual += fmt.Sprintf("%s: %v: %v\n", p.Name, p.Limit, key)
	}
	expected := `login: sliding-log 2/5m: ip:203.0.113.1 + digest:CBaM2A39U0qw8Qrx
api: token-bucket 60/1h burst 2: digest:arnx6499M4j0-dWG
items: fixed-window 2/1m: user:bob + route:GET /items/{id}
reports: calendar 10/month Europe/Berlin: user:ann
search: sliding-window 10/1m: user:acme
signup: leaky-bucket 1/10s queue 0: digest:6PObPhOCNn1tQas0
export: in-flight 3 lease 30s: global
capacity: token-bucket 1/1h: global
candidate: token-bucket 1/1d: ip:203.0.113.1
`
	if actual != expected {
		t.Errorf("actual\n%swant\n%s", actual, expected)
	}
}

// These fields show only when Redis fails, or in an observer.
func TestPinnedFile_Policies(t *testing.T) {
	byName := map[string]ratelimit.Policy{}
	for _, p := range mustParse(t, readFixture(t, "pinned.yaml")).Policies() {
		byName[p.Name] = p
	}
	for description, isTrue := range map[string]bool{
		"login fails closed":    byName["login"].OnFailure == ratelimit.FailClosed,
		"login's longest ban":   byName["login"].Ban.Max == time.Hour,
		"items fails open":      byName["items"].OnFailure == ratelimit.FailOpen,
		"reports fails locally": byName["reports"].OnFailure == ratelimit.FailLocal,
		"api fails locally":     byName["api"].OnFailure == ratelimit.FailLocal,
		"search syncs":          byName["search"].Sync == 100*time.Millisecond,
	} {
		if !isTrue {
			t.Errorf("changed: %s", description)
		}
	}
}
