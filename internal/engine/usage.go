package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A Usage is one stored counter.
type Usage struct {
	Policy             string
	Key                keyfuncs.Key
	Used               int64
	Window, ResetAfter time.Duration
	Override           *rules.Rule
}

// A storedCounter is a parsed key of the store. Its spec has a limit of 0.
type storedCounter struct {
	storeKey string
	policy   string
	key      keyfuncs.Key
	spec     counter.Spec
}

// anyBanSpec reads a ban's counter whatever its policy's numbers: no ban lasts longer than its maximum.
var anyBanSpec = counter.NewBanSpec(1, time.Second, time.Second, 366*24*time.Hour)

type scanFunc func(context.Context, store.KeyFilter) iter.Seq2[[]string, error]

// scanCounters yields, in chunks of at most MaxClaims, the counters of a policy whose key contains part.
// The empty policy and the zero part match all. Only the empty policy includes the counters of automatic bans.
// A chunk is valid until the next one.
func (e *Engine) scanCounters(ctx context.Context, scan scanFunc, policy string, part keyfuncs.Key) iter.Seq2[[]storedCounter, error] {
	filter := store.KeyFilter{Prefix: e.prefix + ":{", Substring: findStoredSubstring(part)}
	if policy != "" {
		filter.Suffix = ":" + policy
	}
	return func(yield func([]storedCounter, error) bool) {
		specs := map[string]counter.Spec{} // few distinct IDs, which are slow to parse
		if policy == "" {
			specs[counter.BanID] = anyBanSpec
		}
		var counters []storedCounter
		for storeKeys, err := range scan(ctx, filter) {
			if err != nil && !yield(nil, wrapStoreError(ctx, err)) {
				return
			}
			counters = counters[:0]
			for _, storeKey := range storeKeys {
				key, specID, keyPolicy, ok := e.parseKey(storeKey)
				if !ok || policy != "" && keyPolicy != policy || !part.IsZero() && !key.Contains(part) {
					continue
				}
				spec, ok := specs[specID]
				if !ok {
					if spec, ok = counter.ParseID(specID); !ok {
						continue
					}
					specs[specID] = spec
				}
				counters = append(counters, storedCounter{storeKey, keyPolicy, key, spec})
			}
			for chunk := range slices.Chunk(counters, MaxClaims) {
				if !yield(chunk, nil) {
					return
				}
			}
		}
	}
}

// findStoredSubstring returns text that occurs in the stored form of every key that contains part.
// An address has none: it can be stored as the range that contains it, and a range as an address.
func findStoredSubstring(part keyfuncs.Key) string {
	for single := range part.Parts() {
		if _, isAddress := single.Prefix(); !isAddress {
			return strings.Trim(string(single.AppendStored(nil)), "{}")
		}
	}
	return ""
}

// ListUsage yields the counters that scanCounters finds and that have units in use. It stops after an error.
func (e *Engine) ListUsage(ctx context.Context, policy string, part keyfuncs.Key) iter.Seq2[Usage, error] {
	return func(yield func(Usage, error) bool) {
		reader := &usageReader{store: e.store, fetcher: e.rules.NewFetcher()}
		for counters, err := range e.scanCounters(ctx, e.store.Scan, policy, part) {
			var usages []Usage
			if err == nil {
				usages, err = reader.readUsage(ctx, counters)
			}
			if err != nil {
				yield(Usage{}, err)
				return
			}
			for _, usage := range usages {
				if !yield(usage, nil) {
					return
				}
			}
		}
	}
}

// A usageReader reads the chunks of one listing. It reuses its buffers, since garbage collection
// would delay the decisions of this process.
type usageReader struct {
	store   store.Store
	fetcher *rules.Fetcher

	queries   [MaxClaims]rules.Query
	ops       [MaxClaims]store.Op
	results   [MaxClaims]store.Result
	usages    [MaxClaims]Usage
	keyBuffer []byte // backs the ops' keys
}

