package keyfuncs_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5/middleware"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

const (
	proxy     = "10.0.0.1:4000"
	invalidIP = "invalid IP"
)

func newProxiedRequest(peer, header string, lines ...string) *http.Request {
	return &http.Request{RemoteAddr: peer, Header: http.Header{http.CanonicalHeaderKey(header): lines}}
}

func TestPeer(t *testing.T) {
	for peer, expected := range map[string]string{
		"203.0.113.7:51000": "203.0.113.7", "203.0.113.7": "203.0.113.7", "[::ffff:203.0.113.7]:80": "203.0.113.7",
		"[fe80::1%eth0]:80": "fe80::1", "[2001:db8::1]": "2001:db8::1", "2001:db8::1": "2001:db8::1",
		"": invalidIP, "@": invalidIP, "[]": invalidIP, "example.com:80": invalidIP,
	} {
		if actual := keyfuncs.Peer(newProxiedRequest(peer, "X-Forwarded-For", "198.51.100.1")); actual.String() != expected {
			t.Errorf("%q: actual %v, expected %s", peer, actual, expected)
		}
	}
}

func TestBehindProxies(t *testing.T) {
	findClientIP := keyfuncs.BehindProxies("10.0.0.0/8", "fd00::/8", "192.0.2.9", keyfuncs.UnixSocket)
	for _, tc := range []struct {
		peer     string
		lines    []string
		expected string
	}{
		{proxy, nil, "10.0.0.1"},
		{proxy, []string{"203.0.113.7:51000"}, "203.0.113.7"},
		{proxy, []string{"[2001:db8::1]:51000"}, "2001:db8::1"},
		{proxy, []string{"198.51.100.1, 203.0.113.7,192.0.2.9"}, "203.0.113.7"},
		{proxy, []string{"198.51.100.1", "203.0.113.7, ,", "", "::ffff:10.0.0.2, fd00::1%eth0"}, "203.0.113.7"},
		{proxy, []string{"198.51.100.1, unknown, 10.0.0.2"}, "10.0.0.2"},
		{proxy, []string{"198.51.100.1, 0.0.0.0"}, "10.0.0.1"},
		{proxy, []string{"[::]:80"}, "10.0.0.1"},
		{proxy, []string{"198.51.100.1, 64:ff9b::10.0.0.2"}, "64:ff9b::a00:2"},
		{"[64:ff9b::10.0.0.2]:4000", []string{"198.51.100.1"}, "64:ff9b::a00:2"},
		{proxy, []string{"10.0.0.3, 10.0.0.2"}, "10.0.0.3"},
		{"[::ffff:10.0.0.1]:4000", []string{"203.0.113.7"}, "203.0.113.7"},
		{"203.0.113.7:4000", []string{"198.51.100.1"}, "203.0.113.7"},
		{"not a Unix socket", []string{"198.51.100.1"}, invalidIP},
	} {
		if actual := findClientIP(newProxiedRequest(tc.peer, "X-Forwarded-For", tc.lines...)); actual.String() != tc.expected {
			t.Errorf("%s with %q: actual %v, expected %s", tc.peer, tc.lines, actual, tc.expected)
		}
	}
}

func TestBehindProxies_UnixSocket(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, keyfuncs.BehindProxies(keyfuncs.UnixSocket)(r), keyfuncs.BehindProxies("10.0.0.0/8")(r))
	})}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()

	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
	response, err := transport.RoundTrip(newRequest("http://localhost/", "x", "X-Forwarded-For", "203.0.113.7"))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if actual, _ := io.ReadAll(response.Body); string(actual) != "203.0.113.7 "+invalidIP {
		t.Errorf("with and without trust in the socket: %s", actual)
	}
}

