package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/gateway"
	"github.com/ratelimit/ratelimit/headers"
	"github.com/ratelimit/ratelimit/internal/daemon"
	"github.com/ratelimit/ratelimit/internal/redisflags"
	"github.com/ratelimit/ratelimit/internal/usageerr"
)

type serveCmd struct {
	Config      string        `short:"c" required:"" env:"RATELIMIT_CONFIG" placeholder:"FILE" help:"The policy file. It is reloaded when it changes, and on SIGHUP."`
	Listen      string        `required:"" placeholder:"ADDR" help:"The address for traffic, such as :8080."`
	Upstream    string        `placeholder:"URL" help:"The service to proxy to. Without it, the gateway runs in forward-auth mode."`
	Admin       string        `default:"127.0.0.1:9180" help:"The address for /healthz, /metrics and the admin page. If it is not loopback, RATELIMIT_ADMIN_PASSWORD is required."`
	Headers     headers.Style `default:"x-ratelimit" help:"The headers that describe a limit: x-ratelimit, ietf, both or none."`
	CORSOrigins []string      `name:"cors-origin" placeholder:"ORIGIN" help:"An origin whose scripts may read the gateway's own responses, such as 429: https://app.example.com, or * for any. Repeatable."`
	redisflags.Flags
	Timeout time.Duration `group:"Redis" default:"250ms" help:"The longest that a request waits for Redis."`

	UpstreamTimeout time.Duration `group:"Timeouts" default:"1m" help:"How long the upstream may take to send its response headers."`
	StallTimeout    time.Duration `group:"Timeouts" default:"1m" help:"How long a client may pause while sending a body or reading a response."`
	IdleTimeout     time.Duration `group:"Timeouts" default:"65m" help:"How long an idle connection stays open. It must exceed the idle timeout of any load balancer in front."`
	Drain           time.Duration `group:"Timeouts" default:"0s" help:"How long to keep accepting connections after SIGTERM, while /healthz fails."`
	Grace           time.Duration `group:"Timeouts" default:"25s" help:"How long open requests and streams may then take to complete."`
}

func (*serveCmd) Help() string {
	return `With --upstream it is a reverse proxy. Without it, it serves the auth requests of nginx at /nginx, Traefik at /traefik, Caddy at /caddy and Envoy under /envoy. Without Redis it counts in memory.

Examples:

  ratelimit serve --config policies.yaml --listen :8080 --upstream http://127.0.0.1:3000
  ratelimit serve --config policies.yaml --listen 127.0.0.1:8080 --redis redis://redis.internal:6379`
}

func (c *serveCmd) Run(ctx context.Context, std *streams) error {
	if min(c.Timeout, c.UpstreamTimeout, c.StallTimeout, c.IdleTimeout) < time.Millisecond || min(c.Drain, c.Grace) < 0 {
		return usageerr.Errorf("each timeout must be at least 1ms, and --drain and --grace must not be negative")
	}
	logger := slog.New(slog.NewTextHandler(std.err, nil))
	limiter, closeLimiter, err := daemon.OpenLimiter(ctx, &c.Flags, ratelimit.Options{Timeout: c.Timeout, Headers: c.Headers, Logger: logger})
	if err != nil {
		return err
	}
	defer closeLimiter()

	g, err := gateway.New(limiter, gateway.Options{
		Config: c.Config, Listen: c.Listen, Admin: c.Admin, Upstream: c.Upstream, Password: os.Getenv(daemon.PasswordVariable),
		CORSOrigins: c.CORSOrigins, UpstreamTimeout: c.UpstreamTimeout, StallTimeout: c.StallTimeout, IdleTimeout: c.IdleTimeout,
		Drain: c.Drain, Grace: c.Grace, Logger: logger,
	})
	if err != nil {
		return err
	}
	ctx, stop := daemon.HandleSignals(ctx, g.Reload)
	defer stop()

	listenAddr, adminAddr := g.Addrs()
	mode := "serving auth requests at /nginx, /traefik, /caddy and /envoy/"
	if c.Upstream != "" {
		mode = "proxying to " + escapeLine(c.Upstream)
	}
	fmt.Fprintf(std.out, "listening on http://%s and %s\nhealth, metrics and the admin page are on http://%s\n", listenAddr, mode, adminAddr)
	return g.Run(ctx)
}
