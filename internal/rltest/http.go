package rltest

import (
	"cmp"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
)

// EchoBody copies the request body to the response.
var EchoBody = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })

// RespondWith returns a handler that only writes status.
func RespondWith(status int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
}

// A Mount is one position of the middleware in a router that serves EchoBody on /shop/items/{id}
// and /shop/cart.
type Mount struct {
	Name          string
	SeesUnmatched bool // the middleware also runs for paths without a route
	NewRouter     func(limit func(http.Handler) http.Handler) http.Handler
}

// Mounts lists the supported positions in chi and ServeMux.
var Mounts = []Mount{
	{"chi root", true, func(limit func(http.Handler) http.Handler) http.Handler {
		r := chi.NewRouter()
		r.Use(limit)
		r.Route("/shop", addShopRoutes)
		return r
	}},
	{"chi sub-router", true, func(limit func(http.Handler) http.Handler) http.Handler {
		r := chi.NewRouter()
		r.Route("/shop", func(r chi.Router) { r.Use(limit); addShopRoutes(r) })
		return r
	}},
	{"chi route", false, func(limit func(http.Handler) http.Handler) http.Handler {
		r := chi.NewRouter()
		r.Route("/shop", func(r chi.Router) { addShopRoutes(r.With(limit)) })
		return r
	}},
	{"around ServeMux", true, func(limit func(http.Handler) http.Handler) http.Handler {
		return limit(NewShopMux(EchoBody))
	}},
	{"around another Enforce and ServeMux", true, func(limit func(http.Handler) http.Handler) http.Handler {
		inner := ratelimit.NewInMemory(&ratelimit.Options{Logger: slog.New(slog.DiscardHandler)})
		unlimited := inner.Enforce(ratelimit.Policy{Name: "unlimited", Limit: algorithms.Unlimited()})
		return limit(unlimited(NewShopMux(EchoBody)))
	}},
	{"inside ServeMux", false, func(limit func(http.Handler) http.Handler) http.Handler {
		return NewShopMux(limit(EchoBody))
	}},
}

func addShopRoutes(r chi.Router) {
	r.Handle("/items/{id}", EchoBody)
	r.Handle("/cart", EchoBody)
}

// NewShopMux routes /shop/items/{id} and /shop/cart to handler.
func NewShopMux(handler http.Handler) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("/shop/items/{id}", handler)
	mux.Handle("/shop/cart", handler)
	return mux
}

// A Request describes an HTTP request. The zero value is GET /shop/cart from 192.0.2.1.
type Request struct {
	Method, Path, Body string
	Peer               *string  // RemoteAddr
	Header             []string // alternating names and values
}

// GetFromPeer returns a GET request whose RemoteAddr is peer.
func GetFromPeer(peer string, header ...string) Request { return Request{Peer: &peer, Header: header} }

// GetWithHeader returns a GET request.
func GetWithHeader(header ...string) Request { return Request{Header: header} }

// PostBody returns a POST request.
func PostBody(body string, header ...string) Request {
	return Request{Method: http.MethodPost, Body: body, Header: header}
}

// Build returns a new server-side request.
func (q Request) Build() *http.Request {
	r := httptest.NewRequest(q.Method, cmp.Or(q.Path, "/shop/cart"), strings.NewReader(q.Body))
	if q.Peer != nil {
		r.RemoteAddr = *q.Peer
	}
	for pair := range slices.Chunk(q.Header, 2) {
		r.Header.Add(pair[0], pair[1])
	}
	return r
}

// Send returns the response of handler.
func (q Request) Send(handler http.Handler) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, q.Build())
	return w
}

// ExpectStatuses sends the request once for each expected status.
func (q Request) ExpectStatuses(t *testing.T, handler http.Handler, expected ...int) {
	t.Helper()
	actual := make([]int, len(expected))
	for i := range actual {
		actual[i] = q.Send(handler).Code
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("%s %s %q: statuses = %v, expected %v", q.Method, q.Path, q.Header, actual, expected)
	}
}
