// Package cachedstore wraps the Redis store with a cache of each counter's last result. The cache
// repeats a refusal without a call (refusal.go), admits ahead of Redis under Policy.Sync (sync.go),
// and continues to limit during an outage (admit.go). What it admits reaches Redis later (pending.go).
package cachedstore

import (
	"context"
	"iter"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/store/flusher"
	"github.com/ratelimit/ratelimit/internal/store/keytable"
	"github.com/ratelimit/ratelimit/internal/store/redisstore"
)

const (
	// retentionMicros is how long the result of an unused counter is kept while the table has capacity.
	retentionMicros = 60_000_000
	// maxOffsetDriftMicros is how far the table's clock offset may differ from the latest result's.
	maxOffsetDriftMicros = 50_000
)

type (
	entry     = keytable.Entry[metadata]
	opEntries = keytable.OpEntries[metadata]
)

// metadata relates an entry's State to the counter in Redis.
type metadata struct {
	lastReplyTick int64  // 0 if Redis has not replied
	lastSequence  uint64 // of that reply
	lastUsed      int64  // in that reply

	pending       [2]pendingDelta // of the previous and the current period
	inFlightUnits int64           // sent, and not yet confirmed

	isQueued, isQueuedImmediately, isInBacklog bool
	// isPendingCapped is set if the pending units were admitted in an outage, and may not exceed the capacity.
	isPendingCapped bool
	// hasUnconfirmed is set if State includes changes that Redis has not confirmed.
	hasUnconfirmed bool
	// isRefreshing is set once a refused request has been sent to refresh the last reply.
	isRefreshing bool
	// forwardedRefusals counts the cached refusals that were sent to Redis since the last admission.
	forwardedRefusals uint8
}

// Redis is the part of [redisstore.Store] that a Store uses.
type Redis interface {
	Execute(ctx context.Context, request *redisstore.Request, waited *time.Duration) error
	Delete(ctx context.Context, keys []string) error
	Scan(ctx context.Context, filter store.KeyFilter) iter.Seq2[[]string, error]
	Close()
}

// A Store is a store that decides even when Redis does not.
type Store struct {
	redis     Redis
	table     *keytable.Table[metadata]
	flusher   *flusher.Flusher[*entry]
	startTime time.Time
}

var _ store.Store = (*Store)(nil)

// New returns a store that caches about maxKeys counters at most. Its Close closes redis.
func New(redis Redis, maxKeys int) *Store {
	s := &Store{redis: redis, startTime: time.Now()}
	s.table = keytable.New(keytable.Config[metadata]{MaxKeys: maxKeys, GetTick: s.getTick, IsRetained: isRetained})
	s.table.ClockOffsetMicros.Store(s.startTime.UnixMicro() - s.getTick())
	s.flusher = flusher.New(flusher.Config[*entry]{
		Send: s.sendPending, Backlog: s.table.Select(s.isInBacklog), MaxQueueLength: maxKeys,
		// Every instance has a backlog after an outage. Unpaced, they would overload the recovered Redis.
		IsBacklogPaced: true,
	})
	return s
}

// getTick returns monotonic microseconds, never 0.
func (s *Store) getTick() int64 { return time.Since(s.startTime).Microseconds() + 1 }

func isRetained(e *entry, tick int64) bool {
	m := &e.Metadata
	return m.sumPending() > 0 || m.lastReplyTick != 0 && tick-m.lastReplyTick < retentionMicros
}

// A roundTrip holds the ticks at which a request to Redis started and ended.
type roundTrip struct{ startTick, endTick int64 }

// updateCache replaces the locked entry's State with state, from result, unless a later result has
// arrived first. It then adds the units that are still pending.
func (s *Store) updateCache(e *entry, spec counter.Spec, state counter.State, result *store.Result, trip roundTrip) {
	m, nowMicros := &e.Metadata, result.NowMicros
	if result.Charged {
		m.forwardedRefusals = 0
	}
	if lastMicros := m.lastReplyTick + e.ClockOffsetMicros; m.lastReplyTick >= trip.startTick &&
		(nowMicros < lastMicros || nowMicros == lastMicros && result.Sequence < m.lastSequence) {
		return
	}
	e.State, e.ClockOffsetMicros = state, nowMicros-trip.endTick
	m.lastReplyTick, m.lastSequence, m.lastUsed = trip.endTick, result.Sequence, spec.Used(state, nowMicros)
	m.isRefreshing, m.hasUnconfirmed = false, m.inFlightUnits > 0
	for _, delta := range m.pending {
		if delta.units > 0 {
			e.State, m.hasUnconfirmed = spec.Adjust(e.State, nowMicros, delta.units, counter.State{TimeMicros: delta.timeMicros}), true
		}
	}
	if drift := e.ClockOffsetMicros - s.table.ClockOffsetMicros.Load(); max(drift, -drift) > maxOffsetDriftMicros {
		s.table.ClockOffsetMicros.Store(e.ClockOffsetMicros)
	}
}

// Delete implements [store.Store]. It resets the cached counters even if Redis fails.
func (s *Store) Delete(ctx context.Context, keys []string) error {
	err := s.redis.Delete(ctx, keys)
	for _, key := range keys {
		s.table.Update(key, func(e *entry) {
			m := &e.Metadata
			e.State, m.hasUnconfirmed = counter.State{}, err != nil
			if err == nil {
				// As the last reply, the deletion supersedes earlier results that have yet to arrive.
				m.lastReplyTick, m.lastUsed, m.pending = s.getTick(), 0, [2]pendingDelta{}
			}
		})
	}
	return err
}

// Scan implements [store.Store].
func (s *Store) Scan(ctx context.Context, filter store.KeyFilter) iter.Seq2[[]string, error] {
	return s.redis.Scan(ctx, filter)
}

// Close implements [store.Store]. It first sends the pending units.
func (s *Store) Close() {
	s.flusher.Close()
	s.redis.Close()
}
