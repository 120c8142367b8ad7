package ratelimit_test

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

type contract struct {
	monthlyQuota, billingDay int
	timeZone                 string
}

// findContract replaces a cached database query.
func findContract(ctx context.Context, orgID string) (*contract, error) {
	return map[string]*contract{"42": {250_000, 15, "Europe/Berlin"}}[orgID], ctx.Err()
}

func getOrgID(r *http.Request) string { return getUserID(r) }

func newContractPolicy() ratelimit.Policy {
	quota := ratelimit.Policy{
		Name:  "quota",
		Key:   keyfuncs.ID("org", getOrgID),
		Limit: algorithms.Monthly(1_000, "UTC"), // without a contract
		LimitFunc: func(r *http.Request) (algorithms.Limit, error) {
			contract, err := findContract(r.Context(), getOrgID(r))
			if contract == nil {
				return algorithms.Limit{}, err
			}
			return algorithms.Monthly(contract.monthlyQuota, contract.timeZone).WithResetDay(contract.billingDay), nil
		},
	}
	return quota
}

// newLimiterOnMarch1 returns a limiter whose clock is stopped at the start of March 1, 2030.
func newLimiterOnMarch1() *ratelimit.Limiter {
	return ratelimit.NewInMemory(&ratelimit.Options{Clock: func() time.Time { return time.Date(2030, time.March, 1, 0, 0, 0, 0, time.UTC) }})
}

// Each organization's quota and billing day come from a database.
func ExamplePolicy_limitFunc() {
	rl := newLimiterOnMarch1()
	defer rl.Close()

	postAsUser42(rl.Enforce(newContractPolicy())(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		decision, _ := ratelimit.FromContext(r.Context())
		fmt.Println(decision.Remaining, decision.At.Add(decision.ResetAfter).UTC())
	})), "")
	// Output: 249999 2030-03-14 23:00:00 +0000 UTC
}

// A GET /rate_limit endpoint.
func ExampleLimiter_InspectAll() {
	rl := newLimiterOnMarch1()
	defer rl.Close()
	quota := newContractPolicy()
	burst := ratelimit.Policy{Name: "burst", Key: quota.Key, Limit: algorithms.TokenBucket(10, time.Second)}

	showRateLimit := func(w http.ResponseWriter, r *http.Request) {
		org := keyfuncs.IDKey("org", getOrgID(r))
		contractLimit, limitErr := quota.LimitFunc(r)
		statuses, err := rl.InspectAll(r.Context(),
			ratelimit.Claim{Policy: quota, Key: org, Limit: contractLimit},
			ratelimit.Claim{Policy: burst, Key: org},
		)
		if limitErr != nil || err != nil {
			http.Error(w, "usage is unavailable", http.StatusServiceUnavailable)
			return
		}
		usage := map[string]map[string]int{}
		for _, status := range statuses {
			usage[status.Policy] = map[string]int{"limit": status.Limit, "remaining": status.Remaining}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(usage)
	}

	postAsUser42(rl.Enforce(quota, burst)(respondWith(http.StatusOK)), "")
	fmt.Print(postAsUser42(http.HandlerFunc(showRateLimit), "").Body)
	// Output: {"burst":{"limit":10,"remaining":9},"quota":{"limit":250000,"remaining":249999}}
}

// A usage export.
func ExampleLimiter_ListUsage() {
	rl := newLimiterOnMarch1()
	defer rl.Close()
	quota := newContractPolicy()

	exportUsage := func(ctx context.Context, output io.Writer) error {
		table := csv.NewWriter(output)
		for usage, err := range rl.ListUsage(ctx, quota, keyfuncs.Key{}) {
			if err != nil {
				return err
			}
			if err := table.Write([]string{usage.Key.String(), strconv.Itoa(usage.Used)}); err != nil {
				return err
			}
		}
		table.Flush()
		return table.Error()
	}

	for range 3 {
		postAsUser42(rl.Enforce(quota)(respondWith(http.StatusOK)), "")
	}
	fmt.Println(exportUsage(context.Background(), os.Stdout))
	// Output:
	// org:42,3
	// <nil>
}

// Requests and tokens for a streaming LLM endpoint.
func ExamplePolicy_headerSuffix() {
	rl := newLimiterOnMarch1()
	defer rl.Close()
	generateTokens := func(context.Context) []string { return []string{"Hello", "world"} }

	org := keyfuncs.ID("org", getOrgID)
	limit := rl.Enforce(
		ratelimit.Policy{Name: "requests", Key: org, Limit: algorithms.TokenBucket(60, time.Minute), HeaderSuffix: "Requests"},
		ratelimit.Policy{
			Name: "tokens", Key: org, Limit: algorithms.TokenBucket(100_000, time.Minute), HeaderSuffix: "Tokens",
			Cost: func(*http.Request) (int, error) { return 4_096, nil }, // the maximum of one completion
		},
	)
	complete := limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		tokenCount := 0
		for _, token := range generateTokens(r.Context()) {
			tokenCount++
			fmt.Fprintf(w, "data: %q\n\n", token)
			if http.NewResponseController(w).Flush() != nil {
				break
			}
		}
		if err := ratelimit.Settle(r.Context(), "tokens", tokenCount); err != nil {
			log.Print(err)
		}
	}))

	for range 2 {
		header := postAsUser42(complete, "").Header()
		fmt.Println(header.Get("X-RateLimit-Remaining-Requests"), header.Get("X-RateLimit-Remaining-Tokens"))
	}
	// Output:
	// 59 95904
	// 58 95902
}

