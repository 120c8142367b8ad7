// Package regionstore replicates a store's usage to the Redis of other regions. The local store makes
// every decision. Its charges, refunds and violations are summed per counter (usage.go), and added to
// each region in the background (region.go, delivery.go), unless it is a duplicate (identity.go).
//
// Deliveries go directly to a region's Redis and never through its limiters, so none is forwarded.
package regionstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/store/cachedstore"
)

// minTimeout lets a call to a distant region complete a connection's handshake. No request waits for it.
const minTimeout = 2 * time.Second

// Config configures a Store.
type Config struct {
	Local        redis.UniversalClient            // the Redis of the wrapped store
	Regions      map[string]redis.UniversalClient // by name
	Prefix       string                           // of every Redis key
	MaxKeys      int                              // bounds the pending counters of each region
	SyncInterval time.Duration
	Timeout      time.Duration
	Logger       *slog.Logger
}

// A Store is a store whose usage also reaches other regions.
type Store struct {
	*cachedstore.Store // the local store
	regions            []*region
}

// New wraps local. It performs I/O only in the background. Its Close closes local, and no client.
func New(local *cachedstore.Store, config Config) *Store {
	config.Timeout = max(config.Timeout, minTimeout)
	s, instanceID := &Store{Store: local}, rand.Text()[:16]
	for _, name := range slices.Sorted(maps.Keys(config.Regions)) {
		s.regions = append(s.regions, startRegion(name, instanceID, config))
	}
	return s
}

// Admit implements [store.Store].
func (s *Store) Admit(ctx context.Context, ops []store.Op, results []store.Result, waited *time.Duration) error {
	if err := s.Store.Admit(ctx, ops, results, waited); err != nil {
		return err
	}
	for i := range ops {
		switch op, result := &ops[i], &results[i]; {
		case result.ViolationCounted:
			s.record(op.Ban.Key, op.Ban.Spec, result, newViolationDelta(op.Ban.Spec, result))
		case result.Charged && !op.Spec.IsConcurrencyLimit():
			s.record(op.Key, op.Spec, result, newChargeDelta(op.Spec, op.Cost, result))
		}
	}
	return nil
}

// Adjust implements [store.Store].
func (s *Store) Adjust(ctx context.Context, adjustments []store.Adjustment, results []store.Result, waited *time.Duration) error {
	if err := s.Store.Adjust(ctx, adjustments, results, waited); err != nil {
		return err
	}
	for i := range adjustments {
		switch adjustment, result := &adjustments[i], &results[i]; {
		case adjustment.Spec.IsConcurrencyLimit():
		case adjustment.Units < 0:
			s.record(adjustment.Key, adjustment.Spec, result, newRefundDelta(adjustment, result))
		case result.Charged:
			s.record(adjustment.Key, adjustment.Spec, result, newChargeDelta(adjustment.Spec, adjustment.Units, result))
		}
	}
	return nil
}

func (s *Store) record(key []byte, spec counter.Spec, result *store.Result, change delta) {
	if change.charged+change.refunded > 0 {
		for _, r := range s.regions {
			r.record(key, spec, result, change)
		}
	}
}

// Delete removes the counters in every region. Unless the local store fails, its error names each
// region that did not confirm.
func (s *Store) Delete(ctx context.Context, keys []string) error {
	regionErrs := make([]error, len(s.regions))
	var group sync.WaitGroup
	for i, r := range s.regions {
		group.Go(func() { regionErrs[i] = r.wrapError(r.deleteCounters(ctx, keys)) })
	}
	localErr := s.Store.Delete(ctx, keys)
	group.Wait()
	return cmp.Or(localErr, errors.Join(regionErrs...))
}

// ScanAllRegions is Scan on the local store and then on each region. After a region's error it
// continues with the next region.
func (s *Store) ScanAllRegions(ctx context.Context, filter store.KeyFilter) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		for keys, err := range s.Scan(ctx, filter) {
			if !yield(keys, err) {
				return
			}
		}
		for _, r := range s.regions {
			for keys, err := range r.redis.Scan(ctx, filter) {
				if !yield(keys, r.wrapError(err)) {
					return
				}
			}
		}
	}
}

func (r *region) wrapError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("region %q %w: %w", r.name, store.ErrRegionUnconfirmed, err)
}

// A Status describes the replication to one region.
type Status struct {
	Name string
	// Lag is the age of the oldest usage that the region has not confirmed, or 0.
	Lag time.Duration
	// Backlog is the number of counters with such usage.
	Backlog int64
	// Dropped is the total of units that were abandoned before their window had passed.
	Dropped int64
	// Err is the failure of the last identity check or delivery, or nil.
	Err error
}

// Statuses returns the regions' statuses, ordered by name. It performs no I/O.
func (s *Store) Statuses() []Status {
	statuses := make([]Status, len(s.regions))
	for i, r := range s.regions {
		statuses[i] = r.getStatus()
	}
	return statuses
}

// Close closes the local store, so that waiting callers finish, and then delivers the pending usage.
func (s *Store) Close() {
	s.Store.Close()
	var group sync.WaitGroup
	for _, r := range s.regions {
		group.Go(r.close)
	}
	group.Wait()
}
