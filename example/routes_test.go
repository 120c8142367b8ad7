package main

import (
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
)

const clientIP = "192.0.2.1"

// runWithFakeClock runs test on a new service inside testing/synctest.
func runWithFakeClock(t *testing.T, test func(*testing.T, http.Handler)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		rl := ratelimit.NewInMemory(nil)
		defer rl.Close()
		if err := rl.SetOverride(t.Context(), acmeExports); err != nil {
			t.Fatal(err)
		}
		test(t, newRouter(rl))
	})
}

func sendRequest(api http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	api.ServeHTTP(w, r)
	return w
}

func newLoginRequest(address, email, password string) *http.Request {
	return newRequest(address, "POST /login", "", fmt.Sprintf(`{"email": %q, "password": %q}`, email, password))
}

// expectConcurrentStatuses sends concurrent requests, and compares the count of each status with expected.
func expectConcurrentStatuses(t *testing.T, api http.Handler, expected map[int]int, request func(i int) *http.Request) {
	t.Helper()
	var mu sync.Mutex
	var group sync.WaitGroup
	actual, total := map[int]int{}, 0
	for _, n := range expected {
		total += n
	}
	for i := range total {
		group.Go(func() {
			status := sendRequest(api, request(i)).Code
			mu.Lock()
			defer mu.Unlock()
			actual[status]++
		})
	}
	if group.Wait(); !maps.Equal(actual, expected) {
		t.Errorf("%s: got %v, expected %v", request(0).URL, actual, expected)
	}
}

func TestRoutes_Limits(t *testing.T) {
	for _, tc := range []struct {
		route, token string
		admitted     int
	}{
		{"GET /status", "bob-token", 100},
		{"GET /api/me", "", 100},
		{"GET /api/me", "alice-token", 100},
		{"GET /api/me", "bob-token", 1_000},
		{"GET /api/search/help", "bob-token", 30},
		{"POST /api/sms", "bob-token", 3},
		{"POST /api/webhooks", "bob-token", 11},
		{"GET /api/export/customers", "bob-token", 10},
		{"GET /api/export/customers", "acme-token", 100},
	} {
		runWithFakeClock(t, func(t *testing.T, api http.Handler) {
			expectConcurrentStatuses(t, api, map[int]int{200: tc.admitted, 429: 5}, func(int) *http.Request {
				return newRequest(clientIP, tc.route, tc.token, "")
			})
		})
	}
}

func TestRoutes_SharedCounters(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, api http.Handler) {
		for _, step := range []struct{ route, token, remaining string }{
			{"GET /", "", "99"},
			{"GET /status", "", "98"},
			{"GET /api/search/help", "", "29"},
			{"GET /api/search/products", "", "29"},
			{"GET /api/me", "made-up", "99"},
			{"GET /api/me", "also-made-up", "98"},
			{"GET /api/me", "acme-token", "9999"},
			{"POST /api/sms", "acme-token", "2"},
			{"GET /api/me", "acme-token", "9997"},
			{"GET /api/me", "globex-token", "249999"},
		} {
			if actual := sendRequest(api, newRequest(clientIP, step.route, step.token, "")).Header().Get("X-RateLimit-Remaining"); actual != step.remaining {
				t.Errorf("%+v: got %q", step, actual)
			}
		}
	})
}

func TestRateLimit_ReportsContractWithoutConsuming(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, api http.Handler) {
		now, billingDay := time.Now().Unix(), time.Date(2000, time.January, 15, 0, 0, 0, 0, time.UTC).Unix() // synctest starts on January 1, 2000
		sendRequest(api, newRequest(clientIP, "POST /api/sms", "globex-token", ""))
		expected := fmt.Sprintf(`{"api":{"limit":250000,"used":1,"remaining":249999,"reset":%d},`+
			`"export":{"limit":10,"used":0,"remaining":10,"reset":%d},"sms":{"limit":3,"used":1,"remaining":2,"reset":%d}}`+"\n", billingDay, now, now+60)
		for range 2 {
			if actual := sendRequest(api, newRequest(clientIP, "GET /rate_limit", "globex-token", "")).Body.String(); actual != expected {
				t.Errorf("got %s, expected %s", actual, expected)
			}
		}
		expectConcurrentStatuses(t, api, map[int]int{401: 1}, func(int) *http.Request { return newRequest(clientIP, "GET /rate_limit", "", "") })
	})
}

