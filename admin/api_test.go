package admin_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func TestAPI_ChangesTakeEffect(t *testing.T) {
	for name, connect := range map[string]func(*testing.T) redis.UniversalClient{
		"memory":   func(*testing.T) redis.UniversalClient { return nil },
		"redis":    func(t *testing.T) redis.UniversalClient { return redistest.Start(t).Client() },
		"cluster":  func(t *testing.T) redis.UniversalClient { return redistest.StartCluster(t, 3, 0).Client() },
		"sentinel": func(t *testing.T) redis.UniversalClient { return redistest.StartSentinel(t).Client() },
		"miniredis": func(t *testing.T) redis.UniversalClient {
			client := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
			t.Cleanup(func() { client.Close() })
			return client
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, connect(t), admin.Options{})
			f.expectAdmitted(api, bob, 2)
			f.expectAdmitted(login, bob, 1)
			f.call("lookup", `{"client": "user:bob", "tier": "default"}`, `"key":"user:bob"`, `"used":2,"inForce":"sliding-log 2/1h","allowed":false,"reason":"over-limit","limit":2,"remaining":0`, `"policy":"login"`)
			f.call("lookup", `{"client": "user:bob", "policy": "api", "tier": "pro"}`, `"used":2`, `"limit":20,"remaining":18`)
			f.call("usage", `{"policy": "login", "threshold": "80%"}`, `"total":1,"items":[{"key":"user:bob","used":1,"limit":1,"share":1,`)

			f.call("reset", "\ufeff"+`{"client": "user:bob", "policy": "api"}`+"\r\n") // as Windows saves it
			f.expectAdmitted(api, bob, 2)
			f.expectAdmitted(login, bob, 0)

			f.call("reset", `{"client": "user:bob", "allPolicies": true}`, `"resetCount":2`)
			f.call("ban", `{"client": "user:bob", "policy": "api", "for": "2 hours", "note": "scraping"}`)
			f.call("bans", "", `"key":"user:bob","until":"`, `"note":"scraping"`)
			f.expectAdmitted(api, bob, 0)
			f.expectAdmitted(login, bob, 1)
			f.call("unban", `{"client": "user:bob"}`)
			f.call("bans", "", `"items":[]`)

			f.call("override", `{"client": "user:bob", "policy": "api", "limit": "sliding-log 5/h"}`)
			f.call("overrides", "", `"limit":"sliding-log 5/1h"`)
			f.expectAdmitted(api, bob, 5)
			f.call("override", `{"client": "user:bob", "policy": "api", "tier": "pro"}`)
			f.expectAdmitted(api, bob, 15)
			f.call("override", `{"client": "user:bob", "policy": "api", "limit": "unlimited"}`)
			f.expectAdmitted(api, bob, 30)
			f.call("remove-override", `{"client": "user:bob", "policy": "api"}`)
			f.expectAdmitted(api, bob, 0)
			if f.limiter.Client() != nil {
				waitForStatus(t, f, "", func(s status) bool { return s.Scope == "fleet" && sum(s.Traffic.Requests.Admitted) > 0 })
			}
		})
	}
}

func TestAPI_LogsOperatorAndNoSecret(t *testing.T) {
	for client, key := range map[string]keyfuncs.Key{
		"key:sk_hunter2":            keyfuncs.SecretKey("sk_hunter2"),
		"email:hunter2@example.com": keyfuncs.FieldKey("hunter2@example.com"),
	} {
		f := newFixture(t, nil, admin.Options{})
		replies := f.call("lookup", fmt.Sprintf(`{"client": %q}`, client))
		if f.log.Len() > 0 {
			t.Errorf("a lookup was logged: %s", &f.log)
		}
		for action, more := range map[string]string{"ban": "", "unban": "", "reset": "", "remove-override": "", "override": `, "tier": "pro"`} {
			replies += f.call(action, fmt.Sprintf(`{"client": %q, "policy": "api"%s}`, client, more))
			expectTexts(t, f.log.String(), fmt.Sprintf("action=%s who=carol from=192.0.2.1:1234 key=%s policy=api", action, key))
		}
		replies += serveRequest(f, newRequest("/api/ban", `{"client": "hunter2@example.com"}`)).Body.String()
		if all := replies + f.log.String(); strings.Contains(all, "hunter2") {
			t.Errorf("the secret is in: %s", all)
		}
	}
}

