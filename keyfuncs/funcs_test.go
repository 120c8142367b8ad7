package keyfuncs_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

func TestCredentials(t *testing.T) {
	header, bearer, query := keyfuncs.Header("x-api-key"), keyfuncs.Bearer(), keyfuncs.Query("key")
	for name, tc := range map[string]struct {
		keyFunc  keyfuncs.Func
		r        *http.Request
		expected keyfuncs.Key
		status   int
	}{
		"header":                     {header, newRequest("/", "", "X-API-Key", "abc"), abc, 0},
		"header missing":             {header, newRequest("/", ""), absent, 0},
		"header repeated":            {header, newRequest("/", "", "X-API-Key", "abc", "X-API-Key", "abc"), abc, 0},
		"header with a second value": {header, newRequest("/", "", "X-API-Key", "", "X-API-Key", "abc"), absent, 400},
		"bearer":                     {bearer, newRequest("/", "", "Authorization", "Bearer abc"), abc, 0},
		"bearer respelled":           {bearer, newRequest("/", "", "Authorization", "bEARER \t abc 123"), abc, 0},
		"bearer without a token":     {bearer, newRequest("/", "", "Authorization", "Bearer"), absent, 0},
		"other scheme":               {bearer, newRequest("/", "", "Authorization", "Basic abc"), absent, 0},
		"bearer with a second value": {bearer, newRequest("/", "", "Authorization", "Basic x", "Authorization", "Bearer abc"), absent, 400},
		"query escaped":              {query, newRequest("/?k%65y=%61bc", ""), abc, 0},
		"query beside bad pairs":     {query, newRequest("/?q=100%&a;b&key=abc", ""), abc, 0},
		"query repeated":             {query, newRequest("/?key=abc&key=abc", ""), abc, 0},
		"query in another case":      {query, newRequest("/?KEY=abc", ""), absent, 0},
		"query with a second value":  {query, newRequest("/?KEY=x&key=abc", ""), absent, 400},
		"query with a semicolon":     {query, newRequest("/?a=1;key=abc", ""), absent, 400},
		"query badly escaped":        {query, newRequest("/?key=%zz", ""), absent, 400},
	} {
		t.Run(name, func(t *testing.T) { assertKey(t, tc.keyFunc, tc.r, tc.expected, tc.status) })
	}
}

func TestJoinAndFirst(t *testing.T) {
	anonymous := keyfuncs.User(func(*http.Request) string { return "" })
	known := keyfuncs.User(func(*http.Request) string { return "42" })
	failing := func(*http.Request, netip.Addr) (keyfuncs.Key, error) {
		return absent, &keyfuncs.StatusError{Status: http.StatusUnauthorized}
	}
	r := newRequest("/", "")
	r.Pattern, r.Method = "/items/{id}", http.MethodGet

	assertKey(t, keyfuncs.Join(known, keyfuncs.Route()), r, keyfuncs.JoinKeys(user, items), 0)
	assertKey(t, keyfuncs.Join(anonymous, keyfuncs.Route()), r, keyfuncs.JoinKeys(keyfuncs.IPKey(client), items), 0)
	assertKey(t, keyfuncs.Join(known, failing), r, absent, 401)
	assertKey(t, keyfuncs.First(anonymous, known, failing), r, user, 0)
	assertKey(t, keyfuncs.First(anonymous), r, absent, 0)
	assertKey(t, keyfuncs.First(failing, known), r, absent, 401)
	assertKey(t, keyfuncs.Global(), r, keyfuncs.GlobalKey(), 0)
	for _, r.RemoteAddr = range []string{"203.0.113.7:1", "203.0.113.70:1", "10.0.0.1:1", ""} {
		assertKey(t, keyfuncs.IP(), r, keyfuncs.IPKey(client), 0)
	}
}

func TestPreflight(t *testing.T) {
	const origin, method = "Origin", "Access-Control-Request-Method"
	for _, tc := range []struct {
		method   string
		r        *http.Request
		expected bool
	}{
		{"OPTIONS", newRequest("/", "", origin, "https://example.com", method, "PUT"), true},
		{"OPTIONS", newRequest("/", "body", origin, "https://example.com", method, "PUT"), false},
		{"OPTIONS", newRequest("/", "", origin, "https://example.com"), false},
		{"OPTIONS", newRequest("/", "", method, "PUT"), false},
		{"POST", newRequest("/", "", origin, "https://example.com", method, "PUT"), false},
	} {
		if tc.r.Method = tc.method; keyfuncs.Preflight(tc.r) != tc.expected {
			t.Errorf("%s %v of %d bytes: expected %v", tc.method, tc.r.Header, tc.r.ContentLength, tc.expected)
		}
	}
}

