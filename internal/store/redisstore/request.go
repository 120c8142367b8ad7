package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
)

// DeduplicationTTL is how long Redis remembers a [Request.DeduplicationKey].
const DeduplicationTTL = 5 * time.Minute

// A Request is the work of one round trip to each node. Adjustments run before ops.
type Request struct {
	Adjustments       []store.Adjustment
	AdjustmentResults []store.Result
	Ops               []store.Op // at most store.MaxOps
	Results           []store.Result
	// BanStates, if not nil, receives the ban's counter after each op that has one and succeeded.
	BanStates []counter.State
	// DeduplicationKey, if set, makes each adjustment apply once, however often the identical request is
	// executed within DeduplicationTTL. A repeated adjustment succeeds, and is not Charged.
	// The request must have no ops, and at most store.MaxOps adjustments.
	DeduplicationKey string

	deletesKeys bool // of the adjustments
	isRetry     bool // of failed releases
}

// A batchRef locates one adjustment or op of a request, in that order, in its node's batch.
type batchRef struct {
	key   string // set by routing, or else by enqueue
	node  *node
	batch *batch
	index int
	err   error // why it has no batch
}

// Admit implements [store.Store].
func (s *Store) Admit(ctx context.Context, ops []store.Op, results []store.Result, waited *time.Duration) error {
	return s.Execute(ctx, &Request{Ops: ops, Results: results}, waited)
}

// Adjust implements [store.Store].
func (s *Store) Adjust(ctx context.Context, adjustments []store.Adjustment, results []store.Result, waited *time.Duration) error {
	return s.Execute(ctx, &Request{Adjustments: adjustments, AdjustmentResults: results}, waited)
}

// Delete implements [store.Store].
func (s *Store) Delete(ctx context.Context, keys []string) error {
	for chunk := range slices.Chunk(keys, store.MaxOps) {
		request := Request{AdjustmentResults: make([]store.Result, len(chunk)), deletesKeys: true}
		for _, key := range chunk {
			request.Adjustments = append(request.Adjustments, store.Adjustment{Key: []byte(key), Spec: probeSpec})
		}
		if err := s.Execute(ctx, &request, nil); err != nil {
			return err
		}
		for _, result := range request.AdjustmentResults {
			if result.Err != nil {
				return result.Err
			}
		}
	}
	return nil
}

// Execute runs request and writes its results. A group is charged all or nothing as far as its keys
// share a script call. If ctx ends first, it returns an [*Interruption].
//
// It waits for at most the timeout minus *waited, and adds its wait to *waited, excluding time in which
// this process was not scheduled. Ops that were not sent by then never are; a request without ops
// continues in the background.
func (s *Store) Execute(ctx context.Context, request *Request, waited *time.Duration) error {
	if request.DeduplicationKey != "" && (len(request.Ops) > 0 || len(request.Adjustments) > store.MaxOps) {
		panic(fmt.Sprintf("redisstore: a request with a DeduplicationKey has %d ops and %d adjustments", len(request.Ops), len(request.Adjustments)))
	}
	maxWait := s.getRemainingTimeout(waited)
	if len(request.Ops) > 0 { // *waited may include a pause of this process, so Redis gets a last chance
		maxWait = max(maxWait, s.Timeout/16)
	}
	refs := s.routeRequest(request, make([]batchRef, 0, 3))
	s.enqueueRequest(ctx, request, refs, maxWait)

	var err error
	var elapsed time.Duration
	for i := range refs {
		if b := refs[i].batch; b != nil && err == nil && (i == 0 || b != refs[i-1].batch) {
			err = b.wait(ctx, maxWait)
			elapsed = max(elapsed, b.getElapsed())
		}
	}
	if waited != nil {
		*waited += elapsed
	}
	if err == nil && len(refs) > 0 && refs[0].batch != nil && refs[0].batch.isCompleted() && refs[0].batch.needsRouting {
		// The first batch of a Cluster only loaded the slot map.
		releaseBatches(refs)
		return s.Execute(ctx, request, cmp.Or(waited, new(elapsed)))
	}
	s.writeResults(request, refs, err)
	if err != nil {
		return &Interruption{err, s, slices.Clone(refs)}
	}
	s.resolveRetryTimes(ctx, request, refs, maxWait-elapsed)
	releaseBatches(refs)
	return nil
}

// getRemainingTimeout rounds up to a sixteenth of the timeout, so that ops with similar waits can share a batch.
func (s *Store) getRemainingTimeout(waited *time.Duration) time.Duration {
	if waited == nil {
		return s.Timeout
	}
	return s.Timeout - waited.Truncate(s.Timeout/16)
}

// getKey returns the key of the adjustment or op at index, counting adjustments first.
func (r *Request) getKey(index int) []byte {
	if index < len(r.Adjustments) {
		return r.Adjustments[index].Key
	}
	return r.Ops[index-len(r.Adjustments)].Key
}

