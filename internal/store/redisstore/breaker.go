package redisstore

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const (
	failuresToOpen = 5 // consecutive calls
	// recoveryPeriod is how long no call must fail before an outage ends.
	recoveryPeriod = 500 * time.Millisecond
)

// A breaker tracks a node from its first failed call until it has recovered. While it is open, only
// probes reach the node. For a healthy node it costs atomic loads only.
type breaker struct {
	node       *node
	isDegraded atomic.Bool
	openError  atomic.Pointer[error] // nil while closed

	mu              sync.Mutex
	failureCount    int
	lastKey         string
	lastFailureTime time.Time

	notifyMu     sync.Mutex
	notifiedOpen bool
}

func (b *breaker) getOpenError() error {
	if err := b.openError.Load(); err != nil {
		return *err
	}
	return nil
}

func (b *breaker) recordSuccess() {
	if b.isDegraded.Load() && b.getOpenError() == nil {
		b.recordOutcome(nil)
	}
}

func (b *breaker) recordFailure(err error, key string) {
	b.markDegraded(err, key)
	if b.getOpenError() == nil {
		b.recordOutcome(err)
	}
}

// markDegraded starts or prolongs an outage, without counting a failure toward opening the breaker.
func (b *breaker) markDegraded(err error, key string) {
	b.mu.Lock()
	b.lastKey, b.lastFailureTime = key, time.Now()
	isNewOutage := !b.isDegraded.Swap(true)
	b.mu.Unlock()
	if isNewOutage {
		b.node.store.spawn(func() { b.node.monitorOutage(err) })
	}
}

// recordOutcome closes the breaker if err is nil, and opens it after failuresToOpen errors.
func (b *breaker) recordOutcome(err error) {
	b.mu.Lock()
	if err == nil {
		b.failureCount = 0
		b.openError.Store(nil)
	} else if b.failureCount++; b.failureCount >= failuresToOpen {
		b.openError.Store(new(fmt.Errorf("the circuit breaker of %s is open after: %w", b.node.name, err)))
	}
	b.mu.Unlock()

	b.notifyMu.Lock()
	defer b.notifyMu.Unlock()
	if isOpen := b.getOpenError() != nil; isOpen != b.notifiedOpen {
		b.notifiedOpen = isOpen
		if onBreaker := b.node.store.OnBreaker; onBreaker != nil {
			onBreaker(b.node.name, isOpen)
		}
	}
}

// recordProbe reports whether the outage has ended.
func (b *breaker) recordProbe(err error) (hasRecovered bool) {
	b.recordOutcome(err)
	b.mu.Lock()
	defer b.mu.Unlock()
	hasRecovered = err == nil && b.getOpenError() == nil && time.Since(b.lastFailureTime) >= recoveryPeriod
	b.isDegraded.Store(!hasRecovered)
	return hasRecovered
}

// reset ends the outage of a node whose keys have moved to another.
func (b *breaker) reset() {
	b.recordOutcome(nil)
	b.isDegraded.Store(false)
}

func (b *breaker) getFailingKey() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lastKey
}
