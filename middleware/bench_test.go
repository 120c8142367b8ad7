package middleware_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

type discardWriter struct{ header http.Header }

func (w discardWriter) Header() http.Header       { return w.header }
func (discardWriter) Write(b []byte) (int, error) { return len(b), nil }
func (discardWriter) WriteHeader(int)             {}

// BenchmarkInMemory separates the middleware's cost from that of the decision.
func BenchmarkInMemory(b *testing.B) {
	limiter := ratelimit.NewInMemory(nil)
	policy := ratelimit.Policy{Name: "api", Limit: algorithms.TokenBucket(1e9, 24*time.Hour)}
	b.Run("Allow", func(b *testing.B) {
		key := keyfuncs.UserKey("42")
		for b.Loop() {
			_, _ = limiter.Allow(b.Context(), policy, key)
		}
	})
	for _, policyCount := range []int{1, 3, 30} {
		b.Run("Enforce/policies="+strconv.Itoa(policyCount), func(b *testing.B) {
			policies := make([]ratelimit.Policy, policyCount)
			for i := range policies {
				policies[i] = policy
				policies[i].Name += strconv.Itoa(i)
			}
			handler := limiter.Enforce(policies...)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
			w, r := discardWriter{http.Header{}}, httptest.NewRequest(http.MethodGet, "/", nil)
			for b.Loop() {
				handler.ServeHTTP(w, r)
			}
		})
	}
}
