package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/config"
	"github.com/ratelimit/ratelimit/internal/manage"
	"github.com/ratelimit/ratelimit/internal/redisflags"
	"github.com/ratelimit/ratelimit/internal/usageerr"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

const clientHelp = `

A client is one of:

  203.0.113.7, 203.0.113.0/24   an IP address or a range
  user:42, org:42               a user's or another ID
  key:API_KEY                   a header, bearer token or query parameter
  email:bob@example.com         a field of the body
  digest:…                      either of the last two, as lists show it
  "203.0.113.7 + user:42"       several parts
  -                             a line of standard input, as for a secret`

// operatorFlags are common to the commands that operate on Redis.
type operatorFlags struct {
	Policy string `short:"p" placeholder:"NAME" help:"One policy, instead of all."`
	Config string `short:"c" env:"RATELIMIT_CONFIG" placeholder:"FILE" help:"The policy file, which supplies the limits and validates names and keys."`
	JSON   bool   `help:"Write JSON."`
	redisflags.Flags
	Timeout time.Duration `group:"Redis" default:"5s" help:"The timeout of each call to Redis."`
}

// Validate prevents an unset shell variable from meaning all policies, or a permanent rule.
func (*operatorFlags) Validate(parsed *kong.Context) error {
	for _, flag := range parsed.Flags() {
		if (flag.Name == "policy" || flag.Name == "for") && flag.Set && parsed.FlagValue(flag) == "" {
			return fmt.Errorf("--%s is empty", flag.Name)
		}
	}
	return nil
}

// loadPolicies returns nil without --config.
func (f *operatorFlags) loadPolicies() ([]ratelimit.Policy, error) {
	if f.Config == "" {
		return nil, nil
	}
	file, err := config.Load(f.Config, &config.Funcs{AllowMissing: true})
	if err != nil {
		return nil, err
	}
	return append([]ratelimit.Policy{}, file.Policies()...), nil
}

// runOperation calls operate with a manager that is connected until it returns, and shows the
// progress of its scans.
func runOperation[Result any](f *operatorFlags, std *streams, policies []ratelimit.Policy, operate func(*manage.Manager) (Result, error)) (result Result, err error) {
	if f.Timeout < time.Millisecond {
		return result, usageerr.Errorf("--timeout must be at least 1ms")
	}
	client, err := f.Connect()
	if err != nil {
		return result, err
	}
	defer client.Close()
	regions, closeRegions, err := f.ConnectRegions()
	if err != nil {
		return result, err
	}
	defer closeRegions()
	limiter := ratelimit.New(client, &ratelimit.Options{Prefix: f.Prefix, Timeout: f.Timeout, Regions: regions, Logger: slog.New(slog.DiscardHandler)})
	defer limiter.Close()

	var counterCount atomic.Int64
	startTime := time.Now()
	defer startProgress(std.err, func() string {
		return fmt.Sprintf("Reading Redis: %s counters in %v", humanize.Comma(counterCount.Load()), time.Since(startTime).Round(time.Second))
	})()
	result, err = operate(&manage.Manager{Limiter: limiter, Policies: policies, OnProgress: func(count int) { counterCount.Store(int64(count)) }})
	return result, explainError(err)
}

// explainError restates an error of package manage or of Redis in terms of flags.
func explainError(err error) error {
	fieldError, isFieldError := errors.AsType[*manage.FieldError](err)
	switch {
	case isFieldError && fieldError.Field == "client":
		return usageerr.Errorf("the client: %w", fieldError.Err)
	case errors.Is(err, manage.ErrScopeRequired):
		return usageerr.Errorf("give --policy NAME or --all-policies: %w", fieldError.Err)
	case isFieldError:
		return usageerr.Errorf("--%w", err)
	case errors.Is(err, manage.ErrForceRequired):
		return usageerr.Errorf("%w To proceed, add --force", err)
	case manage.IsUnconfirmed(err) && !strings.Contains(err.Error(), ratelimit.ErrUnconfirmed.Error()): // a region's error
		return fmt.Errorf("%w; the change may have been applied only in part, so repeat it", err)
	case err != nil && strings.Contains(err.Error(), "MOVED "):
		return fmt.Errorf("%w; this is a Cluster, so add ?cluster=true to the URL", err)
	}
	return err
}

// clientFlags are common to the commands about one client.
type clientFlags struct {
	Client string `arg:"" help:"The client, such as 203.0.113.7 or user:42."`
	operatorFlags
}

func (f *clientFlags) readTarget(std *streams) (manage.Target, error) {
	target := manage.Target{Client: f.Client, Policy: f.Policy}
	if f.Client == "-" {
		line, err := bufio.NewReader(io.LimitReader(std.in, 1<<20)).ReadString('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return target, err
		}
		target.Client = strings.TrimSpace(strings.TrimPrefix(line, "\uFEFF"))
	}
	return target, nil
}

// limitFlag is for the commands that read counters, whose keys in Redis depend on the policy's
// algorithm and window.
type limitFlag struct {
	Limit algorithms.Limit `placeholder:"TEXT" help:"The limit of a policy that is defined in Go code, such as \"token-bucket 100/1h\"."`
}

// requirePolicies returns the policy that --policy and --limit describe, or else those of --config.
func (l *limitFlag) requirePolicies(f *operatorFlags) ([]ratelimit.Policy, error) {
	hasLimit := l.Limit != algorithms.Limit{}
	switch {
	case hasLimit && f.Policy != "":
		unknownKey := func(*http.Request, netip.Addr) (keyfuncs.Key, error) { return keyfuncs.Key{}, nil }
		return []ratelimit.Policy{{Name: f.Policy, Limit: l.Limit, Key: unknownKey}}, nil
	case hasLimit || f.Config == "":
		return nil, usageerr.Errorf(`give the policy file with --config, or a policy's name and limit, as in --policy api --limit "token-bucket 100/1h"`)
	}
	return f.loadPolicies()
}
