package clients

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startInstance returns the URL of a new instance.
func startInstance(t *testing.T, redis *redistest.Server, h http.HandlerFunc, policies ...ratelimit.Policy) string {
	rl := ratelimit.New(redis.Client(), &ratelimit.Options{Timeout: 20 * time.Second})
	server := httptest.NewServer(rl.Enforce(policies...)(h))
	t.Cleanup(func() {
		server.Close()
		rl.Close()
	})
	return server.URL
}

func TestRetryAfter_FirstRetrySucceeds(t *testing.T) {
	t.Parallel()
	const window = 2500 * time.Millisecond
	redis := redistest.Start(t)
	var group sync.WaitGroup
	for _, p := range []ratelimit.Policy{
		{Name: "fixed", Limit: algorithms.FixedWindow(2, window)},
		{Name: "log", Limit: algorithms.SlidingLog(2, window)},
		{Name: "sliding", Limit: algorithms.SlidingWindow(2, window)},
		{Name: "token", Limit: algorithms.TokenBucket(2, window)},
		{Name: "leaky", Limit: algorithms.LeakyBucket(2, window).WithQueue(0)},
		{Name: "shed", Limit: algorithms.TokenBucket(2, window), Shed: true},
		{Name: "ban", Limit: algorithms.SlidingLog(2, time.Second), Ban: algorithms.Escalation{After: 1, Within: window, For: window}},
	} {
		url := startInstance(t, redis, func(http.ResponseWriter, *http.Request) {}, p)
		group.Go(func() {
			var statuses []int
			client := retryablehttp.NewClient()
			// The client's own backoff is too short, so only Retry-After can make the retry succeed.
			client.Logger, client.RetryMax, client.RetryWaitMin, client.RetryWaitMax = nil, 1, time.Millisecond, time.Millisecond
			client.ResponseLogHook = func(_ retryablehttp.Logger, r *http.Response) { statuses = append(statuses, r.StatusCode) }
			for range 20 {
				response, err := client.Get(url)
				if err != nil {
					t.Errorf("%s: %v, after %v", p.Name, err, statuses)
					return
				}
				response.Body.Close()
				if slices.Max(statuses) > http.StatusOK {
					return
				}
			}
			t.Errorf("%s: never refused", p.Name)
		})
	}
	group.Wait()
}

// lease is long enough that a stalled machine does not miss three renewals in a row.
const lease = 3 * time.Second

// A streamFixture is two instances that allow one concurrent stream, and refund statuses below 400.
type streamFixture struct {
	t           *testing.T
	urls        [2]string
	rl          *ratelimit.Limiter
	concurrency ratelimit.Policy
	rate        ratelimit.Policy
}

func newStreamFixture(t *testing.T, h http.HandlerFunc) streamFixture {
	redis := redistest.Start(t)
	s := streamFixture{
		t: t, rl: ratelimit.New(redis.Client(), &ratelimit.Options{Timeout: 20 * time.Second}),
		concurrency: ratelimit.Policy{Name: "concurrency", Key: keyfuncs.Global(), Limit: algorithms.InFlight(1).WithLease(lease)},
		rate: ratelimit.Policy{
			Name: "rate", Key: keyfuncs.Global(), Limit: algorithms.SlidingLog(10, time.Hour),
			RefundIf: func(status int) bool { return status < 400 },
		},
	}
	t.Cleanup(func() { s.rl.Close() })
	for i := range s.urls {
		s.urls[i] = startInstance(t, redis, h, s.concurrency, s.rate)
	}
	return s
}

func (s streamFixture) getUsed(p ratelimit.Policy) int {
	status, err := s.rl.Inspect(s.t.Context(), ratelimit.Claim{Policy: p, Key: keyfuncs.GlobalKey()})
	requireNoError(s.t, err)
	return status.Used
}

// expectSlotHeldPastLease calls exchange for two leases, and expects 429 from the other instance meanwhile.
func (s streamFixture) expectSlotHeldPastLease(exchange func()) {
	for startTime := time.Now(); time.Since(startTime) < 2*lease; time.Sleep(lease / 10) {
		exchange()
		response, err := http.Post(s.urls[1], "", nil)
		requireNoError(s.t, err)
		if response.Body.Close(); response.StatusCode != http.StatusTooManyRequests {
			s.t.Fatalf("after %v a second request got %d", time.Since(startTime), response.StatusCode)
		}
	}
}

func (s streamFixture) waitForFinalUsage(rateUsed int) {
	for startTime := time.Now(); s.getUsed(s.concurrency) > 0 || s.getUsed(s.rate) != rateUsed; time.Sleep(10 * time.Millisecond) {
		if time.Since(startTime) > 10*time.Second {
			s.t.Fatalf("used: %d concurrency slots and %d requests, expected 0 and %d", s.getUsed(s.concurrency), s.getUsed(s.rate), rateUsed)
		}
	}
}

func TestWebSocket_KeepsSlotAndCharge(t *testing.T) {
	t.Parallel()
	s := newStreamFixture(t, func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		defer conn.CloseNow() //nolint:errcheck // the client has closed it
		for {
			kind, message, err := conn.Read(r.Context())
			if err != nil || conn.Write(r.Context(), kind, message) != nil {
				return
			}
		}
	})
	conn, response, err := websocket.Dial(t.Context(), s.urls[0], nil) //nolint:bodyclose // Dial closes it
	if requireNoError(t, err); response.Header.Get("X-RateLimit-Limit") != "1" {
		t.Errorf("the handshake's headers: %v", response.Header)
	}
	s.expectSlotHeldPastLease(func() {
		requireNoError(t, conn.Write(t.Context(), websocket.MessageText, []byte("hello")))
		if _, echo, err := conn.Read(t.Context()); string(echo) != "hello" {
			t.Fatalf("the echo: %q, %v", echo, err)
		}
	})
	requireNoError(t, conn.Close(websocket.StatusNormalClosure, ""))
	s.waitForFinalUsage(1)
}

func TestEventStream_KeepsSlotAndIsRefunded(t *testing.T) {
	t.Parallel()
	next := make(chan int)
	s := newStreamFixture(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for r.Method == http.MethodGet && http.NewResponseController(w).Flush() == nil {
			select {
			case n := <-next:
				fmt.Fprintf(w, "data: %d\n\n", n)
			case <-r.Context().Done():
				return
			}
		}
	})
	response, err := http.Get(s.urls[0])
	requireNoError(t, err)
	defer response.Body.Close()
	lines, n := bufio.NewScanner(response.Body), 0
	s.expectSlotHeldPastLease(func() {
		n++
		next <- n
		if !lines.Scan() || lines.Text() != fmt.Sprint("data: ", n) || !lines.Scan() {
			t.Fatalf("event %d: %q, %v", n, lines.Text(), lines.Err())
		}
	})
	response.Body.Close()
	s.waitForFinalUsage(0)
}
