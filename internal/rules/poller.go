package rules

import (
	"context"
	"crypto/rand"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redisnode"
)

const (
	pollInterval = 400 * time.Millisecond
	// expiriesPerPoll keeps many rules that end together from delaying the next poll.
	expiriesPerPoll = 1000
)

// A poller keeps a Set's cache equal to the hash in Redis.
type poller struct {
	id      string // unique among instances
	set     *Set
	hash    *hash
	logger  *slog.Logger
	records *recordQueue
	// partialCache is the Set's cache until the first load replaces it. Only Prefetch writes it.
	partialCache *cache
	// firstLoadCtx ends with the first load, which makes a running Prefetch unnecessary.
	firstLoadCtx context.Context
	endFirstLoad context.CancelFunc

	ctx        context.Context // canceled by close
	cancel     context.CancelFunc
	startOnce  sync.Once
	goroutines sync.WaitGroup
	wakeup     chan struct{}
	nextPoll   atomic.Pointer[pollResult]

	hasScanned    atomic.Bool // the first scan has ended
	isLoaded      atomic.Bool // the Set's cache is complete
	isUnreachable atomic.Bool // the last poll or Prefetch failed

	// Only the polling goroutine uses these.
	position         logEntry // the last change that the cache contains
	lossLoggedAt     logEntry // the position at which a loss was last logged
	isIndexStale     bool
	expired          []*Rule // yet to be deleted from the hash
	scanCount        int
	hasLoggedRefusal bool
}

// A pollResult is the outcome of one poll, which any number of callers may wait for.
type pollResult struct {
	done chan struct{}
	err  error
}

func newPollResult() *pollResult { return &pollResult{done: make(chan struct{})} }

func newPoller(set *Set, h *hash, logger *slog.Logger) *poller {
	p := &poller{id: rand.Text(), set: set, hash: h, logger: logger, records: newRecordQueue(h), wakeup: make(chan struct{}, 1)}
	p.partialCache = set.cache.Load()
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.firstLoadCtx, p.endFirstLoad = context.WithCancel(p.ctx)
	p.nextPoll.Store(newPollResult())
	return p
}

// start starts all of the Set's goroutines.
func (p *poller) start() {
	p.startOnce.Do(func() {
		p.goroutines.Go(p.run)
		p.goroutines.Go(func() {
			monitor, reader := newEvictionMonitor(p.logger), redisnode.NewStatusReader(p.hash.client)
			runEvery(p.ctx, evictionCheckInterval, func() { monitor.check(reader.Read(), time.Now()) })
		})
		for _, r := range p.set.regions {
			p.goroutines.Go(func() { p.set.replicateRecords(p.ctx, r) })
		}
	})
}

// runEvery calls task after each interval until ctx ends.
func runEvery(ctx context.Context, interval time.Duration, task func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			task()
		case <-ctx.Done():
			return
		}
	}
}

func (p *poller) close() {
	p.startOnce.Do(func() {})
	p.cancel()
	for _, r := range p.set.regions {
		p.goroutines.Go(r.records.flushOnClose)
	}
	p.records.flushOnClose()
	p.goroutines.Wait()
}

// requestPoll makes the next poll start without waiting for pollInterval.
func (p *poller) requestPoll() {
	select {
	case p.wakeup <- struct{}{}:
	default:
	}
	p.start()
}

// waitForPoll returns the result of a poll that starts after the call.
func (p *poller) waitForPoll(ctx context.Context) error {
	result := p.nextPoll.Load()
	p.requestPoll()
	select {
	case <-result.done:
		return result.err
	case <-ctx.Done():
		return ctx.Err()
	case <-p.ctx.Done():
		return errClosed
	}
}

func (p *poller) run() {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for p.ctx.Err() == nil {
		select {
		case <-p.wakeup: // this poll serves all requests so far
		default:
		}
		result := p.nextPoll.Swap(newPollResult())
		result.err = p.poll(p.ctx)
		p.isUnreachable.Store(result.err != nil)
		close(result.done)
		select {
		case <-ticker.C:
		case <-p.wakeup:
		case <-p.ctx.Done():
		}
	}
}

// poll leaves the cache unchanged after an error. It still reads a Redis that rejects writes.
func (p *poller) poll(ctx context.Context) error {
	if err := p.records.flush(ctx); err != nil && !isErrorReply(err) {
		return err
	}
	err := p.syncCache(ctx)
	p.logRefusal(err)
	if err == nil {
		_ = p.maintainHash(ctx) // a later poll retries
	}
	return err
}

// logRefusal logs, once, the errors that only this package encounters. The store logs an outage.
func (p *poller) logRefusal(err error) {
	switch {
	case err == nil:
		p.hasLoggedRefusal = false
	case !p.hasLoggedRefusal && (redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "WRONGTYPE")):
		p.hasLoggedRefusal = true
		p.logger.Error("ratelimit: cannot read bans and overrides; the key must be a hash, and the ACL must allow HMGET and HSCAN",
			"key", p.hash.key, "error", err)
	}
}

// maintainHash deletes expired rules and rebuilds a stale policy index.
func (p *poller) maintainHash(ctx context.Context) error {
	c := p.set.cache.Load()
	if err := p.deleteExpired(ctx, c); err != nil || !p.isIndexStale {
		return err
	}
	return p.hash.writePolicyIndex(ctx, p.position.sequence, c.listPolicies())
}

func (p *poller) deleteExpired(ctx context.Context, c *cache) error {
	if c.timedCount.Load() == 0 {
		return nil
	}
	if err := p.hash.syncClock(ctx, p.hash.backgroundTimeout()); err != nil {
		return err
	}
	if len(p.expired) == 0 {
		p.expired = p.set.findExpired()
	}
	batch := p.expired[:min(len(p.expired), expiriesPerPoll)]
	p.expired = p.expired[len(batch):]
	operations := make([]operation, len(batch))
	for i, rule := range batch {
		operations[i] = operation{action: actionExpire, field: rule.field}
	}
	if err := p.hash.write(ctx, operations); err != nil {
		return err
	}
	serverMillis := p.hash.lastReplyMillis.Load()
	c.deleteRules(slices.DeleteFunc(batch, func(rule *Rule) bool { return !rule.isExpired(serverMillis) }))
	return nil
}
