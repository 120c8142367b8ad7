package keyfuncs_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/go-chi/chi/v5/middleware"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

func ExampleJoin() {
	login := keyfuncs.Join(keyfuncs.IP(), keyfuncs.JSONField("email"))

	r := httptest.NewRequest(http.MethodPost, "/login", strings.NewReader(`{"email": "Bob@Example.com"}`))
	key, _ := login(r, keyfuncs.Peer(r))
	fmt.Println(key == keyfuncs.JoinKeys(keyfuncs.IPKey(keyfuncs.Peer(r)), keyfuncs.FieldKey("bob@example.com")))
	// Output: true
}

func ExampleFirst() {
	apiKey := keyfuncs.First(keyfuncs.Bearer(), keyfuncs.Header("X-API-Key"))

	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("X-API-Key", "abc")
	fmt.Println(apiKey(r, keyfuncs.Peer(r)))
	// Output: digest:ungWv48Bz-pBQUDe <nil>
}

func ExampleBehindProxies() {
	clientIP := keyfuncs.BehindProxies("10.0.0.0/8")

	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = "10.0.0.1:4000"
	r.Header.Set("X-Forwarded-For", "198.51.100.1, 203.0.113.7") // the client wrote the first
	fmt.Println(clientIP(r))
	// Output: 203.0.113.7
}

func ExampleFromContext() {
	clientIP := keyfuncs.FromContext(middleware.GetClientIPAddr)

	show := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { fmt.Println(clientIP(r)) })
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("X-Forwarded-For", "203.0.113.7")
	middleware.ClientIPFromXFFTrustedProxies(1)(show).ServeHTTP(httptest.NewRecorder(), r)
	// Output: 203.0.113.7
}

func ExampleBody() {
	costPerLine := func(r *http.Request) (int, error) {
		body, err := keyfuncs.MaxBody(8 << 20).Body(r)
		return strings.Count(string(body), "\n"), err
	}

	fmt.Println(costPerLine(httptest.NewRequest(http.MethodPost, "/import", strings.NewReader("a\nb\nc\n"))))
	// Output: 3 <nil>
}

func ExampleParseKey() {
	fmt.Println(keyfuncs.ParseKey("2001:db8:1:2::1 + key:abc"))
	// Output: ip:2001:db8:1:2::/64 + digest:ungWv48Bz-pBQUDe <nil>
}

func ExampleID() {
	orgID := func(*http.Request) string { return "42" } // from authentication
	byOrg := keyfuncs.ID("org", orgID)

	r := httptest.NewRequest(http.MethodGet, "/", nil)
	fmt.Println(byOrg(r, keyfuncs.Peer(r)))
	// Output: org:42 <nil>
}

func ExampleIPPrefix() {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = "[2001:db8:1:2::7]:4000"
	fmt.Println(keyfuncs.IPPrefix(32, 48)(r, keyfuncs.Peer(r)))
	// Output: ip:2001:db8:1::/48 <nil>
}

func ExampleWithRoute() {
	r := httptest.NewRequest(http.MethodGet, "/items/7", nil)
	r = r.WithContext(keyfuncs.WithRoute(r.Context(), "/items/:id"))
	fmt.Println(keyfuncs.Route()(r, keyfuncs.Peer(r)))
	// Output: route:GET /items/:id <nil>
}
