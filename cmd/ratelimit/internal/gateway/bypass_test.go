package gateway_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/gateway"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

const (
	clientIPHeader = "X-Forwarded-For: "
	fromClient     = clientIPHeader + "203.0.113.7"
	loginPolicy    = `policies: [{name: login, key: "json:email", limit: sliding-log 5/5m, on_failure: closed, refund_if: 2xx}]`
)

// A sender sends an original request, given by its method, target and headers, through the gateway.
type sender func(line string, headers ...string) reply

// forEachMode runs test against a reverse proxy and against forward-auth.
func forEachMode(t *testing.T, file string, test func(*testing.T, *fixture, sender)) {
	t.Run("reverse proxy", func(t *testing.T) {
		g := startGateway(t, file, withUpstream(t, respondOK))
		test(t, g, g.roundTrip)
	})
	t.Run("forward-auth", func(t *testing.T) {
		g := startGateway(t, file)
		test(t, g, func(line string, headers ...string) reply {
			t.Helper()
			method, target, _ := strings.Cut(line, " ")
			return g.roundTrip("GET /caddy", append(forwardAuthHeaders(method, target)[:3], headers...)...)
		})
	})
}

func (g *fixture) post(body string, headers ...string) reply {
	g.t.Helper()
	client := dial(g.t, g.addr).send("POST /login", append(headers, "Content-Length: "+strconv.Itoa(len(body)))...)
	defer client.Close()
	go func() { _, _ = io.WriteString(client, body) }() // fails if the gateway responds first
	return client.readResponse()
}

func startGatewayOnRedis(t *testing.T, server *redistest.Server, file string, modifiers ...func(*gateway.Options)) *fixture {
	t.Helper()
	client := server.Client()
	t.Cleanup(func() { client.Close() })
	g, err := tryStartGatewayWith(t, func(o *ratelimit.Options) *ratelimit.Limiter { return ratelimit.New(client, o) }, file, modifiers...)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func respondUnauthorized(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusUnauthorized)
}

func compress(text string) string {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = io.WriteString(writer, text)
	writer.Close()
	return compressed.String()
}

func TestIdentity_CounterSharing(t *testing.T) {
	const perIP = "policies: [{name: p, limit: 1/1h}]"
	for name, test := range map[string]struct {
		file                   string
		first, same, different string // the headers of three requests, separated by "\n"
	}{
		"NAT64":               {trustLoopback + perIP, fromClient, clientIPHeader + "64:ff9b::203.0.113.7", clientIPHeader + "64:ff9b::198.51.100.9"},
		"unspecified address": {trustLoopback + perIP, clientIPHeader + "127.0.0.1", clientIPHeader + "0.0.0.0", fromClient},
		"Forwarded": {trustLoopback + "client_ip_header: Forwarded\n" + perIP,
			"Forwarded: for=203.0.113.7", `Forwarded: for=192.0.2.9, for="203.0.113.7:80";proto=https`, `Forwarded: for="[2001:db8::1]"`},
		"all peers trusted": {"trusted_proxies: [0.0.0.0/0]\n" + perIP,
			fromClient, clientIPHeader + "192.0.2.9, 203.0.113.7", clientIPHeader + "203.0.113.7, 203.0.113.8"},
		"proxy count": {"proxy_count: 2\n" + perIP,
			fromClient + ", 192.0.2.1", clientIPHeader + "192.0.2.9, 203.0.113.7, 192.0.2.2", clientIPHeader + "203.0.113.8, 192.0.2.1"},
		"authorization scheme": {trustLoopback + `policies: [{name: p, key: "header:Authorization", limit: 1/1h}]`,
			fromClient + "\nAuthorization: ApiKey k", fromClient + "\nAuthorization: apikey k", fromClient + "\nAuthorization: ApiKey K"},
	} {
		t.Run(name, func(t *testing.T) {
			forEachMode(t, test.file, func(_ *testing.T, _ *fixture, send sender) {
				send("GET /", strings.Split(test.first, "\n")...).expect(200)
				send("GET /", strings.Split(test.same, "\n")...).expect(429)
				send("GET /", strings.Split(test.different, "\n")...).expect(200)
			})
		})
	}
}

