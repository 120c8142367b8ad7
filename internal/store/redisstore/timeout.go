package redisstore

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redisnode"
)

const (
	minOverdueDelay = time.Millisecond
	// A cold start lasts until coldStartRoundTrips after the first script's reply.
	coldStartRoundTrips = 8
)

// timing holds a node's clocks and estimates. The node's lock guards it.
type timing struct {
	clock scheduledClock
	// ticker runs while the node has batches. One timer per batch would wake a thread in every call.
	ticker    *time.Timer
	isTicking bool
	roundTrip time.Duration // smoothed
	// replyDelay is roundTrip minus the time by which scripts run later than redisAtStart predicts.
	replyDelay time.Duration

	hasReplied   bool
	coldStartEnd time.Duration
	isWarm       atomic.Bool // coldStartEnd has passed
	redisAtStart int64       // in microseconds: when a call sent at clock.startTime would have run on Redis's clock
}

func (t *timing) initTiming(timeout time.Duration) {
	t.clock = newScheduledClock(timeout)
	t.coldStartEnd, t.redisAtStart = never, t.clock.startTime.UnixMicro()
}

func (n *node) newTimeoutError(isWritten bool) error {
	err, cause := errTimeout, ""
	if !isWritten {
		err = errNoConnection
		if dialErr := redisnode.GetDialError(n.origin); dialErr != nil {
			cause = ": " + dialErr.Error()
		}
	}
	return fmt.Errorf("node %s: %w (%v)%s", n.name, err, n.store.Timeout, cause)
}

func (n *node) startTimeout(b *batch) {
	b.createTime = n.clock.now()
	b.deadline = b.createTime + b.timeout
	if !n.isTicking {
		n.scheduleTick(b.createTime, b.deadline)
	}
}

func (n *node) scheduleTick(now, deadline time.Duration) {
	delay := n.clock.expectTick(now, deadline)
	n.isTicking = true
	if n.ticker == nil {
		n.ticker = time.AfterFunc(delay, n.tick)
	} else {
		n.ticker.Reset(delay)
	}
}

// tick expires the batches whose deadline has passed. Socket deadlines bound the reads and writes; this
// also bounds the wait in the queue and for a connection, and a client without socket deadlines.
func (n *node) tick() {
	runtime.Gosched() // a timer's goroutine runs ahead of the run queue, whose delay the clock must observe
	n.mu.Lock()
	now, nextDeadline := n.clock.tick(getRunQueueLength), never
	var reports []func()
	for _, b := range slices.Concat(n.running, n.queue) {
		if n.clock.slowdown > 1 { // what the callers have already waited may have been scheduling delay
			b.deadline = max(b.deadline, b.createTime+n.store.Timeout)
		}
		switch {
		case now < b.deadline:
			nextDeadline = min(nextDeadline, b.deadline)
		case slices.Contains(n.queue, b):
			n.rejectBatch(b)
		default:
			if report := n.expireBatch(b, now); report != nil {
				reports = append(reports, report)
			}
		}
	}
	n.markOverdue(now)
	n.startCalls()
	if n.isTicking = nextDeadline != never; n.isTicking {
		n.scheduleTick(now, nextDeadline)
	}
	n.mu.Unlock()
	for _, report := range reports {
		report()
	}
}

// expireBatch ends a running batch. It returns a function, or nil, to call without the node's lock.
func (n *node) expireBatch(b *batch, now time.Duration) (report func()) {
	key, itemCount, elapsed := b.items[0].key, len(b.items), now-b.sendTime
	if !n.endBatch(b, expired) || b.isProbe {
		return nil
	}
	n.isConnected = false
	return func() {
		err := n.newTimeoutError(b.isWritten())
		if elapsed < n.store.Timeout/2 { // most of the timeout passed before the call
			n.breaker.markDegraded(err, key)
		} else {
			n.breaker.recordFailure(err, key)
		}
		n.reportCall(itemCount, elapsed, err)
	}
}

// markOverdue spreads the calls over the round trip of a slow link, so that no batch waits for a whole one.
func (n *node) markOverdue(now time.Duration) {
	if len(n.queue) > n.startingCount {
		next := n.queue[n.startingCount]
		next.isOverdue = now-next.createTime >= max(n.roundTrip/(maxCalls/2), minOverdueDelay)
	}
}