func newLoginPolicies() (login, perAccount ratelimit.Policy) {
	email := keyfuncs.First(keyfuncs.JSONField("email"), keyfuncs.FormField("email"))
	return ratelimit.Policy{Name: "login", Key: keyfuncs.Join(keyfuncs.IP(), email), Limit: algorithms.SlidingLog(5, 5*time.Minute)},
		ratelimit.Policy{Name: "login-account", Key: email, Limit: algorithms.SlidingLog(50, time.Hour)}
}

// A successful login clears the earlier failures of its IP and account.
func ExampleDecisionsFromContext() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()
	login, _ := newLoginPolicies()

	clearFailures := func(ctx context.Context) error {
		for _, decision := range ratelimit.DecisionsFromContext(ctx) {
			if decision.Policy == login.Name {
				return rl.Reset(ctx, login, decision.Key)
			}
		}
		return nil
	}

	fail := respondWith(http.StatusUnauthorized)
	succeed := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if err := clearFailures(r.Context()); err != nil {
			log.Print(err)
		}
	})
	for _, handler := range []http.Handler{fail, fail, succeed, fail} {
		w := postAsUser42(rl.Enforce(login)(handler), `{"email":"bob@example.com"}`)
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 401 4
	// 401 3
	// 200 2
	// 401 4
}

// A password reset clears the account's failures from every IP.
func ExampleLimiter_ResetMatching() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()
	login, perAccount := newLoginPolicies()

	unlockAccount := func(ctx context.Context, email string) error {
		_, err := rl.ResetMatching(ctx, login, keyfuncs.FieldKey(email))
		return errors.Join(err, rl.Reset(ctx, perAccount, keyfuncs.FieldKey(email)))
	}

	signIn := rl.Enforce(login, perAccount)(respondWith(http.StatusUnauthorized))
	for range 5 {
		postAsUser42(signIn, `{"email":"bob@example.com"}`)
	}
	fmt.Println(postAsUser42(signIn, `{"email":"bob@example.com"}`).Code)
	fmt.Println(unlockAccount(context.Background(), "bob@example.com"))
	fmt.Println(postAsUser42(signIn, `{"email":"bob@example.com"}`).Code)
	// Output:
	// 429
	// <nil>
	// 401
}

// A third party's 429 pauses the calls of every instance.
func ExampleLimiter_Ban_retryAfter() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()
	partner := ratelimit.Claim{Policy: ratelimit.Policy{Name: "partner", Limit: algorithms.TokenBucket(10, time.Second)}, Key: keyfuncs.GlobalKey()}

	pauseCalls := func(ctx context.Context, response *http.Response) error {
		if response.StatusCode != http.StatusTooManyRequests {
			return nil
		}
		retryAfter, delay := response.Header.Get("Retry-After"), time.Second
		if seconds, err := strconv.ParseUint(retryAfter, 10, 32); err == nil {
			delay = time.Duration(seconds) * time.Second
		} else if date, err := http.ParseTime(retryAfter); err == nil {
			delay = time.Until(date)
		}
		until := time.Now().Add(min(max(delay, time.Second), time.Hour))
		return rl.Ban(ctx, ratelimit.Ban{Policy: "partner", Key: partner.Key, Until: until, Note: "429 from the partner"})
	}

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	fmt.Println(pauseCalls(ctx, &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"600"}}}))
	reservation, err := rl.Wait(ctx, partner)
	fmt.Println(reservation.RetryAfter.Round(time.Minute), errors.Is(err, context.DeadlineExceeded))
	// Output:
	// <nil>
	// 10m0s true
}

func ExampleLimiter_Ban_range() {
	rl, ctx := ratelimit.NewInMemory(nil), context.Background()
	defer rl.Close()

	network := keyfuncs.PrefixKey(netip.MustParsePrefix("192.0.2.0/24"))
	err := rl.Ban(ctx, ratelimit.Ban{Key: network, Until: time.Now().Add(24 * time.Hour), Note: "scraper"})

	w := httptest.NewRecorder()
	rl.Enforce(newContractPolicy())(respondWith(http.StatusOK)).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil)) // from 192.0.2.1
	fmt.Println(w.Code, err)
	// Output: 429 <nil>
}
