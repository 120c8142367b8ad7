package redisstore

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redisnode"
)

const (
	// Up to eagerCalls start at once: Redis runs one while Go reads the other. More would only make the
	// batches smaller, so a further call needs a batch that is full or overdue.
	eagerCalls = 2
	// maxCalls stays within go-redis's pool for pipelines, which the application's commands cannot exhaust.
	maxCalls = 8

	// A batch is full at minFullBatch items if it can be sent at once, and otherwise at maxFullBatch.
	minFullBatch, maxFullBatch = 64, 256
	maxQueuedBatches           = 256

	// maxCancelDelay is the longest timeout under which a caller whose context can end sends its own batch.
	// It cannot return before the call does.
	maxCancelDelay = 500 * time.Millisecond
)

// A node is the queue for one Redis server.
type node struct {
	store     *Store
	name      string
	origin    redis.UniversalClient
	sampleKey string // one that it held when it was discovered
	breaker   breaker

	// client is origin, or the replica that replaced it, with the store's timeout.
	client   atomic.Pointer[redis.UniversalClient]
	grouping atomic.Uint32 // a keyGrouping
	// loadedScripts holds each *script that was sent with its source.
	loadedScripts sync.Map

	mu      sync.Mutex
	queue   []*batch
	running []*batch
	// callCount is the number of goroutines that work for this node. startingCount of them have no batch yet.
	callCount, startingCount int
	isContended              bool // the last batch had several requests, or overlapped another
	isConnected              bool // the last call succeeded
	timing
}

func (s *Store) newNode(origin redis.UniversalClient, sampleKey string) *node {
	n := &node{store: s, name: redisnode.Name(origin), origin: origin, sampleKey: sampleKey}
	n.breaker.node = n
	n.initTiming(s.Timeout)
	redisnode.WithTimeout(origin, s.Timeout) // guards the connections that are dialed before the first call
	return n
}

// getClient copies origin on first use, since a copy has only the hooks that were added before.
func (n *node) getClient() redis.UniversalClient {
	if client := n.client.Load(); client != nil {
		return *client
	}
	return n.setClient(n.origin)
}

func (n *node) setClient(origin redis.UniversalClient) redis.UniversalClient {
	client := redisnode.WithTimeout(origin, n.store.Timeout)
	if copied, ok := client.(*redis.Client); ok {
		copied.AddHook(coldStartHook{n})
	}
	n.client.Store(&client)
	return client
}

// enqueue adds the parts of request that are routed to n to one batch. If callerCtx is not nil and
// the node is idle, it also sends the batch.
func (n *node) enqueue(callerCtx context.Context, request *Request, refs []batchRef, timeout time.Duration) {
	n.mu.Lock()
	b, err := n.findOpenBatch(timeout)
	group, adjustmentCount, previousOp := 0, len(request.Adjustments), -1
	for i := range refs {
		ref := &refs[i]
		if ref.node != n {
			continue
		}
		if ref.batch, ref.err = b, err; err != nil {
			ref.key = string(request.getKey(i))
			continue
		}
		if ref.key == "" {
			ref.key = b.copyKey(request.getKey(i))
		}
		ref.index = len(b.items)
		b.refCount.Add(1)
		if i < adjustmentCount {
			b.addAdjustment(ref.key, &request.Adjustments[i], request)
			continue
		}
		op := &request.Ops[i-adjustmentCount]
		if previousOp < 0 || request.Ops[previousOp].Group != op.Group {
			group = ref.index
		}
		b.addOp(ref.key, op, group)
		previousOp = i - adjustmentCount
	}
	if err != nil {
		n.mu.Unlock()
		return
	}

	b.requestCount++
	if callerCtx != nil && n.canCallerSend(callerCtx) {
		b.callerCtx = callerCtx
		n.callCount++
		n.sendNextBatch()
		n.callCount--
	} else if n.roundTrip > 2*minOverdueDelay {
		n.markOverdue(n.clock.now())
	}
	n.startCalls()
	n.mu.Unlock()
}

// canCallerSend reports whether the node is idle, and socket deadlines alone bound the call: even
// the handshake of a new connection fits in the timeout.
func (n *node) canCallerSend(ctx context.Context) bool {
	timeout := n.store.Timeout
	if n.callCount > 0 || len(n.queue) > 1 || n.isContended || !n.isConnected || n.roundTrip > timeout/8 {
		return false
	}
	if _, hasSocketDeadlines := n.origin.(*redis.Client); !hasSocketDeadlines {
		return false
	}
	if ctx.Done() == nil {
		return true
	}
	deadline, hasDeadline := ctx.Deadline()
	return timeout <= maxCancelDelay && ctx.Err() == nil && (!hasDeadline || time.Until(deadline) >= timeout)
}

