package middleware_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// Each case lists clients, and each client lists the requests that must share its counter.
func TestKeys_RequestsThatShareCounter(t *testing.T) {
	const proxy, xff, form = "10.0.0.1:1", "X-Forwarded-For", "application/x-www-form-urlencoded"
	cases := map[string]struct {
		key     keyfuncs.Func
		clients [][]rltest.Request
	}{
		"ports behind a proxy": {nil, [][]rltest.Request{
			{rltest.GetFromPeer(proxy, xff, "203.0.113.7:51000"), rltest.GetFromPeer(proxy, xff, "203.0.113.7:51001"), rltest.GetFromPeer("203.0.113.7:9")},
			{rltest.GetFromPeer(proxy, xff, "203.0.113.7, 203.0.113.8"), rltest.GetFromPeer(proxy, xff, "1.1.1.1", xff, "203.0.113.8, 10.0.0.2")},
		}},
		"an untrusted peer": {nil, [][]rltest.Request{
			{rltest.GetWithHeader(xff, "203.0.113.1"), rltest.GetWithHeader(xff, "203.0.113.2"), rltest.GetWithHeader("X-Real-IP", "203.0.113.3"), {}},
		}},
		"notations of an IP address": {keyfuncs.IP(), [][]rltest.Request{
			{rltest.GetFromPeer("[2001:db8:1:2::1]:1"), rltest.GetFromPeer("[2001:db8:1:2:ffff::9]:2"), rltest.GetFromPeer("[2001:DB8:1:2::1%eth0]:3")},
			{rltest.GetFromPeer("[2001:db8:1:3::1]:1")},
			{rltest.GetFromPeer("1.2.3.4:1"), rltest.GetFromPeer("1.2.3.4"), rltest.GetFromPeer("[::ffff:1.2.3.4]:1")},
			{rltest.GetFromPeer("[::ffff:1.2.3.5]:1")},
			{rltest.GetFromPeer(""), rltest.GetFromPeer("@")},
		}},
		"an absent API key": {keyfuncs.Header("X-API-Key"), [][]rltest.Request{
			{rltest.GetFromPeer("1.2.3.4:1"), rltest.GetFromPeer("1.2.3.4:1", "X-API-Key", "")},
			{rltest.GetFromPeer("1.2.3.5:1")},
			{rltest.GetFromPeer("1.2.3.4:1", "X-API-Key", "k"), rltest.GetFromPeer("1.2.3.5:1", "X-API-Key", "k")},
		}},
		"kinds": {keyfuncs.First(rltest.KeyByUserHeader, keyfuncs.Bearer()), [][]rltest.Request{
			{rltest.GetFromPeer("1.2.3.4:1")}, {rltest.GetWithHeader("User", "1.2.3.4")}, {rltest.GetWithHeader("Authorization", "Bearer 1.2.3.4")},
		}},
		"joins": {keyfuncs.Join(rltest.KeyByUserHeader, keyfuncs.User(func(r *http.Request) string { return r.Header.Get("Team") })), [][]rltest.Request{
			{rltest.GetWithHeader("User", "ab", "Team", "c")}, {rltest.GetWithHeader("User", "a", "Team", "bc")},
			{rltest.GetWithHeader("User", "a}ub|", "Team", "c")}, {rltest.GetWithHeader("User", "a", "Team", "b|}uc")},
		}},
		"an anonymous caller on two routes": {keyfuncs.Join(rltest.KeyByUserHeader, keyfuncs.Route()), [][]rltest.Request{
			{{Path: "/shop/cart"}}, {{Path: "/shop/items/1"}, {Path: "/shop/items/2"}},
			{rltest.GetFromPeer("1.2.3.4:1")}, {rltest.GetWithHeader("User", "ann")},
		}},
		"routes": {keyfuncs.Route(), [][]rltest.Request{
			{{Path: "/shop/items/1"}, {Path: "/shop/items/2?page=3"}, {Path: "/shop/items/a%2Fb"}, {Method: "HEAD", Path: "/shop/items/4"}},
			{{Method: "POST", Path: "/shop/items/1"}},
			{{Path: "/shop/cart"}, rltest.GetFromPeer("1.2.3.4:1")},
		}},
		"a JSON field": {keyfuncs.JSONField("email"), [][]rltest.Request{
			{rltest.PostBody(`{"email":"bob@x.io"}`), rltest.PostBody(`{"EMAIL":" Bob@X.io "}`, "Content-Type", "text/plain"), rltest.PostBody(`{"\u0065mail":"\u0062ob@x.io"}`)},
			{rltest.PostBody(`{"email":"eve@x.io"}`)},
			{rltest.PostBody(``), rltest.PostBody(`{"email":null}`), rltest.PostBody(`not JSON`)},
		}},
		"a form field": {keyfuncs.FormField("email"), [][]rltest.Request{
			{rltest.PostBody("email=bob%40x.io", "Content-Type", form), rltest.PostBody("a=1&email=+BOB@x.io"), {Path: "/shop/cart?email=bob@x.io"}},
			{rltest.PostBody("email=eve@x.io", "Content-Type", form)},
		}},
	}
	forEachMount(t, func(t *testing.T, fixture *rltest.Fixture, m rltest.Mount) {
		rl := fixture.NewLimiter(&ratelimit.Options{ClientIP: keyfuncs.BehindProxies("10.0.0.0/8")})
		for name, tc := range cases {
			t.Run(name, func(t *testing.T) {
				h := m.NewRouter(rl.Enforce(rltest.NewMinutePolicy(name, 1, tc.key)))
				for _, requests := range tc.clients {
					requests[0].ExpectStatuses(t, h, 200)
					for _, again := range requests {
						again.ExpectStatuses(t, h, 429)
					}
				}
			})
		}
	})
}

