package integration_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

var (
	outageUserKey   = keyfuncs.UserKey("ada")
	errDisconnected = errors.New("injected connection failure")
)

func newDailyPolicy(mode ratelimit.FailureMode) ratelimit.Policy {
	return ratelimit.Policy{Name: "outage", Limit: algorithms.SlidingLog(10, 24*time.Hour), OnFailure: mode}
}

// A scriptHook runs before each script, or pipeline of them, that a client sends, and may end the call with an error.
type scriptHook func(context.Context) error

func (scriptHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h scriptHook) runBefore(ctx context.Context, cmd redis.Cmder) error {
	if !strings.HasPrefix(cmd.Name(), "eval") {
		return nil
	}
	return h(ctx)
}

func (h scriptHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if err := h.runBefore(ctx, cmds[0]); err != nil {
			return err
		}
		return next(ctx, cmds)
	}
}

func (h scriptHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := h.runBefore(ctx, cmd); err != nil {
			return err
		}
		return next(ctx, cmd)
	}
}

// A faultyInstance is a limiter whose scripts fail before they are sent while disconnected is true.
type faultyInstance struct {
	*ratelimit.Limiter
	log          rltest.Log
	disconnected atomic.Bool
}

func newFaultyInstance(fixture *rltest.Fixture, opts ratelimit.Options) *faultyInstance {
	instance := new(faultyInstance)
	client := fixture.Client.(*redis.Client).WithTimeout(time.Minute) // a copy, with hooks of its own
	client.AddHook(scriptHook(func(context.Context) error {
		if instance.disconnected.Load() {
			return errDisconnected
		}
		return nil
	}))
	opts.Logger = instance.log.NewLogger()
	instance.Limiter = rltest.NewLimiter(fixture.TB, client, &opts)
	return instance
}

func (instance *faultyInstance) reconnect(t *testing.T) {
	t.Helper()
	instance.disconnected.Store(false)
	instance.log.WaitForRecovery(t)
}

// newDefaultClient has go-redis's default options.
func newDefaultClient(t *testing.T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// startLink starts a fault-injecting proxy between the fixture's server and a new client.
func startLink(t *testing.T, fixture *rltest.Fixture) (*redistest.Link, *redis.Client) {
	link := redistest.StartLink(t, fixture.Client.(*redis.Client).Options().Addr)
	return link, newDefaultClient(t, link.Addr)
}

// countAdmittedBy sends n requests for outageUserKey, and expects source to decide all of them.
func countAdmittedBy(t *testing.T, n int, l *ratelimit.Limiter, p ratelimit.Policy, source ratelimit.Source) (admitted int) {
	t.Helper()
	for range n {
		d, err := l.Allow(t.Context(), p, outageUserKey)
		if d.Source != source || err != nil && d.Reason != ratelimit.Unavailable {
			t.Fatalf("got %+v, %v; expected a decision from %v", d, err, source)
		}
		if d.Allowed {
			admitted++
		}
	}
	return admitted
}

func getUsed(t *testing.T, l *ratelimit.Limiter, p ratelimit.Policy, key keyfuncs.Key) int {
	t.Helper()
	status, err := l.Inspect(t.Context(), ratelimit.Claim{Policy: p, Key: key})
	if err != nil {
		t.Fatal(err)
	}
	return status.Used
}

func serveWithPolicies(l *ratelimit.Limiter, policies ...ratelimit.Policy) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	l.Enforce(policies...)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).
		ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	return response
}

func expectCount(t *testing.T, description string, actual, expected int) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s: got %d, expected %d", description, actual, expected)
	}
}
