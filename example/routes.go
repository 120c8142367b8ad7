package main

import (
	"net/http"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit"
)

// newRouter puts chi in front and a ServeMux under /api, to show the middleware with both.
func newRouter(rl *ratelimit.Limiter) http.Handler {
	r := chi.NewRouter()
	r.Group(func(r chi.Router) {
		r.Use(rl.Enforce(public))
		r.Get("/", showDecision)
		r.Get("/status", showDecision)
		r.With(authenticate).Get("/rate_limit", newRateLimitHandler(rl))
	})
	r.With(rl.Enforce(login, loginsPerIP, loginsPerNetwork, loginsPerAccount)).Post("/login", signIn)
	r.Mount("/api", authenticate(newAPIHandler(rl))) // a key by user needs the user first
	return r
}

// newAPIHandler lists the plan with each route's own policy. One Enforce is all or nothing,
// so a request that the route refuses is not charged to the plan.
func newAPIHandler(rl *ratelimit.Limiter) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /api/me", rl.Enforce(plans)(http.HandlerFunc(showDecision)))
	mux.Handle("GET /api/search/products", rl.Enforce(searches)(newSearchHandler("anvil", "magnet", "rocket")))
	mux.Handle("GET /api/search/help", rl.Enforce(searches)(newSearchHandler("billing", "returns", "shipping")))
	mux.Handle("GET /api/export/{table}", rl.Enforce(plans, exports)(http.HandlerFunc(exportTable)))
	mux.Handle("POST /api/sms", rl.Enforce(plans, textMessages)(http.HandlerFunc(sendMessage)))
	mux.Handle("POST /api/webhooks", rl.Enforce(plans, webhooks)(http.HandlerFunc(sendMessage)))
	return mux
}
