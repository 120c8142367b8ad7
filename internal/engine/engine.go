// Package engine turns claims into decisions. It knows nothing of HTTP.
//
// Every decision is an [Evaluation] (evaluation.go): it selects each claim's limit, sends one op per
// claim to the store, and builds the decisions from the results (outcome.go). [Charges] keeps what
// was charged for later refunds, settled costs and lease renewals.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/waitqueue"
)

// ErrUnavailable wraps the cause when Redis returned an error or no reply.
var ErrUnavailable = errors.New("ratelimit: Redis is unavailable")

// A Store is a store that can also predict a refusal.
type Store interface {
	store.Store
	// IsKnownRefused reports, without I/O or side effects, whether a recent result refuses one of ops.
	IsKnownRefused(ops []store.Op) bool
}

// Config holds the parts that an Engine uses. The Engine closes Store and Rules.
type Config struct {
	Store     Store
	Rules     *rules.Set
	Observers *Observers
	Prefix    string // of every counter's key
	Logger    *slog.Logger
}

// An Engine is safe for concurrent use.
type Engine struct {
	store     Store
	rules     *rules.Set
	observers *Observers
	prefix    string
	logger    *slog.Logger

	waitQueues  waitqueue.Queues[counterID]
	logThrottle rate.Sometimes
	closeOnce   sync.Once
	closed      atomic.Bool
}

// New returns an Engine. It does no I/O.
func New(config Config) *Engine {
	return &Engine{
		store: config.Store, rules: config.Rules, observers: config.Observers, prefix: config.Prefix, logger: config.Logger,
		logThrottle: rate.Sometimes{Interval: time.Second},
	}
}

// Close closes the store and the rules concurrently, since each may wait for Redis.
func (e *Engine) Close() {
	e.closeOnce.Do(func() {
		e.closed.Store(true)
		var closing sync.WaitGroup
		closing.Go(e.rules.Close)
		e.store.Close()
		closing.Wait()
	})
}

// IsClosed reports whether Close was called.
func (e *Engine) IsClosed() bool { return e.closed.Load() }

// LogThrottled logs an error that every request may repeat, at most once a second.
func (e *Engine) LogThrottled(message string, args ...any) {
	e.logThrottle.Do(func() { e.logger.Error("ratelimit: "+message, args...) })
}

func wrapUnavailable(cause error) error { return fmt.Errorf("%w: %w", ErrUnavailable, cause) }

// wrapRedisError converts the error of an operator's call to ctx's error or to ErrUnavailable.
func wrapRedisError(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil && !errors.Is(err, rules.ErrUnconfirmed):
		return ctx.Err()
	}
	return wrapUnavailable(err)
}