func TestAPI_InvalidCallsNameCauseAndChangeNothing(t *testing.T) {
	f := newFixture(t, nil, admin.Options{})
	for _, c := range []struct {
		endpoint, body string
		status         int
		cause          string
	}{
		{"ban", `{}`, 400, "client"},
		{"ban", `null`, 400, "client"},
		{"ban", `[`, 400, "the body"},
		{"ban", `{"client": "user:a"} {"client": "user:b"}`, 400, "after top-level value"},
		{"ban", `{"client": "user:a", "fro": "1h"}`, 400, "fro: this endpoint has no such member"},
		{"ban", `{"client": "user:a", "": "1h"}`, 400, "no such member"},
		{"ban", `["user:a"]`, 400, "the body: it must be a JSON object"},
		{"ban", `{"client": 42}`, 400, "client: it must be a string"},
		{"ban", `{"client": "user:a", "force": "yes"}`, 400, "force: it must be true or false"},
		{"usage", `{"policy": "api", "size": 1.5}`, 400, "size: it must be an integer"},
		{"ban", `{"client": "user:a", "for": "soon"}`, 400, "for"},
		{"ban", `{"client": "user:a", "for": "0s"}`, 400, "for"},
		{"ban", `{"client": "user:a", "for": "-1h"}`, 400, "for"},
		{"ban", `{"client": "user:a", "for": 60}`, 400, "for"},
		{"ban", `{"client": "user:a", "policy": "apl"}`, 400, "apl"},
		{"ban", `{"client": "user:a", "note": "two\nlines"}`, 400, "one line"},
		{"ban", `{"client": "user:` + strings.Repeat("a", 20_000) + `"}`, 413, "too large"},
		{"ban", `{"client": "user:a"}` + strings.Repeat(" ", 20_000), 413, "too large"},
		{"ban?client=user:a", "", 405, "POST"},
		{"bans", `{}`, 405, "GET"},
		{"bann", `{}`, 404, "endpoint"},
		{"override", `{"client": "user:a"}`, 400, "either"},
		{"override", `{"client": "user:a", "tier": "pro", "limit": "unlimited"}`, 400, "either"},
		{"override", `{"client": "user:a", "tier": "gold"}`, 400, "gold"},
		{"override", `{"client": "user:a", "tier": "pro", "policy": "login"}`, 400, "pro"},
		{"ban", `{"client": "user:a", "for": "1h", "for": ""}`, 400, "duplicate"},
		{"ban", `{"client": "user:a", "note": "` + strings.Repeat("n", 501) + `"}`, 400, "501 bytes"},
		{"reset", `{"client": "user:a"}`, 400, "all policies"},
		{"usage", `{}`, 400, "api, login"},
		{"usage", `{"policy": "api", "threshold": "0.8"}`, 400, "80%"},
		{"usage", `{"policy": "api", "size": 1001}`, 400, "size"},
		{"override", `{"client": "user:a", "limit": "fixed-window 5/1s"}`, 400, "all policies"},
		{"override", `{"client": "user:a", "limit": "fixed-window 5/1s", "policy": "api", "allPolicies": true}`, 400, "not both"},
		{"override", `{"client": "user:a", "limit": "fixed-window 5/0s", "allPolicies": true}`, 400, "limit"},
		{"override", `{"client": "user:a", "limit": "in-flight 5", "allPolicies": true}`, 400, "in flight"},
		{"lookup", `{"client": "user:a", "tier": "gold"}`, 400, "gold"},
		{"bans?size=0", "", 400, "size"},
		{"bans?size=1001", "", 400, "size"},
		{"bans?after=*", "", 400, "cursor"},
		{"status?span=1y", "", 400, "span"},
	} {
		w := serveRequest(f, newRequest("/api/"+c.endpoint, c.body))
		if detail := decodeJSON[struct{ Detail string }](t, w.Body.String()).Detail; w.Code != c.status || !strings.Contains(detail, c.cause) {
			t.Errorf("%s %.60s: got %d %q, expected %d about %q", c.endpoint, c.body, w.Code, detail, c.status, c.cause)
		}
	}
	f.call("bans", "", `"items":[]`)
	f.call("overrides", "", `"items":[]`)
	if f.log.Len() > 0 {
		t.Errorf("a refused change was logged: %s", &f.log)
	}
}

