package rules

import (
	"context"
	"maps"
	"sync"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

// maxAutoBanRecords bounds the list of automatic bans, which any client can add to.
const maxAutoBanRecords = 10_000

// RecordAutoBan lists an automatic ban that ends at endMillis on the store's clock, unless it is
// already listed or the list is full. It does not wait for Redis.
func (s *Set) RecordAutoBan(policy string, key keyfuncs.Key, endMillis int64) {
	c, id := s.cache.Load(), ID{AutoBanRecord, key, policy}
	record := c.get(id)
	if record != nil && record.EndMillis >= endMillis {
		return
	}
	if s.poller == nil {
		c.deleteRules(s.findExpired())
	}
	capacity := maxAutoBanRecords - int(c.recordCount.Load())
	if record != nil {
		capacity++
	}
	switch {
	case capacity <= 0:
	case s.poller == nil:
		c.set(id, &Rule{ID: id, EndMillis: endMillis, field: id.encodeField()})
	default:
		if s.poller.records.add(id, endMillis, capacity) {
			s.poller.requestPoll()
		}
		for _, r := range s.regions {
			r.records.add(id, endMillis, maxAutoBanRecords)
		}
	}
}

// A recordQueue holds the records of automatic bans that have yet to be written to a hash.
type recordQueue struct {
	hash *hash

	flushMu sync.Mutex // held during a write, so that a removal can wait for it

	mu      sync.Mutex
	endByID map[ID]int64
}

func newRecordQueue(h *hash) *recordQueue { return &recordQueue{hash: h, endByID: map[ID]int64{}} }

// add queues a record unless capacity records are queued. It reports whether the queue was empty.
func (q *recordQueue) add(id ID, endMillis int64, capacity int) (wasEmpty bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	length := len(q.endByID)
	if length < capacity {
		q.endByID[id] = endMillis
	}
	return length == 0
}

// cancel drops the queued records among ids, and waits for any write that may contain them.
func (q *recordQueue) cancel(ids []ID) {
	q.mu.Lock()
	length := len(q.endByID)
	for _, id := range ids {
		delete(q.endByID, id)
	}
	wasQueued := len(q.endByID) < length
	q.mu.Unlock()
	if wasQueued {
		q.flushMu.Lock()
		defer q.flushMu.Unlock()
	}
}

func (q *recordQueue) snapshot() map[ID]int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return maps.Clone(q.endByID)
}

// flush writes the queued records. After an error they stay queued.
func (q *recordQueue) flush(ctx context.Context) error {
	q.flushMu.Lock()
	defer q.flushMu.Unlock()
	batch := q.snapshot()
	var operations []operation
	for id, endMillis := range batch {
		operations = append(operations, operation{actionPutUntil, id.encodeField(), new(Rule).encodeBody(), endMillis})
	}
	if err := q.hash.write(ctx, operations); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	maps.DeleteFunc(q.endByID, func(id ID, endMillis int64) bool { return endMillis == batch[id] })
	return nil
}

// flushOnClose ignores errors, since the bans themselves are stored with the counters.
func (q *recordQueue) flushOnClose() {
	ctx, cancel := context.WithTimeout(context.Background(), q.hash.timeout)
	defer cancel()
	_ = q.flush(ctx)
}
