package docs_test

// The snippets of docs/keys.md and docs/recipes.md that are in no package's examples.

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func TestSnippet_BehindProxies(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	defer rdb.Close()
	rl := ratelimit.New(rdb, &ratelimit.Options{ClientIP: keyfuncs.BehindProxies("10.0.0.0/8")})
	defer rl.Close()
	// The default failure mode gives the same statuses if a loaded machine exceeds the timeout.
	handler := rl.Enforce(ratelimit.Policy{Name: "ip", Limit: algorithms.SlidingLog(1, time.Hour)})(http.NotFoundHandler())

	for _, client := range []string{"203.0.113.1", "203.0.113.2"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr = "10.0.0.1:1234"
		r.Header.Set("X-Forwarded-For", client)
		if handler.ServeHTTP(w, r); w.Code != http.StatusNotFound {
			t.Errorf("first request of %s: status = %d, expected the handler's 404", client, w.Code)
		}
	}
}

func TestSnippet_Allow(t *testing.T) {
	rl, ctx := ratelimit.NewInMemory(nil), t.Context()
	defer rl.Close()

	for i, expected := range []bool{true, true, false} {
		mails := ratelimit.Policy{Name: "mail", Limit: algorithms.SlidingLog(2, time.Hour)}
		decision, err := rl.Allow(ctx, mails, keyfuncs.UserKey("42"))
		if decision.Allowed != expected || err != nil {
			t.Errorf("call %d: Allowed = %t, error = %v; expected %t and no error", i+1, decision.Allowed, err, expected)
		}
	}
}
