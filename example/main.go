// Example serves a small API behind ratelimit, and prints some requests to try.
//
//	go run ./example
//
// It counts in an embedded miniredis, so there is nothing to install. Instances that are given
// the same -redis URL share their limits.
//
// Read policies.go for the limits, routes.go for where they apply, and operator.go for the
// page and the metrics.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
)

type settings struct {
	listen, admin, redis string
	timeout              time.Duration
	traffic              bool
}

func main() {
	var s settings
	flag.StringVar(&s.listen, "listen", "127.0.0.1:8080", "`address` of the API")
	flag.StringVar(&s.admin, "admin", "127.0.0.1:8081", "`address` of /metrics and of the admin page, which answers on loopback only")
	flag.StringVar(&s.redis, "redis", "", "`URL` of a Redis, such as redis://localhost:6379 (default: an embedded miniredis)")
	flag.DurationVar(&s.timeout, "timeout", 250*time.Millisecond, "maximum time that a request waits for Redis")
	flag.BoolVar(&s.traffic, "traffic", false, "simulate clients, so that the page has data to show")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, s, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "example:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings, out io.Writer) error {
	if s.timeout < 0 {
		return fmt.Errorf("-timeout: %v is negative", s.timeout)
	}
	if s.redis == "" {
		embedded, err := miniredis.Run()
		if err != nil {
			return fmt.Errorf("starting miniredis: %w", err)
		}
		defer embedded.Close()
		embedded.ClockTTL(true)
		s.redis = embedded.Addr()
	}
	if !strings.Contains(s.redis, "://") {
		s.redis = "redis://" + s.redis
	}
	redisOptions, err := redis.ParseURL(s.redis)
	if err != nil {
		return fmt.Errorf("-redis: expected a URL such as redis://localhost:6379: %w", err)
	}
	rdb := redis.NewClient(redisOptions)
	defer rdb.Close()

	rl := ratelimit.New(rdb, &ratelimit.Options{Timeout: s.timeout})
	defer rl.Close()
	if err := rl.SetOverride(ctx, acmeExports); err != nil {
		slog.Warn("starting without acme's override", "error", err)
	}

	api := newRouter(rl)
	apiURL, stopAPI, err := startServer(s.listen, api)
	if err != nil {
		return fmt.Errorf("-listen: %w", err)
	}
	defer stopAPI()

	operator, closePage := newOperatorHandler(rl)
	defer closePage()
	pageURL, stopPage, err := startServer(s.admin, operator)
	if err != nil {
		return fmt.Errorf("-admin: %w", err)
	}
	defer stopPage()

	fmt.Fprintf(out, usageText, apiURL, pageURL)
	var traffic sync.WaitGroup
	if s.traffic {
		traffic.Go(func() { generateTraffic(ctx, api) })
	}
	<-ctx.Done()
	traffic.Wait()
	return nil
}

// startServer returns the URL that it listens on, and a function that lets its requests finish.
func startServer(address string, handler http.Handler) (url string, stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return "", nil, err
	}
	server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // it retries temporary errors, and returns at Shutdown
	return "http://" + listener.Addr().String(), func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		_ = server.Shutdown(ctx)
	}, nil
}

const usageText = `API:     %[1]s
Page:    %[2]s/
Metrics: %[2]s/metrics

See the X-RateLimit headers:
  curl -i %[1]s/status
Use a larger plan (alice-token is free, bob-token pro, acme-token enterprise):
  curl -i -H 'Authorization: Bearer bob-token' %[1]s/api/me
Read the usage of a contract customer, whose monthly quota resets on the 15th:
  curl -H 'Authorization: Bearer globex-token' %[1]s/rate_limit
Get the sixth wrong password refused (the correct one, "wonderland", is never counted):
  curl -d '{"email": "alice@example.com", "password": "guess"}' '%[1]s/login?try=[1-6]'
Send four text messages, of which three are admitted:
  curl -X POST '%[1]s/api/sms?n=[1-4]'
Send a burst, which is spaced at five per second:
  curl -X POST '%[1]s/api/webhooks?n=[1-8]'
Request exports, which are charged by size; the fourth is refused:
  curl -sI '%[1]s/api/export/orders?n=[1-4]'
`