func (n *node) findOpenBatch(timeout time.Duration) (*batch, error) {
	if n.store.isClosed.Load() {
		return nil, errClosed
	}
	if err := n.breaker.getOpenError(); err != nil {
		return nil, err
	}
	for _, b := range slices.Backward(n.queue) {
		if b.timeout == timeout {
			if !n.isFull(b) {
				return b, nil
			}
			break
		}
	}
	if len(n.queue) >= maxQueuedBatches {
		n.breaker.markDegraded(errQueueFull, n.queue[0].items[0].key)
		return nil, errQueueFull
	}
	b := newBatch(n, timeout)
	n.store.batches.Add(1)
	n.startTimeout(b)
	n.queue = append(n.queue, b)
	return b, nil
}

// waitForEnqueues returns once every enqueue that began before it has added its batch.
func (n *node) waitForEnqueues() {
	n.mu.Lock()
	defer n.mu.Unlock()
}

func (n *node) isFull(b *batch) bool {
	return len(b.items) >= maxFullBatch || len(b.items) >= minFullBatch && n.callCount < maxCalls
}

func (n *node) hasReadyBatch() bool {
	if len(n.queue) <= n.startingCount {
		return false
	}
	next := n.queue[n.startingCount]
	return n.callCount < eagerCalls || n.callCount < maxCalls && (next.isOverdue || n.isFull(next) || len(n.queue) > n.startingCount+1)
}

func (n *node) startCalls() {
	for n.hasReadyBatch() {
		n.callCount++
		n.startingCount++
		n.store.startWorker(n)
	}
}

// drainQueue sends batches for as long as one is ready.
func (n *node) drainQueue() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for {
		if n.isContended {
			n.mu.Unlock()
			runtime.Gosched() // lets the callers that are runnable join the batch
			n.mu.Lock()
		}
		n.startingCount--
		n.sendNextBatch()
		n.callCount--
		if !n.hasReadyBatch() {
			return
		}
		n.callCount++
		n.startingCount++
	}
}

// sendNextBatch requires the node's lock, and releases it during the call.
func (n *node) sendNextBatch() {
	b := n.dequeueBatch()
	if b == nil {
		return
	}
	n.isContended = n.callCount > 1 || b.requestCount > 1
	n.mu.Unlock()
	startTime := time.Now()
	hasWritten, err := sendBatch(b)

	n.mu.Lock()
	n.isConnected = err == nil && !b.isDone()
	isFirst := n.endBatch(b, completed)
	n.mu.Unlock()
	if isFirst && b.needsRouting {
		n.store.batches.Done()
	} else if isFirst {
		if err != nil {
			n.breaker.recordFailure(err, b.items[0].key)
		} else if hasWritten { // a full or read-only Redis still runs a call that writes nothing
			n.breaker.recordSuccess()
		}
		n.reportCall(len(b.items), time.Since(startTime), err)
	}
	b.release()
	n.mu.Lock()
}

// dequeueBatch returns the next batch to send, or nil. If the queue is longer than Redis can serve, it
// rejects the batches whose reply would be late: otherwise every batch would be sent, and time out.
func (n *node) dequeueBatch() *batch {
	for now := n.clock.now(); len(n.queue) > 0; {
		b := n.queue[0]
		if len(n.queue) > 1 && b.deadline-now < min(2*n.roundTrip, b.timeout*3/4) {
			n.rejectBatch(b)
			continue
		}
		b.sendTime = now
		n.queue, n.running = slices.Delete(n.queue, 0, 1), append(n.running, b)
		return b
	}
	return nil
}

// rejectBatch ends a batch in the queue. That is no failure of Redis: the calls ahead of it decide that.
func (n *node) rejectBatch(b *batch) {
	n.queue = slices.DeleteFunc(n.queue, func(queued *batch) bool { return queued == b })
	n.breaker.markDegraded(errQueueFull, b.items[0].key)
	for i := range b.items {
		b.items[i].result = newFailure(errQueueFull, true)
	}
	n.endBatch(b, completed)
	b.release()
	n.store.batches.Done()
}

// endBatch wakes the callers of b, unless it is already done. It requires the node's lock.
func (n *node) endBatch(b *batch, state uint32) bool {
	if !b.setState(state) {
		return false
	}
	if i := slices.Index(n.running, b); i >= 0 {
		n.running = slices.Delete(n.running, i, i+1)
	}
	b.elapsed = n.clock.now() - b.createTime
	close(b.done)
	return true
}

func (n *node) reportCall(itemCount int, elapsed time.Duration, err error) {
	defer n.store.batches.Done()
	if n.store.OnCall != nil {
		n.store.OnCall(n.name, itemCount, elapsed, err)
	}
}
