// Rls is a rate limit service for Envoy and Istio. It implements the protocol and reads the
// configuration files of envoyproxy/ratelimit. See docs/envoy.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"time"
	_ "time/tzdata" // calendar limits name time zones, and small images have none

	"github.com/alecthomas/kong"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9/logging"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/daemon"
	"github.com/ratelimit/ratelimit/internal/redisflags"
	"github.com/ratelimit/ratelimit/internal/reload"
	"github.com/ratelimit/ratelimit/rls/internal/descriptors"
	"github.com/ratelimit/ratelimit/rls/internal/service"
)

type command struct {
	Config string `short:"c" required:"" placeholder:"DIR" help:"The directory of configuration files. It is reloaded when it changes, and on SIGHUP."`
	Check  bool   `help:"Validate --config and exit."`
	GRPC   string `name:"grpc" default:"127.0.0.1:8081" help:"The address for gRPC."`
	HTTP   string `name:"http" default:"127.0.0.1:8080" help:"The address for /json and /healthcheck."`
	Admin  string `default:"127.0.0.1:9180" help:"The address for /healthz, /metrics and the admin page. If it is not loopback, RATELIMIT_ADMIN_PASSWORD is required."`

	Shadow          bool `group:"Responses" env:"SHADOW_MODE" help:"Count as usual, but always return the overall code OK."`
	ResponseHeaders bool `group:"Responses" env:"LIMIT_RESPONSE_HEADERS_ENABLED" help:"Return RateLimit-Limit, RateLimit-Remaining and RateLimit-Reset for Envoy to add."`
	DynamicMetadata bool `group:"Responses" env:"RESPONSE_DYNAMIC_METADATA" help:"Return the request and the rules' metadata as dynamic metadata."`

	redisflags.Flags
	Timeout time.Duration `group:"Redis" default:"15ms" help:"The longest that a request waits for Redis. Keep it below Envoy's timeout, which is 20ms by default."`
	tlsFlags

	Drain time.Duration `group:"Shutdown" default:"0s" help:"How long to keep accepting connections after SIGTERM, while health checks fail."`
	Grace time.Duration `group:"Shutdown" default:"25s" help:"How long open calls may then take to complete."`
}

func main() {
	logging.Disable() // go-redis would log, for each retry, the errors that it returns
	var c command
	parser := kong.Parse(&c, kong.Name("rls"), kong.Description("A rate limit service for Envoy and Istio."))
	parser.FatalIfErrorf(c.run(context.Background(), os.Stdout, os.Stderr))
}

// Validate is called by kong after parsing.
func (c *command) Validate() error {
	if c.Timeout < time.Millisecond || min(c.Drain, c.Grace) < 0 {
		return errors.New("--timeout must be at least 1ms, and --drain and --grace must not be negative")
	}
	return c.checkEnvironment()
}

// run serves until ctx is done or a signal arrives.
func (c *command) run(ctx context.Context, stdout, stderr io.Writer) error {
	logger := slog.New(slog.NewTextHandler(stderr, nil))
	watcher, err := reload.Watch(reload.Options[descriptors.Config]{
		Path: c.Config, Logger: logger, Parse: descriptors.Parse,
		Read: func() ([]reload.File, error) { return descriptors.ReadFiles(c.Config) },
		OnReload: func(_, after *descriptors.Config) {
			logger.Info("the configuration was reloaded", "domains", len(after.Domains))
		},
	})
	if err != nil {
		return err
	}
	defer watcher.Close()
	if c.Check {
		_, err := fmt.Fprintf(stdout, "%s is valid.\n", c.Config)
		return err
	}
	tlsConfig, stopWatchingTLS, err := c.watchTLS(logger)
	if err != nil {
		return err
	}
	defer stopWatchingTLS()

	limiter, closeLimiter, err := daemon.OpenLimiter(ctx, &c.Flags, ratelimit.Options{Timeout: c.Timeout, Logger: logger})
	if err != nil {
		return err
	}
	defer closeLimiter()
	rateLimitService := service.New(limiter, watcher.Current, service.Options{
		Shadow: c.Shadow, ResponseHeaders: c.ResponseHeaders, DynamicMetadata: c.DynamicMetadata,
	})

	d, err := daemon.New(limiter, daemon.Options{
		AdminAddress: c.Admin, AdminPassword: os.Getenv(daemon.PasswordVariable),
		Policies:   func() []ratelimit.Policy { return watcher.Current().Policies },
		Reloads:    watcher.Status,
		Collectors: []prometheus.Collector{rateLimitService.Metrics}, Drain: c.Drain, Grace: c.Grace, Logger: logger,
	})
	if err != nil {
		return err
	}
	defer d.Close()
	mux := http.NewServeMux()
	mux.HandleFunc("POST /json", rateLimitService.ServeJSON)
	mux.HandleFunc("GET /healthcheck", d.ServeHealth)
	httpAddr, err := d.ListenHTTP(c.HTTP, mux)
	if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	grpcAddr, err := d.Listen(c.GRPC, service.NewGRPCServer(rateLimitService, tlsConfig))
	if err != nil {
		return fmt.Errorf("--grpc: %w", err)
	}

	ctx, stop := daemon.HandleSignals(ctx, func() { _ = watcher.Reload() }) // it logs a failure
	defer stop()
	fmt.Fprintf(stdout, "gRPC is on %s, /json on http://%s, metrics and the admin page on http://%s\n", grpcAddr, httpAddr, d.AdminAddr())
	return d.Run(ctx)
}
