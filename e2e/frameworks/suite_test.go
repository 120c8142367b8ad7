package frameworks

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"strconv"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// Every framework serves the same three routes, which all call handleRequest.
const (
	routeLogin = "login"
	routeItem  = "item" // has a path parameter over HTTP
	routeCart  = "cart"
)

// A request is independent of the protocol. plan is sent in the header "Plan".
type request struct{ route, itemID, email, password, plan string }

// A response is what the framework's client received. An RPC code is converted to its HTTP status.
type response struct {
	status     int
	retryAfter time.Duration
	remaining  []string
}

type sendFunc func(request) response

// A framework starts a server that enforces policies on every route, and returns its client.
type framework struct {
	name string
	// emailKey is nil for streams, which are admitted before their first message.
	emailKey keyfuncs.Func
	start    func(t *testing.T, rl *ratelimit.Limiter, policies ...ratelimit.Policy) sendFunc
}

var frameworks = []framework{
	{"gin", keyfuncs.First(keyfuncs.JSONField("email"), keyfuncs.FormField("email")), startGin},
	{"echo", keyfuncs.First(keyfuncs.JSONField("email"), keyfuncs.FormField("email")), startEcho},
	{"ReverseProxy", keyfuncs.First(keyfuncs.JSONField("email"), keyfuncs.FormField("email")), startReverseProxy},
	{"grpc-go unary", keyByEmailField, startGRPCUnary},
	{"grpc-go stream", nil, startGRPCStream},
	{"connect-go unary", keyByEmailField, startConnectUnary},
	{"connect-go stream", nil, startConnectStream},
}

// Passwords with a special meaning to handleRequest. Any other is wrong.
const (
	correctPassword = "correct"
	panicPassword   = "panic"
	settlePassword  = "settle" // correct, and settles the policy "cost" at 3
)

var errWrongPassword = errors.New("wrong password")

// handleRequest is the application behind every framework.
func handleRequest(ctx context.Context, route, password string) error {
	switch {
	case route != routeLogin || password == correctPassword:
		return nil
	case password == panicPassword:
		panic(http.ErrAbortHandler)
	case password == settlePassword:
		return ratelimit.Settle(ctx, "cost", 3)
	}
	return errWrongPassword
}

// newLoginPolicies returns the login recipe of docs/recipes.md.
func newLoginPolicies(email keyfuncs.Func) []ratelimit.Policy {
	if email == nil {
		email = keyfuncs.IP()
	}
	succeeded := func(status int) bool { return status < 400 }
	return []ratelimit.Policy{
		{
			Name: "login", Key: keyfuncs.Join(keyfuncs.IP(), email), RefundIf: succeeded,
			Limit: algorithms.SlidingLog(5, 5*time.Minute), OnFailure: ratelimit.FailClosed,
		},
		{
			Name: "login-address", Key: keyfuncs.IP(), RefundIf: succeeded, Limit: algorithms.SlidingLog(30, 15*time.Minute),
			Ban: algorithms.Escalation{After: 10, Within: time.Minute, For: time.Hour, Max: 24 * time.Hour},
		},
		{Name: "login-network", Key: keyfuncs.IPPrefix(32, 48), RefundIf: succeeded, Limit: algorithms.SlidingLog(100, 15*time.Minute)},
		{Name: "login-account", Key: email, RefundIf: succeeded, Limit: algorithms.SlidingLog(50, time.Hour)},
	}
}

func expectStatus(t *testing.T, send sendFunc, r request, repeatCount, expected int) (last response) {
	t.Helper()
	for i := range repeatCount {
		if last = send(r); last.status != expected {
			t.Fatalf("%+v, request %d: got %+v, expected status %d", r, i+1, last, expected)
		}
	}
	return last
}

func expectRetryAfter(t *testing.T, actual response, expected time.Duration) {
	t.Helper()
	if actual.retryAfter > expected || actual.retryAfter < expected*9/10 { // real time passes between the requests
		t.Errorf("retry delay = %v, expected about %v", actual.retryAfter, expected)
	}
}

func expectUsed(t *testing.T, rl *ratelimit.Limiter, policy ratelimit.Policy, expected int) {
	t.Helper()
	claim := ratelimit.Claim{Policy: policy, Key: keyfuncs.IPKey(netip.MustParseAddr("127.0.0.1"))}
	rltest.WaitUntil(t, "Used is "+strconv.Itoa(expected), func() bool {
		status, err := rl.Inspect(t.Context(), claim)
		return err == nil && status.Used == expected
	})
}

