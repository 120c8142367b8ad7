package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

type algorithm string

const (
	fixedWindow   algorithm = "fixed"
	slidingWindow algorithm = "window"
	tokenBucket   algorithm = "token"
	leakyBucket   algorithm = "leaky"
	slidingLog    algorithm = "log"
)

var allAlgorithms = []algorithm{fixedWindow, slidingWindow, tokenBucket, leakyBucket, slidingLog}

var limitConstructors = map[algorithm]func(int, time.Duration) algorithms.Limit{
	fixedWindow:   algorithms.FixedWindow,
	slidingLog:    algorithms.SlidingLog,
	slidingWindow: algorithms.SlidingWindow,
	tokenBucket:   algorithms.TokenBucket,
	leakyBucket: func(limit int, window time.Duration) algorithms.Limit {
		return algorithms.LeakyBucket(limit, window).WithQueue(limit - 1) // one request needs no queue slot
	},
}

func (a algorithm) getImplementationName() string { return "ours/" + string(a) }

func listOurs(selected ...algorithm) []implementation {
	implementations := make([]implementation, len(selected))
	for i, a := range selected {
		implementations[i] = implementation{name: a.getImplementationName(), class: classOurs, algorithm: a, open: newOpenFunc(a, customization{})}
	}
	return implementations
}

var policyNames = [...]string{"api", "day", "org"}

// ourLimiter adapts ratelimit.Limiter.
type ourLimiter struct {
	limiter
	config   limiterConfig
	onRedis  bool
	options  ratelimit.Options
	rl       *ratelimit.Limiter
	policies []ratelimit.Policy
	newKey   func(id string) keyfuncs.Key
	call     func(context.Context, *ourLimiter, keyfuncs.Key) (ratelimit.Decision, error)
}

// A customization changes an ourLimiter before and after its ratelimit.Limiter is created. Either may be nil.
type customization struct {
	beforeNew, afterNew func(*ourLimiter) error
}

func newOpenFunc(a algorithm, custom customization) openFunc {
	return withGoRedis(func(client redis.UniversalClient, cfg limiterConfig) (*limiter, error) {
		l := &ourLimiter{config: cfg, onRedis: client != nil, newKey: keyfuncs.UserKey, call: callCheck}
		l.options.Timeout = cfg.timeout
		l.decide, l.verifyRequest = l.decideForID, l.verifyHTTPDecision
		if a == leakyBucket {
			l.call = callReserve // Check admits only requests that need no delay
		}
		for _, name := range policyNames[:max(1, cfg.policyCount)] {
			l.policies = append(l.policies, ratelimit.Policy{
				Name: name, Key: keyfuncs.User(getUserID), Limit: limitConstructors[a](cfg.limit, cfg.window), Sync: cfg.syncInterval,
			})
		}
		if err := l.applyCustomization(custom.beforeNew); err != nil {
			return nil, err
		}
		if l.onRedis {
			l.rl = ratelimit.New(client, &l.options)
		} else {
			l.rl = ratelimit.NewInMemory(&l.options)
		}
		l.addCleanup(func() { l.rl.Close() })
		if err := l.applyCustomization(custom.afterNew); err != nil {
			return nil, err
		}
		if l.middleware == nil {
			l.middleware = l.rl.Enforce(l.policies...)
		}
		return &l.limiter, nil
	})
}

// applyCustomization closes l if customize fails.
func (l *ourLimiter) applyCustomization(customize func(*ourLimiter) error) error {
	if customize == nil {
		return nil
	}
	err := customize(l)
	if err != nil {
		l.close()
	}
	return err
}

func (l *ourLimiter) decideForID(ctx context.Context, id string) (decision, error) {
	d, err := l.call(ctx, l, l.newKey(id))
	if err == nil {
		err = l.verifySource(&d)
	}
	return decision{d.Allowed, d.Limit, d.Remaining, d.Source == ratelimit.FromRedis}, err
}

func (l *ourLimiter) verifyHTTPDecision(r *http.Request) error {
	d, found := ratelimit.FromContext(r.Context())
	if !found {
		return errors.New("a request was served without a decision")
	}
	return l.verifySource(&d)
}

// verifySource rejects inexact decisions: a limiter on Redis may decide locally only to refuse, or with Sync.
func (l *ourLimiter) verifySource(d *ratelimit.Decision) error {
	switch {
	case d.Source == ratelimit.FromFailureMode:
		return errors.New("a decision came from the failure mode")
	case d.Source == ratelimit.FromMemory && d.Allowed && l.onRedis && l.policies[0].Sync == 0:
		return errors.New("a request was admitted without Redis")
	}
	return nil
}

func (l *ourLimiter) appendClaims(claims []ratelimit.Claim, key keyfuncs.Key) []ratelimit.Claim {
	for i := range l.policies {
		claims = append(claims, ratelimit.Claim{Policy: l.policies[i], Key: key})
	}
	return claims
}

func callCheck(ctx context.Context, l *ourLimiter, key keyfuncs.Key) (ratelimit.Decision, error) {
	if len(l.policies) == 1 {
		return l.rl.Allow(ctx, l.policies[0], key)
	}
	return l.rl.Check(ctx, l.appendClaims(make([]ratelimit.Claim, 0, len(policyNames)), key)...)
}

func callReserve(ctx context.Context, l *ourLimiter, key keyfuncs.Key) (ratelimit.Decision, error) {
	reservation, err := l.rl.Reserve(ctx, l.appendClaims(make([]ratelimit.Claim, 0, len(policyNames)), key)...)
	defer reservation.Release()
	return reservation.Decision, err
}
