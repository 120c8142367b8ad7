// Package gateway enforces a policy file for services in any language: as a reverse proxy, or as
// the forward-auth service of another proxy. The middleware makes every decision.
package gateway

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/config"
	"github.com/ratelimit/ratelimit/internal/daemon"
)

// Options configure a Gateway. Config, Listen, Admin and Logger are required.
type Options struct {
	Config        string   // the path of the policy file
	Listen, Admin string   // the addresses for traffic and for the admin console
	Upstream      string   // the URL of the service; empty selects forward-auth mode
	Password      string   // for Admin; if empty, Admin must be loopback
	CORSOrigins   []string // the origins whose scripts may read the gateway's own responses

	UpstreamTimeout time.Duration // for the upstream's response headers
	// The remaining durations are described in [daemon.Options].
	StallTimeout, IdleTimeout, Drain, Grace time.Duration

	Logger *slog.Logger
}

// A Gateway has bound its addresses and loaded its policies.
type Gateway struct {
	watcher    *config.Watcher
	daemon     *daemon.Daemon
	listenAddr net.Addr
	closers    []func() error
}

// New returns a gateway that is ready to [Gateway.Run]. The caller remains the owner of limiter.
func New(limiter *ratelimit.Limiter, options Options) (*Gateway, error) {
	g := new(Gateway)
	if err := g.initialize(limiter, &options); err != nil {
		g.close()
		return nil, err
	}
	return g, nil
}

func (g *Gateway) initialize(limiter *ratelimit.Limiter, options *Options) (err error) {
	g.watcher, err = config.Watch(limiter, options.Config, &config.Options{Logger: options.Logger, Check: options.checkFile})
	if err != nil {
		return err
	}
	g.closers = append(g.closers, g.watcher.Close)

	handler, err := g.newHandler(options)
	if err != nil {
		return err
	}
	g.daemon, err = daemon.New(limiter, daemon.Options{
		AdminAddress: options.Admin, AdminPassword: options.Password, Policies: g.watcher.Policies, Reloads: g.watcher.Status,
		StallTimeout: options.StallTimeout, IdleTimeout: options.IdleTimeout, Drain: options.Drain, Grace: options.Grace,
		Logger: options.Logger,
	})
	if err != nil {
		return err
	}
	g.closers = append(g.closers, g.daemon.Close)
	if g.listenAddr, err = g.daemon.ListenHTTP(options.Listen, handler); err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	return nil
}

// checkFile runs at startup and on each reload.
func (o *Options) checkFile(file *config.File) error {
	if o.Upstream != "" {
		return nil
	}
	warnings, err := CheckForwardAuth(o.Config, file)
	for _, warning := range warnings {
		o.Logger.Warn(warning)
	}
	return err
}

func (g *Gateway) newHandler(options *Options) (http.Handler, error) {
	cors, err := parseCORSOrigins(options.CORSOrigins)
	if err != nil {
		return nil, fmt.Errorf("--cors-origin: %w", err)
	}
	rules, logger := &headerRulesCache{watcher: g.watcher}, newThrottledLogger(options.Logger)
	if names := rules.load().proxyOnly; len(names) > 0 {
		options.Logger.Warn("each trusted proxy must set or clear these headers, or a client can choose their values", "headers", names)
	}
	if options.Upstream == "" {
		return newForwardAuthHandler(g.watcher.Middleware, rules, cors, logger), nil
	}
	upstream, err := parseUpstream(options.Upstream)
	if err != nil {
		return nil, err
	}
	proxy := newReverseProxy(upstream, options.UpstreamTimeout, rules, logger)
	g.closers = append(g.closers, proxy.close)
	return cors.wrapReverseProxy(requirePathTarget(g.watcher.Middleware(proxy))), nil
}

func (g *Gateway) close() {
	for _, closer := range g.closers {
		_ = closer() // none of them can fail
	}
}

// Addrs returns the addresses that were bound for Listen and Admin.
func (g *Gateway) Addrs() (listen, admin net.Addr) { return g.listenAddr, g.daemon.AdminAddr() }

// Reload loads the policy file now, and logs the result.
func (g *Gateway) Reload() { _ = g.watcher.Reload() }

// Run serves until ctx is done, lets open requests complete, and releases all resources.
func (g *Gateway) Run(ctx context.Context) error {
	defer g.close()
	return g.daemon.Run(ctx)
}
