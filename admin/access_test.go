package admin_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
)

func TestNew_PanicsWithoutAuthorize(t *testing.T) {
	l := ratelimit.NewInMemory(nil)
	defer l.Close()
	defer func() {
		message, _ := recover().(string)
		expectTexts(t, message, "Authorize is required")
	}()
	admin.New(l, admin.Options{Policies: func() []ratelimit.Policy { return nil }})
}

func TestAuthorize_ErrorRefusesEveryPath(t *testing.T) {
	f := newFixture(t, nil, admin.Options{Authorize: func(*http.Request) (string, error) { return "eve", errors.New("not on call") }})
	for target, body := range map[string]string{"/": "", "/x": "", "/assets/app.js": "", "/api/status": "", "/api/ban": `{"client": "user:bob"}`} {
		if w := serveRequest(f, newRequest(target, body)); w.Code != http.StatusForbidden || !strings.Contains(w.Body.String(), "not on call") {
			t.Errorf("%s got %d %s", target, w.Code, w.Body)
		}
	}
	f.expectAdmitted(api, bob, 2)
}

func TestLoopback(t *testing.T) {
	host := func(host string) func(*http.Request) { return func(r *http.Request) { r.Host = host } }
	peer := func(addr string) func(*http.Request) { return func(r *http.Request) { r.RemoteAddr = addr } }
	header := func(name string) func(*http.Request) {
		return func(r *http.Request) { r.Header.Set(name, "127.0.0.1") }
	}
	for name, c := range map[string]struct {
		change    func(*http.Request)
		isAllowed bool
	}{
		"localhost":             {host("LocalHost:8081"), true},
		"no port":               {host("127.0.0.1"), true},
		"IPv6 host":             {host("[::1]:8081"), true},
		"IPv6 peer":             {peer("[::1]:5000"), true},
		"mapped peer":           {peer("[::ffff:127.0.0.1]:5000"), true},
		"rebound name":          {host("rebound.example:8081"), false},
		"name like localhost":   {host("localhost.example"), false},
		"name like an address":  {host("127.0.0.1.example"), false},
		"unspecified address":   {host("0.0.0.0:8081"), false},
		"no host":               {host(""), false},
		"another machine":       {peer("10.0.0.7:5000"), false},
		"a Unix socket":         {peer("@"), false},
		"X-Forwarded-For":       {header("X-Forwarded-For"), false},
		"X-Real-IP":             {header("X-Real-IP"), false},
		"Forwarded":             {header("Forwarded"), false},
		"a bare nginx in front": {func(r *http.Request) { r.ProtoMinor = 0 }, false},
		"a rewritten peer": {func(r *http.Request) {
			*r = *r.WithContext(context.WithValue(r.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.IPv4(10, 0, 0, 1)}))
		}, false},
	} {
		r := newRequest("http://localhost/", "")
		r.RemoteAddr = "127.0.0.1:5000"
		c.change(r)
		if _, err := admin.Loopback()(r); (err == nil) != c.isAllowed {
			t.Errorf("%s: got %v, expected isAllowed to be %v", name, err, c.isAllowed)
		}
	}
}

func TestPassword(t *testing.T) {
	const secret = "correct:horse battery"
	for _, short := range []string{"", "hunter2", strings.Repeat(" ", 20)} {
		if _, err := admin.Password(short); err == nil {
			t.Errorf("the password %q was accepted", short)
		}
	}
	authorize, err := admin.Password(secret + "\r\n")
	if err != nil {
		t.Fatal(err)
	}
	f := newFixture(t, nil, admin.Options{Authorize: authorize})
	basic := func(name, password string) string {
		r := newRequest("/", "")
		r.SetBasicAuth(name, password)
		return r.Header.Get("Authorization")
	}
	for authorization, who := range map[string]string{
		basic("carol", secret): "carol", basic("", secret): "token", basic(secret[:7], secret): "correct",
		"Bearer " + secret: "token", "bearer " + secret: "token",
		"": "", "Bearer": "", "Bearer " + secret + "x": "", secret: "", basic("carol", ""): "", basic("carol", secret[:20]): "",
	} {
		r := newRequest("/api/status", "")
		r.Header.Set("Authorization", authorization)
		w := serveRequest(f, r)
		challenged := w.Code == http.StatusUnauthorized && strings.HasPrefix(w.Header().Get("WWW-Authenticate"), "Basic ")
		if got := decodeJSON[struct{ Who string }](t, w.Body.String()).Who; got != who || challenged != (who == "") {
			t.Errorf("%q: got %d as %q, expected %q", authorization, w.Code, got, who)
		}
	}
}

