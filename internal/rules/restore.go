package rules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"
)

// When Redis restarts empty, is flushed, or returns to an older snapshot, the instances' caches are
// the newest copy of the rules. The instance with the newest position takes a lease and makes the
// hash equal to its cache, except for the fields that were changed after the loss. It also deletes
// rules, which undoes what an instance with an older position restored before it.
const (
	leaseField         = "#restore"
	leaseDuration      = 5 * time.Second
	leaseRetryInterval = 20 * time.Millisecond
)

// A lease records which instance is restoring the hash, or has restored it.
type lease struct {
	timeMillis, sequence int64 // the position of the holder's cache
	endMillis            int64 // 0 once the restoration is complete
	holder               string
}

const leaseFormat = "%d %d %d %s"

func (l lease) encode() string {
	return fmt.Sprintf(leaseFormat, l.timeMillis, l.sequence, l.endMillis, l.holder)
}

// parseLease returns the zero lease for a missing or malformed one.
func parseLease(text string) (l lease) {
	if _, err := fmt.Sscanf(text, leaseFormat, &l.timeMillis, &l.sequence, &l.endMillis, &l.holder); err != nil {
		return lease{}
	}
	return l
}

func (l lease) isOlderThan(position logEntry) bool {
	return cmp.Or(cmp.Compare(l.timeMillis, position.timeMillis), cmp.Compare(l.sequence, position.sequence)) < 0
}

// restoreIfLost is called when position, that of the Set's cache, is missing from the change log.
// If it returns nil, the hash is at least as new as the cache.
func (p *poller) restoreIfLost(ctx context.Context, position logEntry) error {
	for {
		r := &restoration{hash: p.hash, cache: p.set.cache.Load(), position: position, holder: p.id}
		if isLost, err := r.readChanges(ctx); err != nil || !isLost {
			return err
		}
		if p.lossLoggedAt != position {
			p.lossLoggedAt = position
			p.logger.Error("ratelimit: Redis lost data; the cached bans and overrides stay active and are written back, but counters may have been reset",
				"key", p.hash.key, "rules", r.cache.ruleCount.Load())
		}
		if err := r.run(ctx); !errors.Is(err, errConflict) {
			return err
		}
	}
}

// A restoration is one attempt to write a cache back to the hash.
type restoration struct {
	hash     *hash
	cache    *cache
	position logEntry // of cache
	holder   string   // this instance, as lease.holder

	sequenceText  string          // the value of sequenceField that changedFields is complete for
	changedFields map[string]bool // changed after position
	leaseText     string          // the last known value of leaseField
}

// readChanges fills changedFields. It reports false if the whole log is newer than the position:
// the log has wrapped around, so the missing entry is no evidence of a loss.
func (r *restoration) readChanges(ctx context.Context) (isLost bool, err error) {
	values, err := r.hash.getFields(ctx, r.hash.backgroundTimeout(), sequenceField)
	if err != nil {
		return false, err
	}
	entries, err := r.hash.readLog(ctx, 0, logLength)
	r.sequenceText, r.changedFields = values[0], map[string]bool{}
	for _, entry := range entries {
		if entry.sequence > r.position.sequence || entry.timeMillis >= r.position.timeMillis {
			r.changedFields[entry.field] = true
		} else {
			isLost = true
		}
	}
	return isLost, err
}

// run returns errConflict if another instance took the lease, or if the hash was lost again.
func (r *restoration) run(ctx context.Context) error {
	if isAcquired, err := r.acquireLease(ctx); !isAcquired {
		return err
	}
	stored := newCache()
	if err := r.hash.scanInto(ctx, stored, "", nil); err != nil {
		return err
	}
	for batch := range slices.Chunk(r.diff(stored), operationsPerCall) {
		if err := r.writeBatch(ctx, batch); err != nil {
			return err
		}
	}
	return r.writeLease(ctx, 0, operation{action: actionInvalidate, number: r.position.sequence})
}

// acquireLease waits while an instance with an equal or newer cache is restoring the hash.
// It reports false if one has completed.
func (r *restoration) acquireLease(ctx context.Context) (bool, error) {
	for {
		if err := r.hash.syncClock(ctx, r.hash.backgroundTimeout()); err != nil {
			return false, err
		}
		values, err := r.hash.getFields(ctx, r.hash.backgroundTimeout(), leaseField)
		if err != nil {
			return false, err
		}
		current := parseLease(values[0])
		switch isOlder := current.isOlderThan(r.position); {
		case !isOlder && current.endMillis == 0:
			return false, nil
		case isOlder || current.holder == r.holder || current.endMillis <= r.hash.now().UnixMilli():
			r.leaseText = values[0]
			err := r.writeLease(ctx, r.getLeaseEnd())
			return err == nil, err
		}
		select {
		case <-time.After(leaseRetryInterval):
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
}

func (r *restoration) getLeaseEnd() int64 { return r.hash.now().Add(leaseDuration).UnixMilli() }

// writeLease applies operations and sets the lease's end, provided that the lease is unchanged.
func (r *restoration) writeLease(ctx context.Context, endMillis int64, operations ...operation) error {
	leaseText := lease{r.position.timeMillis, r.position.sequence, endMillis, r.holder}.encode()
	err := r.hash.runScript(ctx, r.hash.backgroundTimeout(), slices.Concat(
		[]operation{{action: actionRequire, field: leaseField, value: r.leaseText}},
		operations,
		[]operation{{action: actionWrite, field: leaseField, value: leaseText}})...)
	if err == nil {
		r.leaseText = leaseText
	}
	return err
}

// diff returns the operations that make stored equal to the cache.
func (r *restoration) diff(stored *cache) (operations []operation) {
	now := r.hash.now().UnixMilli()
	for _, rule := range r.cache.snapshot() {
		if other := stored.get(rule.ID); other == nil && !rule.isExpired(now) || other != nil && *other != *rule {
			operations = append(operations, operation{action: actionWrite, field: rule.field, value: rule.encodeValue()})
		}
	}
	for _, rule := range stored.snapshot() {
		if r.cache.get(rule.ID) == nil {
			operations = append(operations, operation{action: actionWrite, field: rule.field})
		}
	}
	return operations
}

// writeBatch applies the operations of batch whose field has not been changed since the loss.
func (r *restoration) writeBatch(ctx context.Context, batch []operation) error {
	for {
		batch = slices.DeleteFunc(batch, func(op operation) bool { return r.changedFields[op.field] })
		guard := operation{action: actionRequire, field: sequenceField, value: r.sequenceText}
		if err := r.writeLease(ctx, r.getLeaseEnd(), append([]operation{guard}, batch...)...); !errors.Is(err, errConflict) {
			return err
		}
		if err := r.readNewChanges(ctx); err != nil {
			return err
		}
	}
}

// readNewChanges extends changedFields. It returns errConflict if the restoration must start again.
func (r *restoration) readNewChanges(ctx context.Context) error {
	values, err := r.hash.getFields(ctx, r.hash.backgroundTimeout(), sequenceField, leaseField)
	if err != nil {
		return err
	}
	knownSequence, lastSequence := parseInt(r.sequenceText), parseInt(values[0])
	if values[1] != r.leaseText || lastSequence <= knownSequence || lastSequence-knownSequence >= logLength {
		return errConflict
	}
	entries, err := r.hash.readLog(ctx, knownSequence+1, lastSequence-knownSequence)
	for _, entry := range entries {
		r.changedFields[entry.field] = true
	}
	r.sequenceText = strconv.FormatInt(lastSequence, 10)
	return err
}
