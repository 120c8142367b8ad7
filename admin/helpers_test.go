package admin_test

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

var (
	api = ratelimit.Policy{
		Name: "api", Limit: algorithms.SlidingLog(2, time.Hour),
		Tiers: map[string]algorithms.Limit{"pro": algorithms.SlidingLog(20, time.Hour)},
	}
	login = ratelimit.Policy{Name: "login", Limit: algorithms.SlidingLog(1, time.Hour), OnFailure: ratelimit.FailClosed}
	bob   = keyfuncs.UserKey("bob")
)

type fixture struct {
	*admin.Handler
	t       testing.TB
	limiter *ratelimit.Limiter
	log     bytes.Buffer
}

// newFixture counts in memory if client is nil. Unless opts say otherwise, it authorizes every request as carol.
func newFixture(t testing.TB, client redis.UniversalClient, opts admin.Options) *fixture {
	return newFixtureWithTimeout(t, client, opts, 5*time.Second)
}

func newFixtureWithTimeout(t testing.TB, client redis.UniversalClient, opts admin.Options, timeout time.Duration) *fixture {
	f := &fixture{t: t}
	options := &ratelimit.Options{Timeout: timeout, Logger: slog.New(slog.DiscardHandler)}
	if client == nil {
		f.limiter = ratelimit.NewInMemory(options)
	} else {
		f.limiter = ratelimit.New(client, options)
	}
	if opts.Authorize == nil {
		opts.Authorize = func(*http.Request) (string, error) { return "carol", nil }
	}
	if opts.Policies == nil {
		opts.Policies = func() []ratelimit.Policy { return []ratelimit.Policy{api, login} }
	}
	opts.Logger = slog.New(slog.NewTextHandler(&f.log, nil))
	f.Handler = admin.New(f.limiter, opts)
	t.Cleanup(func() {
		f.Close()
		f.limiter.Close()
	})
	return f
}

// newRequest makes a POST if there is a body.
func newRequest(target, body string) *http.Request {
	if body == "" {
		return httptest.NewRequest(http.MethodGet, target, nil)
	}
	r := httptest.NewRequest(http.MethodPost, target, strings.NewReader(body))
	r.Header.Set("Content-Type", "application/json")
	return r
}

func serveRequest(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

// call expects status 200 and a reply with each of the texts.
func (f *fixture) call(endpoint, body string, texts ...string) string {
	f.t.Helper()
	w := serveRequest(f, newRequest("/api/"+endpoint, body))
	if w.Code != http.StatusOK {
		f.t.Fatalf("%s %s: got %d %s", endpoint, body, w.Code, w.Body)
	}
	expectTexts(f.t, w.Body.String(), texts...)
	return w.Body.String()
}

func expectTexts(t testing.TB, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("expected %s in: %s", text, got)
		}
	}
}

func decodeJSON[T any](t testing.TB, reply string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(reply), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// countAdmitted returns how many of n requests are admitted.
func (f *fixture) countAdmitted(p ratelimit.Policy, key keyfuncs.Key, n int) (admitted int) {
	for range n {
		if d, _ := f.limiter.Allow(f.t.Context(), p, key); d.Allowed {
			admitted++
		}
	}
	return admitted
}

func (f *fixture) expectAdmitted(p ratelimit.Policy, key keyfuncs.Key, expected int) {
	f.t.Helper()
	if got := f.countAdmitted(p, key, 30); got != expected {
		f.t.Fatalf("%s admitted %d of 30 requests, expected %d", p.Name, got, expected)
	}
}
