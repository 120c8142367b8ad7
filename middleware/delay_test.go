package middleware_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

func TestRefundIf_RequestThatEndsDuringDelay(t *testing.T) {
	for name, tc := range map[string]struct {
		isDisconnected    bool
		expectedQuotaUsed int
	}{
		"server deadline":   {false, 1},
		"client disconnect": {true, 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				isServerError := func(status int) bool { return status >= 500 }
				queue := ratelimit.Policy{Name: "queue", Limit: algorithms.LeakyBucket(1, time.Minute).WithQueue(5), RefundIf: isServerError}
				quota := ratelimit.Policy{Name: "quota", Limit: algorithms.Daily(100, "UTC"), RefundIf: isServerError}
				rl := rltest.NewLimiter(t, nil, nil)
				limited := rl.Enforce(queue, quota)(rltest.RespondWith(200))
				rltest.Request{}.ExpectStatuses(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
					defer cancel()
					if tc.isDisconnected {
						defer time.AfterFunc(time.Second, cancel).Stop()
					}
					limited.ServeHTTP(w, r.WithContext(ctx))
				}), 200, 503)

				statuses, err := rl.InspectAll(t.Context(), ratelimit.Claim{Policy: queue, Key: rltest.PeerKey}, ratelimit.Claim{Policy: quota, Key: rltest.PeerKey})
				if err != nil {
					t.Fatal(err)
				}
				if statuses[0].Used != 2 || statuses[1].Used != tc.expectedQuotaUsed {
					t.Errorf("Used = %d for the queue and %d for the quota, expected 2 and %d", statuses[0].Used, statuses[1].Used, tc.expectedQuotaUsed)
				}
			})
		})
	}
}
