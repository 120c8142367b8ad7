package gateway_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/gateway"
)

const (
	appOrigin        = "https://app.test"
	fromApp          = "Origin: " + appOrigin
	allowOrigin      = "Access-Control-Allow-Origin"
	allowCredentials = "Access-Control-Allow-Credentials"
)

func withCORSOrigins(origins ...string) func(*gateway.Options) {
	return func(o *gateway.Options) { o.CORSOrigins = origins }
}

// expectExposed checks that a script on appOrigin can read the named headers.
func (r reply) expectExposed(names ...string) {
	r.t.Helper()
	expectHeaders(r.t, r.header, allowOrigin, appOrigin)
	exposed := ", " + strings.Join(r.header.Values("Access-Control-Expose-Headers"), ", ") + ","
	for _, name := range names {
		if r.header.Get(name) == "" || !strings.Contains(exposed, ", "+http.CanonicalHeaderKey(name)+",") {
			r.t.Errorf("%s is missing or not exposed: %v", name, r.header)
		}
	}
}

func TestCORS_GatewayResponsesAreReadable(t *testing.T) {
	g := startGateway(t, trustOthers+policies, withCORSOrigins("https://other.test", " HTTPS://App.test:443/"),
		func(o *gateway.Options) { o.UpstreamTimeout = time.Second },
		withUpstream(t, func(_ http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/api/crash":
				panic(http.ErrAbortHandler)
			case "/api/hang":
				<-r.Context().Done()
			}
		}))
	g.roundTrip("POST /login")
	g.roundTrip("GET /shed")

	g.roundTrip("POST /login", fromApp).expect(429, allowCredentials, "true", "Vary", "Origin").
		expectExposed("Retry-After", "X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset")
	g.roundTrip("GET /shed", fromApp).expect(503).expectExposed("Retry-After")
	g.roundTrip("GET /api/crash", fromApp).expect(502).expectExposed("X-RateLimit-Remaining")
	g.roundTrip("GET /api/hang", fromApp).expect(504).expectExposed("X-RateLimit-Remaining")

	for _, origin := range []string{"https://app.test.evil.test", "http://app.test", "null", "*"} {
		g.roundTrip("POST /login", "Origin: "+origin).expect(429, allowOrigin, "")
	}
}

func TestCORS_UpstreamDecidesForItsOwnResponses(t *testing.T) {
	g := startGateway(t, trustOthers+policies, withCORSOrigins(appOrigin), withUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/api/public":
			w.Header().Set(allowOrigin, appOrigin)
			w.Header().Set("Access-Control-Expose-Headers", "Etag")
			w.Header().Set("Etag", `"1"`)
		case "/api/socket":
			echoUpgraded(w, r)
		default:
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	g.roundTrip("GET /api/public", fromApp).expect(200, allowCredentials, "").expectExposed("Etag", "X-RateLimit-Remaining")
	g.roundTrip("GET /api/private", fromApp).expect(403, allowOrigin, "")
	g.roundTrip("OPTIONS /api/private", fromApp, "Access-Control-Request-Method: PUT").expect(403, allowOrigin, "")
	dial(t, g.addr).send("GET /api/socket", append([]string{fromApp}, webSocketHeaders...)...).readResponse().expect(101)
}

func TestCORS_RefusedPreflightLetsRequestReceiveRefusal(t *testing.T) {
	service, received := withRecordingUpstream(t)
	g := startGateway(t, "policies: [{name: all, limit: 0/1h}]", withCORSOrigins(appOrigin), service)
	preflight := []string{"Access-Control-Request-Method: PUT", "Access-Control-Request-Headers: x-api-key"}
	g.roundTrip("OPTIONS /", append(preflight, fromApp)...).expect(204, allowOrigin, appOrigin,
		"Access-Control-Allow-Methods", "PUT", "Access-Control-Allow-Headers", "x-api-key", "Access-Control-Max-Age", "0")
	g.roundTrip("OPTIONS /", append(preflight, "Origin: https://other.test")...).expect(429, allowOrigin, "")
	if len(received) > 0 {
		t.Error("a refused preflight reached the upstream")
	}
}

func TestCORS_WildcardAllowsNoCredentials(t *testing.T) {
	g := startGateway(t, "policies: [{name: all, limit: 0/1h}]", withCORSOrigins("*"), withUpstream(t, respondOK))
	g.roundTrip("GET /", fromApp).expect(429, allowOrigin, "*", allowCredentials, "")
}

func TestCORS_ForwardAuth(t *testing.T) {
	g := startGateway(t, trustLoopback+policies, withCORSOrigins(appOrigin))
	login := append(forwardAuthHeaders("POST", "/login"), fromApp)
	g.roundTrip("GET /caddy", login...).expect(200, allowOrigin, "")
	g.roundTrip("GET /caddy", login...).expect(429).expectExposed("Retry-After", "X-RateLimit-Limit")

	// Any 2xx would send a refused preflight to the service.
	preflight := []string{"X-Forwarded-For: 203.0.113.7", fromApp, "Access-Control-Request-Method: PUT"}
	g.roundTrip("OPTIONS /envoy/plans", preflight...).expect(200)
	g.roundTrip("OPTIONS /envoy/plans", preflight...).expect(429)
}

func TestCORS_InvalidOrigins(t *testing.T) {
	for _, origin := range []string{"", "null", "app.test", "https://app.test/path", "https://*.app.test", "https://u@app.test"} {
		_, err := tryStartGateway(t, trustLoopback+policies, withCORSOrigins(origin))
		expectError(t, err, "--cors-origin")
	}
}
