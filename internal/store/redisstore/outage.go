package redisstore

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/redisnode"
	"github.com/ratelimit/ratelimit/internal/store"
)

const (
	probeInterval = 250 * time.Millisecond
	maxProbes     = 32 // at once
)

type probeResult struct {
	startTime time.Time
	err       error
}

// monitorOutage runs for the duration of an outage. No probe waits for another, which may hang on a dead connection.
func (n *node) monitorOutage(cause error) {
	s, startTime := n.store, time.Now()
	s.outageCount.Add(1)
	defer s.outageCount.Add(-1)
	s.Logger.Error("ratelimit: Redis is failing; policies follow their failure modes", "node", n.name, "error", cause)
	redisnode.ReloadSlots(s.client)

	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	results := make(chan probeResult, maxProbes)
	var latest probeResult
	for runningCount := 0; ; {
		select {
		case <-s.ctx.Done():
			return

		case <-ticker.C:
			key := n.breaker.getFailingKey()
			if successor := n.findSuccessor(key); successor != nil {
				s.nodes.CompareAndDelete(n.origin, n)
				s.Logger.Info("ratelimit: Redis is back", "node", n.name, "successor", redisnode.Name(successor), "after", time.Since(startTime))
				n.breaker.reset()
				return
			}
			redisnode.ReloadSlots(s.client)
			for range min(n.countProbes(latest.err), maxProbes-runningCount) {
				runningCount++
				s.spawn(func() { results <- probeResult{time.Now(), n.sendProbe(key)} })
			}

		case result := <-results:
			runningCount--
			if s.ctx.Err() != nil || latest.err == nil && result.startTime.Before(latest.startTime) {
				continue
			}
			if latest = result; n.breaker.recordProbe(result.err) {
				s.Logger.Info("ratelimit: Redis is back", "node", n.name, "after", time.Since(startTime))
				return
			}
		}
	}
}

// countProbes returns 1 or, after a timeout, the number of idle connections: they may all be dead,
// and the client dials no new one while it has any.
func (n *node) countProbes(lastErr error) int {
	// One late call does not suffice while the breaker is closed, and requests need the connections.
	if !errors.Is(lastErr, errTimeout) && !errors.Is(n.breaker.getOpenError(), errTimeout) {
		return 1
	}
	pool := n.getClient().PoolStats()
	if pool.PipelineStats != nil {
		return max(int(pool.PipelineStats.IdleConns), 1)
	}
	return max(int(pool.IdleConns), 1)
}

var probeSpec = counter.Spec(algorithms.FixedWindow(1, time.Second))

// sendProbe writes, since a full or read-only Redis still reads, to a counter that has key's hash tag
// and no policy's name.
func (n *node) sendProbe(key string) error {
	// It continues past the timeout, to open a connection for the next call or to find out why it cannot.
	b := newBatch(n, n.store.Timeout+time.Second)
	defer b.release()
	b.isProbe = true
	b.addAdjustment(cutAfterTag(key)+"0probe", &store.Adjustment{Spec: probeSpec, Units: 1, MaxUsed: store.MaxOverrun}, new(Request))
	n.mu.Lock()
	n.startTimeout(b)
	n.running = append(n.running, b)
	n.mu.Unlock()

	client := n.client.Load()
	stop := context.AfterFunc(n.store.ctx, func() { n.endProbe(b, expired) })
	_, err := sendBatch(b)
	stop()
	if !n.endProbe(b, completed) || err == nil && b.elapsed > n.store.Timeout {
		err = n.newTimeoutError(b.isWritten())
	}
	if err = cmp.Or(err, b.items[0].result.Err); err != nil {
		n.client.CompareAndSwap(client, nil) // if a promoted replica fails too, origin is tried again
		_ = n.followPromotion(key)           // the next probe tries again
	}
	return err
}

func (n *node) endProbe(b *batch, state uint32) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.endBatch(b, state)
}
