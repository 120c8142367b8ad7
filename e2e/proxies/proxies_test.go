// Package proxies_test runs the files in deploy/ against the real nginx, Traefik and Caddy.
package proxies_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/ratelimit/ratelimit/e2e/internal/proxies"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// A fleet is two proxies, each with a gateway of its own, on one Redis and one service.
type fleet struct {
	program      proxies.Program
	redis        *redistest.Server
	proxyAddrs   []string
	requestCount int
	servedCount  atomic.Int64
	clientCount  int
}

func startFleet(t *testing.T, binary proxies.Binary, program proxies.Program, policyFile string) *fleet {
	f := &fleet{program: program, redis: redistest.Start(t)}
	service := httptest.NewServer(http.HandlerFunc(f.serve))
	t.Cleanup(service.Close)
	for range 2 {
		gateway := binary.Serve(t, policyFile, "--redis", "redis://"+f.redis.Addr, "--timeout", "5s", "--headers", "both", "--cors-origin", appOrigin)
		f.proxyAddrs = append(f.proxyAddrs, proxies.Start(t, program, gateway.Addr, service.Listener.Addr().String()).Addr)
	}
	return f
}

// serve responds with the headers and body size of the request.
func (f *fleet) serve(w http.ResponseWriter, r *http.Request) {
	f.servedCount.Add(1)
	if r.URL.Path == "/api/socket" {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			defer func() { _ = conn.CloseNow() }()
			kind, message, _ := conn.Read(r.Context())
			_ = conn.Write(r.Context(), kind, message)
		}
		return
	}
	size, _ := io.Copy(io.Discard, r.Body)
	if r.URL.Path == "/forbidden" {
		w.WriteHeader(http.StatusForbidden)
	}
	_ = json.NewEncoder(w).Encode(echo{r.Header, size})
}

type echo struct {
	Header http.Header
	Size   int64
}

type reply struct {
	status int
	header http.Header
	body   string
}

func (r reply) expectEcho(t *testing.T) (e echo) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.body), &e); err != nil || r.status != http.StatusOK {
		t.Fatalf("got %d %q, expected the service's response", r.status, r.body)
	}
	return e
}

// allocateClientIP returns an unused loopback IP address.
func (f *fleet) allocateClientIP() string {
	f.clientCount++
	return fmt.Sprintf("127.0.1.%d", f.clientCount)
}

// send writes a request without normalizing it, alternating between the proxies.
func (f *fleet) send(t *testing.T, from, line, body string, headers ...string) reply {
	t.Helper()
	f.requestCount++
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).Dial("tcp", f.proxyAddrs[f.requestCount%2])
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	headers = append([]string{line + " HTTP/1.1", "Host: shop.test", "Content-Length: " + strconv.Itoa(len(body))}, headers...)
	fmt.Fprint(conn, strings.Join(headers, "\r\n"), "\r\n\r\n", body)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, string(text)}
}

func (r reply) expectRefusal(t *testing.T, status int) {
	t.Helper()
	var problem struct{ Status, RetryAfter int }
	if err := json.Unmarshal([]byte(r.body), &problem); err != nil || r.status != status || problem.Status != status {
		t.Fatalf("got %d %q, expected %d and its problem", r.status, r.body, status)
	}
	r.expectHeader(t, "Content-Type", "application/problem+json")
	r.expectHeader(t, "Cache-Control", "no-store")
	r.expectHeader(t, "X-Refusal-Status", "")
	if status != http.StatusBadRequest {
		r.expectHeader(t, "Retry-After", strconv.Itoa(max(problem.RetryAfter, 1)))
	}
}

func (r reply) expectHeader(t *testing.T, name, expected string) {
	t.Helper()
	if got := r.header.Values(name); strings.Join(got, "|") != expected || expected == "" && got != nil {
		t.Errorf("%s is %q, expected %q", name, got, expected)
	}
}

func forgeHeaders(n int) []string {
	address := fmt.Sprintf("203.0.113.%d", n)
	return []string{
		"X-Forwarded-For: " + address, "X-Forwarded-For: 127.0.0.1", "X_Forwarded_For: " + address,
		"X-Real-IP: " + address, "Forwarded: for=" + address, "X-Forwarded-Host: other.test",
		"X-Forwarded-Method: GET", "X-Forwarded-Uri: /free", "X-Original-Method: GET", "X-Original-URI: /free",
		"X-Original-URL: /free", "X-Refusal-Status: 200", "X-RateLimit-Limit: 999", "X-RateLimit-Warning: forged",
	}
}

