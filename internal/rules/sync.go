package rules

import (
	"context"
	"errors"
)

var errLostDuringRead = errors.New("the rules were lost in Redis while they were being read")

// syncCache brings the cache up to date: from the change log if possible, otherwise by a scan.
func (p *poller) syncCache(ctx context.Context) error {
	head, err := p.hash.readHead(ctx, p.position)
	if err != nil {
		return err
	}
	p.isIndexStale = head.isIndexStale
	switch {
	case !p.isLoaded.Load():
	case p.position.sequence == 0:
		if head.sequence == 0 {
			return nil
		}
	case head.hasPosition && head.sequence-p.position.sequence >= logLength: // invalidated
	default:
		if head.hasPosition {
			var isCurrent bool
			if p.position, isCurrent, err = p.followLog(ctx, p.set.cache.Load(), p.position, head.sequence); isCurrent || err != nil {
				return err
			}
		}
		if err := p.restoreIfLost(ctx, p.position); err != nil {
			return err
		}
	}
	return p.reload(ctx)
}

// followLog applies to c the changes after position, up to lastSequence, and returns the new
// position. It reports false and changes nothing if the log no longer holds them all.
func (p *poller) followLog(ctx context.Context, c *cache, position logEntry, lastSequence int64) (logEntry, bool, error) {
	changeCount := lastSequence - position.sequence
	if changeCount == 0 || changeCount >= logLength {
		return position, changeCount == 0, nil
	}
	entries, err := p.hash.readLog(ctx, position.sequence+1, changeCount)
	if err != nil {
		return position, false, err
	}
	var fields []string
	for i, entry := range entries {
		if entry.sequence != position.sequence+1+int64(i) {
			return position, false, nil
		}
		fields = append(fields, entry.field)
	}
	// The last entry is read again after the rules: a loss in between must not look like their removal.
	values, err := p.hash.getFields(ctx, p.hash.backgroundTimeout(), append(fields, getLogField(lastSequence))...)
	lastEntry := entries[len(entries)-1]
	if err != nil || parseLogEntry(values[len(fields)]) != lastEntry {
		return position, false, err
	}
	limits := decoder{}
	for i, field := range fields {
		c.setEncoded(limits, field, values[i])
	}
	return lastEntry, true, nil
}

// reload scans the hash into a new cache, which then replaces the Set's.
func (p *poller) reload(ctx context.Context) error {
	c, position, err := p.scan(ctx)
	if err != nil {
		return err
	}
	// From here on a local write waits for a poll. One that did not is read below.
	p.hasScanned.Store(true)
	head, err := p.hash.readHead(ctx, position)
	if err != nil {
		return err
	}
	if !p.isLoaded.Load() && head.sequence == 0 && c.ruleCount.Load() == 0 && p.partialCache.ruleCount.Load() > 0 {
		// The hash was lost after a Prefetch. This position yields to that of any complete cache.
		if err := p.restoreIfLost(ctx, logEntry{timeMillis: 1}); err != nil {
			return err
		}
		return p.reload(ctx)
	}
	// A hash that continues the cache's history, was restored, or wrapped its log has a higher sequence.
	wasLostBeforeScan := head.sequence < min(p.position.sequence, logLength)
	if wasLostBeforeScan || !head.hasPosition && head.sequence-position.sequence < logLength {
		return errLostDuringRead
	}
	position, isCurrent, err := p.followLog(ctx, c, position, head.sequence)
	if err != nil {
		return err
	}
	if c.timedCount.Load() > 0 {
		_ = p.hash.syncClock(ctx, p.hash.backgroundTimeout()) // the local clock serves until a later poll
	}
	p.position, p.isIndexStale, p.expired = position, head.isIndexStale && isCurrent, nil
	p.set.cache.Store(c)
	p.isLoaded.Store(true)
	p.endFirstLoad()
	return nil
}

// scan reads the whole hash. The cache contains at least the changes up to the returned position.
func (p *poller) scan(ctx context.Context) (*cache, logEntry, error) {
	c := newCache()
	head, err := p.hash.readHead(ctx, logEntry{})
	if err != nil {
		return nil, logEntry{}, err
	}
	var position logEntry
	if head.sequence > 0 {
		entries, err := p.hash.readLog(ctx, head.sequence, 1)
		if err != nil {
			return nil, logEntry{}, err
		}
		position = entries[0]
	}
	p.scanCount++
	return c, position, p.hash.scanInto(ctx, c, "", func() { p.isUnreachable.Store(false) })
}