func TestStatusError(t *testing.T) {
	cause := errors.New("no such plan")
	if err := (&keyfuncs.StatusError{Status: 403, Err: cause}); !errors.Is(err, cause) || err.Error() != cause.Error() {
		t.Errorf("%v hides its cause", err)
	}
	if actual := (&keyfuncs.StatusError{Status: 403}).Error(); actual != "Forbidden" {
		t.Errorf("with no cause: %q", actual)
	}
}

func TestConstructors_PanicOnInvalidArgument(t *testing.T) {
	for expected, build := range map[string]func(){
		"User: the id function":        func() { keyfuncs.User(nil) },
		"Join: expected one or more":   func() { keyfuncs.Join() },
		"First: expected one":          func() { keyfuncs.First(keyfuncs.IP(), nil) },
		`ID: kind "user" collides`:     func() { keyfuncs.ID("user", func(*http.Request) string { return "" }) },
		`IDKey: kind "a:b" is invalid`: func() { keyfuncs.IDKey("a:b", "1") },
		`"org-digest" collides`:        func() { keyfuncs.IDKey("org-digest", "1") },
		"ID: the id function":          func() { keyfuncs.ID("org", nil) },
		"ipv4Bits is 0":                func() { keyfuncs.IPPrefix(0, 48) },
		"ipv6Bits is 129":              func() { keyfuncs.IPPrefix(24, 129) },
		"BehindProxyCount: n is 0":     func() { keyfuncs.BehindProxyCount(0) },
		`pointer "email" is invalid`:   func() { keyfuncs.JSONPointer("email") },
		`pointer "" is invalid`:        func() { keyfuncs.JSONPointer("") },
		"Query: the name":              func() { keyfuncs.Query("") },
		"not a header name":            func() { keyfuncs.Header("X-Key:") },
		"Request.Host":                 func() { keyfuncs.Header("host") },
		"MaxBody is 0":                 func() { keyfuncs.MaxBody(0).JSONField("a") },
		`"10.0.0.0/33"`:                func() { keyfuncs.BehindProxies("10.0.0.0/33") },
		"no trusted ranges":            func() { keyfuncs.FromHeader("X-Real-IP") },
		"FromContext":                  func() { keyfuncs.FromContext(nil) },
	} {
		t.Run(expected, func(t *testing.T) {
			defer func() {
				if actual := fmt.Sprint(recover()); !strings.Contains(actual, expected) {
					t.Errorf("panic: %s", actual)
				}
			}()
			build()
		})
	}
}

func TestFuncs_Allocations(t *testing.T) {
	r := httptest.NewRequest(http.MethodGet, "/?a=1&key=abc", nil)
	r.RemoteAddr, r.Pattern = "203.0.113.7:4000", "GET /items/{id}"
	r.Header.Set("Authorization", "Bearer "+strings.Repeat("x", 200))
	r.Header.Set("X-Forwarded-For", "198.51.100.1, 203.0.113.8")
	known := keyfuncs.User(func(*http.Request) string { return "42" })
	behindProxies := keyfuncs.BehindProxies("203.0.113.0/24")
	buffer := make([]byte, 0, 256)

	for name, tc := range map[string]struct {
		keyFunc   keyfuncs.Func
		maxAllocs float64
	}{
		"IP": {keyfuncs.IP(), 0}, "User": {known, 0}, "Bearer": {keyfuncs.Bearer(), 1},
		"Query": {keyfuncs.Query("key"), 1}, "Route": {keyfuncs.Route(), 1}, "Join": {keyfuncs.Join(keyfuncs.IP(), known), 1},
	} {
		actual := testing.AllocsPerRun(100, func() {
			behindProxies(r)
			key, _ := tc.keyFunc(r, keyfuncs.Peer(r))
			for part := range key.Parts() {
				buffer = part.AppendStored(buffer[:0])
			}
		})
		if actual > tc.maxAllocs {
			t.Errorf("%s: %v allocations, expected at most %v", name, actual, tc.maxAllocs)
		}
	}
}

// Both packages add handlers to http.DefaultServeMux when they are imported, and
// chi's middleware package imports both.
func TestImports_RegisterNoDebugHandlers(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	for dependency := range strings.FieldsSeq(string(out)) {
		if dependency == "net/http/pprof" || dependency == "expvar" {
			t.Errorf("keyfuncs depends on %s", dependency)
		}
	}
}