func TestExport_SettlesActualCost(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, api http.Handler) {
		for _, step := range []struct {
			table      string
			status     int
			retryAfter string
		}{
			{"orders", 200, ""}, {"orders", 200, ""}, // 8 of 10
			{"refunds", 200, ""}, {"nothing", 404, ""}, {"refunds", 200, ""}, // cost 0
			{"orders", 200, ""},        // 12 of 10
			{"customers", 429, "1080"}, // until 3 units are refilled
		} {
			w := sendRequest(api, newRequest(clientIP, "GET /api/export/"+step.table, "bob-token", ""))
			if w.Code != step.status || w.Header().Get("Retry-After") != step.retryAfter {
				t.Errorf("%+v: got %d with %v", step, w.Code, w.Header())
			}
		}
	})
}

func TestLogin_CredentialStuffing(t *testing.T) {
	const alice = "alice@example.com"
	expectOwnerLogin := func(t *testing.T, api http.Handler, address string, status int, text string) {
		t.Helper()
		if w := sendRequest(api, newLoginRequest(address, alice, "wonderland")); w.Code != status || !strings.Contains(w.Body.String(), text) {
			t.Errorf("the right password from %s: got %d %s, expected %d with %q", address, w.Code, w.Body, status, text)
		}
	}
	for name, test := range map[string]func(*testing.T, http.Handler){
		"successes are refunded": func(t *testing.T, api http.Handler) {
			for range 60 {
				expectOwnerLogin(t, api, clientIP, 200, "alice-token")
			}
		},
		"one IP, one account": func(t *testing.T, api http.Handler) {
			expectConcurrentStatuses(t, api, map[int]int{401: 5, 429: 45}, func(i int) *http.Request { return newLoginRequest("203.0.113.1", alice, fmt.Sprint(i)) })
			expectOwnerLogin(t, api, clientIP, 200, "alice-token")
		},
		"JSON and forms share a counter": func(t *testing.T, api http.Handler) {
			expectConcurrentStatuses(t, api, map[int]int{401: 5}, func(int) *http.Request { return newLoginRequest(clientIP, alice, "wrong") })
			expectConcurrentStatuses(t, api, map[int]int{429: 1}, func(int) *http.Request {
				r := newRequest(clientIP, "POST /login", "", "email="+alice+"&password=wrong")
				r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
				return r
			})
		},
		"one IP, many accounts": func(t *testing.T, api http.Handler) {
			expectConcurrentStatuses(t, api, map[int]int{401: 30, 429: 20}, func(i int) *http.Request { return newLoginRequest("203.0.113.1", fmt.Sprint(i), "123456") })
			time.Sleep(30 * time.Minute)
			expectOwnerLogin(t, api, "203.0.113.1", 429, "banned")
			time.Sleep(30 * time.Minute)
			expectOwnerLogin(t, api, "203.0.113.1", 200, "alice-token")
		},
		"many /64s of one /48": func(t *testing.T, api http.Handler) {
			expectConcurrentStatuses(t, api, map[int]int{401: 100, 429: 156}, func(i int) *http.Request {
				return newLoginRequest(fmt.Sprintf("[2001:db8:7:%x::1]", i), fmt.Sprint(i), "123456")
			})
			expectOwnerLogin(t, api, "[2001:db8:8::1]", 200, "alice-token")
		},
		"many IPs, one account": func(t *testing.T, api http.Handler) {
			expectConcurrentStatuses(t, api, map[int]int{401: 50, 429: 150}, func(i int) *http.Request { return newLoginRequest(fmt.Sprint("203.0.113.", i), alice, "123456") })
			expectOwnerLogin(t, api, clientIP, 429, "quota-exceeded")
			time.Sleep(time.Hour)
			expectOwnerLogin(t, api, clientIP, 200, "alice-token")
		},
	} {
		t.Run(name, func(t *testing.T) { runWithFakeClock(t, test) })
	}
}

func TestRoutes_FailureModes(t *testing.T) {
	broken := miniredis.RunT(t)
	broken.SetError("ERR injected failure")
	rdb := redis.NewClient(&redis.Options{Addr: broken.Addr()})
	defer rdb.Close()
	rl := ratelimit.New(rdb, &ratelimit.Options{Logger: slog.New(slog.DiscardHandler)})
	defer rl.Close()

	api := newRouter(rl)
	expectConcurrentStatuses(t, api, map[int]int{503: 1}, func(int) *http.Request { return newLoginRequest(clientIP, "alice@example.com", "wonderland") })
	expectConcurrentStatuses(t, api, map[int]int{200: 40}, func(int) *http.Request { return newRequest(clientIP, "GET /api/search/help", "", "") })
	expectConcurrentStatuses(t, api, map[int]int{200: 3, 429: 2}, func(int) *http.Request { return newRequest(clientIP, "POST /api/sms", "", "") })
}