func TestFromHeader(t *testing.T) {
	for _, tc := range []struct {
		name, peer string
		lines      []string
		expected   string
	}{
		{"cf-connecting-ip", proxy, []string{"2001:db8::1:443"}, "2001:db8::1:443"},
		{"X-Real-IP", proxy, []string{"198.51.100.1", "198.51.100.2, 203.0.113.7"}, "203.0.113.7"},
		{"X-Real-IP", proxy, []string{"198.51.100.1", "unknown"}, "10.0.0.1"},
		{"X-Real-IP", proxy, []string{"0.0.0.0"}, "10.0.0.1"},
		{"X-Real-IP", proxy, []string{"198.51.100.1, 10.0.0.2"}, "10.0.0.2"},
		{"forwarded", proxy, []string{"for=198.51.100.1", "proto=https;For=203.0.113.7;by=192.0.2.1, for=10.0.0.2"}, "203.0.113.7"},
		{"Forwarded", proxy, []string{`for="[2001:db8::1]:4711"`}, "2001:db8::1"},
		{"Forwarded", proxy, []string{`for="203.0.113.7:_port"`}, "203.0.113.7"},
		{"Forwarded", proxy, []string{`for=203.0.113.7;host="a\",for=198.51.100.1;b=\\"`}, "203.0.113.7"},
		{"Forwarded", proxy, []string{`for="198.51.100.1, for=203.0.113.7`}, "203.0.113.7"},
		{"Forwarded", proxy, []string{"for=198.51.100.1, for=_hidden, for=10.0.0.2"}, "10.0.0.2"},
		{"Forwarded", proxy, []string{"for=198.51.100.1, proto=https"}, "10.0.0.1"},
		{"Forwarded", proxy, []string{"for=198.51.100.1;for=203.0.113.7"}, "10.0.0.1"},
		{"Forwarded", "203.0.113.7:1", []string{"for=198.51.100.1"}, "203.0.113.7"},
		{"X-Real-IP", proxy, nil, "10.0.0.1"},
		{"X-Real-IP", "203.0.113.7:1", []string{"198.51.100.1"}, "203.0.113.7"},
		{"CloudFront-Viewer-Address", proxy, []string{"203.0.113.7:443"}, "203.0.113.7"},
		{"CloudFront-Viewer-Address", proxy, []string{"2001:db8::1:2:3:4:443"}, "2001:db8::1:2:3:4"},
		{"X-Real-IP", proxy, []string{"2001:db8:0:0:1:2:3:4:51000"}, "2001:db8::1:2:3:4"},
	} {
		if actual := keyfuncs.FromHeader(tc.name, "10.0.0.0/8")(newProxiedRequest(tc.peer, tc.name, tc.lines...)); actual.String() != tc.expected {
			t.Errorf("%+v: actual %v", tc, actual)
		}
	}
}

func TestFromContext_Chi(t *testing.T) {
	findClientIP := keyfuncs.FromContext(middleware.GetClientIPAddr)
	r := newProxiedRequest(proxy, "X-Forwarded-For", "203.0.113.7")
	if actual := findClientIP(r); actual.String() != "10.0.0.1" {
		t.Errorf("without chi's middleware: %v", actual)
	}
	var actual netip.Addr
	handler := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { actual = findClientIP(r) })
	middleware.ClientIPFromXFF("10.0.0.0/8")(handler).ServeHTTP(httptest.NewRecorder(), r)
	if actual != client {
		t.Errorf("behind chi's middleware: %v", actual)
	}
}

func TestParseRanges(t *testing.T) {
	actual, err := keyfuncs.ParseRanges("10.1.2.3/8", " 192.0.2.9 ", "::ffff:10.0.0.0/104", "::ffff:192.0.2.9", "fe80::1%eth0")
	if expected := "[10.0.0.0/8 192.0.2.9/32 10.0.0.0/8 192.0.2.9/32 fe80::1/128]"; err != nil || fmt.Sprint(actual) != expected {
		t.Errorf("actual %v, %v; expected %s", actual, err, expected)
	}
	for _, bad := range []string{"", "10.0.0.0/33", "example.com", "::ffff:10.0.0.0/8", "10.0.0.1,10.0.0.2"} {
		if _, err := keyfuncs.ParseRanges(bad); err == nil || !strings.Contains(err.Error(), `"`+bad+`"`) {
			t.Errorf("%q: error %v", bad, err)
		}
	}
}

