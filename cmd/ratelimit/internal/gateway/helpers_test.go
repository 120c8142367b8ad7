package gateway_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/gateway"
)

const (
	testTimeout = 20 * time.Second

	trustLoopback = "trusted_proxies: [127.0.0.1]\n"
	trustOthers   = "trusted_proxies: [192.0.2.1]\n"
	policies      = `policies:
  - {name: login, match: ["POST /login"], limit: 1/1h}
  - {name: api, match: [/api/], key: "header:X-API-Key", limit: 10/1h}
  - {name: plans, match: [/plans], key: "user-header:X-User", limit: 1/1h, tiers: {pro: 100/1h}, tier: "header:X-Tier"}
  - {name: shed, match: [/shed], key: global, limit: 1/1h, shed: true}
`
)

type fixture struct {
	*gateway.Gateway
	limiter           *ratelimit.Limiter
	t                 *testing.T
	file, addr, admin string
	stop              func() // blocks until Run returns
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func tryStartGateway(t *testing.T, file string, modifiers ...func(*gateway.Options)) (*fixture, error) {
	return tryStartGatewayWith(t, ratelimit.NewInMemory, file, modifiers...)
}

func tryStartGatewayWith(t *testing.T, newLimiter func(*ratelimit.Options) *ratelimit.Limiter, file string, modifiers ...func(*gateway.Options)) (*fixture, error) {
	o := gateway.Options{
		Config: filepath.Join(t.TempDir(), "policies.yaml"), Listen: "127.0.0.1:0", Admin: "127.0.0.1:0",
		UpstreamTimeout: testTimeout, StallTimeout: testTimeout, Logger: slog.New(slog.DiscardHandler),
	}
	writeFile(t, o.Config, file)
	for _, modify := range modifiers {
		modify(&o)
	}
	limiter := newLimiter(&ratelimit.Options{Logger: o.Logger, Timeout: testTimeout})
	t.Cleanup(func() { limiter.Close() })
	g, err := gateway.New(limiter, o)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var run sync.WaitGroup
	run.Go(func() {
		if err := g.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	addr, admin := g.Addrs()
	r := &fixture{g, limiter, t, o.Config, addr.String(), admin.String(), func() { cancel(); run.Wait() }}
	t.Cleanup(r.stop)
	return r, nil
}

func startGateway(t *testing.T, file string, modifiers ...func(*gateway.Options)) *fixture {
	t.Helper()
	g, err := tryStartGateway(t, file, modifiers...)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func withUpstream(t *testing.T, service http.HandlerFunc) func(*gateway.Options) {
	server := httptest.NewServer(service)
	t.Cleanup(server.Close)
	return func(o *gateway.Options) { o.Upstream = server.URL }
}

// A rawConn is a client connection that sends requests without normalizing them.
type rawConn struct {
	net.Conn
	t  *testing.T
	in *bufio.Reader
}

func dial(t *testing.T, addr string) *rawConn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(testTimeout))
	return &rawConn{conn, t, bufio.NewReader(conn)}
}

func (w *rawConn) send(line string, headers ...string) *rawConn {
	fmt.Fprint(w, strings.Join(append([]string{line + " HTTP/1.1", "Host: localhost"}, headers...), "\r\n"), "\r\n\r\n")
	return w
}

type reply struct {
	t          *testing.T
	status     int
	header     http.Header
	body       io.Reader
	closesConn bool
}

func (w *rawConn) readResponse() reply {
	w.t.Helper()
	response, err := http.ReadResponse(w.in, nil) //nolint:bodyclose // the connection is closed instead
	if err != nil {
		w.t.Fatal(err)
	}
	return reply{w.t, response.StatusCode, response.Header, response.Body, response.Close}
}

func roundTrip(t *testing.T, addr, line string, headers ...string) reply {
	t.Helper()
	w := dial(t, addr)
	defer w.Close()
	r := w.send(line, headers...).readResponse()
	r.body = strings.NewReader(r.readBody())
	return r
}

func (g *fixture) roundTrip(line string, headers ...string) reply {
	g.t.Helper()
	return roundTrip(g.t, g.addr, line, headers...)
}

func (r reply) readBody() string {
	text, _ := io.ReadAll(r.body)
	return string(text)
}

// expect checks the status, and headers that are given as name, value pairs.
func (r reply) expect(status int, headers ...string) reply {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("got status %d, expected %d; headers %v", r.status, status, r.header)
	}
	expectHeaders(r.t, r.header, headers...)
	return r
}

func expectHeaders(t *testing.T, header http.Header, pairs ...string) {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := strings.Join(header.Values(pairs[i]), "|"); got != pairs[i+1] {
			t.Errorf("%s is %q, expected %q", pairs[i], got, pairs[i+1])
		}
	}
}

func expectRead(t *testing.T, from io.Reader, expected string) {
	t.Helper()
	got := make([]byte, len(expected))
	if _, err := io.ReadFull(from, got); err != nil || string(got) != expected {
		t.Fatalf("read %q, %v; expected %q", got, err, expected)
	}
}

func expectError(t *testing.T, err error, expected string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("got the error %v, expected one with %q", err, expected)
	}
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", description)
		}
	}
}

var webSocketHeaders = []string{"Connection: Upgrade", "Upgrade: websocket"}

// echoUpgraded switches protocols, and sends back description it reads.
func echoUpgraded(w http.ResponseWriter, r *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
	_, _ = io.Copy(conn, buffered.Reader)
}

func respondOK(http.ResponseWriter, *http.Request) {}
