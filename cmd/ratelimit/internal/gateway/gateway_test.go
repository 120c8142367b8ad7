package gateway_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/gateway"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestNew_InvalidOptions(t *testing.T) {
	for _, url := range []string{"127.0.0.1:1", "ftp://127.0.0.1:1", "http://", "http://127.0.0.1:1/app", "http://127.0.0.1:1?a", "http://u:p@127.0.0.1:1"} {
		_, err := tryStartGateway(t, "policies: []", func(o *gateway.Options) { o.Upstream = url })
		expectError(t, err, "a scheme, a host and a port")
	}
	boundAddress := startGateway(t, trustLoopback+policies).addr
	for expected, modify := range map[string]func(*gateway.Options){
		`--listen: "" is not an address`:            func(o *gateway.Options) { o.Listen = "" },
		`--admin: "9180" is not an address`:         func(o *gateway.Options) { o.Admin = "9180" },
		"--admin: listen tcp " + boundAddress + ":": func(o *gateway.Options) { o.Admin = boundAddress },
		"needs a password":                          func(o *gateway.Options) { o.Admin = ":0" },
		"at least 16":                               func(o *gateway.Options) { o.Password = "short" },
	} {
		_, err := tryStartGateway(t, trustLoopback+policies, modify)
		expectError(t, err, expected)
	}
}

func TestAdmin_Authorization(t *testing.T) {
	g := startGateway(t, trustOthers+policies, withUpstream(t, respondOK))
	g.roundTrip("GET /api/").expect(200)
	if body := g.roundTrip("GET /metrics").expect(200).readBody(); body != "" {
		t.Errorf("the public address served the metrics: %.50q", body)
	}
	if body := roundTrip(t, g.admin, "GET /metrics").expect(200).readBody(); !strings.Contains(body, `policy="api"`) {
		t.Errorf("the metrics do not name the policy:\n%s", body)
	}
	roundTrip(t, g.admin, "GET /").expect(200)
	roundTrip(t, g.admin, "GET /", "X-Forwarded-For: 203.0.113.7").expect(403)

	const password = "long enough to be a password"
	g = startGateway(t, trustLoopback+policies, func(o *gateway.Options) { o.Password = password })
	roundTrip(t, g.admin, "GET /healthz").expect(200)
	for path, refusal := range map[string]int{"/": 401, "/metrics": 403} {
		roundTrip(t, g.admin, "GET "+path).expect(refusal)
		roundTrip(t, g.admin, "GET "+path, "Authorization: Bearer "+password).expect(200)
	}
}

func TestReload_KeepsCounters(t *testing.T) {
	g := startGateway(t, "policies: [{name: p, match: [/a], limit: 5/1h}]", withUpstream(t, respondOK))
	g.roundTrip("GET /a").expect(200, "X-RateLimit-Remaining", "4")
	writeFile(t, g.file, "policies: [{name: p, match: [/b], limit: 5/1h}]")
	waitUntil(t, "the file is reloaded", func() bool {
		remaining := g.roundTrip("GET /b").header.Get("X-RateLimit-Remaining")
		if remaining == "4" {
			t.Fatal("the counter was reset")
		}
		return remaining == "3"
	})
}

func TestShutdown_CompletesOpenRequests(t *testing.T) {
	arrived, finish := make(chan struct{}), make(chan struct{})
	g := startGateway(t, "policies: []", withUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/socket":
			echoUpgraded(w, r)
		case "/slow":
			close(arrived)
			<-finish
		}
	}), func(o *gateway.Options) { o.Grace = testTimeout })
	slow := dial(t, g.addr).send("GET /slow")
	<-arrived
	socket, reused, idle := dial(t, g.addr), dial(t, g.addr), dial(t, g.addr)
	socket.send("GET /socket", webSocketHeaders...).readResponse().expect(101)
	reused.send("GET /").readResponse().expect(200)
	idle.send("GET /").readResponse().expect(200)

	stopped := make(chan struct{})
	go func() { g.stop(); close(stopped) }()
	waitUntil(t, "health fails", func() bool { return roundTrip(t, g.admin, "GET /healthz").status == 503 })
	if !reused.send("GET /").readResponse().expect(200).closesConn {
		t.Error("the response lacks Connection: close")
	}
	if _, err := io.ReadAll(idle); err != nil {
		t.Errorf("an idle connection was not closed: %v", err)
	}
	close(finish)
	slow.readResponse().expect(200)
	fmt.Fprint(socket, "ping")
	expectRead(t, socket.in, "ping")
	socket.Close()
	<-stopped
}

func TestShutdown_AcceptsConnectionsWhileDraining(t *testing.T) {
	g := startGateway(t, "policies: []", withUpstream(t, respondOK), func(o *gateway.Options) { o.Drain = 2 * time.Second })
	go g.stop()
	waitUntil(t, "health fails", func() bool { return roundTrip(t, g.admin, "GET /healthz").status == 503 })
	g.roundTrip("GET /").expect(200)
}

func TestShutdown_ClosesConnectionAfterInterimResponse(t *testing.T) {
	g := startGateway(t, "policies: []", withUpstream(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
	}), func(o *gateway.Options) { o.Drain = 2 * time.Second })
	go g.stop()
	waitUntil(t, "health fails", func() bool { return roundTrip(t, g.admin, "GET /healthz").status == 503 })
	client := dial(t, g.addr).send("GET /")
	client.readResponse().expect(103)
	if !client.readResponse().expect(200).closesConn {
		t.Error("the response lacks Connection: close")
	}
}

func TestShutdown_ClosesWebSocketAfterGrace(t *testing.T) {
	g := startGateway(t, "policies: []", withUpstream(t, echoUpgraded))
	socket := dial(t, g.addr).send("GET /", webSocketHeaders...)
	socket.readResponse().expect(101)
	g.stop()
	if _, err := socket.in.ReadByte(); err == nil || os.IsTimeout(err) {
		t.Errorf("the connection is still open: %v", err)
	}
}

func TestIdleTimeout_IsConfigurable(t *testing.T) {
	g := startGateway(t, "policies: []", withUpstream(t, respondOK), func(o *gateway.Options) { o.IdleTimeout = 50 * time.Millisecond })
	client := dial(t, g.addr).send("GET /")
	client.readResponse().expect(200)
	if _, err := io.ReadAll(client); err != nil {
		t.Errorf("the idle connection was not closed: %v", err)
	}
}