func TestAPI_PaginatesLists(t *testing.T) {
	f := newFixture(t, nil, admin.Options{})
	for i := range 5 {
		f.call("ban", fmt.Sprintf(`{"client": "user:%d"}`, i))
	}
	var got []string
	for after, more := "", true; more; more = after != "" {
		page := decodeJSON[struct {
			Items []ratelimit.Ban
			Next  string
		}](t, f.call("bans?size=2&after="+after, ""))
		got, after = append(got, fmt.Sprint(len(page.Items), page.Items[0].Key)), page.Next
	}
	if expected := "[2 user:0 2 user:2 1 user:4]"; fmt.Sprint(got) != expected {
		t.Errorf("got %v, expected %v", got, expected)
	}
}

func TestAPI_UsesCurrentPolicies(t *testing.T) {
	policies := []ratelimit.Policy{api}
	f := newFixture(t, redistest.Start(t).Client(), admin.Options{Policies: func() []ratelimit.Policy { return policies }})
	f.call("policies", "", `[{"name":"api","limit":"sliding-log 2/1h","tiers":{"pro":"sliding-log 20/1h"},"onFailure":"local","countsBy":"ip"}]`)
	f.call("ban", `{"client": "user:bob", "policy": "api"}`)

	policies = nil
	for i := range 1000 {
		policies = append(policies, ratelimit.Policy{Name: fmt.Sprint("p", i), Limit: api.Limit})
	}
	f.countAdmitted(policies[999], bob, 1)
	f.call("lookup", `{"client": "user:bob"}`, `"policy":"p999","countsBy":"ip","key":"user:bob","used":1,"inForce":"sliding-log 2/1h","allowed":true,"limit":2`)
	f.call("reset", `{"client": "user:bob", "allPolicies": true}`)
	f.expectAdmitted(policies[999], bob, 2)
	f.call("unban", `{"client": "user:bob", "policy": "api"}`)
	f.call("bans", "", `"items":[]`)
}

func TestAPI_RedisDown(t *testing.T) {
	server := redistest.Start(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, MaxRetries: -1, DialerRetryTimeout: time.Millisecond})
	defer client.Close()
	f := newFixture(t, client, admin.Options{})
	f.call("ban", `{"client": "user:bob"}`)
	f.call("bans", "", `"key":"user:bob"`)
	server.Kill()

	f.call("bans", "", `"key":"user:bob"`, `"stale":true`)
	f.call("status", "", fmt.Sprintf(`"redis":[{"name":%q,"error":"`, server.Addr))
	for _, endpoint := range []string{"lookup", "ban", "reset", "unban"} {
		if w := serveRequest(f, newRequest("/api/"+endpoint, `{"client": "user:bob", "policy": "api"}`)); w.Code != http.StatusServiceUnavailable {
			t.Errorf("%s got %d %s, expected 503", endpoint, w.Code, w.Body)
		}
	}
}

func TestAPI_UnconfirmedChangeIsReportedAndLogged(t *testing.T) {
	server := redistest.Start(t)
	f := newFixtureWithTimeout(t, server.Client(), admin.Options{}, time.Second)
	f.call("ban", `{"client": "user:alice"}`) // opens connections and loads the script
	if err := server.Freeze(); err != nil {
		t.Skip(err)
	}
	w := serveRequest(f, newRequest("/api/ban", `{"client": "user:bob"}`))
	if err := server.Thaw(); err != nil {
		t.Fatal(err)
	}
	expectTexts(t, w.Body.String(), `"status":503`, "may have been applied", `"unconfirmed":true`)
	expectTexts(t, f.log.String(), `not confirmed" action=ban who=carol`)
}