func TestDeployedConfigurations(t *testing.T) {
	binary := proxies.Build(t)
	deployed, err := os.ReadFile(proxies.GetDeployPath(t, "policies.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	policyFile := filepath.Join(t.TempDir(), "policies.yaml")
	const extraPolicies = `
  - {name: plans, match: [/plans], key: "user-header:X-User", limit: 2/1h, tiers: {pro: 100/1h}, tier: "header:X-Tier"}
  - {name: host, match: [shop.test/cart], limit: 1/1h}
  - {name: rpc, match: [/shop.Cart/], limit: 1/1h}
  - {name: rpc-shed, match: [/shop.Search/], key: global, limit: 0/1h, shed: true}
  - {name: tokens, match: [/chat], limit: 1/1h, header_suffix: Tokens}
`
	if err := os.WriteFile(policyFile, append(deployed, extraPolicies...), 0o600); err != nil {
		t.Fatal(err)
	}

	for _, program := range proxies.All {
		t.Run(string(program), func(t *testing.T) {
			f := startFleet(t, binary, program, policyFile)
			t.Run("the sixth login", f.testSixthLogin)
			t.Run("path variants", f.testPathVariants)
			t.Run("user, tier and host", f.testIdentityHeaders)
			t.Run("admitted", f.testAdmitted)
			t.Run("gRPC", f.testGRPCRefusal)
			t.Run("CORS", f.testCORS)
			t.Run("header suffix", f.testHeaderSuffix)
			t.Run("WebSocket", f.testWebSocket)
			t.Run("Redis stopped", f.testOutage)
			t.Run("behind a load balancer", func(t *testing.T) { testBehindLoadBalancer(t, binary, program, policyFile) })
		})
	}
}

func (f *fleet) testSixthLogin(t *testing.T) {
	for name, headers := range map[string]func(int) []string{
		"plain":  func(int) []string { return nil },
		"forged": forgeHeaders,
		"hop by hop": func(n int) []string {
			return append(forgeHeaders(n), "Connection: X-Forwarded-For, X-Forwarded-Uri, X-Forwarded-Method, X-Forwarded-Host, X-Original-URI")
		},
	} {
		t.Run(name, func(t *testing.T) {
			client, before := f.allocateClientIP(), f.servedCount.Load()
			for n := range 5 {
				f.send(t, client, "POST /login", "password=wrong", headers(n)...).expectEcho(t)
			}
			sixth := f.send(t, client, "POST /login", "password=wrong", headers(6)...)
			sixth.expectRefusal(t, http.StatusTooManyRequests)
			sixth.expectHeader(t, "X-RateLimit-Limit", "5")
			sixth.expectHeader(t, "X-RateLimit-Remaining", "0")
			sixth.expectHeader(t, "RateLimit-Policy", `"login";q=5;w=300`)
			if len(sixth.header.Values("X-RateLimit-Reset")) != 1 || len(sixth.header.Values("RateLimit")) != 1 {
				t.Errorf("the reset headers are missing or repeated: %v", sixth.header)
			}
			if servedCount := f.servedCount.Load() - before; servedCount != 5 {
				t.Errorf("%d logins reached the service, expected 5", servedCount)
			}
			f.send(t, client, "GET /login", "").expectEcho(t)
		})
	}
}

func (f *fleet) testPathVariants(t *testing.T) {
	client := f.allocateClientIP()
	for range 5 {
		f.send(t, client, "POST /login", "").expectEcho(t)
	}
	before := f.servedCount.Load()
	for _, target := range []string{
		"/login?next=/", "//login", "/login/", "/./login", "/x/../login", "/%6cogin", "/LOGIN", "/login;a=1",
		"/x/..%2flogin", "/x/%2e%2e/login", `/x\..\login`, "http://shop.test/login", "/nginx/../login",
	} {
		if got := f.send(t, client, "POST "+target, ""); got.status != http.StatusTooManyRequests && got.status != http.StatusBadRequest {
			t.Errorf("POST %s: got %d, expected a refusal", target, got.status)
		}
	}
	if servedCount := f.servedCount.Load() - before; servedCount != 0 {
		t.Errorf("%d logins reached the service", servedCount)
	}
	f.send(t, client, "GET /api/", "", "X-API-Key: one", "X-API-Key: two").expectRefusal(t, http.StatusBadRequest)
}

func (f *fleet) testIdentityHeaders(t *testing.T) {
	client := f.allocateClientIP()
	for n := range 2 {
		received := f.send(t, client, "GET /plans", "", "X-Tier: pro", fmt.Sprint("X-User: ", n)).expectEcho(t).Header
		if received.Get("X-Tier")+received.Get("X-User") != "" {
			t.Errorf("the service was sent the client's identity headers: %v", received)
		}
	}
	f.send(t, client, "GET /plans", "", "X-Tier: pro", "X-User: 3").expectRefusal(t, http.StatusTooManyRequests)

	f.send(t, client, "GET /cart", "").expectEcho(t)
	f.send(t, client, "GET /cart", "", forgeHeaders(1)...).expectRefusal(t, http.StatusTooManyRequests)
}

func (f *fleet) testAdmitted(t *testing.T) {
	client, upload := f.allocateClientIP(), strings.Repeat("x", 500_000)
	got := f.send(t, client, "POST /login", upload, forgeHeaders(1)...)
	received := got.expectEcho(t)
	if received.Size != int64(len(upload)) || received.Header.Get("X-Forwarded-For") != client {
		t.Errorf("the service got %d bytes from %q", received.Size, received.Header.Get("X-Forwarded-For"))
	}
	if f.program == proxies.Traefik { // which sends the headers to the service instead
		got.header = received.Header
	}
	got.expectHeader(t, "X-RateLimit-Limit", "5")
	got.expectHeader(t, "X-RateLimit-Remaining", "4")
	got.expectHeader(t, "RateLimit-Policy", `"login";q=5;w=300`)
	got.expectHeader(t, "X-RateLimit-Warning", "")
	got.expectHeader(t, "Cache-Control", "")

	f.send(t, client, "GET /free", "", forgeHeaders(1)...).expectHeader(t, "X-RateLimit-Limit", "")
	if own := f.send(t, client, "GET /forbidden", ""); own.status != http.StatusForbidden || !strings.Contains(own.body, "Size") {
		t.Errorf("the service's own 403 came as %d %q", own.status, own.body)
	}
}

func (f *fleet) testWebSocket(t *testing.T) {
	//nolint:bodyclose // the connection owns it
	conn, _, err := websocket.Dial(t.Context(), "ws://"+f.proxyAddrs[0]+"/api/socket", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.CloseNow() }()
	if err := conn.Write(t.Context(), websocket.MessageText, []byte("hello")); err != nil {
		t.Fatal(err)
	}
	if _, message, err := conn.Read(t.Context()); string(message) != "hello" {
		t.Errorf("got %q, %v", message, err)
	}
}

func (f *fleet) testOutage(t *testing.T) {
	f.redis.Kill()
	client := f.allocateClientIP()
	f.send(t, client, "POST /login", "").expectRefusal(t, http.StatusServiceUnavailable)
	f.send(t, client, "GET /api/items", "").expectEcho(t)
}

// A load balancer appends the client IP to X-Forwarded-For, and forwards all other headers unchanged.
func testBehindLoadBalancer(t *testing.T, binary proxies.Binary, program proxies.Program, policyFile string) {
	f := new(fleet)
	service := httptest.NewServer(http.HandlerFunc(f.serve))
	defer service.Close()
	proxyAddr := proxies.StartBehindLoadBalancer(t, program, binary.Serve(t, policyFile).Addr, service.Listener.Addr().String()).Addr
	f.proxyAddrs = []string{proxyAddr, proxyAddr}

	for line, limit := range map[string]int{"POST /login": 5, "GET /cart": 1} {
		t.Run(line, func(t *testing.T) {
			send := func(n int, client string) reply {
				others := forgeHeaders(n)[2:] // all except X-Forwarded-For
				return f.send(t, proxies.LoadBalancerIP, line, "", append(others, fmt.Sprintf("X-Forwarded-For: 203.0.113.%d, %s", n, client))...)
			}
			for n := range limit {
				send(n, "192.0.2.1").expectEcho(t)
			}
			send(limit, "192.0.2.1").expectRefusal(t, http.StatusTooManyRequests)
			send(limit, "192.0.2.2").expectEcho(t)
		})
	}
}

// The gateway as the only proxy, with a real WebSocket client.
func TestReverseProxy(t *testing.T) {
	f := &fleet{redis: redistest.Start(t)}
	service := httptest.NewServer(http.HandlerFunc(f.serve))
	defer service.Close()
	binary := proxies.Build(t)
	for range 2 {
		gateway := binary.Serve(t, proxies.GetDeployPath(t, "policies.yaml"),
			"--redis", "redis://"+f.redis.Addr, "--timeout", "5s", "--headers", "both", "--upstream", service.URL)
		f.proxyAddrs = append(f.proxyAddrs, gateway.Addr)
	}
	t.Run("the sixth login", f.testSixthLogin)
	t.Run("path variants", f.testPathVariants)
	t.Run("admitted", f.testAdmitted)
	t.Run("WebSocket", f.testWebSocket)
	t.Run("Redis stopped", f.testOutage)
}

func TestRegions_ShareLoginLimit(t *testing.T) {
	f, binary := new(fleet), proxies.Build(t)
	service := httptest.NewServer(http.HandlerFunc(f.serve))
	defer service.Close()
	redisServers := []*redistest.Server{redistest.Start(t), redistest.Start(t)}
	var gatewayAddrs []string
	for i, server := range redisServers {
		gatewayAddrs = append(gatewayAddrs, binary.Serve(t, proxies.GetDeployPath(t, "policies.yaml"), "--upstream", service.URL,
			"--timeout", "5s", "--redis", "redis://"+server.Addr, "--region", "other=redis://"+redisServers[1-i].Addr).Addr)
	}
	client := f.allocateClientIP()
	f.proxyAddrs = []string{gatewayAddrs[0], gatewayAddrs[0]}
	for range 5 {
		f.send(t, client, "POST /login", "").expectEcho(t)
	}

	// Without the other region's usage, five logins would pass here. The pauses let it arrive.
	f.proxyAddrs = []string{gatewayAddrs[1], gatewayAddrs[1]}
	for pause := 250 * time.Millisecond; pause <= 16*time.Second; pause *= 4 {
		if time.Sleep(pause); f.send(t, client, "POST /login", "").status == http.StatusTooManyRequests {
			return
		}
	}
	t.Error("the second region admitted four more logins")
}
