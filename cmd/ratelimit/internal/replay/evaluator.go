package replay

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
)

const claimsPerBatch, maxQueuedBatches = 512, 4

// A batch holds consecutive requests, and their claims in the same order. It is passed by value,
// so that two goroutines never use slice headers in one cache line.
type batch struct {
	requests []pendingRequest
	claims   []engine.Claim
	samples  []claimSample // parallel to claims
}

type pendingRequest struct {
	clientIP   netip.Addr
	claimCount int
}

// An evaluator decides batches and updates the statistics. It has its own goroutine,
// so that it runs in parallel with the extraction.
type evaluator struct {
	full, unused chan batch
	worker       sync.WaitGroup

	nowMicros    int64
	evaluation   *engine.Evaluation
	refusedCount int // requests
	err          error
}

// getTime is the limiter's clock: the time of the request that is being decided. Only decisions read it.
func (e *evaluator) getTime() time.Time { return time.UnixMicro(e.nowMicros) }

func (e *evaluator) start(evaluation *engine.Evaluation) {
	e.evaluation, e.full, e.unused = evaluation, make(chan batch, maxQueuedBatches), make(chan batch, maxQueuedBatches+1)
	for range maxQueuedBatches {
		e.unused <- batch{}
	}
	e.worker.Go(func() {
		var ids []clientID
		for b := range e.full {
			ids = append(ids[:0], make([]clientID, len(b.samples))...)
			countRequests(b.samples, b.claims, ids)
			for i, start := 0, 0; i < len(b.requests) && e.err == nil; i++ {
				end := start + b.requests[i].claimCount
				e.err, start = e.decideRequest(b.requests[i].clientIP, b.claims[start:end], b.samples[start:end]), end
			}
			b.requests, b.claims, b.samples = b.requests[:0], b.claims[:0], b.samples[:0]
			e.unused <- b
		}
	})
}

// submitBatch returns an empty batch in exchange for b.
func (e *evaluator) submitBatch(b batch) batch {
	e.full <- b
	return <-e.unused
}

// stop returns when every submitted batch has been decided.
func (e *evaluator) stop() error {
	close(e.full)
	e.worker.Wait()
	return e.err
}

func (e *evaluator) decideRequest(clientIP netip.Addr, claims []engine.Claim, samples []claimSample) error {
	e.nowMicros = samples[0].timeMicros
	evaluation := e.evaluation
	evaluation.ClientIP, evaluation.Claims = clientIP, claims
	if err := evaluation.Decide(context.Background()); err != nil {
		return err
	}
	var refundedPolicies []string
	for i := range samples {
		if samples[i].addDecision(evaluation, i); samples[i].isRefunded {
			refundedPolicies = append(refundedPolicies, claims[i].Policy.Name)
		}
	}
	if !evaluation.Decision.Allowed {
		e.refusedCount++
	} else if len(refundedPolicies) > 0 {
		var charges engine.Charges
		charges.Record(evaluation)
		charges.Refund(func(charge engine.Charge) bool { return slices.Contains(refundedPolicies, charge.Policy) })
	}
	return nil
}
