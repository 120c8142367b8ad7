package middleware_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	chimiddleware "github.com/go-chi/chi/v5/middleware"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

// A wrappedWriter is a framework's ResponseWriter.
type wrappedWriter struct{ http.ResponseWriter }

func (w wrappedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func newRefundPolicy(name string, refundIf func(status int) bool) ratelimit.Policy {
	policy := rltest.NewMinutePolicy(name, 5, nil)
	policy.RefundIf = refundIf
	return policy
}

func TestRefundIf_RequiresKnownStatus(t *testing.T) {
	writeNothing, writeOK := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), rltest.RespondWith(200)
	setRefund := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { ratelimit.SetRefund(r.Context(), true) })
	for name, tc := range map[string]struct {
		isWrapped               bool
		contentType             string
		handler                 http.Handler
		handledCount, lineCount int
	}{
		"implicit 200":                   {false, "", writeNothing, 50, 0},
		"nothing written to a wrapper":   {true, "", writeNothing, 5, 1},
		"200 written to a wrapper":       {true, "", writeOK, 50, 0},
		"SetRefund behind a wrapper":     {true, "", setRefund, 50, 0},
		"gRPC":                           {false, "application/grpc", writeOK, 5, 0},
		"gRPC-Web":                       {false, "application/grpc-web+proto", writeOK, 5, 0},
		"gRPC-Web text in another case":  {false, "Application/GRPC-Web-Text", writeOK, 5, 0},
		"Connect stream":                 {false, "application/connect+json", writeOK, 5, 0},
		"SetRefund in a gRPC-Web method": {false, "application/grpc-web", setRefund, 50, 0},
	} {
		t.Run(name, func(t *testing.T) {
			var log rltest.Log
			rl := rltest.OpenRedis(t).NewLimiter(&ratelimit.Options{Logger: log.NewLogger()})
			succeeded, handledCount := func(status int) bool { return status < 400 }, 0
			// The inner Enforce must not mistake the outer one's recorder for a framework's wrapper.
			limited := rl.Enforce(newRefundPolicy("outer", succeeded))(rl.Enforce(newRefundPolicy("inner", succeeded))(
				http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					handledCount++
					tc.handler.ServeHTTP(w, r)
				})))
			for range 50 {
				rltest.PostBody("", "Content-Type", tc.contentType).Send(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if tc.isWrapped {
						w = wrappedWriter{w}
					}
					limited.ServeHTTP(w, r)
				}))
			}
			if handledCount != tc.handledCount || len(log.FindLines("SetRefund")) != tc.lineCount {
				t.Errorf("%d requests reached the handler, expected %d; expected %d lines in the log: %s", handledCount, tc.handledCount, tc.lineCount, &log)
			}
		})
	}
}

func TestRefundIf_ReceivesStatusAfterServerDeadline(t *testing.T) {
	for name, tc := range map[string]struct {
		timeout            func(http.Handler) http.Handler
		writtenStatus      int // after the deadline; 0 for none
		received, refundIf int // the statuses that the client and RefundIf receive
	}{
		"chi, nothing written": {chimiddleware.Timeout(time.Second), 0, 504, 504},
		"chi, 502 written":     {chimiddleware.Timeout(time.Second), 502, 502, 502},
		"chi, 401 written":     {chimiddleware.Timeout(time.Second), 401, 401, 401},
		"http.TimeoutHandler":  {func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Second, "") }, 0, 503, 504},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				observedStatus := 0
				policy := newRefundPolicy("api", func(status int) bool { observedStatus = status; return status >= 500 })
				rl := rltest.NewLimiter(t, nil, nil)
				rltest.Request{}.ExpectStatuses(t, tc.timeout(rl.Enforce(policy)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					if time.Sleep(2 * time.Second); tc.writtenStatus != 0 {
						w.WriteHeader(tc.writtenStatus)
					}
				}))), tc.received)
				time.Sleep(2 * time.Second) // TimeoutHandler returns before the handler does
				synctest.Wait()
				status, err := rl.Inspect(t.Context(), ratelimit.Claim{Policy: policy, Key: rltest.PeerKey})
				if err != nil || observedStatus != tc.refundIf || (status.Used == 0) != (tc.refundIf >= 500) {
					t.Errorf("RefundIf received %d, expected %d; Used = %d, %v", observedStatus, tc.refundIf, status.Used, err)
				}
			})
		})
	}
}
