// Package waitqueue keeps the callers that wait for one counter in FIFO order. Only the head of a
// queue retries on a timer; otherwise every freed unit would wake all of them.
package waitqueue

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// maxWoken is how many waiters retry at once when there is capacity: enough to fill a call to Redis.
const maxWoken = 128

// Queues holds a queue for each key that has waiters. The zero value is ready to use.
type Queues[K comparable] struct {
	mu    sync.Mutex
	byKey map[K]*queue[K]
}

type queue[K comparable] struct {
	key     K
	waiters list.List
	units   int64
	// blockedUnits counts the waiters that are not retrying. The others may already be admitted.
	blockedUnits int64
	// bypassedUnits counts the TryBypass calls that succeeded since a waiter last blocked.
	bypassedUnits int64
}

// A Waiter is in at most one queue. Only its own goroutine may call its methods.
type Waiter[K comparable] struct {
	queues    *Queues[K]
	queue     *queue[K]
	element   *list.Element
	units     int64
	isBlocked bool
	wake      chan struct{}
	wokenAt   time.Time // or when it enqueued
}

// NewWaiter returns a waiter that is in no queue.
func (qs *Queues[K]) NewWaiter() *Waiter[K] { return &Waiter[K]{queues: qs} }

// HasWaiters reports whether key has a queue.
func (qs *Queues[K]) HasWaiters(key K) bool {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	return qs.byKey[key] != nil
}

// TryBypass reports whether a new caller may request units without enqueuing: only if every waiter
// for key is retrying, and availableUnits suffices for all.
func (qs *Queues[K]) TryBypass(key K, units, availableUnits int64) bool {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.byKey[key]
	if q == nil {
		return true
	}
	if q.blockedUnits > 0 || q.units+q.bypassedUnits+units > availableUnits {
		return false
	}
	q.bypassedUnits += units
	return true
}

// IsQueuedFor reports whether w is in the queue for key.
func (w *Waiter[K]) IsQueuedFor(key K) bool { return w.queue != nil && w.queue.key == key }

// UnitsAhead returns the units that would precede w if it enqueued for key now.
func (w *Waiter[K]) UnitsAhead(key K) int64 {
	w.queues.mu.Lock()
	defer w.queues.mu.Unlock()
	if q := w.queues.byKey[key]; q != nil && q != w.queue {
		return q.blockedUnits
	}
	return 0
}

// Enqueue appends w to the queue for key, unless it is in that queue, and returns what UnitsAhead would have.
func (w *Waiter[K]) Enqueue(key K, units int64) (unitsAhead int64) {
	if !w.IsQueuedFor(key) {
		w.Dequeue(0)
	}
	qs := w.queues
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if w.queue == nil {
		if qs.byKey == nil {
			qs.byKey = map[K]*queue[K]{}
		}
		if qs.byKey[key] == nil {
			qs.byKey[key] = &queue[K]{key: key}
		}
		w.queue, w.units, w.wake, w.wokenAt = qs.byKey[key], units, make(chan struct{}, 1), time.Now()
		w.element, unitsAhead = w.queue.waiters.PushBack(w), w.queue.blockedUnits
		w.queue.units += units
	}
	w.setBlocked(true)
	w.queue.bypassedUnits = 0
	return unitsAhead
}

func (w *Waiter[K]) setBlocked(isBlocked bool) {
	switch {
	case isBlocked && !w.isBlocked:
		w.queue.blockedUnits += w.units
	case !isBlocked && w.isBlocked:
		w.queue.blockedUnits -= w.units
	}
	w.isBlocked = isBlocked
}

// Wait follows Enqueue. It returns when w should retry: when it is woken or, at the head of the
// queue, after headDelay. It returns at once if w is in no queue.
func (w *Waiter[K]) Wait(ctx context.Context, headDelay time.Duration) error {
	if w.queue == nil {
		return nil
	}
	var timer <-chan time.Time
	w.queues.mu.Lock()
	if w.queue.waiters.Front() == w.element {
		timer = time.After(headDelay)
	}
	w.queues.mu.Unlock()

	select {
	case <-timer:
	case <-w.wake:
		w.wokenAt = time.Now()
	case <-ctx.Done():
		return ctx.Err()
	}
	w.queues.mu.Lock()
	defer w.queues.mu.Unlock()
	w.setBlocked(false)
	select {
	case <-w.wake: // sent just as the timer fired
	default:
	}
	return nil
}

// SinceWoken returns the time since w enqueued or was last woken.
func (w *Waiter[K]) SinceWoken() time.Duration { return time.Since(w.wokenAt) }

// Dequeue removes w from its queue. It wakes the new head, and as many waiters as fit in availableUnits.
func (w *Waiter[K]) Dequeue(availableUnits int64) {
	q := w.queue
	if q == nil {
		return
	}
	w.queues.mu.Lock()
	defer w.queues.mu.Unlock()
	wasHead := q.waiters.Front() == w.element
	w.setBlocked(false)
	q.waiters.Remove(w.element)
	q.units -= w.units
	if w.queue = nil; q.waiters.Len() == 0 {
		delete(w.queues.byKey, q.key)
	}
	for i, element := 0, q.waiters.Front(); element != nil && i < maxWoken; i, element = i+1, element.Next() {
		next := element.Value.(*Waiter[K])
		if availableUnits -= next.units; availableUnits < 0 && (i > 0 || !wasHead) {
			return
		}
		if next.isBlocked {
			next.setBlocked(false)
			next.wake <- struct{}{}
		}
	}
}
