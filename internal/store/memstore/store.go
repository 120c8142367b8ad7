// Package memstore implements the store contract in this process, without Redis.
package memstore

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/store/keytable"
)

const scanPageSize = 1000

type (
	entry     = keytable.Entry[struct{}]
	opEntries = keytable.OpEntries[struct{}]
)

// A Store holds counters in a table whose ticks are microseconds since the Unix epoch.
type Store struct {
	table     *keytable.Table[struct{}]
	getMicros func() int64
}

var _ store.Store = (*Store)(nil)

// New returns a store of about maxKeys counters at most. A nil clock selects the system's.
func New(maxKeys int, clock func() time.Time) *Store {
	getMicros := newSystemClock().getMicros
	if clock != nil {
		getMicros = func() int64 { return clock().UnixMicro() }
	}
	return &Store{keytable.New(keytable.Config[struct{}]{MaxKeys: maxKeys, GetTick: getMicros}), getMicros}
}

// Now returns the time on the store's clock.
func (s *Store) Now() time.Time { return time.UnixMicro(s.getMicros()) }

// Admit implements [store.Store].
func (s *Store) Admit(_ context.Context, ops []store.Op, results []store.Result, _ *time.Duration) error {
	clear(results[:len(ops)])
	entries, shards := s.table.LockOps(ops, make([]opEntries, 0, 4))
	nowMicros := s.getMicros() // under the lock, so that a counter's times never decrease
	for start, end := 0, 0; start < len(ops); start = end {
		end = store.FindGroupEnd(ops, start)
		keytable.AdmitGroup(ops[start:end], results[start:end], entries[start:end], nowMicros)
	}
	s.table.Unlock(shards)
	return nil
}

// IsKnownRefused reports whether Admit is expected to refuse a group of ops. It performs no I/O and changes nothing.
func (s *Store) IsKnownRefused(ops []store.Op) bool {
	ops = store.AppendDryRuns(make([]store.Op, 0, 4), ops)
	results := slices.Grow(make([]store.Result, 0, 4), len(ops))[:len(ops)]
	_ = s.Admit(context.Background(), ops, results, nil) // never fails
	return slices.ContainsFunc(results, func(result store.Result) bool { return !result.Allowed || result.BanEndMicros != 0 })
}

// Adjust implements [store.Store].
func (s *Store) Adjust(_ context.Context, adjustments []store.Adjustment, results []store.Result, _ *time.Duration) error {
	clear(results[:len(adjustments)])
	entries, shards := s.table.LockAdjustments(adjustments, make([]*entry, 0, 4))
	nowMicros := s.getMicros()
	for i, e := range entries {
		e.Adjust(&adjustments[i], &results[i], nowMicros)
	}
	s.table.Unlock(shards)
	return nil
}

// Delete implements [store.Store].
func (s *Store) Delete(_ context.Context, keys []string) error {
	for _, key := range keys {
		s.table.Update(key, func(e *entry) { e.State = counter.State{} })
	}
	return nil
}

// Scan implements [store.Store]. It omits the counters that have expired.
func (s *Store) Scan(ctx context.Context, filter store.KeyFilter) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		nowMicros := s.getMicros()
		matches := func(e *entry) bool {
			return filter.Matches(string(e.Key)) && e.Spec.Utilization(e.Spec.Advance(e.State, nowMicros), nowMicros) > 0
		}
		for entries := range s.table.Select(matches) {
			for page := range slices.Chunk(entries, scanPageSize) {
				if err := ctx.Err(); err != nil {
					yield(nil, err)
					return
				}
				keys := make([]string, len(page))
				for i, e := range page {
					keys[i] = string(e.Key)
				}
				if !yield(keys, nil) {
					return
				}
			}
		}
	}
}

// Close implements [store.Store]. The store has no goroutines.
func (s *Store) Close() {}
