package metrics_test

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
	"github.com/ratelimit/ratelimit/metrics"
)

func Example() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()
	mux := http.NewServeMux()

	prometheus.MustRegister(metrics.New(rl, nil))
	mux.Handle("GET /metrics", promhttp.Handler())
}

// The collector is built on a hook that can feed any other system.
func Example_observer() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()

	stop := rl.Observe(ratelimit.Observer{
		Decision: func(_ context.Context, e ratelimit.Event) {
			if !e.Allowed {
				fmt.Println(e.Policy, "refused", e.Key, "as", e.Reason)
			}
		},
	})
	defer stop()

	sms := ratelimit.Policy{Name: "sms", Limit: algorithms.SlidingLog(1, time.Minute)}
	for range 2 {
		_, _ = rl.Allow(context.Background(), sms, keyfuncs.UserKey("42"))
	}
	// Output: sms refused user:42 as over-limit
}
