package proxies_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/e2e/internal/proxies"
)

const appOrigin = "https://app.test"

// The middleware refuses gRPC with HTTP 200, which a proxy would read as "admit".
func (f *fleet) testGRPCRefusal(t *testing.T) {
	for _, contentType := range []string{"application/grpc", "Application/GRPC+proto", "application/grpc-web-text"} {
		client, header := f.allocateClientIP(), "Content-Type: "+contentType
		f.send(t, client, "POST /shop.Cart/Add", "", header).expectEcho(t)
		before := f.servedCount.Load()
		for _, expected := range []struct {
			path, grpcStatus string
			status           int
		}{{"/shop.Cart/Add", "8", http.StatusTooManyRequests}, {"/shop.Search/Find", "14", http.StatusServiceUnavailable}} {
			got := f.send(t, client, "POST "+expected.path, "", header)
			if got.status != expected.status {
				t.Errorf("%s with %s: got %d, expected %d", expected.path, contentType, got.status, expected.status)
			}
			got.expectHeader(t, "Grpc-Status", expected.grpcStatus)
		}
		if f.servedCount.Load() != before {
			t.Errorf("a refused %s request reached the service", contentType)
		}
	}
	client := f.allocateClientIP()
	f.send(t, client, "POST /shop.Cart/Add", "").expectEcho(t)
	f.send(t, client, "POST /shop.Cart/Add", "", "Content-Type: application/connect+proto").expectRefusal(t, http.StatusTooManyRequests)
}

func (f *fleet) testCORS(t *testing.T) {
	client := f.allocateClientIP()
	f.send(t, client, "GET /cart", "", "Origin: "+appOrigin).expectHeader(t, "Access-Control-Allow-Origin", "")
	refusal := f.send(t, client, "GET /cart", "", "Origin: "+appOrigin)
	refusal.expectRefusal(t, http.StatusTooManyRequests)
	refusal.expectHeader(t, "Access-Control-Allow-Origin", appOrigin)
	refusal.expectHeader(t, "Access-Control-Allow-Credentials", "true")
	if exposed := refusal.header.Get("Access-Control-Expose-Headers"); !strings.Contains(exposed, "Retry-After") || !strings.Contains(exposed, "X-Ratelimit-Limit") {
		t.Errorf("the exposed headers are %q", exposed)
	}
	f.send(t, client, "GET /cart", "", "Origin: https://other.test").expectHeader(t, "Access-Control-Allow-Origin", "")
}

// The proxies run with the commented header_suffix lines of their configurations enabled.
func (f *fleet) testHeaderSuffix(t *testing.T) {
	client := f.allocateClientIP()
	admitted := f.send(t, client, "GET /chat", "")
	if received := admitted.expectEcho(t); f.program == proxies.Traefik {
		admitted.header = received.Header
	}
	admitted.expectHeader(t, "X-RateLimit-Remaining-Tokens", "0")
	refusal := f.send(t, client, "GET /chat", "")
	refusal.expectRefusal(t, http.StatusTooManyRequests)
	refusal.expectHeader(t, "X-RateLimit-Remaining-Tokens", "0")
}
