// Package flusher decides when usage that is pending in this process is sent to Redis.
package flusher

import (
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Immediately is the interval of an item that should be sent without delay.
	Immediately time.Duration = 0
	// NoInterval is passed to Send with the items of the backlog.
	NoInterval time.Duration = -1
	// RetryDelay is the time from a failure until the backlog is sent.
	RetryDelay = time.Second

	batchSize          = 64
	maxConcurrentSends = 32
)

// Config connects a Flusher to the owner of its items.
type Config[T any] struct {
	// Send sends items that were scheduled with interval, or with NoInterval those of the backlog. It returns
	// how long Redis took, or 0 if Redis received nothing.
	Send func(items []T, interval time.Duration) time.Duration
	// Backlog yields the items that could not be sent. The Flusher retains none of them, so an outage
	// does not increase its memory. Once IsClosed is true, Backlog yields all that are pending.
	Backlog iter.Seq[[]T]
	// IsBacklogPaced sends the backlog one batch at a time, with a pause as long as each took.
	IsBacklogPaced bool
	// MaxQueueLength is the length at which a queue is sent before its interval has elapsed.
	MaxQueueLength int
}

// A Flusher sends items in batches, in the background. It runs no goroutine while it is idle.
type Flusher[T any] struct {
	config     Config[T]
	semaphore  chan struct{}
	goroutines sync.WaitGroup
	isClosed   atomic.Bool

	mutex  sync.Mutex
	queues map[time.Duration]*queue[T] // by interval

	isRetryScheduled atomic.Bool
	retryTimer       *time.Timer // guarded by mutex
	backlogMutex     sync.Mutex  // held while the backlog is sent
}

type queue[T any] struct {
	items []T
	timer *time.Timer
}

// New returns an idle Flusher.
func New[T any](config Config[T]) *Flusher[T] {
	return &Flusher[T]{config: config, semaphore: make(chan struct{}, maxConcurrentSends), queues: map[time.Duration]*queue[T]{}}
}

// IsClosed reports whether Close has been called.
func (f *Flusher[T]) IsClosed() bool { return f.isClosed.Load() }

// Schedule sends item within interval. The caller avoids scheduling an item that is already queued.
func (f *Flusher[T]) Schedule(item T, interval time.Duration) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.IsClosed() {
		return
	}
	q := f.queues[interval]
	if q == nil {
		f.goroutines.Add(1)
		q = &queue[T]{timer: time.AfterFunc(interval, func() { f.flushQueue(interval) })}
		f.queues[interval] = q
	}
	if q.items = append(q.items, item); len(q.items) == f.config.MaxQueueLength {
		fireNow(q.timer)
	}
}

func fireNow(timer *time.Timer) {
	if timer.Stop() {
		timer.Reset(0)
	}
}

func (f *Flusher[T]) flushQueue(interval time.Duration) {
	defer f.goroutines.Done()
	// While Redis is slow the queue stays open, so that flushes do not accumulate.
	f.semaphore <- struct{}{}
	<-f.semaphore

	f.mutex.Lock()
	items := f.queues[interval].items
	delete(f.queues, interval)
	f.mutex.Unlock()
	for batch := range slices.Chunk(items, batchSize) {
		f.startSend(batch, interval)
	}
}

func (f *Flusher[T]) startSend(batch []T, interval time.Duration) {
	f.semaphore <- struct{}{}
	f.goroutines.Go(func() {
		defer func() { <-f.semaphore }()
		f.config.Send(batch, interval)
	})
}

// ScheduleRetry sends the backlog within RetryDelay.
func (f *Flusher[T]) ScheduleRetry() {
	if f.isRetryScheduled.Load() {
		return
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if !f.IsClosed() && !f.isRetryScheduled.Swap(true) {
		f.goroutines.Add(1)
		f.retryTimer = time.AfterFunc(RetryDelay, f.flushBacklog)
	}
}

func (f *Flusher[T]) flushBacklog() {
	defer f.goroutines.Done()
	f.backlogMutex.Lock()
	defer f.backlogMutex.Unlock()
	f.isRetryScheduled.Store(false)
	for items := range f.config.Backlog {
		for batch := range slices.Chunk(items, batchSize) {
			switch {
			case f.IsClosed():
				return // Close sends the rest
			case f.config.IsBacklogPaced:
				time.Sleep(f.config.Send(batch, NoInterval))
			default:
				f.startSend(batch, NoInterval)
			}
		}
	}
}

// Go runs task in a goroutine that Close waits for or, after Close, in the caller's.
func (f *Flusher[T]) Go(task func()) {
	f.mutex.Lock()
	isClosed := f.IsClosed()
	if !isClosed {
		f.goroutines.Go(task)
	}
	f.mutex.Unlock()
	if isClosed {
		task()
	}
}

// Close sends the queues and then the backlog, once and without pauses, and waits for the results.
func (f *Flusher[T]) Close() {
	f.mutex.Lock()
	if f.isClosed.Swap(true) {
		f.mutex.Unlock()
		return
	}
	for _, q := range f.queues {
		fireNow(q.timer)
	}
	if f.retryTimer != nil {
		fireNow(f.retryTimer)
	}
	f.mutex.Unlock()
	f.goroutines.Wait()

	for items := range f.config.Backlog {
		for batch := range slices.Chunk(items, batchSize) {
			f.startSend(batch, NoInterval)
		}
	}
	f.goroutines.Wait()
}