func TestRoutes_MethodOverridesAndWildcards(t *testing.T) {
	forEachMode(t, trustLoopback+`policies:
  - {name: delete, match: ["DELETE /users/<int:id>"], limit: 1/1h}
  - {name: route, match: [/items], key: [ip, route], limit: 1/1h}`, func(_ *testing.T, _ *fixture, send sender) {
		send("DELETE /users/1", fromClient).expect(200)
		send("POST /users/2", fromClient).expect(200)
		send("POST /users/2", fromClient, "X-HTTP-Method: DELETE").expect(429)
		send("POST /users/2?_method=DELETE", fromClient).expect(429)

		send("POST /items", fromClient).expect(200)
		send("POST /items?_method=PUT", fromClient).expect(429)
		send("PURGE /items", fromClient).expect(200)
		send("LINK /items", fromClient).expect(429)
		send("QUERY /items", fromClient).expect(200)
	})
}

func TestRules_MatchClientIP(t *testing.T) {
	forEachMode(t, trustLoopback+policies, func(t *testing.T, g *fixture, send sender) {
		partner := keyfuncs.IPKey(netip.MustParseAddr("203.0.113.7"))
		if err := errors.Join(
			g.limiter.SetOverride(t.Context(), ratelimit.Override{Policy: "plans", Key: partner, Limit: algorithms.Unlimited()}),
			g.limiter.Ban(t.Context(), ratelimit.Ban{Key: keyfuncs.PrefixKey(netip.MustParsePrefix("198.51.100.0/24"))}),
		); err != nil {
			t.Fatal(err)
		}
		send("GET /plans", clientIPHeader+"192.0.2.9", "X-User: 42").expect(200)
		send("GET /plans", clientIPHeader+"192.0.2.9", "X-User: 42").expect(429)
		send("GET /plans", fromClient, "X-User: 42").expect(200)
		send("GET /plans", clientIPHeader+"198.51.100.200", "X-User: 43").expect(429)
	})
}

func TestHeaders_WarningAndSuffix(t *testing.T) {
	forEachMode(t, trustLoopback+`policies:
  - {name: burst, limit: 10/1h}
  - {name: quota, limit: 100/30d, warn_at: 80%, cost: "header:X-Cost", header_suffix: Tokens}`, func(t *testing.T, _ *fixture, send sender) {
		response := send("GET /", fromClient, "X-Cost: 81").expect(200, "X-RateLimit-Remaining-Tokens", "19", "X-RateLimit-Remaining", "9")
		if warning := response.header.Get("X-RateLimit-Warning"); !strings.Contains(warning, "19 of 100") {
			t.Errorf("the warning is %q", warning)
		}
		send("GET /", fromClient, "X-Cost: 20").expect(429, "X-RateLimit-Limit-Tokens", "100")
	})
}

type logBuffer struct {
	mutex sync.Mutex
	text  strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.text.String()
}

func TestUntrustedProxy_IsLoggedOnce(t *testing.T) {
	var log logBuffer
	g := startGateway(t, trustLoopback+"policies: [{name: p, limit: 1000/1h}]", withUpstream(t, respondOK), func(o *gateway.Options) {
		o.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelError}))
	})
	client := dial(t, g.addr)
	for i := range 200 {
		client.send("GET /", fmt.Sprintf("%s203.0.113.%d, 198.51.100.1", clientIPHeader, i)).readResponse().expect(200)
	}
	if text := log.String(); strings.Count(text, "\n") != 1 || !strings.Contains(text, "198.51.100.1") || !strings.Contains(text, "trusted_proxies") {
		t.Errorf("the log is %q", text)
	}
}