func TestAPI_ReplacingPermanentBanRequiresForce(t *testing.T) {
	f := newFixture(t, nil, admin.Options{})
	f.call("ban", `{"client": "user:bob", "note": "fraud"}`)
	w := serveRequest(f, newRequest("/api/ban", `{"client": "user:bob", "for": "1h"}`))
	expectTexts(t, w.Body.String(), `"status":409`, "permanently (fraud)", "force")
	f.call("ban", `{"client": "user:bob", "for": "1h", "dryRun": true}`, `"dryRun":true`, "permanently (fraud)")
	f.call("bans", "", `"note":"fraud"`)
	if count := strings.Count(f.log.String(), "action=ban"); count != 1 {
		t.Errorf("%d bans were logged, expected 1: %s", count, &f.log)
	}
	f.call("ban", `{"client": "user:bob", "for": "1h", "force": true}`, `"removed":[{"kind":"ban","key":"user:bob","note":"fraud"}]`)
	expectTexts(t, f.log.String(), "permanently (fraud)")
}

func TestAPI_FiltersAndCountsLists(t *testing.T) {
	f := newFixture(t, nil, admin.Options{})
	for i := range 12 {
		f.call("ban", fmt.Sprintf(`{"client": "user:%d", "note": "Ticket %d"}`, i, i%2))
	}
	f.call("override", `{"client": "user:1", "tier": "pro"}`)
	f.call("bans?size=1", "", `"total":12`)
	f.call("bans?size=1&filter=ticket+1", "", `"total":6`, `"key":"user:1"`)
	f.call("overrides", "", `"total":1`)
}

func TestAPI_UsageStreamsProgress(t *testing.T) {
	f := newFixture(t, nil, admin.Options{})
	for _, key := range newUserKeys(150) {
		f.countAdmitted(login, key, 1)
	}
	r := newRequest("/api/usage", `{"policy": "login"}`)
	r.Header.Set("Accept", "application/x-ndjson")
	w := serveRequest(f, r)
	lines := strings.Split(strings.TrimSpace(w.Body.String()), "\n")
	last := decodeJSON[struct {
		Report struct {
			Total int
			Items []struct{ Key string }
		}
	}](t, lines[len(lines)-1])
	if !w.Flushed || lines[0] != `{"scanned":1}` || last.Report.Total != 150 || len(last.Report.Items) != 100 {
		t.Errorf("flushed: %t, first line: %s, last line: %+v", w.Flushed, lines[0], last)
	}
}

func TestAPI_BanAppliesToIPv6Connection(t *testing.T) {
	listener, err := net.Listen("tcp6", "[::1]:0")
	if err != nil {
		t.Skip("no IPv6 loopback: ", err)
	}
	policy := ratelimit.Policy{Name: "public", Limit: api.Tiers["pro"]}
	f := newFixture(t, redistest.Start(t).Client(), admin.Options{Authorize: admin.Loopback(), Policies: func() []ratelimit.Policy { return []ratelimit.Policy{policy} }})
	mux := http.NewServeMux()
	mux.Handle("/limits/", f)
	mux.Handle("/", f.limiter.Enforce(policy)(http.NotFoundHandler()))
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: mux}}
	server.Start()
	defer server.Close()
	expectStatus := func(path, client string, expected int) {
		t.Helper()
		response, err := http.Post(server.URL+path, "application/json", strings.NewReader(fmt.Sprintf(`{"client": %q}`, client)))
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		if response.StatusCode != expected {
			t.Fatalf("%s %s: got status %d, expected %d", path, client, response.StatusCode, expected)
		}
	}
	for _, client := range []string{"::1", "::1/128", "::/48"} {
		expectStatus("/", "", http.StatusNotFound)
		expectStatus("/limits/api/ban", client, http.StatusOK)
		expectStatus("/", "", http.StatusTooManyRequests)
		expectStatus("/limits/api/unban", client, http.StatusOK)
	}
	expectStatus("/", "", http.StatusNotFound)
}