// readUsage returns a slice that is valid until the next call.
func (r *usageReader) readUsage(ctx context.Context, counters []storedCounter) ([]Usage, error) {
	r.keyBuffer = r.keyBuffer[:0]
	for i, c := range counters {
		start := len(r.keyBuffer)
		r.keyBuffer = append(r.keyBuffer, c.storeKey...)
		r.ops[i] = store.Op{Key: slices.Clip(r.keyBuffer[start:]), Spec: c.spec, MaxUsed: store.MaxOverrun, Group: uint8(i), DryRun: true, OnFailure: store.FailClosed}
		r.queries[i] = rules.Query{Policy: c.policy, Key: c.key}
	}
	matches, err := r.fetcher.Fetch(ctx, r.queries[:len(counters)])
	if err == nil {
		err = r.store.Admit(ctx, r.ops[:len(counters)], r.results[:len(counters)], nil)
	}
	if err != nil {
		return nil, wrapRedisError(ctx, err)
	}
	usages := r.usages[:0]
	for i, c := range counters {
		result := &r.results[i]
		if result.Err != nil {
			return nil, wrapUnavailable(result.Err)
		}
		usage := Usage{Policy: c.policy, Key: c.key, Used: c.spec.Used(result.State, result.NowMicros), Override: matches[i].Override}
		if usage.Used == 0 {
			continue
		}
		if c.spec == anyBanSpec {
			usage.Used = 0
		} else if !c.spec.IsConcurrencyLimit() {
			usage.Window, usage.ResetAfter = c.spec.Window(), c.spec.DurationUntilUsage(result.State, result.NowMicros, 0)
		}
		usages = append(usages, usage)
	}
	return usages, nil
}

// ResetMatching deletes the counters of a valid policy whose key contains part or, if exact is set,
// equals it. It returns how many it deleted, also with an error.
func (e *Engine) ResetMatching(ctx context.Context, policy *Policy, part keyfuncs.Key, exact bool) (resetCount int, err error) {
	if part.IsZero() {
		return 0, policy.FieldError("Key", errZeroKey)
	}
	scan := e.store.Scan
	if regions, ok := e.store.(multiRegionStore); ok {
		scan = regions.ScanAllRegions // a repeated call must find the counters that only a region still has
	}
	var regionErr error
	for counters, err := range e.scanCounters(ctx, scan, policy.Name, part) {
		var storeKeys []string
		for _, c := range counters {
			if !exact || c.key == part {
				storeKeys = append(storeKeys, c.storeKey)
			}
		}
		if err = cmp.Or(err, e.deleteCounters(ctx, storeKeys)); err != nil && !errors.Is(err, store.ErrRegionUnconfirmed) {
			return resetCount, err
		}
		resetCount, regionErr = resetCount+len(storeKeys), cmp.Or(regionErr, err)
	}
	return resetCount, regionErr
}

type multiRegionStore interface {
	ScanAllRegions(context.Context, store.KeyFilter) iter.Seq2[[]string, error]
}

// Reset deletes key's counters under the limit, the tiers and any override of a valid policy, without a scan.
func (e *Engine) Reset(ctx context.Context, policy *Policy, key keyfuncs.Key) error {
	if key.IsZero() {
		return policy.FieldError("Key", errZeroKey)
	}
	matches, err := e.rules.NewFetcher().Fetch(ctx, []rules.Query{{Policy: policy.Name, Key: key}})
	if err != nil {
		return wrapRedisError(ctx, err)
	}
	limits := append(slices.Collect(maps.Values(policy.Tiers)), policy.Limit)
	if override := matches[0].Override; override != nil {
		limits = append(limits, override.Limit)
	}
	var storeKeys []string
	for _, limit := range limits {
		if limit.Validate() == nil && limit != algorithms.Unlimited() {
			storeKeys = append(storeKeys, string(e.appendKey(nil, key, counter.Spec(limit).ID(), policy.Name)))
		}
	}
	slices.Sort(storeKeys)
	return e.deleteCounters(ctx, slices.Compact(storeKeys))
}

func (e *Engine) deleteCounters(ctx context.Context, storeKeys []string) error {
	if len(storeKeys) == 0 {
		return nil
	}
	return wrapStoreError(ctx, e.store.Delete(ctx, storeKeys))
}

func wrapStoreError(ctx context.Context, err error) error {
	if errors.Is(err, store.ErrRegionUnconfirmed) {
		err = fmt.Errorf("%w: %w", rules.ErrUnconfirmed, err)
	}
	return wrapRedisError(ctx, err)
}
