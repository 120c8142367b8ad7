package docs_test

// The examples of docs/testing.md.

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
)

// newHandler is the code under test. It takes the limiter as a parameter.
func newHandler(rl *ratelimit.Limiter) http.Handler {
	policy := ratelimit.Policy{Name: "api", Limit: algorithms.SlidingLog(2, time.Minute), OnFailure: ratelimit.FailClosed}
	return rl.Enforce(policy)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
}

func expectStatuses(t *testing.T, handler http.Handler, statuses ...int) (last *httptest.ResponseRecorder) {
	t.Helper()
	for i, expected := range statuses {
		last = httptest.NewRecorder()
		handler.ServeHTTP(last, httptest.NewRequest(http.MethodGet, "/", nil))
		if last.Code != expected {
			t.Fatalf("request %d: status = %d, expected %d", i+1, last.Code, expected)
		}
	}
	return last
}

func TestHandler_RefusesThirdRequest(t *testing.T) {
	now := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	rl := ratelimit.NewInMemory(&ratelimit.Options{Clock: func() time.Time { return now }})
	defer rl.Close()
	handler := newHandler(rl)

	refusal := expectStatuses(t, handler, 200, 200, 429)
	if actual := refusal.Header().Get("Retry-After"); actual != "60" {
		t.Errorf("Retry-After = %q, expected 60", actual)
	}
	now = now.Add(time.Minute)
	expectStatuses(t, handler, 200)
}

func TestHandler_AdmitsAfterWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rl := ratelimit.NewInMemory(nil)
		defer rl.Close()
		handler := newHandler(rl)

		expectStatuses(t, handler, 200, 200, 429)
		time.Sleep(time.Minute) // takes no real time
		expectStatuses(t, handler, 200)
	})
}

func TestHandler_FailsClosed(t *testing.T) {
	server := miniredis.RunT(t)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	rl := ratelimit.New(rdb, &ratelimit.Options{Timeout: 10 * time.Second}) // for a slow CI machine
	defer rl.Close()
	handler := newHandler(rl)

	expectStatuses(t, handler, 200)
	server.SetError("LOADING Redis is loading the dataset in memory")
	expectStatuses(t, handler, 503)
	server.SetError("")
	expectStatuses(t, handler, 200, 429) // the 503 was not charged
}
