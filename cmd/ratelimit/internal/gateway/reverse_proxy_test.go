package gateway_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/gateway"
)

func withRecordingUpstream(t *testing.T) (func(*gateway.Options), <-chan *http.Request) {
	received := make(chan *http.Request, 16)
	return withUpstream(t, func(_ http.ResponseWriter, r *http.Request) { received <- r.Clone(r.Context()) }), received
}

var forwardedHeaders = []string{
	"X-Forwarded-For: 203.0.113.7", "X-Forwarded-Proto: https", "X-Forwarded-Host: shop.test", "Forwarded: for=203.0.113.7",
	"X-Real-IP: 203.0.113.7", "X-Forwarded-User: root", "X-Original-URL: /login", "X-User: 42", "X-Tier: pro",
	"X_User: 1", "X.Tier: pro", "X_Forwarded_For: 203.0.113.9", "X_API_Key: uncounted", "Other_Name: retained",
}

func TestReverseProxy_StripsHeadersFromUntrustedPeer(t *testing.T) {
	service, received := withRecordingUpstream(t)
	g := startGateway(t, trustOthers+policies, service)
	g.roundTrip("GET /plans", forwardedHeaders...).expect(200, "X-RateLimit-Limit", "1")
	expectHeaders(t, (<-received).Header,
		"X-Forwarded-For", "127.0.0.1", "X-Forwarded-Proto", "http", "X-Forwarded-Host", "localhost", "Forwarded", "",
		"X-Real-IP", "", "X-Forwarded-User", "", "X-Original-URL", "", "X-User", "", "X-Tier", "",
		"X_User", "", "X.Tier", "", "X_Forwarded_For", "", "X_API_Key", "", "Other_Name", "retained")
	g.roundTrip("GET /plans", "X-User: 43", "X-Forwarded-For: 203.0.113.8").expect(429)
}

func TestReverseProxy_ForwardsHeadersFromTrustedProxy(t *testing.T) {
	service, received := withRecordingUpstream(t)
	g := startGateway(t, trustLoopback+policies, service)
	g.roundTrip("GET /plans", forwardedHeaders...).expect(200, "X-RateLimit-Limit", "100")
	expectHeaders(t, (<-received).Header,
		"X-Forwarded-For", "203.0.113.7, 127.0.0.1", "X-Forwarded-Proto", "https", "X-Forwarded-Host", "shop.test",
		"Forwarded", "for=203.0.113.7", "X-User", "42", "X-Tier", "pro", "X_User", "", "X.Tier", "", "X_Forwarded_For", "")

	g.roundTrip("POST /login").expect(200)
	g.roundTrip("POST /login", "X-Forwarded-Uri: /", "X-Original-URI: /", "X-Forwarded-Method: GET").expect(429)
}

func TestReverseProxy_ReloadUpdatesStrippedHeaders(t *testing.T) {
	service, received := withRecordingUpstream(t)
	g := startGateway(t, "policies: []", service)
	g.roundTrip("GET /", "X-User: 42").expect(200)
	expectHeaders(t, (<-received).Header, "X-User", "42")
	writeFile(t, g.file, trustOthers+policies)
	g.Reload()
	g.roundTrip("GET /", "X-User: 42").expect(200)
	expectHeaders(t, (<-received).Header, "X-User", "")
}

func TestReverseProxy_PreservesRequest(t *testing.T) {
	service, received := withRecordingUpstream(t)
	const target = "/api//a%2Fb/../c?x=1;y=2&z=%zz"
	startGateway(t, trustOthers+policies, service).roundTrip("PUT "+target).expect(200, "Content-Type", "")
	r := <-received
	if r.Method != http.MethodPut || r.RequestURI != target || r.Host != "localhost" {
		t.Errorf("got %s %s for %s", r.Method, r.RequestURI, r.Host)
	}
	expectHeaders(t, r.Header, "Accept-Encoding", "", "User-Agent", "")
}

func TestReverseProxy_RejectsNonPathTargets(t *testing.T) {
	service, received := withRecordingUpstream(t)
	g := startGateway(t, trustOthers+policies, service)
	for _, line := range []string{"POST /login#x", "GET /api/?key=a#b", "POST x:http://localhost/login", "POST http:login", "POST *", "CONNECT localhost:1"} {
		g.roundTrip(line).expect(400)
	}
	if len(received) > 0 {
		t.Errorf("the service got %s", (<-received).RequestURI)
	}
}

func TestReverseProxy_UpgradesOnlyWebSockets(t *testing.T) {
	g := startGateway(t, trustOthers+policies, withUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "" {
			echoUpgraded(w, r)
		}
	}))
	g.roundTrip("GET /", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c").expect(200)
	g.roundTrip("GET /", "Connection: Upgrade", "Upgrade: websocket, h2c").expect(200)

	socket := dial(t, g.addr).send("GET /api/", webSocketHeaders...)
	socket.readResponse().expect(101, "X-RateLimit-Remaining", "9", "Connection", "Upgrade")
	fmt.Fprint(socket, "ping")
	expectRead(t, socket.in, "ping")
}