func TestRouteKey_UnmatchedPathsAndUnknownMethodsShareCounters(t *testing.T) {
	forEachMount(t, func(t *testing.T, fixture *rltest.Fixture, m rltest.Mount) {
		h := m.NewRouter(fixture.NewLimiter(nil).Enforce(rltest.NewMinutePolicy("route", 1, keyfuncs.Route())))
		rltest.Request{Path: "/shop/items/1"}.ExpectStatuses(t, h, 200)
		paths, methods := map[int]int{}, map[int]int{}
		for i := range 1000 {
			paths[rltest.Request{Path: fmt.Sprint("/shop/nothing/", i)}.Send(h).Code]++
		}
		for i := range 10 {
			methods[rltest.Request{Method: fmt.Sprint("ODD", i)}.Send(h).Code]++
		}
		if m.SeesUnmatched && (paths[404] != 1 || paths[429] != 999) || !m.SeesUnmatched && paths[404] != 1000 {
			t.Errorf("unmatched paths got %v", paths)
		}
		if methods[200] > 1 { // chi itself responds with 405
			t.Errorf("unknown methods got %v", methods)
		}
	})
}

func TestKeys_IPPolicyBoundsDistinctEmails(t *testing.T) {
	forEachMount(t, func(t *testing.T, fixture *rltest.Fixture, m rltest.Mount) {
		h := m.NewRouter(fixture.NewLimiter(nil).Enforce(rltest.NewMinutePolicy("email", 5, keyfuncs.JSONField("email")), rltest.NewMinutePolicy("address", 30, nil)))
		statuses := map[int]int{}
		for i := range 1000 {
			statuses[rltest.PostBody(fmt.Sprintf(`{"email":"%d@x.io"}`, i)).Send(h).Code]++
		}
		if statuses[200] != 30 || statuses[429] != 970 {
			t.Errorf("got %v, expected 30 served", statuses)
		}
	})
}

func TestKeys_CounterIsPerPolicyName(t *testing.T) {
	forEachMount(t, func(t *testing.T, fixture *rltest.Fixture, m rltest.Mount) {
		under := func(name string) http.Handler {
			return m.NewRouter(fixture.NewLimiter(nil).Enforce(rltest.NewMinutePolicy(name, 1, keyfuncs.IP())))
		}
		rltest.Request{}.ExpectStatuses(t, under("a"), 200)
		rltest.Request{}.ExpectStatuses(t, under("b"), 200)
		rltest.Request{Path: "/shop/items/1"}.ExpectStatuses(t, under("a"), 429)
	})
}

