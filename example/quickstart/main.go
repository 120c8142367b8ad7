// Command quickstart is the README's program. It needs a Redis on localhost:6379.
package main

import (
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func main() {
	rl := ratelimit.New(redis.NewClient(&redis.Options{Addr: "localhost:6379"}), nil)
	defer rl.Close()

	perIP := rl.Enforce(ratelimit.Policy{
		Name:  "ip",
		Key:   keyfuncs.IP(),
		Limit: algorithms.TokenBucket(2_000, time.Hour),
	})
	login := rl.Enforce(ratelimit.Policy{
		Name:      "login",
		Key:       keyfuncs.Join(keyfuncs.IP(), keyfuncs.FormField("email")),
		Limit:     algorithms.SlidingLog(5, 5*time.Minute),
		OnFailure: ratelimit.FailClosed, // 503 while Redis is down
	})
	plans := rl.Enforce(ratelimit.Policy{
		Name:  "api",
		Key:   keyfuncs.User(func(r *http.Request) string { return findAccount(r).id }), // anonymous: by IP
		Limit: algorithms.TokenBucket(100, time.Hour),
		Tier:  func(r *http.Request) (string, error) { return findAccount(r).plan, nil },
		Tiers: map[string]algorithms.Limit{"pro": algorithms.TokenBucket(1_000, time.Hour)},
	})

	ok := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux := http.NewServeMux() // or chi.NewRouter()
	mux.Handle("POST /login", login(ok))
	mux.Handle("GET /items", plans(ok))
	log.Print(http.ListenAndServe("localhost:8080", perIP(mux)))
}

type account struct{ id, plan string }

// findAccount is where your authentication goes.
func findAccount(r *http.Request) account {
	return map[string]account{"demo-key": {"alice", "pro"}}[r.Header.Get("X-API-Key")]
}