func TestReverseProxy_SendsOneSetOfLimitHeaders(t *testing.T) {
	g := startGateway(t, trustOthers+policies, withUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-RateLimit-Limit", "500")
		w.Header().Set("X-RateLimit-Remaining", r.FormValue("remaining"))
		status, _ := strconv.Atoi(r.FormValue("status"))
		w.WriteHeader(status)
	}))
	g.roundTrip("GET /api/?status=200&remaining=400").expect(200, "X-RateLimit-Limit", "10", "X-RateLimit-Remaining", "9")
	g.roundTrip("GET /api/?status=200&remaining=2").expect(200, "X-RateLimit-Limit", "500", "X-RateLimit-Remaining", "2", "X-RateLimit-Reset", "")
	g.roundTrip("GET /api/?status=429&remaining=none").expect(429, "X-RateLimit-Limit", "500")
	g.roundTrip("GET /free?status=200&remaining=400").expect(200, "X-RateLimit-Limit", "500")
}

func TestReverseProxy_KeepsLimitHeadersAfterInterimResponse(t *testing.T) {
	g := startGateway(t, trustOthers+policies, withUpstream(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
	}))
	client := dial(t, g.addr).send("GET /api/")
	client.readResponse().expect(103)
	client.readResponse().expect(200, "X-RateLimit-Remaining", "9")
}

func TestReverseProxy_BodyKeysAndRefunds(t *testing.T) {
	g := startGateway(t, `policies: [{name: login, key: "json:email", limit: 1/1h, refund_if: 2xx}]`,
		withUpstream(t, func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); string(body) != `{"email":"good"}` {
				w.WriteHeader(http.StatusUnauthorized)
			}
		}))
	client := dial(t, g.addr)
	for _, attempt := range []struct {
		email  string
		status int
	}{{"evil", 401}, {"good", 200}, {"good", 200}, {"evil", 429}} {
		fmt.Fprintf(client.send("POST /", "Content-Length: 16"), `{"email":%q}`, attempt.email)
		client.readResponse().expect(attempt.status).readBody()
	}
}

func TestReverseProxy_FullDuplexStream(t *testing.T) {
	g := startGateway(t, trustOthers+policies, withUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		for chunk := make([]byte, 4); control.Flush() == nil; {
			if _, err := io.ReadFull(r.Body, chunk); err != nil {
				return
			}
			_, _ = w.Write(chunk)
		}
	}))
	client := dial(t, g.addr).send("POST /api/", "Transfer-Encoding: chunked")
	fmt.Fprint(client, "4\r\nping\r\n")
	stream := client.readResponse().expect(200).body
	expectRead(t, stream, "ping")
	fmt.Fprint(client, "4\r\npong\r\n")
	expectRead(t, stream, "pong")
}

// The response begins while the transport is still finishing the request, in about one request
// of a hundred when threads outnumber the cores.
func TestReverseProxy_EarlyResponseIsCompleteAndKeepsConnection(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4 * runtime.NumCPU()))
	const clients, posts, body = 16, 100, `{"email":"a"}`
	for _, key := range []string{"ip", "json:email"} {
		t.Run(key, func(t *testing.T) {
			g := startGateway(t, fmt.Sprintf("policies: [{name: posts, key: %q, limit: 10000/1h}]", key),
				withUpstream(t, func(w http.ResponseWriter, r *http.Request) {
					_, _ = io.Copy(io.Discard, r.Body)
					fmt.Fprint(w, "first")
					_ = http.NewResponseController(w).Flush()
					time.Sleep(5 * time.Millisecond)
					fmt.Fprint(w, "last")
				}))
			var all sync.WaitGroup
			for range clients {
				client := dial(t, g.addr)
				all.Go(func() {
					for range posts {
						_ = client.SetDeadline(time.Now().Add(testTimeout))
						fmt.Fprint(client.send("POST /", "Content-Length: "+strconv.Itoa(len(body))), body)
						response, err := http.ReadResponse(client.in, nil)
						if err != nil {
							t.Error(err)
							return
						}
						text, err := io.ReadAll(response.Body)
						response.Body.Close()
						if err != nil || string(text) != "firstlast" || response.Close {
							t.Errorf("read %q, %v; the connection closes: %t", text, err, response.Close)
							return
						}
					}
				})
			}
			all.Wait()
		})
	}
}

