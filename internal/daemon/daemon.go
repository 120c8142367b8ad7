// Package daemon holds what the long-running programs share: listeners, the admin console,
// signal handling and graceful shutdown.
package daemon

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/reload"
	"github.com/ratelimit/ratelimit/internal/usageerr"
)

// defaultIdleTimeout exceeds the idle timeouts of common proxies (Google Cloud 600 s, Envoy 1 h).
// The proxy must close first, or it can send a request on a closing connection and return 502.
const defaultIdleTimeout = 65 * time.Minute

// Options configure a Daemon.
type Options struct {
	AdminAddress  string // for /healthz, /metrics and the admin page
	AdminPassword string // if empty, AdminAddress must be loopback

	Policies   func() []ratelimit.Policy
	Reloads    func() reload.Status
	Collectors []prometheus.Collector // exported beside the limiter's metrics

	StallTimeout time.Duration // for an HTTP client that stops sending or reading; default 1 minute
	IdleTimeout  time.Duration // for an idle HTTP connection; default 65 minutes
	Drain        time.Duration // between failing health checks and closing the listeners
	Grace        time.Duration // for open requests to complete after that

	Logger *slog.Logger
}

// A Server handles the connections of one listener.
type Server interface {
	// Serve blocks until Shutdown is called or the listener fails.
	Serve(*net.TCPListener) error
	// BeginDrain tells clients to move elsewhere. The server continues to accept connections.
	BeginDrain()
	// Shutdown closes the listener, and reports whether all requests completed within grace.
	Shutdown(grace time.Duration) (isClean bool)
}

type binding struct {
	listener *net.TCPListener
	server   Server
}

// A Daemon runs servers beside the admin console.
type Daemon struct {
	options    Options
	console    *console
	admin      binding
	bindings   []binding
	isDraining atomic.Bool
}

// New binds the admin address. The caller must call [Daemon.Close].
func New(limiter *ratelimit.Limiter, options Options) (*Daemon, error) {
	options.StallTimeout = cmp.Or(options.StallTimeout, time.Minute)
	options.IdleTimeout = cmp.Or(options.IdleTimeout, defaultIdleTimeout)
	authorize, err := newAuthorizer(options.AdminPassword, options.AdminAddress)
	if err != nil {
		return nil, fmt.Errorf("--admin: %w", err)
	}
	listener, err := listenTCP(options.AdminAddress)
	if err != nil {
		return nil, fmt.Errorf("--admin: %w", err)
	}
	d := &Daemon{options: options}
	d.console = newConsole(limiter, &options, authorize, d.ServeHealth)
	d.admin = binding{listener, newHTTPServer(d.console, &options)}
	return d, nil
}

// AdminAddr returns the address that was bound for Options.AdminAddress.
func (d *Daemon) AdminAddr() net.Addr { return d.admin.listener.Addr() }

// Listen binds address for server, which [Daemon.Run] starts. It returns the bound address.
func (d *Daemon) Listen(address string, server Server) (net.Addr, error) {
	listener, err := listenTCP(address)
	if err != nil {
		return nil, err
	}
	d.bindings = append(d.bindings, binding{listener, server})
	return listener.Addr(), nil
}

// ListenHTTP is [Daemon.Listen] for an HTTP handler.
func (d *Daemon) ListenHTTP(address string, handler http.Handler) (net.Addr, error) {
	return d.Listen(address, newHTTPServer(handler, &d.options))
}

// ServeHealth responds with 200, or with 503 during shutdown. It does not depend on Redis: an
// outage would remove every instance from service at once, although each policy has a failure mode.
func (d *Daemon) ServeHealth(w http.ResponseWriter, _ *http.Request) {
	if d.isDraining.Load() {
		http.Error(w, "shutting down", http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

// Run serves until ctx is done or a listener fails, then shuts the servers down gracefully.
func (d *Daemon) Run(ctx context.Context) (err error) {
	failures := make(chan error, len(d.bindings)+1)
	for _, b := range append([]binding{d.admin}, d.bindings...) {
		go func() { failures <- b.server.Serve(b.listener) }()
	}
	defer d.admin.server.Shutdown(0)
	select {
	case <-ctx.Done():
	case err = <-failures:
	}

	logger := d.options.Logger
	logger.Info("shutting down")
	for _, b := range d.bindings {
		b.server.BeginDrain()
	}
	d.isDraining.Store(true)
	time.Sleep(d.options.Drain)

	var shutdowns sync.WaitGroup
	for _, b := range d.bindings {
		shutdowns.Go(func() {
			if !b.server.Shutdown(d.options.Grace) {
				logger.Warn("closed connections that were still open after the grace period",
					"address", b.listener.Addr(), "grace", d.options.Grace)
			}
		})
	}
	shutdowns.Wait()
	return err
}

// Close releases the listeners and the console. It does not close the limiter.
func (d *Daemon) Close() error {
	for _, b := range append([]binding{d.admin}, d.bindings...) {
		_ = b.listener.Close() // Run may have closed it
	}
	return d.console.page.Close()
}

func resolveAddress(address string) (*net.TCPAddr, error) {
	if _, _, err := net.SplitHostPort(address); err != nil { // package net reads "" as all interfaces
		return nil, usageerr.Errorf("%q is not an address such as 127.0.0.1:8080 or :8080", address)
	}
	return net.ResolveTCPAddr("tcp", address)
}

func listenTCP(address string) (*net.TCPListener, error) {
	resolved, err := resolveAddress(address)
	if err != nil {
		return nil, err
	}
	return net.ListenTCP("tcp", resolved)
}
