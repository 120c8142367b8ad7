package daemon

import (
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/internal/problem"
	"github.com/ratelimit/ratelimit/metrics"
)

// PasswordVariable names the environment variable that holds Options.AdminPassword.
const PasswordVariable = "RATELIMIT_ADMIN_PASSWORD"

func newAuthorizer(password, address string) (admin.Authorizer, error) {
	switch resolved, err := resolveAddress(address); {
	case err != nil:
		return nil, err
	case password != "":
		return admin.Password(password)
	case !resolved.IP.IsLoopback():
		return nil, fmt.Errorf("%s is not loopback, so it needs a password in %s", address, PasswordVariable)
	}
	return admin.Loopback(), nil
}

// A console serves /healthz to anyone, and the metrics and the admin page to authorized callers.
type console struct {
	http.ServeMux
	page *admin.Handler
}

func newConsole(limiter *ratelimit.Limiter, options *Options, authorize admin.Authorizer, serveHealth http.HandlerFunc) *console {
	c := &console{page: admin.New(limiter, admin.Options{
		Authorize: authorize, Policies: options.Policies, Reloads: options.Reloads, Logger: options.Logger,
	})}
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		metrics.New(limiter, &metrics.Options{Reloads: options.Reloads}),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	registry.MustRegister(options.Collectors...)
	metricsHandler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})

	c.Handle("/", c.page)
	c.Handle("GET /healthz", serveHealth)
	c.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		if _, err := authorize(r); err != nil {
			problem.Write(w, http.StatusForbidden, err.Error())
			return
		}
		metricsHandler.ServeHTTP(w, r)
	})
	return c
}