func TestPassword_SecretAsUserNameIsNotLogged(t *testing.T) {
	const secret = "correct-horse-battery"
	authorize, _ := admin.Password(secret)
	r := newRequest("/", "")
	r.SetBasicAuth(secret, secret)
	if who, err := authorize(r); who != "token" || err != nil {
		t.Errorf("got %q, %v", who, err)
	}
}

func TestHandler_RefusesCrossOriginWrites(t *testing.T) {
	for _, c := range []struct {
		header, value string
		status        int
	}{
		{"Sec-Fetch-Site", "same-origin", 200},
		{"Origin", "http://example.com", 200},
		{"Content-Type", "application/json; charset=utf-8", 200},
		{"Sec-Fetch-Site", "cross-site", 403},
		{"Sec-Fetch-Site", "same-site", 403},
		{"Origin", "http://other.example", 403},
		{"Origin", "http://example.com:3000", 403},
		{"Origin", "null", 403},
		{"Content-Type", "text/plain", 415},
	} {
		f, r := newFixture(t, nil, admin.Options{}), newRequest("/api/ban", `{"client": "user:bob"}`)
		r.Header.Set(c.header, c.value)
		if w := serveRequest(f, r); w.Code != c.status || (f.countAdmitted(api, bob, 1) == 0) != (c.status == 200) {
			t.Errorf("%s: %s got %d, expected %d and a ban only with 200", c.header, c.value, w.Code, c.status)
		}
	}
}

func TestHandler_WorksUnderAnyPrefix(t *testing.T) {
	f := newFixture(t, nil, admin.Options{})
	for _, prefix := range []string{"", "/limits", "/api", "/api/limits", "/assets", "/v1.2/a:b"} {
		plain, stripped, router := http.NewServeMux(), http.NewServeMux(), chi.NewRouter()
		plain.Handle(prefix+"/", f)
		stripped.Handle(prefix+"/", http.StripPrefix(prefix, f))
		router.Mount("/"+strings.TrimPrefix(prefix, "/"), f)
		for name, handler := range map[string]http.Handler{"ServeMux": plain, "StripPrefix": stripped, "chi": router} {
			server := httptest.NewServer(handler)
			for path, expected := range map[string]string{
				"": "text/html", "/": "text/html", "/assets/app.js": "text/javascript", "/api/status": "application/json",
				"/assets/none.js": "application/problem+json", "/favicon.ico": "application/problem+json",
			} {
				r, _ := http.NewRequest(http.MethodGet, server.URL+prefix+path, nil)
				r.Header.Set("Accept", "text/html,*/*")
				response, err := server.Client().Do(r)
				if err != nil {
					t.Fatal(err)
				}
				response.Body.Close()
				got, at := response.Header.Get("Content-Type"), response.Request.URL.Path
				if !strings.HasPrefix(got, expected) || path == "" && prefix != "" && at != prefix+"/" {
					t.Errorf("%s at %q: %q gave %s at %s, expected %s", name, prefix, path, got, at, expected)
				}
				expectTexts(t, response.Header.Get("Content-Security-Policy"), "default-src 'none'; script-src 'self';", "frame-ancestors 'none'")
			}
			server.Close()
		}
	}
}