// A callTiming holds the times of one script call.
type callTiming struct {
	sinceStart, sendTime time.Duration // real time since the clock's start, and the clock's time
	// deadlineMicros is the latest time on Redis's clock at which the script's reply would reach the
	// callers in time. It is 0 while that clock is unknown.
	deadlineMicros int64
	// canSplit is set if there is time for the script to stop early and be called again.
	canSplit bool
}

func (n *node) startCall(b *batch) callTiming {
	n.mu.Lock()
	defer n.mu.Unlock()
	t := callTiming{sinceStart: time.Since(n.clock.startTime), sendTime: n.clock.now()}
	remaining := b.deadline - t.sendTime
	t.canSplit = remaining > b.timeout/2+2*n.roundTrip
	if n.hasReplied {
		maxDelay := max(remaining-remaining/16-n.replyDelay, remaining/16)
		t.deadlineMicros = n.redisAtStart + (t.sinceStart + maxDelay).Microseconds()
	}
	return t
}

func (n *node) estimateRedisTime() int64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.redisAtStart + time.Since(n.clock.startTime).Microseconds()
}

// recordReply updates the estimates with a call that ran at redisMicros.
func (n *node) recordReply(t callTiming, redisMicros int64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	// Delays only increase upperBound, so its minimum is kept, until Redis's clock steps forward.
	upperBound, lowerBound := redisMicros-t.sinceStart.Microseconds(), redisMicros-time.Since(n.clock.startTime).Microseconds()
	if !n.hasReplied || upperBound < n.redisAtStart || lowerBound > n.redisAtStart {
		n.redisAtStart = upperBound
	}
	now := n.clock.now()
	roundTrip := min(now-t.sendTime, n.store.Timeout)
	replyDelay := min(time.Duration(n.redisAtStart-lowerBound)*time.Microsecond, roundTrip)
	if n.hasReplied {
		n.roundTrip += (roundTrip - n.roundTrip) / 4
		n.replyDelay += (replyDelay - n.replyDelay) / 4
		return
	}
	n.hasReplied, n.roundTrip, n.replyDelay, n.coldStartEnd = true, roundTrip, replyDelay, now+coldStartRoundTrips*roundTrip
	if roundTrip > n.store.Timeout/5 {
		n.openConnections()
	}
}

// openConnections fills the pool on a link so slow that a handshake does not fit in the timeout.
func (n *node) openConnections() {
	ctx := n.store.ctx
	for range maxCalls {
		n.store.spawn(func() {
			var err error // a request would report the same failure
			defer recoverHookPanic(&err)
			err = redisnode.ProcessInPipeline(ctx, n.getClient(), redis.NewStatusCmd(ctx, "ping"))
		})
	}
}

// A coldStartHook applies the timeout to each step of a node's first calls instead of their sum:
// the dial, the handshake's round trips, server detection and the script.
type coldStartHook struct{ node *node }

func (coldStartHook) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessHook receives only the handshake, since the store sends pipelines.
func (h coldStartHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if b, ok := ctx.Value(batchKey{}).(*batch); ok {
			h.node.restartTimeouts(func(candidate *batch) bool {
				isFirstDial := candidate == b && !b.hasDialed
				b.hasDialed = b.hasDialed || isFirstDial
				return isFirstDial
			})
		}
		return h.recordProgress(next(ctx, cmd))
	}
}

func (h coldStartHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { return h.recordProgress(next(ctx, cmds)) }
}

func (h coldStartHook) recordProgress(err error) error {
	if _, isReply := errors.AsType[redis.Error](err); err == nil || isReply {
		h.node.restartTimeouts(func(b *batch) bool { return !b.isWritten() })
	}
	return err
}

func (n *node) restartTimeouts(matches func(*batch) bool) {
	if n.isWarm.Load() {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	now := n.clock.now()
	if now >= n.coldStartEnd {
		n.isWarm.Store(true)
		return
	}
	for _, b := range slices.Concat(n.running, n.queue) {
		if matches(b) {
			b.deadline = now + b.timeout
		}
	}
}
