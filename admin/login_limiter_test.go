package admin_test

import (
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/admin"
)

const password = "correct-horse-battery"

// newLoginChecker returns a function that sends a password from a peer, and expects a status.
func newLoginChecker(t *testing.T) func(peer, given string, expected int) {
	authorize, err := admin.Password(password)
	if err != nil {
		t.Fatal(err)
	}
	f := newFixture(t, nil, admin.Options{Authorize: authorize})
	return func(peer, given string, expected int) {
		t.Helper()
		r := newRequest("/api/policies", "")
		r.RemoteAddr = peer
		r.SetBasicAuth("carol", given)
		w := serveRequest(f, r)
		if w.Code != expected || (w.Header().Get("Retry-After") == "6") != (expected == http.StatusTooManyRequests) {
			t.Fatalf("%q from %s: got %d %v, expected %d", given, peer, w.Code, w.Header(), expected)
		}
	}
}

func TestPassword_LimitsFailedLogins(t *testing.T) {
	const other = "198.51.100.1:4000"
	for _, peer := range []string{"192.0.2.1:4000", "[2001:db8::1]:4000", "@"} {
		synctest.Test(t, func(t *testing.T) {
			expectLogin := newLoginChecker(t)
			for i := range 10 {
				expectLogin(peer, password, 200)
				expectLogin(peer, strconv.Itoa(i), 401)
			}
			for _, given := range []string{"9", "another", "another", password} {
				expectLogin(peer, given, 429)
			}
			expectLogin(other, password, 200)

			time.Sleep(6 * time.Second)
			expectLogin(peer, password, 200)
			expectLogin(peer, "another", 401) // its result was never revealed, so it is not a repeat
			expectLogin(peer, password, 429)
		})
	}
}

func TestPassword_RepeatedOrMissingPasswordIsNotCounted(t *testing.T) {
	const proxy = "192.0.2.1:4000"
	expectLogin := newLoginChecker(t)
	for range 50 {
		expectLogin(proxy, "last-month's-password", 401)
		expectLogin(proxy, "", 401)
	}
	expectLogin(proxy, password, 200)
}
