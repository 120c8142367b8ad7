// Package rules stores bans, overrides and the records of automatic bans.
//
// They live in one Redis hash (hash.go, lua/rules.lua). Each instance polls the hash's change log
// (poller.go, sync.go) into a cache, which requests match against (match.go). A request therefore
// reads Redis only until the first load is complete, and rules stay active during an outage.
// If Redis loses the hash, the instance with the newest cache writes it back (restore.go).
// Writes also go to the hashes of other regions (regions.go).
package rules

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// sweepIntervalMillis is the minimum time between two searches for expired rules.
const sweepIntervalMillis = 5000

// ErrUnconfirmed marks the error of a write that may have been applied.
var ErrUnconfirmed = errors.New("the change was not confirmed and may have been applied")

var errClosed = errors.New("the limiter is closed")

// A Set holds the rules of one limiter. It is safe for concurrent use.
type Set struct {
	clock           func() time.Time
	cache           atomic.Pointer[cache]
	lastSweepMillis atomic.Int64
	prefetches      prefetchQueue

	// These are nil in an in-memory Set.
	hash    *hash
	poller  *poller
	regions []*region
}

// NewInMemory returns a Set that exists only in this process.
func NewInMemory(clock func() time.Time) *Set {
	s := &Set{clock: clock}
	s.cache.Store(newCache())
	return s
}

// NewInRedis returns a Set that is stored in the hash at key. It does no I/O: polling starts with
// the first call to Prefetch, Refresh, List or RecordAutoBan. timeout is Options.Timeout.
func NewInRedis(client redis.UniversalClient, key string, timeout time.Duration, logger *slog.Logger) *Set {
	h := newHash(client, key, timeout)
	s := NewInMemory(h.now)
	s.hash, s.poller = h, newPoller(s, h, logger)
	return s
}

// Close writes the pending records of automatic bans and stops polling.
func (s *Set) Close() {
	if s.poller != nil {
		s.poller.close()
	}
}

// Now returns the time on the clock of Rule.EndMillis, which in Redis is the server's.
func (s *Set) Now() time.Time { return s.clock() }

func (s *Set) nowMillis() int64 { return s.clock().UnixMilli() }

// IsEmpty reports whether Find returns the zero Match for every query.
func (s *Set) IsEmpty() bool { return s.cache.Load().ruleCount.Load() == 0 }

// Find returns the cached rules that apply to query. It does no I/O.
func (s *Set) Find(query Query) Match { return s.cache.Load().find(query, s.nowMillis) }

// Refresh returns when the cache has every change that was made before the call.
// The first call loads all rules.
func (s *Set) Refresh(ctx context.Context) error {
	if s.poller == nil {
		return nil
	}
	return s.poller.waitForPoll(ctx)
}

// Put stores rule for ttl, or permanently if ttl is 0. It ignores rule.EndMillis.
// The error wraps ErrUnconfirmed if the rule may have been stored.
func (s *Set) Put(ctx context.Context, rule Rule, ttl time.Duration) error {
	rule.field, rule.EndMillis = rule.encodeField(), 0
	ttlMillis := (ttl + time.Millisecond - 1).Milliseconds()
	if s.hash != nil {
		return s.write(ctx, []operation{{actionPut, rule.field, rule.encodeBody(), ttlMillis}})
	}
	if ttlMillis > 0 {
		rule.EndMillis = s.nowMillis() + ttlMillis
	}
	c := s.cache.Load()
	c.deleteRules(s.findExpired())
	c.set(rule.ID, &rule)
	return nil
}

// Remove deletes the rules that exist among ids.
// The error wraps ErrUnconfirmed if any may have been deleted.
func (s *Set) Remove(ctx context.Context, ids ...ID) error {
	if s.hash == nil {
		for _, id := range ids {
			s.cache.Load().set(id, nil)
		}
		return nil
	}
	s.poller.records.cancel(ids)
	for _, r := range s.regions {
		r.records.cancel(ids)
	}
	operations := make([]operation, len(ids))
	for i, id := range ids {
		operations[i] = operation{action: actionRemove, field: id.encodeField()}
	}
	return s.write(ctx, operations)
}

// write applies operations in the local Redis and, unless that certainly failed, in all regions.
// Once the local Redis has confirmed them, requests to this instance see them.
func (s *Set) write(ctx context.Context, operations []operation) error {
	if s.poller.ctx.Err() != nil {
		return errClosed
	}
	err := s.hash.write(ctx, operations)
	if err != nil && !errors.Is(err, ErrUnconfirmed) {
		return err
	}
	// Before the first scan ends, Prefetch and the rest of the first load read the change from Redis.
	if err == nil && s.poller.hasScanned.Load() {
		_ = s.Refresh(ctx) // the change is stored, so a later poll reads it
	}
	return errors.Join(err, s.forEachRegion(func(r *region) error { return r.hash.write(ctx, operations) }))
}

// findExpired returns the expired rules, or nil if it searched within sweepIntervalMillis.
func (s *Set) findExpired() []*Rule {
	c, now, lastSweep := s.cache.Load(), s.nowMillis(), s.lastSweepMillis.Load()
	if c.timedCount.Load() == 0 || max(now-lastSweep, lastSweep-now) < sweepIntervalMillis ||
		!s.lastSweepMillis.CompareAndSwap(lastSweep, now) {
		return nil
	}
	return slices.DeleteFunc(c.snapshot(), func(rule *Rule) bool { return !rule.isExpired(now) })
}