// Whatever a client writes, the address that the proxy adds after it counts.
func FuzzForwardedAddress(f *testing.F) {
	for _, seed := range []string{"", ",", "10.0.0.1", "[::1", "[::1]:x", "fe80::1%a,b", "::ffff:1.2.3.4:5", `"`} {
		f.Add(seed)
	}
	finders := []func(*http.Request) netip.Addr{
		keyfuncs.BehindProxies("10.0.0.0/8"), keyfuncs.FromHeader("X-Forwarded-For", "10.0.0.0/8"),
	}
	f.Fuzz(func(t *testing.T, forged string) {
		for _, findClientIP := range finders {
			for _, r := range []*http.Request{
				newProxiedRequest(proxy, "X-Forwarded-For", forged+", 203.0.113.7"),
				newProxiedRequest(proxy, "X-Forwarded-For", forged, "203.0.113.7"),
				newProxiedRequest("203.0.113.7:1", "X-Forwarded-For", forged),
			} {
				if actual := findClientIP(r); actual != client {
					t.Errorf("%s with %q: actual %v", r.RemoteAddr, r.Header, actual)
				}
			}
			if actual := findClientIP(newProxiedRequest(proxy, "X-Forwarded-For", forged)); !actual.IsValid() || actual.Is4In6() || actual.Zone() != "" {
				t.Errorf("%q: %v is not a normalized address", forged, actual)
			}
		}
	})
}

func TestBehindProxies_EveryAddressIsOneHop(t *testing.T) {
	findClientIP := keyfuncs.BehindProxies("0.0.0.0/0", "::/0")
	for _, peer := range []string{proxy, "[2001:db8::1]:4000"} {
		if actual := findClientIP(newProxiedRequest(peer, "X-Forwarded-For", "198.51.100.1, 203.0.113.7")); actual != client {
			t.Errorf("%s: actual %v", peer, actual)
		}
	}
}

func TestBehindProxyCount(t *testing.T) {
	for value, expected := range map[string]string{
		"198.51.100.1, 203.0.113.7, 192.0.2.9": "203.0.113.7",
		"203.0.113.7:80\n,192.0.2.9":           "203.0.113.7",
		"192.0.2.9":                            "10.0.0.1",
		"198.51.100.1, unknown, 192.0.2.9":     "10.0.0.1",
		"":                                     "10.0.0.1",
	} {
		if actual := keyfuncs.BehindProxyCount(2)(newProxiedRequest(proxy, "X-Forwarded-For", strings.Split(value, "\n")...)); actual.String() != expected {
			t.Errorf("%q: actual %v, expected %s", value, actual, expected)
		}
	}
}

// Neither the client's own Forwarded header nor the Host that the proxy quotes changes the result.
func FuzzRFC7239(f *testing.F) {
	for _, seed := range []string{"", `for="`, `\`, `";for=192.0.2.1,`, `for="[::1]:_a"`} {
		f.Add(seed, seed)
	}
	findClientIP, quoter := keyfuncs.FromHeader("Forwarded", "10.0.0.0/8"), strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	f.Fuzz(func(t *testing.T, forged, host string) {
		hostPair := `host="` + quoter.Replace(host) + `"`
		for _, element := range []string{"for=203.0.113.7;" + hostPair, hostPair + `;for="203.0.113.7:80", for=10.0.0.2;` + hostPair} {
			if actual := findClientIP(newProxiedRequest(proxy, "Forwarded", forged+", "+element)); actual != client {
				t.Errorf("%q: actual %v", forged+", "+element, actual)
			}
		}
		if actual := findClientIP(newProxiedRequest(proxy, "Forwarded", forged)); !actual.IsValid() || actual.IsUnspecified() {
			t.Errorf("%q: actual %v", forged, actual)
		}
	})
}
