package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// Every instance that runs this shares one limit for each client.
func Example() {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })

	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	rl := ratelimit.New(rdb, nil)
	defer rl.Close()

	limit := rl.Enforce(ratelimit.Policy{
		Name:  "api",
		Key:   keyfuncs.IP(),
		Limit: algorithms.TokenBucket(100, time.Hour),
	})
	log.Print(http.ListenAndServe(":8080", limit(mux))) // in chi also: r.Use(limit)
}

func ExampleLimiter_Enforce() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()

	r := chi.NewRouter()
	r.Use(rl.Enforce(ratelimit.Policy{Name: "api", Limit: algorithms.SlidingLog(2, time.Hour)}))
	r.Get("/", func(http.ResponseWriter, *http.Request) {})

	for range 3 {
		w := httptest.NewRecorder()
		r.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 200 1
	// 200 0
	// 429 0
}

func ExamplePolicy_tiers() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()

	// In a real service these two read the result of authentication.
	userID := func(*http.Request) string { return "42" }
	getPlan := func(*http.Request) (string, error) { return "pro", nil }

	plans := ratelimit.Policy{
		Name:  "api",
		Key:   keyfuncs.User(userID),
		Limit: algorithms.TokenBucket(100, time.Hour),
		Tier:  getPlan,
		Tiers: map[string]algorithms.Limit{"pro": algorithms.TokenBucket(1_000, time.Hour)},
	}
	handler := rl.Enforce(plans)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		d, _ := ratelimit.FromContext(r.Context())
		fmt.Println(d.Remaining, "of", d.Limit)
	}))

	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	// Output: 999 of 1000
}

// Only failed logins count.
func ExamplePolicy_refundIf() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()

	signIn := rl.Enforce(ratelimit.Policy{
		Name:     "login",
		Key:      keyfuncs.Join(keyfuncs.IP(), keyfuncs.FormField("email")),
		Limit:    algorithms.SlidingLog(2, time.Hour),
		RefundIf: func(status int) bool { return status == http.StatusOK },
	})(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("password") != "right" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))

	for _, password := range []string{"right", "right", "wrong", "wrong", "wrong"} {
		w := httptest.NewRecorder()
		r := httptest.NewRequest(http.MethodPost, "/login", strings.NewReader("email=bob@example.com&password="+password))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		signIn.ServeHTTP(w, r)
		fmt.Println(password, w.Code)
	}
	// Output:
	// right 200
	// right 200
	// wrong 401
	// wrong 401
	// wrong 429
}

func ExamplePolicy_Validate() {
	p := ratelimit.Policy{Name: "api", Limit: algorithms.TokenBucket(100, time.Hour), WarnAt: 80}
	fmt.Println(p.Validate())
	// Output: ratelimit: policy "api": WarnAt: it must be a fraction from 0 to 1, such as 0.8, not 80
}

func ExampleOptions_refuse() {
	rl := ratelimit.NewInMemory(&ratelimit.Options{
		Refuse: func(w http.ResponseWriter, _ *http.Request, d ratelimit.Decision) {
			http.Error(w, "Slow down, please.", d.Status())
		},
	})
	defer rl.Close()
	handler := rl.Enforce(ratelimit.Policy{Name: "closed", Limit: algorithms.FixedWindow(0, time.Hour)})(http.NewServeMux())

	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(w.Code, w.Body)
	// Output: 429 Slow down, please.
}

// Options.Clock lets a test advance time without sleeping.
func ExampleLimiter_Allow() {
	now := time.Now()
	rl := ratelimit.NewInMemory(&ratelimit.Options{Clock: func() time.Time { return now }})
	defer rl.Close()
	ctx, bob := context.Background(), keyfuncs.UserKey("bob")
	mails := ratelimit.Policy{Name: "mail", Limit: algorithms.TokenBucket(1, time.Minute)}

	for range 3 {
		d, err := rl.Allow(ctx, mails, bob)
		fmt.Println(d.Allowed, d.RetryAfter, err)
		now = now.Add(d.RetryAfter)
	}
	// Output:
	// true 0s <nil>
	// false 1m0s <nil>
	// true 0s <nil>
}

// The user's second job exceeds the team's limit, so the user is not charged for it.
func ExampleLimiter_Check() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()
	ctx := context.Background()
	user := ratelimit.Claim{
		Policy: ratelimit.Policy{Name: "user", Limit: algorithms.SlidingLog(10, time.Hour)},
		Key:    keyfuncs.UserKey("bob"),
	}
	team := ratelimit.Claim{
		Policy: ratelimit.Policy{Name: "team", Limit: algorithms.SlidingLog(1, time.Hour)},
		Key:    keyfuncs.UserKey("acme"),
	}

	for range 2 {
		d, err := rl.Check(ctx, user, team)
		fmt.Println(d.Allowed, d.Policy, err)
	}
	status, err := rl.Inspect(ctx, user)
	fmt.Println(status.Used, err)
	// Output:
	// true team <nil>
	// false team <nil>
	// 1 <nil>
}

func ExampleLimiter_Reserve() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()
	ctx := context.Background()
	estimate := ratelimit.Claim{
		Policy: ratelimit.Policy{Name: "tokens", Limit: algorithms.SlidingLog(10_000, time.Hour)},
		Key:    keyfuncs.UserKey("bob"),
		Cost:   4_000,
	}

	reservation, err := rl.Reserve(ctx, estimate)
	if !reservation.Allowed {
		fmt.Println("refused", err)
		return
	}
	fmt.Println(reservation.Remaining, reservation.Settle("tokens", 250))
	status, err := rl.Inspect(ctx, estimate)
	fmt.Println(status.Remaining, err)
	// Output:
	// 6000 <nil>
	// 9750 <nil>
}

// The second call would be admitted after the deadline, so Wait fails immediately.
func ExampleLimiter_Wait() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	call := ratelimit.Claim{
		Policy: ratelimit.Policy{Name: "partner-api", Limit: algorithms.TokenBucket(1, time.Hour)},
		Key:    keyfuncs.GlobalKey(),
	}

	for range 2 {
		reservation, err := rl.Wait(ctx, call)
		fmt.Println(reservation.Allowed, errors.Is(err, context.DeadlineExceeded))
	}
	// Output:
	// true false
	// false true
}

func ExampleLimiter_SetOverride() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()
	ctx, acme := context.Background(), keyfuncs.UserKey("acme")
	api := ratelimit.Policy{Name: "api", Limit: algorithms.TokenBucket(100, time.Hour)}

	err := rl.SetOverride(ctx, ratelimit.Override{Policy: "api", Key: acme, Limit: algorithms.TokenBucket(5_000, time.Hour)})
	d, _ := rl.Allow(ctx, api, acme)
	fmt.Println(d.Limit, err)
	// Output: 5000 <nil>
}

// A custom key function: each IP has one counter per path.
func ExamplePolicy_ownKey() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()
	r := chi.NewRouter()

	byPath := func(r *http.Request, _ netip.Addr) (keyfuncs.Key, error) {
		return keyfuncs.SecretKey(r.URL.Path), nil
	}
	r.Use(rl.Enforce(ratelimit.Policy{
		Name:  "pages",
		Key:   keyfuncs.Join(keyfuncs.IP(), byPath),
		Limit: algorithms.SlidingWindow(100, time.Minute),
	}))

	r.Get("/items/{id}", func(http.ResponseWriter, *http.Request) {})
	for _, path := range []string{"/items/1", "/items/2"} {
		w := httptest.NewRecorder()
		r.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Println(path, w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// /items/1 99
	// /items/2 99
}
