package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"
)

// A simulatedClient repeats one kind of request.
type simulatedClient struct {
	pause   time.Duration // on average
	request func() *http.Request
}

// getNextPause varies the request rate with a period of one minute.
func (v simulatedClient) getNextPause() time.Duration {
	factor := 1 + math.Sin(2*math.Pi*float64(time.Now().Second())/60)/2
	return time.Duration(factor * float64(rand.N(2*v.pause)))
}

var simulatedClients = []simulatedClient{
	{50 * time.Millisecond, func() *http.Request { // anonymous clients
		return newRequest(fmt.Sprint("198.51.100.", 1+rand.N(250)), "GET /status", "", "")
	}},
	{100 * time.Millisecond, func() *http.Request { // a crawler
		return newRequest("203.0.113.80", "GET /", "", "")
	}},
	{300 * time.Millisecond, func() *http.Request { // credential stuffing
		guess := fmt.Sprintf(`{"email": "user%d@example.com", "password": "123456"}`, rand.N(20))
		return newRequest("203.0.113.66", "POST /login", "", guess)
	}},
	{250 * time.Millisecond, func() *http.Request {
		return newRequest("192.0.2.10", "GET /api/search/products", "dave-token", "")
	}},
	{100 * time.Millisecond, func() *http.Request { // a script that exceeds the free plan
		return newRequest("192.0.2.30", "GET /api/me", "carol-token", "")
	}},
	{4 * time.Second, func() *http.Request {
		return newRequest("192.0.2.10", "POST /api/sms", "dave-token", "")
	}},
	{500 * time.Millisecond, func() *http.Request {
		return newRequest("192.0.2.20", "POST /api/webhooks", "acme-token", "")
	}},
	{10 * time.Second, func() *http.Request {
		return newRequest("192.0.2.20", "GET /api/export/customers", "acme-token", "")
	}},
}

func newRequest(address, route, token, body string) *http.Request {
	method, path, _ := strings.Cut(route, " ")
	r := httptest.NewRequest(method, path, strings.NewReader(body))
	r.RemoteAddr = address + ":40000"
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	return r
}

// generateTraffic calls the handler until ctx ends. It bypasses the network, so that the
// simulated clients have their own IPs and do not consume the loopback address's quota.
func generateTraffic(ctx context.Context, api http.Handler) {
	var group sync.WaitGroup
	for _, v := range simulatedClients {
		group.Go(func() {
			for ctx.Err() == nil {
				api.ServeHTTP(httptest.NewRecorder(), v.request().WithContext(ctx))
				select {
				case <-time.After(v.getNextPause()):
				case <-ctx.Done():
				}
			}
		})
	}
	group.Wait()
}