func TestKeys_ConstructedKeyEqualsExtractedKey(t *testing.T) {
	forEachMount(t, func(t *testing.T, fixture *rltest.Fixture, m rltest.Mount) {
		rl := fixture.NewLimiter(nil)
		p := rltest.NewMinutePolicy("p", 1, keyfuncs.Join(keyfuncs.IP(), rltest.KeyByUserHeader, keyfuncs.Header("Key"), keyfuncs.JSONField("email"), keyfuncs.Route()))
		key := keyfuncs.JoinKeys(keyfuncs.IPKey(netip.MustParseAddr("192.0.2.1")), keyfuncs.UserKey("ann"),
			keyfuncs.SecretKey("k"), keyfuncs.FieldKey("ann@x.io"), keyfuncs.RouteKey("POST", "/shop/cart"))
		if d, err := rl.Allow(t.Context(), p, key); !d.Allowed {
			t.Fatal(d, err)
		}
		rltest.PostBody(`{"email":"Ann@x.io"}`, "User", "ann", "Key", "k").ExpectStatuses(t, m.NewRouter(rl.Enforce(p)), 429)
	})
}

func TestSkip_PreflightIsCountedByDefault(t *testing.T) {
	preflight := rltest.Request{Method: "OPTIONS", Header: []string{"Origin", "https://a.example", "Access-Control-Request-Method", "PUT"}}
	forEachMount(t, func(t *testing.T, fixture *rltest.Fixture, m rltest.Mount) {
		preflight.ExpectStatuses(t, m.NewRouter(fixture.NewLimiter(nil).Enforce(rltest.NewMinutePolicy("counts", 1, nil))), 200, 429)

		skips := rltest.NewMinutePolicy("skips", 1, nil)
		skips.Skip = keyfuncs.Preflight
		h := m.NewRouter(fixture.NewLimiter(nil).Enforce(skips))
		preflight.ExpectStatuses(t, h, 200, 200)
		rltest.Request{Method: "OPTIONS"}.ExpectStatuses(t, h, 200, 429)
	})
}

func TestKeys_ClientInputIsStoredAsDigest(t *testing.T) {
	fixture := rltest.OpenMiniredis(t)
	h := fixture.NewLimiter(nil).Enforce(rltest.NewMinutePolicy("p", 1, keyfuncs.Join(rltest.KeyByUserHeader, keyfuncs.IP(), keyfuncs.Header("Key"), keyfuncs.JSONField("email"))))(rltest.EchoBody)
	for _, secret := range []string{"hunter2", strings.Repeat("hunter2", 10_000)} {
		rltest.PostBody(`{"email":"`+secret+`"}`, "User", "ann", "Key", secret).ExpectStatuses(t, h, 200)
	}
	keys := fixture.Miniredis.Keys()
	if len(keys) != 2 || len(keys[0]) != len(keys[1]) || strings.Contains(fixture.Miniredis.Dump(), "hunter2") {
		t.Fatalf("keys in Redis: %.300q", keys)
	}
	if !strings.HasPrefix(keys[0], "rl:{uann}") || !strings.Contains(keys[0], "192.0.2.1") {
		t.Errorf("the user ID and the IP address are not in plain text in %q", keys[0])
	}
}