func (s *Store) routeRequest(request *Request, refs []batchRef) []batchRef {
	canRoute := s.canRoute.Load()
	for i := range len(request.Adjustments) + len(request.Ops) {
		ref := batchRef{node: s.defaultNode}
		if canRoute {
			ref.key = string(request.getKey(i))
			if sibling := request.findMarkerSibling(refs, ref.key); sibling != nil {
				ref.node, ref.err = sibling.node, sibling.err
			} else {
				ref.node, ref.err = s.route(ref.key)
			}
		}
		refs = append(refs, ref)
	}
	return refs
}

// findMarkerSibling returns an element of refs that shares the deduplication marker of key, or nil. The two
// must share a call even if the topology changes between their lookups: a second call would be a duplicate.
func (r *Request) findMarkerSibling(refs []batchRef, key string) *batchRef {
	if r.DeduplicationKey == "" {
		return nil
	}
	tag := cutAfterTag(key)
	if i := slices.IndexFunc(refs, func(ref batchRef) bool { return strings.HasPrefix(ref.key, tag) }); i >= 0 {
		return &refs[i]
	}
	return nil
}

// enqueueRequest adds request to a batch on each of its nodes. If it has one node, and that is idle,
// it also sends the batch, which saves two handoffs between goroutines.
func (s *Store) enqueueRequest(ctx context.Context, request *Request, refs []batchRef, maxWait time.Duration) {
	timeout := maxWait
	if len(request.Ops) == 0 {
		timeout = s.Timeout
	}
	hasOneNode := !slices.ContainsFunc(refs, func(ref batchRef) bool { return ref.node != refs[0].node })
	for i := range refs {
		if ref := &refs[i]; ref.batch == nil && ref.err == nil {
			var callerCtx context.Context
			if hasOneNode && maxWait == s.Timeout {
				callerCtx = ctx
			}
			ref.node.enqueue(callerCtx, request, refs, timeout)
		}
	}
}

// writeResults reports ctxErr, or else a timeout, for each batch that is still running.
func (s *Store) writeResults(request *Request, refs []batchRef, ctxErr error) {
	for i := range request.Adjustments {
		adjustment, result := &request.Adjustments[i], &request.AdjustmentResults[i]
		if refs[i].copyResult(result, ctxErr); adjustment.Renew && !result.Charged {
			result.Receipt = store.Receipt{State: adjustment.Receipt.State}
		}
		if result.Err != nil && !request.isRetry && isLeaseRelease(adjustment) {
			s.retryReleaseIfFailed(refs[i], *adjustment)
		}
	}
	for i := range request.Ops {
		ref, result := &refs[len(request.Adjustments)+i], &request.Results[i]
		if ref.copyResult(result, ctxErr); result.Err != nil && !result.NotExecuted && ref.batch.isDone() {
			s.releaseUnconfirmedLease(&ref.batch.items[ref.index])
		}
		if result.Err != nil || request.Ops[i].Ban.Key == nil {
			continue
		}
		// The ban's check has its own call, and may fail alone, only in a migrating slot.
		if ban := &ref.batch.items[ref.index+1].result; ban.Err == nil {
			result.BanEndMicros = counter.BanEndMicros(ban.State, ban.NowMicros)
			result.BanConfirmed, result.ViolationCounted = result.BanEndMicros != 0, ban.ViolationCounted
			if request.BanStates != nil {
				request.BanStates[i] = ban.State
			}
		}
	}
}

func (ref *batchRef) copyResult(result *store.Result, ctxErr error) {
	if ref.batch == nil {
		*result = newFailure(ref.err, true)
		return
	}
	switch state := ref.batch.state.Load(); {
	case state&completed != 0:
		*result = ref.batch.items[ref.index].result
	case state&expired != 0:
		*result = newFailure(ref.node.newTimeoutError(state&written != 0), state&written == 0)
	case ctxErr != nil:
		*result = newFailure(ctxErr, false)
	default:
		*result = newFailure(ref.node.newTimeoutError(true), false)
	}
}

func newFailure(err error, notExecuted bool) store.Result {
	return store.Result{Source: store.FromFailureMode, Err: err, NotExecuted: notExecuted}
}

func releaseBatches(refs []batchRef) {
	for i := range refs {
		if b := refs[i].batch; b != nil {
			b.release()
		}
	}
}

// An Interruption wraps the error of a context that ended before all results had arrived.
type Interruption struct {
	err   error
	store *Store
	refs  []batchRef
}

func (i *Interruption) Error() string { return i.err.Error() }
func (i *Interruption) Unwrap() error { return i.err }

// Resume waits for the missing results, and writes all results to request, which is the
// interrupted request or a copy of it. Call it at most once.
func (i *Interruption) Resume(request *Request) {
	for _, ref := range i.refs {
		if ref.batch != nil {
			<-ref.batch.done
		}
	}
	i.store.writeResults(request, i.refs, nil)
	releaseBatches(i.refs)
}
