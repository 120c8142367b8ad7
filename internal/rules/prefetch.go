package rules

import (
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// A prefetchQueue merges concurrent calls to Prefetch into one read at a time. A read per request
// would exhaust the connection pool when an instance starts under load.
type prefetchQueue struct {
	readMu sync.Mutex // held during a read

	mu   sync.Mutex
	next *prefetchBatch // nil if no request is waiting for a read to start
}

type prefetchBatch struct {
	ids      []ID
	readOnce sync.Once
}

// run adds ids to the next batch, and returns when one caller has passed that batch to read.
func (q *prefetchQueue) run(ids []ID, read func([]ID)) {
	q.mu.Lock()
	if q.next == nil {
		q.next = new(prefetchBatch)
	}
	batch := q.next
	batch.ids = append(batch.ids, ids...)
	q.mu.Unlock()

	batch.readOnce.Do(func() {
		q.readMu.Lock()
		defer q.readMu.Unlock()
		q.mu.Lock()
		q.next = nil
		q.mu.Unlock()
		read(batch.ids)
	})
}

// IsLoaded reports whether Find can be called without Prefetch: the first load is complete, or
// Redis is unreachable.
func (s *Set) IsLoaded() bool {
	return s.poller == nil || s.poller.isLoaded.Load() || s.poller.isUnreachable.Load()
}

// Prefetch starts polling and reads the rules that could apply to queries into the cache, so that
// a new instance admits no banned client. If Redis fails to reply, it returns the time that it
// waited, which counts toward the request's timeout. Otherwise it returns 0.
func (s *Set) Prefetch(queries []Query) (waited time.Duration) {
	if s.IsLoaded() {
		return 0
	}
	p, timeout, startTime := s.poller, s.hash.timeout, time.Now()
	if _, isSingleNode := s.hash.client.(*redis.Client); !isSingleNode {
		timeout /= 2 // the request's counters may be on a node that does reply
	}
	p.start()
	s.prefetches.run(listCandidates(queries), func(ids []ID) {
		if !s.IsLoaded() && s.hash.readInto(p.firstLoadCtx, timeout, p.partialCache, ids) != nil {
			p.isUnreachable.Store(true)
		}
	})
	if p.isLoaded.Load() || !p.isUnreachable.Load() {
		return 0
	}
	return min(time.Since(startTime), timeout)
}