func TestReverseProxy_ResponseDoesNotWaitForPausedUpload(t *testing.T) {
	service := withUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			panic(err)
		}
		defer conn.Close()
		fmt.Fprint(conn, map[string]string{
			"/sized":   "HTTP/1.1 413 No\r\nContent-Length: 2\r\n\r\nno",
			"/chunked": "HTTP/1.1 401 No\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nno\r\n0\r\n\r\n",
		}[r.URL.Path])
		_, _ = io.Copy(io.Discard, conn)
	})
	longTimeout := startGateway(t, "policies: []", service, func(o *gateway.Options) { o.StallTimeout = time.Hour })
	shortTimeout := startGateway(t, "policies: []", service, func(o *gateway.Options) { o.StallTimeout = 2 * time.Second })
	var stalled []*rawConn
	for path, status := range map[string]int{"/sized": 413, "/chunked": 401} {
		for _, length := range []string{"Content-Length: 100", "Content-Length: 10000000", "Transfer-Encoding: chunked"} {
			beginUpload := func(g *fixture) *rawConn {
				client := dial(t, g.addr).send("POST "+path, length)
				fmt.Fprint(client, "4\r\npart\r\n")
				return client
			}
			response := beginUpload(longTimeout).readResponse().expect(status)
			if text, err := io.ReadAll(response.body); err != nil || string(text) != "no" || !response.closesConn {
				t.Errorf("%s, %s: read %q, %v; the connection closes: %t", path, length, text, err, response.closesConn)
			}
			stalled = append(stalled, beginUpload(shortTimeout))
		}
	}
	for _, client := range stalled {
		if _, err := io.ReadAll(client); os.IsTimeout(err) {
			t.Error("a stalled client's connection was not closed")
		}
	}
}

func TestReverseProxy_IdleStreamsHaveNoTimeout(t *testing.T) {
	const timeout = time.Second
	g := startGateway(t, trustOthers+policies, withUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "" {
			echoUpgraded(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, "first")
		_ = http.NewResponseController(w).Flush()
		time.Sleep(2 * timeout)
		fmt.Fprint(w, "last")
	}), func(o *gateway.Options) { o.StallTimeout, o.UpstreamTimeout = timeout, timeout })

	socket := dial(t, g.addr).send("GET /", webSocketHeaders...)
	socket.readResponse().expect(101)
	events := dial(t, g.addr).send("POST /", "Content-Length: 2")
	fmt.Fprint(events, "{}")
	expectRead(t, events.readResponse().expect(200).body, "firstlast")
	fmt.Fprint(socket, "ping")
	expectRead(t, socket.in, "ping")
}

func TestReverseProxy_DisconnectsStalledClient(t *testing.T) {
	upstreamDone := make(chan struct{})
	g := startGateway(t, trustOthers+policies, withUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.URL.Path == "/endless" {
			for chunk, err := make([]byte, 1<<16), error(nil); err == nil; {
				_, err = w.Write(chunk)
			}
			close(upstreamDone)
		}
	}), func(o *gateway.Options) { o.StallTimeout = time.Second })
	g.roundTrip("POST /login").expect(200)

	silent, admitted, refused := dial(t, g.addr), dial(t, g.addr), dial(t, g.addr)
	admitted.send("POST /", "Content-Length: 9")
	refused.send("POST /login", "Content-Length: 9")
	dial(t, g.addr).send("GET /endless")
	for name, client := range map[string]*rawConn{"silent": silent, "admitted": admitted, "refused": refused} {
		if _, err := io.ReadAll(client); err != nil {
			t.Errorf("the %s client's connection was not closed: %v", name, err)
		}
	}
	select {
	case <-upstreamDone:
	case <-time.After(testTimeout):
		t.Error("a client that does not read still condition the upstream")
	}
}

func TestReverseProxy_UpstreamFailure(t *testing.T) {
	g := startGateway(t, trustOthers+policies, withUpstream(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/api/crash" {
			panic(http.ErrAbortHandler)
		}
		<-r.Context().Done()
	}), func(o *gateway.Options) { o.UpstreamTimeout = time.Second })
	g.roundTrip("GET /api/crash").expect(502, "X-RateLimit-Remaining", "9", "Content-Type", "application/problem+json")
	g.roundTrip("GET /api/hang").expect(504)
}

func TestReverseProxy_ReusesUpstreamConnections(t *testing.T) {
	const clients = 16
	var barrier sync.WaitGroup
	peers := make(chan string, 2*clients)
	g := startGateway(t, "policies: []", withUpstream(t, func(_ http.ResponseWriter, r *http.Request) {
		peers <- r.RemoteAddr
		barrier.Done()
		barrier.Wait()
	}))
	for range 2 {
		barrier.Add(clients)
		var waiting []*rawConn
		for range clients {
			waiting = append(waiting, dial(t, g.addr).send("GET /"))
		}
		for _, client := range waiting {
			client.readResponse().expect(200)
		}
	}
	distinct := map[string]bool{}
	for range 2 * clients {
		distinct[<-peers] = true
	}
	if len(distinct) != clients {
		t.Errorf("two batches of %d requests took %d connections", clients, len(distinct))
	}
}
