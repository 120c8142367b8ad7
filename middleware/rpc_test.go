package middleware_test

import (
	"net/http"
	"testing"

	"github.com/ratelimit/ratelimit/internal/rltest"
)

var streamingContentTypes = []string{"application/grpc", "application/grpc-web+proto", "application/connect+json"}

// nginx, Traefik and Caddy authenticate with a GET that has the client's headers, and admit on 200.
func TestRefusal_GETWithRPCContentTypeHasStatus429(t *testing.T) {
	for _, contentType := range streamingContentTypes {
		t.Run(contentType, func(t *testing.T) {
			handler := rltest.NewLimiter(t, nil, nil).Enforce(rltest.NewMinutePolicy("api", 1, nil))(rltest.RespondWith(200))
			rltest.GetWithHeader("Content-Type", contentType).ExpectStatuses(t, handler, 200, 429)
			rltest.GetWithHeader("Content-Type", contentType, "Connect-Protocol-Version", "1").ExpectStatuses(t, handler, 429)
		})
	}
}

func TestRefundIf_IgnoresContentTypeThatHandlerRewrites(t *testing.T) {
	for _, contentType := range streamingContentTypes {
		t.Run(contentType, func(t *testing.T) {
			handledCount := 0
			transcoder := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				handledCount++
				r.Header.Set("Content-Type", "application/json")
				w.WriteHeader(http.StatusOK) // the error is in the trailers
			})
			handler := rltest.NewLimiter(t, nil, nil).Enforce(newRefundPolicy("login", func(status int) bool { return status < 400 }))(transcoder)
			for range 50 {
				rltest.PostBody("", "Content-Type", contentType).Send(handler)
			}
			if handledCount != 5 {
				t.Errorf("%d requests reached the handler, expected 5", handledCount)
			}
		})
	}
}
