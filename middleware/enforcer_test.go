package middleware_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func recordResponse(handler http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, r)
	return w
}

func TestEnforceSelected_AppliesTheSelection(t *testing.T) {
	limiter := rltest.NewLimiter(t, nil, nil)
	clientIP := netip.MustParseAddr("203.0.113.9")
	var selection ratelimit.Selection
	var selectionErr error
	var decisions []ratelimit.PolicyDecision
	inner := limiter.Enforce(rltest.NewMinutePolicy("inner", 50, nil))(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		decisions = ratelimit.DecisionsFromContext(r.Context())
	}))
	all := []ratelimit.Policy{rltest.NewMinutePolicy("a", 1, nil), rltest.NewMinutePolicy("b", 5, nil)}
	handler := limiter.EnforceSelected(all, func(*http.Request) (ratelimit.Selection, error) { return selection, selectionErr })(inner)

	for _, test := range []struct {
		indexes  []int
		err      error
		status   int
		policies string
	}{
		{nil, nil, 200, "inner"},
		{[]int{1, 0}, nil, 200, "b a inner"},
		{[]int{0}, nil, 429, ""},
		{[]int{1}, nil, 200, "b inner"},
		{[]int{2}, nil, 500, ""},
		{[]int{1, 1}, nil, 500, ""},
		{nil, errors.New("failed"), 500, ""},
		{nil, &keyfuncs.StatusError{Status: 414}, 414, ""},
	} {
		selection, selectionErr, decisions = ratelimit.Selection{Indexes: test.indexes, ClientIP: clientIP}, test.err, nil
		status := recordResponse(handler, httptest.NewRequest(http.MethodGet, "/", nil)).Code
		var names []string
		for _, d := range decisions {
			if names = append(names, d.Policy); d.Key != keyfuncs.IPKey(clientIP) {
				t.Errorf("%v: policy %s counted %v, expected the selected IP", test.indexes, d.Policy, d.Key)
			}
		}
		if actual := strings.Join(names, " "); status != test.status || actual != test.policies {
			t.Errorf("%+v: status %d, policies %q", test, status, actual)
		}
	}
}

func TestEnforcer_FinishRefundsAndReleasesOnce(t *testing.T) {
	limiter := rltest.NewLimiter(t, nil, nil)
	failures := rltest.NewMinutePolicy("failures", 10, nil)
	failures.RefundIf = func(status int) bool { return status < 400 }
	enforcer, err := limiter.NewEnforcer(failures, ratelimit.Policy{Name: "slots", Limit: algorithms.InFlight(1)})
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		name         string
		statuses     []int
		isDisconnect bool
		expectedUsed int
	}{
		{"success", []int{200, 0}, false, 0},
		{"failure", []int{401, 200}, false, 1},
		{"panic", []int{0}, false, 2},
		{"disconnect", []int{200}, true, 3},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		r := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
		_, finish, allowed := enforcer.Admit(httptest.NewRecorder(), r)
		w := httptest.NewRecorder()
		if _, _, secondAllowed := enforcer.Admit(w, r); !allowed || secondAllowed || w.Code != http.StatusTooManyRequests {
			t.Fatalf("%s: allowed = %v, then %v with status %d; expected one concurrency slot", test.name, allowed, secondAllowed, w.Code)
		}
		if test.isDisconnect {
			cancel()
		}
		for _, status := range test.statuses {
			finish(status)
		}
		cancel()
		if status, err := limiter.Inspect(t.Context(), ratelimit.Claim{Policy: failures, Key: rltest.PeerKey}); err != nil || status.Used != test.expectedUsed {
			t.Errorf("%s: used %d, %v; expected %d", test.name, status.Used, err, test.expectedUsed)
		}
	}
	_, err = limiter.NewEnforcer(ratelimit.Policy{Name: "p"})
	rltest.ExpectErrorContaining(t, err, "Limit")
}

func TestRefusal_RPCProtocols(t *testing.T) {
	limiter := rltest.OpenMemory(t).NewLimiter(nil)
	handler := limiter.Enforce(rltest.NewMinutePolicy("p", 1, nil))(rltest.RespondWith(http.StatusOK))
	send := func(name, value string) *httptest.ResponseRecorder {
		r := httptest.NewRequest(http.MethodPost, "/", nil)
		r.Header.Set(name, value)
		return recordResponse(handler, r)
	}
	rltest.ExpectResponse(t, send("Content-Type", "application/grpc"), 200, "Grpc-Status", "")
	for _, contentType := range []string{"application/grpc", "application/grpc+proto", "Application/GRPC-Web-Text"} {
		rltest.ExpectResponse(t, send("Content-Type", contentType), 200,
			"Content-Type", contentType, "Grpc-Status", "8", "Grpc-Retry-Pushback-Ms", "60000", "Retry-After", "60")
	}
	w := send("Connect-Protocol-Version", "1")
	rltest.ExpectResponse(t, w, 429, "Content-Type", "application/json")
	// CgQIPBAA is RetryInfo{retry_delay: {seconds: 60, nanos: 0}}.
	const expected = `{"code":"resource_exhausted","message":"The rate limit is used up.","details":[{"type":"google.rpc.RetryInfo","value":"CgQIPBAA"}]}`
	if actual := strings.TrimSpace(w.Body.String()); actual != expected {
		t.Errorf("Connect body = %s, expected %s", actual, expected)
	}
}

type readCounter struct {
	io.Reader
	readCount int
}

func (r *readCounter) Read(p []byte) (int, error) {
	r.readCount++
	return r.Reader.Read(p)
}

func TestEnforce_RefusesBeforeReadingTheBody(t *testing.T) {
	rltest.ForEachBackend(t, rltest.DefaultBackends, func(t *testing.T, fixture *rltest.Fixture) {
		limiter := fixture.NewLimiter(nil)
		account := rltest.NewMinutePolicy("account", 100, keyfuncs.JSONField("email"))
		perIP := ratelimit.Policy{Name: "ip", Limit: algorithms.FixedWindow(2, time.Hour)}
		handler := limiter.Enforce(account, perIP)(rltest.EchoBody)
		expectLogin := func(step string, status int, isRead bool) {
			t.Helper()
			const text = `{"email":"bob@example.com"}`
			body := &readCounter{Reader: strings.NewReader(text)}
			r := httptest.NewRequest(http.MethodPost, "/", body)
			r.Header.Set("Content-Type", "application/json")
			w := recordResponse(handler, r)
			if w.Code != status || (body.readCount > 0) != isRead || status == 200 && w.Body.String() != text {
				t.Errorf("%s: status %d after %d reads, body %q; expected %d", step, w.Code, body.readCount, w.Body, status)
			}
		}

		if err := limiter.Ban(t.Context(), ratelimit.Ban{Policy: "account", Key: rltest.PeerKey}); err != nil {
			t.Fatal(err)
		}
		expectLogin("banned IP", 429, false)
		if err := limiter.Unban(t.Context(), "account", rltest.PeerKey); err != nil {
			t.Fatal(err)
		}
		expectLogin("first", 200, true)
		expectLogin("second", 200, true)
		expectLogin("exhausted IP limit", 429, false)
		if status, err := limiter.Inspect(t.Context(), ratelimit.Claim{Policy: account, Key: keyfuncs.FieldKey("bob@example.com")}); err != nil || status.Used != 2 {
			t.Errorf("account: used %d, %v; expected 2", status.Used, err)
		}
	})
}
