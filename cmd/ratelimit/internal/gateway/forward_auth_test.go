package gateway_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
)

func nginxHeaders(method, uri string) []string {
	return []string{"X-Original-Method: " + method, "X-Original-URI: " + uri, "X-Forwarded-Host: shop.test", "X-Forwarded-For: 203.0.113.7"}
}

func forwardAuthHeaders(method, uri string) []string {
	return []string{"X-Forwarded-Method: " + method, "X-Forwarded-Uri: " + uri, "X-Forwarded-Host: shop.test", "X-Forwarded-For: 203.0.113.7"}
}

func TestForwardAuth_PathSelectsProtocol(t *testing.T) {
	g := startGateway(t, trustLoopback+policies)
	g.roundTrip("GET /traefik", forwardAuthHeaders("POST", "/login")...).expect(200, "X-RateLimit-Remaining", "0")

	forgedNginx, forgedForwardAuth := nginxHeaders("GET", "/")[:2], forwardAuthHeaders("GET", "/")[:2]
	g.roundTrip("GET /traefik", append(forwardAuthHeaders("POST", "/login"), forgedNginx...)...).expect(429)
	g.roundTrip("GET /caddy?a=/nginx", append(forwardAuthHeaders("POST", "/login?a=/nginx"), forgedNginx...)...).expect(429)
	g.roundTrip("GET /nginx", append(nginxHeaders("POST", "/login"), forgedForwardAuth...)...).expect(403, "X-Refusal-Status", "429")
	for _, path := range []string{"/login", "//login", "/../nginx/../login"} {
		g.roundTrip("POST /envoy"+path, append(nginxHeaders("GET", "/"), forgedForwardAuth...)...).expect(429)
	}
	g.roundTrip("POST /envoy/login", "X-Forwarded-For: 203.0.113.8").expect(200, "X-RateLimit-Limit", "1")
}

func TestForwardAuth_EncodesRefusalsForNginxAndEnvoy(t *testing.T) {
	g := startGateway(t, trustLoopback+policies)
	g.roundTrip("GET /nginx", nginxHeaders("GET", "/shed")...).expect(200, "X-Refusal-Status", "")

	retryAfter := g.roundTrip("GET /caddy", forwardAuthHeaders("GET", "/shed")...).expect(503).header.Get("Retry-After")
	toEnvoy := g.roundTrip("GET /envoy/shed", "X-Forwarded-For: 203.0.113.7").expect(403)
	toNginx := g.roundTrip("GET /nginx", nginxHeaders("GET", "/shed")...).expect(403, "X-Refusal-Status", "503", "Content-Length", "0")
	for _, body := range []string{toEnvoy.readBody(), toNginx.header.Get("X-Refusal-Body")} {
		if !strings.Contains(body, `"status":503`) {
			t.Errorf("the problem is %q", body)
		}
	}
	if retryAfter == "" || toEnvoy.header.Get("Retry-After") == "" || toNginx.header.Get("Retry-After") == "" {
		t.Error("a Retry-After is missing")
	}
}

func TestForwardAuth_RejectsInvalidAuthRequests(t *testing.T) {
	g := startGateway(t, trustLoopback+policies)
	complete := forwardAuthHeaders("GET", "/")
	for i := range complete {
		name, _, _ := strings.Cut(complete[i], ":")
		if body := g.roundTrip("GET /caddy", slices.Delete(slices.Clone(complete), i, i+1)...).expect(500).readBody(); !strings.Contains(body, name) {
			t.Errorf("without %s: %s", name, body)
		}
	}
	g.roundTrip("GET /caddy", append(forwardAuthHeaders("GET", "/"), "X-Forwarded-Uri: /login")...).expect(500)
	g.roundTrip("GET /nginx", complete...).expect(403, "X-Refusal-Status", "500")
	for _, path := range []string{"/", "/login", "/caddyx", "//caddy"} {
		g.roundTrip("GET "+path, complete...).expect(500)
	}
	for _, uri := range []string{"", "login", "/login#x", "/%zz", "http:login"} {
		if got := g.roundTrip("GET /caddy", forwardAuthHeaders("POST", uri)...); got.status != 400 {
			t.Errorf("%q: got %d", uri, got.status)
		}
	}
	startGateway(t, trustOthers+policies).roundTrip("GET /caddy", complete...).expect(500)
}

