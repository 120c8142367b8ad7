package rules

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

// minRegionTimeout leaves time to open a connection to a distant region.
const minRegionTimeout = 2 * time.Second

// A region is the hash in another region's Redis. This instance writes to it and never polls it.
type region struct {
	name    string
	hash    *hash
	records *recordQueue
}

// AddRegion makes Put, Remove and RecordAutoBan also write to the Redis of the named region.
// It must be called directly after NewInRedis.
func (s *Set) AddRegion(name string, client redis.UniversalClient) {
	h := newHash(client, s.hash.key, max(s.hash.timeout, minRegionTimeout))
	s.regions = append(s.regions, &region{name, h, newRecordQueue(h)})
	slices.SortFunc(s.regions, func(a, b *region) int { return strings.Compare(a.name, b.name) })
}

// ListForKeyInAllRegions is ListForKey, plus the rules that only other regions have, as after a
// Remove that they did not confirm. If only other regions fail, it returns the remaining rules
// with an error that wraps ErrUnconfirmed.
func (s *Set) ListForKeyInAllRegions(ctx context.Context, key keyfuncs.Key) ([]*Rule, error) {
	rules, err := s.ListForKey(ctx, key)
	if err != nil {
		return nil, err
	}
	remote := newCache()
	err = s.forEachRegion(func(r *region) error {
		c := newCache()
		err := r.hash.readKeyInto(ctx, c, key)
		for _, rule := range c.getByKey(key) {
			if !slices.ContainsFunc(rules, func(local *Rule) bool { return local.ID == rule.ID }) {
				remote.set(rule.ID, rule)
			}
		}
		return err
	})
	return append(rules, remote.getByKey(key)...), err
}

// forEachRegion runs call for all regions concurrently. The error names each one that failed.
func (s *Set) forEachRegion(call func(*region) error) error {
	errs := make([]error, len(s.regions))
	var calls sync.WaitGroup
	for i, r := range s.regions {
		calls.Go(func() {
			if err := call(r); err != nil {
				errs[i] = &regionError{r.name, err}
			}
		})
	}
	calls.Wait()
	return errors.Join(errs...)
}

// A regionError matches ErrUnconfirmed whatever its cause, since other regions applied the change.
type regionError struct {
	name  string
	cause error
}

func (e *regionError) Error() string {
	return fmt.Sprintf("region %q did not confirm: %v", e.name, e.cause)
}

func (e *regionError) Unwrap() []error { return []error{ErrUnconfirmed, e.cause} }

// replicateRecords delivers r's queued records until ctx ends. Each region has its own goroutine,
// so that a slow one delays no other.
func (s *Set) replicateRecords(ctx context.Context, r *region) {
	runEvery(ctx, pollInterval, func() {
		// A record that waited through a partition may have been removed since, by any instance.
		queued := r.records.snapshot()
		if len(queued) == 0 || s.Refresh(ctx) != nil {
			return
		}
		var removed []ID
		for id := range queued {
			if s.cache.Load().get(id) == nil {
				removed = append(removed, id)
			}
		}
		r.records.cancel(removed)
		_ = r.records.flush(ctx) // they stay queued
	})
}