func TestBodyKeys_EncodingsAndNestedFields(t *testing.T) {
	g := startGateway(t, strings.Replace(loginPolicy, "5/5m", "1/5m", 1), withUpstream(t, respondUnauthorized))
	g.post("{\"email\":\"ren\u00e9@example.com\"}").expect(401)
	g.post("{\"email\":\"RENE\u0301@example.com\"}").expect(429)
	g.post(compress("{\"email\":\"ren\u00e9@example.com\"}"), "Content-Encoding: gzip").expect(429)
	g.post(compress(`{"email":"new"}`), "Content-Encoding: gzip").expect(401)
	g.post(compress(`{"email":"other"`+strings.Repeat(" ", 8<<20)+"}"), "Content-Encoding: gzip").expect(413)
	g.post(`{"email":"other"}`, "Content-Encoding: unknown").expect(415)

	for _, key := range []string{"json:session[email]", "json:/session/email"} {
		g := startGateway(t, fmt.Sprintf("policies: [{name: login, key: %q, limit: 1/1h}]", key), withUpstream(t, respondUnauthorized))
		g.post(`{"session":{"email":"a"}}`).expect(401)
		g.post(`{"session":{"email":"a"}}`).expect(429)
		g.post(`{"session":{"email":"b"}}`).expect(401)
	}
}

func TestRefunds_GRPCWebErrorsUnder200AreCharged(t *testing.T) {
	service, received := withRecordingUpstream(t)
	g := startGateway(t, "policies: [{name: login, limit: 5/5m, refund_if: 2xx}]", service)
	for range 5 {
		g.post("", "Content-Type: application/grpc-web").expect(200, "Grpc-Status", "")
	}
	g.post("", "Content-Type: application/grpc-web").expect(200, "Grpc-Status", "8")
	if len(received) != 5 {
		t.Errorf("%d logins reached the service, expected 5", len(received))
	}
}

func TestBodies_BannedIPCannotBlockOtherLogins(t *testing.T) {
	g := startGatewayOnRedis(t, redistest.Start(t), trustLoopback+loginPolicy, withUpstream(t, respondOK))
	if err := g.limiter.Ban(t.Context(), ratelimit.Ban{Key: keyfuncs.IPKey(netip.MustParseAddr("203.0.113.7"))}); err != nil {
		t.Fatal(err)
	}
	// Each upload lacks its last byte, so only a refusal that does not read the body can arrive.
	const connectionCount, bodyBytes = 64, 1 << 20
	incompleteBody := bytes.Repeat([]byte(" "), bodyBytes-1)
	var requests sync.WaitGroup
	for i := range connectionCount {
		banned := dial(t, g.addr).send("POST /login", fromClient, "Content-Length: "+strconv.Itoa(bodyBytes))
		requests.Go(func() { _, _ = banned.Write(incompleteBody) })
		requests.Go(func() {
			defer banned.Close()
			banned.readResponse().expect(429)
		})
		requests.Go(func() {
			g.post(fmt.Sprintf(`{"email":"user%d"}`, i), fmt.Sprint(clientIPHeader, "192.0.2.", i+1)).expect(200)
		})
	}
	requests.Wait()
}

func TestRules_BanSurvivesRedisFlush(t *testing.T) {
	server := redistest.Start(t)
	g := startGatewayOnRedis(t, server, trustLoopback+policies)
	if err := g.limiter.Ban(t.Context(), ratelimit.Ban{Key: keyfuncs.IPKey(netip.MustParseAddr("203.0.113.7"))}); err != nil {
		t.Fatal(err)
	}
	g = startGatewayOnRedis(t, server, trustLoopback+policies)
	waitUntil(t, "another instance has loaded the ban", func() bool {
		bans, _, err := g.limiter.Bans(t.Context(), ratelimit.Page{})
		return err == nil && len(bans) == 1
	})
	g.roundTrip("GET /envoy/api/", fromClient).expect(429)
	client := server.Client()
	defer client.Close()
	if err := client.FlushAll(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
	waitUntil(t, "the ban is written back", func() bool {
		g.roundTrip("GET /envoy/api/", fromClient).expect(429)
		return client.HExists(t.Context(), "rl:{#}roster", "ip:203.0.113.7\t\tb").Val()
	})
	startGatewayOnRedis(t, server, trustLoopback+policies).roundTrip("GET /envoy/api/", fromClient).expect(429)
}
