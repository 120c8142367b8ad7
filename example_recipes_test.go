package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// postAsUser42 sends a request as user 42. The header "User" replaces a real session.
func postAsUser42(h http.Handler, body string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
	r.Header.Set("User", "42")
	h.ServeHTTP(w, r)
	return w
}

func respondWith(status int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
}

func getUserID(r *http.Request) string { return r.Header.Get("User") }

func Example_login() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()
	signIn := respondWith(http.StatusUnauthorized)

	succeeded := func(status int) bool { return status < 400 }
	email := keyfuncs.First(keyfuncs.JSONField("email"), keyfuncs.FormField("email"))
	limitLogins := rl.Enforce(
		ratelimit.Policy{ // one IP, one account
			Name: "login", Key: keyfuncs.Join(keyfuncs.IP(), email), RefundIf: succeeded,
			Limit: algorithms.SlidingLog(5, 5*time.Minute), OnFailure: ratelimit.FailClosed,
		},
		ratelimit.Policy{ // one IP, many accounts
			Name: "login-address", Key: keyfuncs.IP(), RefundIf: succeeded,
			Limit: algorithms.SlidingLog(30, 15*time.Minute),
			Ban:   algorithms.Escalation{After: 10, Within: time.Minute, For: time.Hour, Max: 24 * time.Hour},
		},
		ratelimit.Policy{ // one IPv6 subscriber, who can have 256 or more /64s
			Name: "login-network", Key: keyfuncs.IPPrefix(32, 48), RefundIf: succeeded,
			Limit: algorithms.SlidingLog(100, 15*time.Minute),
		},
		ratelimit.Policy{ // many IPs, one account
			Name: "login-account", Key: email, RefundIf: succeeded,
			Limit: algorithms.SlidingLog(50, time.Hour),
		},
	)

	for range 6 {
		fmt.Println(postAsUser42(limitLogins(signIn), `{"email":"bob@example.com"}`).Code)
	}
	// Output:
	// 401
	// 401
	// 401
	// 401
	// 401
	// 429
}

func ExampleSetRefund() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()
	isPasswordCorrect := func(r *http.Request) bool { return r.ContentLength > 0 }

	login := ratelimit.Policy{
		Name: "login", Limit: algorithms.SlidingLog(5, 5*time.Minute),
		RefundIf: func(int) bool { return false }, // unless the handler calls SetRefund
	}
	form := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		ratelimit.SetRefund(r.Context(), isPasswordCorrect(r))
	})

	for _, password := range []string{"right", "", ""} {
		fmt.Println(postAsUser42(rl.Enforce(login)(form), password).Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 4
	// 4
	// 3
}

func ExampleLimiter_SetOverride_plans() {
	rl, ctx := ratelimit.NewInMemory(nil), context.Background()
	defer rl.Close()
	getPlan := func(*http.Request) (string, error) { return "pro", nil }

	plans := ratelimit.Policy{
		Name:   "api",
		Key:    keyfuncs.User(getUserID),
		Limit:  algorithms.TokenBucket(100, time.Hour),
		Tier:   getPlan,
		Tiers:  map[string]algorithms.Limit{"pro": algorithms.TokenBucket(1_000, time.Hour)},
		WarnAt: 0.8,
	}
	api := rl.Enforce(plans)(respondWith(http.StatusOK))
	fmt.Println(postAsUser42(api, "").Header().Get("X-RateLimit-Limit"))

	err := rl.SetOverride(ctx, ratelimit.Override{
		Policy: "api",
		Key:    keyfuncs.UserKey("42"),
		Limit:  algorithms.TokenBucket(50_000, time.Hour),
		Until:  time.Now().Add(7 * 24 * time.Hour),
		Note:   "migration week",
	})

	fmt.Println(postAsUser42(api, "").Header().Get("X-RateLimit-Limit"), err)
	// Output:
	// 1000
	// 50000 <nil>
}

func ExampleSettle() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()
	writeRows := func(http.ResponseWriter) int { return 120 }

	rows := ratelimit.Policy{
		Name:  "rows",
		Limit: algorithms.SlidingLog(100_000, time.Hour),
		Cost:  func(*http.Request) (int, error) { return 5_000, nil }, // the estimate
	}
	export := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		written := writeRows(w)
		if err := ratelimit.Settle(r.Context(), "rows", written); err != nil {
			log.Print(err)
		}
	})

	for range 2 {
		fmt.Println(postAsUser42(rl.Enforce(rows)(export), "").Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 95000
	// 94880
}

func ExampleLimiter_Reserve_estimate() {
	rl, ctx := ratelimit.NewInMemory(nil), context.Background()
	defer rl.Close()
	tokens := ratelimit.Policy{Name: "tokens", Limit: algorithms.SlidingLog(10_000, time.Hour)}
	generate := func() int { return 9_000 }
	errOverQuota := errors.New("over the quota")

	job := func(user keyfuncs.Key) error {
		reservation, err := rl.Reserve(ctx, ratelimit.Claim{Policy: tokens, Key: user, Cost: 2_000})
		defer reservation.Release()
		if !reservation.Allowed {
			return errors.Join(errOverQuota, err)
		}
		return reservation.Settle("tokens", generate())
	}

	fmt.Println(job(keyfuncs.UserKey("42")))
	fmt.Println(job(keyfuncs.UserKey("42")))
	// Output:
	// <nil>
	// over the quota
}

func Example_quotas() {
	rl := ratelimit.NewInMemory(&ratelimit.Options{Clock: func() time.Time { return time.Date(2030, 2, 28, 22, 0, 0, 0, time.UTC) }})
	defer rl.Close()

	user := keyfuncs.User(getUserID)
	limit := rl.Enforce(
		ratelimit.Policy{Name: "burst", Key: user, Limit: algorithms.TokenBucket(10, time.Second)},
		ratelimit.Policy{
			Name: "month", Key: user, Limit: algorithms.Monthly(100_000, "Europe/Berlin"),
			RefundIf: func(status int) bool { return status >= 500 }, // server errors are refunded
		},
	)

	postAsUser42(limit(respondWith(http.StatusOK)), "")
	postAsUser42(limit(respondWith(http.StatusBadGateway)), "")
	month := ratelimit.Policy{Name: "month", Limit: algorithms.Monthly(100_000, "Europe/Berlin")}
	status, err := rl.Inspect(context.Background(), ratelimit.Claim{Policy: month, Key: keyfuncs.UserKey("42")})
	fmt.Println(status.Used, status.ResetAfter, err)
	// Output: 1 1h0m0s <nil>
}

func Example_requestsInFlight() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()

	limit := rl.Enforce(
		ratelimit.Policy{Name: "reports", Key: keyfuncs.User(getUserID), Limit: algorithms.InFlight(2)},
		ratelimit.Policy{Name: "all-reports", Key: keyfuncs.Global(), Limit: algorithms.InFlight(200), Shed: true},
	)

	var report http.Handler // each report requests another while it runs
	report = limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fmt.Println(postAsUser42(report, "").Code) }))
	fmt.Println(postAsUser42(report, "").Code)
	// Output:
	// 429
	// 200
	// 200
}