func TestForwardAuth_RejectsPoliciesThatNeedUpstream(t *testing.T) {
	for field, expected := range map[string]string{
		`key: [ip, "json:email"], limit: 1/1h`:    "the request's body",
		`key: "form:email", limit: 1/1h`:          "the request's body",
		`refund_if: 5xx, limit: 1/1h`:             "the response's status",
		`limit: in-flight 3`:                      "the end of the response",
		`key: [ip, "json:a"], limit: in-flight 1`: "policies.yaml:3:",
	} {
		file := trustLoopback + "policies:\n  - {name: p, " + field + "}\n"
		_, err := tryStartGateway(t, file)
		expectError(t, err, expected)

		g := startGateway(t, trustLoopback+policies)
		writeFile(t, g.file, file)
		g.Reload()
		g.roundTrip("GET /caddy", forwardAuthHeaders("GET", "/api/")...).expect(200, "X-RateLimit-Limit", "10")
	}
}

func TestForwardAuth_RequiresTrustedProxies(t *testing.T) {
	_, err := tryStartGateway(t, "policies: []")
	expectError(t, err, "trusted_proxies")
}

func TestForwardAuth_RejectsRepeatedKeyHeaderJoinedByEnvoy(t *testing.T) {
	g := startGateway(t, trustLoopback+policies)
	send := func(headers ...string) reply {
		return g.roundTrip("GET /envoy/api/", append(headers, "X-Forwarded-For: 203.0.113.7")...)
	}
	send("X-API-Key: one").expect(200, "X-RateLimit-Remaining", "9")
	send("X-API-Key: one,one").expect(200, "X-RateLimit-Remaining", "8")
	send("X-API-Key: one", "X-API-Key: two").expect(400) // with encode_raw_headers
	for _, joined := range []string{"one,two", "one,", ",one", "one,one,two"} {
		send("X-API-Key: " + joined).expect(400)
	}
	send("X-API-Key: Credential=a, Signature=b").expect(200, "X-RateLimit-Remaining", "9")
	g.roundTrip("GET /caddy", append(forwardAuthHeaders("GET", "/api/"), "X-API-Key: one,two")...).expect(200)
}

func TestForwardAuth_GRPCRefusalIsNever2xx(t *testing.T) {
	g := startGateway(t, trustLoopback+`policies:
  - {name: rpc, match: [/rpc], limit: 0/1h}
  - {name: shed, match: [/shed], key: global, limit: 0/1h, shed: true}`)
	for _, contentType := range []string{"application/grpc", "APPLICATION/GRPC-WEB+proto", "application/connect+json"} {
		header := "Content-Type: " + contentType
		for path, status := range map[string]int{"/rpc": 429, "/shed": 503} {
			g.roundTrip("GET /traefik", append(forwardAuthHeaders("POST", path), header)...).expect(status)
			g.roundTrip("GET /caddy", append(forwardAuthHeaders("POST", path), header)...).expect(status)
			g.roundTrip("GET /nginx", append(nginxHeaders("POST", path), header)...).expect(403, "X-Refusal-Status", strconv.Itoa(status))
		}
		g.roundTrip("POST /envoy/rpc", "X-Forwarded-For: 203.0.113.7", header).expect(429)
		g.roundTrip("POST /envoy/shed", "X-Forwarded-For: 203.0.113.7", header).expect(403)
		g.roundTrip("POST /envoy/free", "X-Forwarded-For: 203.0.113.7", header).expect(200)
	}
}