func TestKeys_BodyFields(t *testing.T) {
	padded := func(size int) string { return `{"email":"a","pad":"` + strings.Repeat("x", size-22) + `"}` }
	json, form := keyfuncs.JSONField("email"), keyfuncs.FormField("email")
	for name, tc := range map[string]struct {
		key     keyfuncs.Func
		request rltest.Request
		status  int
	}{
		"at the cap":                {json, rltest.PostBody(padded(1 << 20)), 200},
		"above the cap":             {json, rltest.PostBody(padded(1<<20 + 1)), 413},
		"under a larger cap":        {keyfuncs.MaxBody(2 << 20).JSONField("email"), rltest.PostBody(padded(1<<20 + 1)), 200},
		"read by two key functions": {keyfuncs.Join(json, keyfuncs.JSONField("pad")), rltest.PostBody(padded(100)), 200},
		"twice in JSON":             {json, rltest.PostBody(`{"email":"a","Email":"b"}`), 400},
		"twice in a form":           {form, rltest.PostBody("email=a&email=b"), 400},
		"in query and form":         {form, rltest.Request{Method: "POST", Path: "/shop/cart?email=a", Body: "email=b"}, 400},
	} {
		for _, m := range rltest.Mounts {
			t.Run(name+", "+m.Name, func(t *testing.T) {
				rl, p := rltest.OpenMemory(t).NewLimiter(nil), rltest.NewMinutePolicy("body", 1, tc.key)
				everyone := rltest.NewMinutePolicy("everyone", 1, nil)
				r, w := tc.request.Build(), httptest.NewRecorder()
				r.ContentLength = -1 // as with chunked encoding
				m.NewRouter(rl.Enforce(everyone, p)).ServeHTTP(w, r)
				if rltest.ExpectResponse(t, w, tc.status); tc.status == 200 {
					if w.Body.String() != tc.request.Body {
						t.Errorf("the handler read %d bytes of %d", w.Body.Len(), len(tc.request.Body))
					}
					return
				}
				p.Shadow = true
				if w := tc.request.Send(m.NewRouter(rl.Enforce(everyone, p))); w.Code != 200 || w.Body.String() != tc.request.Body {
					t.Errorf("as a shadow: status %d, and the handler read %d bytes", w.Code, w.Body.Len())
				}
			})
		}
	}
}

func TestClientIP_UnconfiguredProxyIsLoggedOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		clientIP func(*http.Request) netip.Addr
		request  rltest.Request
		lines    int
	}{
		"private peer":    {nil, rltest.GetFromPeer("10.1.2.3:1", "X-Forwarded-For", "203.0.113.7"), 1},
		"loopback":        {nil, rltest.GetFromPeer("[::1]:1", "X-Forwarded-For", "203.0.113.7"), 1},
		"Unix socket":     {nil, rltest.GetFromPeer("@", "X-Forwarded-For", "203.0.113.7"), 1},
		"public peer":     {nil, rltest.GetFromPeer("198.51.100.1:1", "X-Forwarded-For", "203.0.113.7"), 0},
		"no header":       {nil, rltest.GetFromPeer("10.1.2.3:1"), 0},
		"ClientIP is set": {keyfuncs.Peer, rltest.GetFromPeer("10.1.2.3:1", "X-Forwarded-For", "203.0.113.7"), 0},
	} {
		t.Run(name, func(t *testing.T) {
			var log rltest.Log
			rl := rltest.OpenMemory(t).NewLimiter(&ratelimit.Options{ClientIP: tc.clientIP, Logger: log.NewLogger()})
			tc.request.ExpectStatuses(t, rl.Enforce(rltest.NewMinutePolicy("p", 2, nil))(rltest.EchoBody), 200, 200, 429)
			for _, part := range []string{"\n", "level=ERROR", "Options.ClientIP", "keyfuncs.BehindProxies"} {
				if strings.Count(log.String(), part) != tc.lines {
					t.Errorf("expected %q %d times in %q", part, tc.lines, &log)
				}
			}
		})
	}
}

// forEachMount runs test for each position of the middleware, in memory and on Redis.
func forEachMount(t *testing.T, test func(*testing.T, *rltest.Fixture, rltest.Mount)) {
	t.Helper()
	for _, mount := range rltest.Mounts {
		t.Run(mount.Name, func(t *testing.T) {
			rltest.ForEachBackend(t, []rltest.Backend{rltest.Memory, rltest.Redis}, func(t *testing.T, fixture *rltest.Fixture) { test(t, fixture, mount) })
		})
	}
}