func ExampleLimiter_Wait_deadline() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()
	send := func(context.Context) error { return nil }

	partner := ratelimit.Claim{
		Policy: ratelimit.Policy{Name: "partner", Limit: algorithms.LeakyBucket(1, time.Minute), OnFailure: ratelimit.FailClosed},
		Key:    keyfuncs.GlobalKey(),
	}
	call := func(ctx context.Context) error {
		reservation, err := rl.Wait(ctx, partner)
		defer reservation.Release()
		if err != nil {
			return err
		}
		return send(ctx)
	}

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	fmt.Println(call(ctx), errors.Is(call(ctx), context.DeadlineExceeded))
	// Output: <nil> true
}

func Example_shadow() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()
	current := ratelimit.Policy{Name: "search", Limit: algorithms.TokenBucket(100, time.Hour)}

	trial := ratelimit.Policy{Name: "search-strict", Limit: algorithms.TokenBucket(20, time.Hour), Shadow: true}
	limit := rl.Enforce(current, trial)
	rl.Observe(ratelimit.Observer{Decision: func(_ context.Context, e ratelimit.Event) {
		if e.Shadow && !e.Allowed {
			fmt.Println(e.Policy, "would refuse", e.Key)
		}
	}})

	for range 20 {
		postAsUser42(limit(respondWith(http.StatusOK)), "")
	}
	fmt.Println(postAsUser42(limit(respondWith(http.StatusOK)), "").Code)
	// Output:
	// search-strict would refuse ip:192.0.2.1
	// 200
}

func ExampleLimiter_Inspect() {
	rl, ctx := ratelimit.NewInMemory(nil), context.Background()
	defer rl.Close()
	login := ratelimit.Policy{Name: "login", Key: keyfuncs.JSONField("email"), Limit: algorithms.SlidingLog(5, time.Hour)}
	postAsUser42(rl.Enforce(login)(respondWith(http.StatusOK)), `{"email":"Bob@Example.com"}`)

	client, err := keyfuncs.ParseKey("email:bob@example.com")
	if err != nil {
		log.Panic(err)
	}
	status, err := rl.Inspect(ctx, ratelimit.Claim{Policy: login, Key: client})

	fmt.Println(status.Used, status.Remaining, err)
	// Output: 1 4 <nil>
}

func ExampleLimiter_Bans() {
	rl, ctx := ratelimit.NewInMemory(nil), context.Background()
	defer rl.Close()
	if err := rl.Ban(ctx, ratelimit.Ban{Key: keyfuncs.UserKey("42"), Note: "scraper"}); err != nil {
		log.Panic(err)
	}

	for page := (ratelimit.Page{}); ; {
		bans, cursor, err := rl.Bans(ctx, page)
		if err != nil {
			log.Panic(err)
		}
		for _, ban := range bans {
			fmt.Println(ban.Key, ban.Note)
		}
		if page.After = cursor; cursor == "" {
			break
		}
	}
	// Output: user:42 scraper
}