var suite = map[string]func(*testing.T, framework, *ratelimit.Limiter){
	"the sixth wrong password is refused": func(t *testing.T, f framework, rl *ratelimit.Limiter) {
		send := f.start(t, rl, newLoginPolicies(f.emailKey)...)
		wrong := request{route: routeLogin, email: "ann@example.com", password: "wrong"}
		expectStatus(t, send, wrong, 5, 401)
		expectRetryAfter(t, expectStatus(t, send, wrong, 1, 429), 5*time.Minute)
		if f.emailKey != nil {
			expectStatus(t, send, request{route: routeLogin, email: "ANN@example.com", password: correctPassword}, 1, 429)
			expectStatus(t, send, request{route: routeLogin, email: "bob@example.com", password: correctPassword}, 1, 200)
		}
	},
	"a correct password is refunded": func(t *testing.T, f framework, rl *ratelimit.Limiter) {
		policies := newLoginPolicies(f.emailKey)
		send := f.start(t, rl, policies...)
		for range 8 {
			expectStatus(t, send, request{route: routeLogin, email: "ann@example.com", password: correctPassword}, 1, 200)
			expectUsed(t, rl, policies[1], 0) // a proxy flushes the response before the refund
		}
		expectStatus(t, send, request{route: routeLogin, email: "ann@example.com", password: "wrong"}, 5, 401)
	},
	"tiers": func(t *testing.T, f framework, rl *ratelimit.Limiter) {
		send := f.start(t, rl, ratelimit.Policy{
			Name: "plans", Limit: algorithms.SlidingLog(2, time.Hour),
			Tier:  func(r *http.Request) (string, error) { return r.Header.Get("Plan"), nil },
			Tiers: map[string]algorithms.Limit{"pro": algorithms.SlidingLog(5, time.Hour)},
		})
		expectStatus(t, send, request{route: routeCart}, 2, 200)
		expectStatus(t, send, request{route: routeCart}, 1, 429)
		if last := expectStatus(t, send, request{route: routeCart, plan: "pro"}, 2, 200); len(last.remaining) != 1 || last.remaining[0] != "1" {
			t.Errorf("X-RateLimit-Remaining = %q, expected only 1", last.remaining)
		}
		expectStatus(t, send, request{route: routeCart, plan: "pro"}, 1, 200)
		expectRetryAfter(t, expectStatus(t, send, request{route: routeCart, plan: "pro"}, 1, 429), time.Hour)
	},
	"route keys": func(t *testing.T, f framework, rl *ratelimit.Limiter) {
		send := f.start(t, rl, ratelimit.Policy{Name: "routes", Key: keyfuncs.Route(), Limit: algorithms.SlidingLog(1, time.Hour)})
		expectStatus(t, send, request{route: routeItem, itemID: "1"}, 1, 200)
		expectStatus(t, send, request{route: routeItem, itemID: "2"}, 1, 429)
		expectStatus(t, send, request{route: routeCart}, 1, 200)
	},
	"Shed is unavailable": func(t *testing.T, f framework, rl *ratelimit.Limiter) {
		send := f.start(t, rl, ratelimit.Policy{Name: "shed", Limit: algorithms.SlidingLog(1, time.Hour), Shed: true})
		expectStatus(t, send, request{route: routeCart}, 1, 200)
		expectRetryAfter(t, expectStatus(t, send, request{route: routeCart}, 1, 503), time.Hour)
	},
	"an error from a policy's function is internal": func(t *testing.T, f framework, rl *ratelimit.Limiter) {
		policy := rltest.NewMinutePolicy("broken", 1, nil)
		policy.Tier = func(*http.Request) (string, error) { return "", errors.New("injected failure") }
		expectStatus(t, f.start(t, rl, policy), request{route: routeCart}, 1, 500)
	},
	"the handler can call Settle": func(t *testing.T, f framework, rl *ratelimit.Limiter) {
		if f.name == "ReverseProxy" {
			t.Skip("the upstream has no access to the proxy's request context")
		}
		policy := rltest.NewMinutePolicy("cost", 10, nil)
		expectStatus(t, f.start(t, rl, policy), request{route: routeLogin, password: settlePassword}, 1, 200)
		expectUsed(t, rl, policy, 3)
	},
	"a panic releases the slot and is not refunded": func(t *testing.T, f framework, rl *ratelimit.Limiter) {
		concurrency := ratelimit.Policy{Name: "concurrency", Limit: algorithms.InFlight(1).WithLease(time.Hour)}
		rate := ratelimit.Policy{Name: "rate", Limit: algorithms.SlidingLog(5, time.Hour), RefundIf: func(status int) bool { return status < 400 }}
		if actual := f.start(t, rl, concurrency, rate)(request{route: routeLogin, password: panicPassword}); actual.status == 200 {
			t.Fatalf("got %+v, expected a failure", actual)
		}
		expectUsed(t, rl, concurrency, 0)
		expectUsed(t, rl, rate, 1)
	},
}

func TestAdapters(t *testing.T) {
	server := redistest.Start(t)
	prefixCount := 0
	for _, f := range frameworks {
		for name, test := range suite {
			t.Run(f.name+"/"+name, func(t *testing.T) {
				prefixCount++
				test(t, f, rltest.NewLimiter(t, server.Client(), &ratelimit.Options{Prefix: "test" + strconv.Itoa(prefixCount)}))
			})
		}
	}
}

func newEnforcer(t *testing.T, rl *ratelimit.Limiter, policies []ratelimit.Policy) *ratelimit.Enforcer {
	t.Helper()
	enforcer, err := rl.NewEnforcer(policies...)
	if err != nil {
		t.Fatal(err)
	}
	return enforcer
}
