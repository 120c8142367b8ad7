package main

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/metrics"
)

// newOperatorHandler serves the page and the metrics, which are meant for a listener of their own.
func newOperatorHandler(rl *ratelimit.Limiter) (handler http.Handler, closePage func()) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.New(rl, nil))

	page := admin.New(rl, admin.Options{
		Authorize: admin.Loopback(),
		Policies: func() []ratelimit.Policy {
			return []ratelimit.Policy{
				public, plans, login, loginsPerIP, loginsPerNetwork, loginsPerAccount, searches, textMessages, exports, webhooks,
			}
		},
	})

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("/", page)
	return mux, func() { _ = page.Close() }
}
