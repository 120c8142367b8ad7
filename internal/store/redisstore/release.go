package redisstore

import (
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
)

// maxFailedReleases bounds the backlog. A lease that is not released ends by itself.
const maxFailedReleases = 1 << 16

// A releaseBacklog holds the failed releases of leases. They are idempotent, so they can be sent again
// whether or not they ran. Otherwise their slots would stay in use for the rest of the lease.
type releaseBacklog struct {
	mu         sync.Mutex
	releases   []failedRelease
	isRetrying bool
}

type failedRelease struct {
	store.Adjustment
	leaseEnd time.Time
}

func isLeaseRelease(adjustment *store.Adjustment) bool {
	return adjustment.Units < 0 && adjustment.Spec.IsConcurrencyLimit() && counter.DecodeLogReceipt(adjustment.Receipt.State).LeaseID != 0
}

// retryReleaseIfFailed adds release to the backlog unless its batch, which may outlast the caller's wait, applies it.
func (s *Store) retryReleaseIfFailed(ref batchRef, release store.Adjustment) {
	release.Key = []byte(ref.key)
	if ref.batch == nil {
		s.addFailedRelease(release)
		return
	}
	ref.batch.refCount.Add(1)
	s.spawn(func() {
		defer ref.batch.release()
		<-ref.batch.done
		var result store.Result
		if ref.copyResult(&result, nil); result.Err != nil {
			s.addFailedRelease(release)
		}
	})
}

// releaseUnconfirmedLease releases the lease that op may have acquired before its reply was lost.
// The caller cannot, since it has no receipt.
func (s *Store) releaseUnconfirmedLease(op *item) {
	if op.leaseID == 0 || op.isDryRun || op.units <= 0 {
		return
	}
	// With a time that matches no entry, the script searches by lease ID.
	receipt := counter.LogEntry{TimeMicros: 1, Units: op.units, LeaseID: op.leaseID}.ToReceipt()
	s.addFailedRelease(store.Adjustment{Key: []byte(op.key), Spec: op.spec, Units: -op.units, Receipt: store.Receipt{State: receipt}})
}

// addFailedRelease retains adjustment.Key.
func (s *Store) addFailedRelease(adjustment store.Adjustment) {
	backlog := &s.failedReleases
	backlog.mu.Lock()
	defer backlog.mu.Unlock()
	if len(backlog.releases) < maxFailedReleases {
		backlog.releases = append(backlog.releases, failedRelease{adjustment, time.Now().Add(adjustment.Spec.Window())})
	}
	if !backlog.isRetrying {
		backlog.isRetrying = true
		s.spawn(s.retryReleases)
	}
}

// retryReleases runs until the backlog is empty. It sends one request at a time, so as not to overload Redis.
func (s *Store) retryReleases() {
	backlog := &s.failedReleases
	var releases []failedRelease
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-time.After(probeInterval):
		}
		backlog.mu.Lock()
		releases = slices.DeleteFunc(append(releases, backlog.releases...), func(r failedRelease) bool { return time.Until(r.leaseEnd) < 0 })
		backlog.releases, backlog.isRetrying = nil, len(releases) > 0
		backlog.mu.Unlock()
		if len(releases) == 0 {
			return
		}
		releases = s.sendReleases(releases[:min(len(releases), maxFailedReleases)])
	}
}

// sendReleases returns the releases that failed again.
func (s *Store) sendReleases(releases []failedRelease) (failed []failedRelease) {
	for chunk := range slices.Chunk(releases, store.MaxOps) {
		request := Request{AdjustmentResults: make([]store.Result, len(chunk)), isRetry: true}
		for _, release := range chunk {
			request.Adjustments = append(request.Adjustments, release.Adjustment)
		}
		if s.Execute(s.ctx, &request, nil) != nil {
			return nil // the store is closed
		}
		for i, result := range request.AdjustmentResults {
			if result.Err != nil {
				failed = append(failed, chunk[i])
			}
		}
	}
	return failed
}
