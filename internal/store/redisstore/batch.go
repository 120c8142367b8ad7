package redisstore

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
)

// An action is what an item does. The first four have the values that admit_groups.lua uses.
type action uint8

const (
	actionAdd action = iota
	actionRefund
	actionRenew
	actionDelete
	actionAdmit
	actionCheckBan
)

// An item is a batch's copy of an adjustment, an op, or an op's ban check. The caller may return,
// and reuse its inputs, before the call ends.
type item struct {
	key    string
	action action
	terms
	receipt counter.State
	// group is equal among the ops of one group, and among the adjustments of one request.
	// index is the item's index in the batch.
	group, index     int
	deduplicationKey string

	result store.Result
	// unresolvedExcess, if not 0, is the unit of a sliding log for whose admission time result has only a bound.
	unresolvedExcess int64
}

// terms are the numbers of an item. Ops with equal terms share their encoding.
type terms struct {
	spec                      counter.Spec
	units, maxUsed, leaseID   int64
	isDryRun, countsViolation bool
}

// The bits of a batch's state.
const (
	written   = 1 << iota // to a connection, so Redis may have run it
	completed             // the items have their results
	expired               // the timeout elapsed first
)

// A batch is the items that share a round trip and a timeout. It is also the context of its calls,
// so that they stop waiting for a connection when it expires.
type batch struct {
	node *node
	// callerCtx is set if the caller sends the batch itself. It provides values, such as a trace's span.
	callerCtx context.Context

	items        []item
	pooledItems  *[]item
	keyBuffer    strings.Builder // backs the items' keys, which saves each an allocation
	refCount     atomic.Int32    // of items: one for the node, and one for each batchRef
	requestCount int
	// needsRouting is set, before completed, if nothing was sent and the callers must route their requests again.
	needsRouting bool

	state atomic.Uint32
	done  chan struct{}

	timeout time.Duration
	elapsed time.Duration // set before done is closed

	// The node's lock guards the rest. Times are on the node's clock.
	createTime, sendTime, deadline time.Duration
	isOverdue, isProbe, hasDialed  bool
}

var itemPool = sync.Pool{New: func() any { return new([]item) }}

func newBatch(n *node, timeout time.Duration) *batch {
	b := &batch{node: n, timeout: timeout, pooledItems: itemPool.Get().(*[]item), done: make(chan struct{})}
	b.items = (*b.pooledItems)[:0]
	b.refCount.Store(1)
	return b
}

func (b *batch) copyKey(key []byte) string {
	if b.requestCount == 1 { // more are likely to follow
		b.keyBuffer.Grow(minFullBatch * len(key) / 2)
	}
	start := b.keyBuffer.Len()
	b.keyBuffer.Write(key)
	return b.keyBuffer.String()[start:]
}

// appendItem appends an item in place, since a copy of the struct would lengthen the hold of the node's lock.
func (b *batch) appendItem(key string, action action, group int) *item {
	index := len(b.items)
	b.items = slices.Grow(b.items, 1)[:index+1]
	it := &b.items[index]
	*it = item{}
	it.key, it.action, it.group, it.index = key, action, group, index
	return it
}

func (b *batch) addAdjustment(key string, adjustment *store.Adjustment, request *Request) {
	it := b.appendItem(key, actionAdd, b.requestCount)
	it.receipt, it.deduplicationKey = adjustment.Receipt.State, request.DeduplicationKey
	it.spec, it.units, it.maxUsed = adjustment.Spec, min(adjustment.Units, store.MaxOverrun), clampUnits(adjustment.MaxUsed)
	switch {
	case request.deletesKeys:
		it.action = actionDelete
	case adjustment.Units < 0:
		it.action, it.units = actionRefund, -max(adjustment.Units, -store.MaxOverrun)
	case adjustment.Renew:
		it.action, it.leaseID = actionRenew, counter.DecodeLogReceipt(it.receipt).LeaseID
	}
	if it.leaseID == 0 {
		it.leaseID = it.spec.NewLeaseID()
	}
}

func (b *batch) addOp(key string, op *store.Op, group int) {
	maxUsed := clampUnits(op.MaxUsed)
	it := b.appendItem(key, actionAdmit, group)
	it.spec, it.units, it.maxUsed, it.leaseID, it.isDryRun = op.Spec, min(op.Cost, maxUsed+1), maxUsed, op.Spec.NewLeaseID(), op.DryRun
	if op.Ban.Key != nil {
		it = b.appendItem(b.copyKey(op.Ban.Key), actionCheckBan, group)
		it.spec, it.isDryRun, it.countsViolation = op.Ban.Spec, op.DryRun, op.Ban.CountsViolation && !op.DryRun
	}
}

func clampUnits(units int64) int64 { return max(0, min(units, store.MaxOverrun)) }

func (b *batch) release() {
	if b.refCount.Add(-1) == 0 {
		*b.pooledItems = b.items
		itemPool.Put(b.pooledItems)
	}
}

func (b *batch) isDone() bool      { return b.state.Load()&(completed|expired) != 0 }
func (b *batch) isCompleted() bool { return b.state.Load()&completed != 0 }
func (b *batch) isWritten() bool   { return b.state.Load()&written != 0 }

// clearWritten records that Redis has run nothing of what was written so far.
func (b *batch) clearWritten() { b.state.CompareAndSwap(written, 0) }

// setState sets bit, unless the batch is done.
func (b *batch) setState(bit uint32) bool {
	for {
		state := b.state.Load()
		if state&(completed|expired) != 0 {
			return false
		}
		if b.state.CompareAndSwap(state, state|bit) {
			return true
		}
	}
}

// wait returns when the batch is done, ctx ends, or maxWait has elapsed on the node's clock.
func (b *batch) wait(ctx context.Context, maxWait time.Duration) error {
	cancelled := ctx.Done()
	if maxWait >= b.timeout {
		if cancelled == nil || b.isDone() {
			<-b.done
			return nil
		}
		select {
		case <-b.done:
			return nil
		case <-cancelled:
			return ctx.Err()
		}
	}
	for remaining := maxWait; remaining > 0; remaining = maxWait - b.getElapsed() {
		select {
		case <-b.done:
			return nil
		case <-cancelled:
			return ctx.Err()
		case <-time.After(max(remaining, time.Millisecond)):
		}
	}
	return nil
}

// getElapsed returns how long the batch has waited for Redis.
func (b *batch) getElapsed() time.Duration {
	select {
	case <-b.done:
		return b.elapsed
	default:
		b.node.mu.Lock()
		defer b.node.mu.Unlock()
		return b.node.clock.now() - b.createTime
	}
}

func (b *batch) Deadline() (time.Time, bool) { return time.Time{}, false }
func (b *batch) Done() <-chan struct{}       { return b.done }

func (b *batch) Err() error {
	select {
	case <-b.done:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

type batchKey struct{}

func (b *batch) Value(key any) any {
	if key == (batchKey{}) {
		return b
	}
	if b.callerCtx == nil {
		return nil
	}
	return b.callerCtx.Value(key)
}
