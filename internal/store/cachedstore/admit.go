package cachedstore

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/store/keytable"
	"github.com/ratelimit/ratelimit/internal/store/redisstore"
)

// A call is a request to Redis: the ops that the cache could not decide, and pending units as adjustments.
type call struct {
	redisstore.Request
	inputIndexes   []int    // of each adjustment in the caller's slice
	pendingEntries []*entry // of each adjustment
	startTick      int64
}

var callPool = sync.Pool{New: func() any { return new(call) }}

func newCall(startTick int64) *call {
	c := callPool.Get().(*call)
	c.startTick = startTick
	return c
}

func (c *call) release() {
	clear(c.pendingEntries)
	c.Ops, c.Results, c.inputIndexes, c.Adjustments, c.pendingEntries = nil, nil, c.inputIndexes[:0], c.Adjustments[:0], c.pendingEntries[:0]
	callPool.Put(c)
}

func (s *Store) executeCall(ctx context.Context, c *call, waited *time.Duration) error {
	c.BanStates, c.AdjustmentResults = resize(c.BanStates, len(c.Ops)), resize(c.AdjustmentResults, len(c.Adjustments))
	for i := range c.Ops {
		if c.Ops[i].Ban.Key != nil {
			c.BanStates[i] = counter.State{} // Execute writes none for a ban check that fails alone, and c is reused
		}
	}
	return s.redis.Execute(ctx, &c.Request, waited)
}

func resize[T any](slice []T, length int) []T { return slices.Grow(slice[:0], length)[:length] }

// Admit implements [store.Store]. It decides from the cache where it can, sends the other groups to
// Redis, and applies their failure modes where that fails.
func (s *Store) Admit(ctx context.Context, ops []store.Op, results []store.Result, waited *time.Duration) error {
	clear(results[:len(ops)])
	tick := s.getTick()
	entries, shards := s.table.LockOps(ops, make([]opEntries, 0, 2))
	c, remoteIndexes := s.decideFromCache(ops, results, entries, tick, make([]int, 0, 2))
	s.table.Unlock(shards)
	if c == nil {
		return nil
	}

	isPartial := len(remoteIndexes) < len(ops)
	if c.Ops, c.Results = ops, results[:len(ops)]; isPartial {
		c.Ops, c.Results = make([]store.Op, len(remoteIndexes)), make([]store.Result, len(remoteIndexes))
		for i, index := range remoteIndexes {
			c.Ops[i], entries[i] = ops[index], entries[index]
			if c.Ops[i].Group = uint8(index); i > 0 && remoteIndexes[i-1] == index-1 && ops[index-1].Group == ops[index].Group {
				c.Ops[i].Group = c.Ops[i-1].Group // groups stay distinct even if the one between them is omitted
			}
		}
	}
	if err := s.executeCall(ctx, c, waited); err != nil {
		s.resumeCall(c, err)
		return ctx.Err() // Execute fails only if ctx ends
	}
	s.applyResults(c, entries[:len(c.Ops)], waited)
	for i := 0; isPartial && i < len(remoteIndexes); i++ {
		results[remoteIndexes[i]] = c.Results[i]
	}
	c.release()
	return nil
}

// decideFromCache writes the results of the groups that need no call. It appends the indexes of the other
// ops to remoteIndexes, and returns a call with their pending units, or nil. The entries must be locked.
func (s *Store) decideFromCache(ops []store.Op, results []store.Result, entries []opEntries, tick int64, remoteIndexes []int) (c *call, _ []int) {
	for start, end := 0, 0; start < len(ops); start = end {
		end = store.FindGroupEnd(ops, start)
		if s.refuseFromCache(ops[start:end], results[start:end], entries[start:end], tick) ||
			s.admitLocally(ops[start:end], results[start:end], entries[start:end], tick) {
			continue
		}
		if c == nil {
			c = newCall(tick)
		}
		for i := start; i < end; i++ {
			remoteIndexes = append(remoteIndexes, i)
			c.takePending(entries[i].Counter)
			if ban := entries[i].Ban; ban != nil {
				c.takePending(ban)
			}
		}
	}
	return c, remoteIndexes
}

// resumeCall applies, in the background, the results of a call whose context has ended. Otherwise
// its pending units would be lost, and a refused group would stay charged on its other nodes.
func (s *Store) resumeCall(c *call, err error) {
	interruption, ok := errors.AsType[*redisstore.Interruption](err)
	if !ok || len(c.Ops) == 1 && len(c.Adjustments) == 0 {
		return
	}
	c.Ops, c.Results = slices.Clone(c.Ops), slices.Clone(c.Results) // the caller reuses its buffers
	for i := range c.Ops {
		op := &c.Ops[i]
		op.Key, op.Ban.Key = bytes.Clone(op.Key), bytes.Clone(op.Ban.Key)
	}
	s.flusher.Go(func() {
		interruption.Resume(&c.Request)
		s.applyResults(c, nil, nil)
	})
}

// applyResults caches the results of c, and replaces its failures by the decisions of the failure modes.
// entries are those that c.Ops had before the call, or nil.
func (s *Store) applyResults(c *call, entries []opEntries, waited *time.Duration) {
	trip := roundTrip{c.startTick, s.getTick()}
	entries, shards := s.table.RelockOps(c.Ops, entries)
	for i := range c.pendingEntries {
		s.applyPendingResult(c, i, trip)
	}
	var refundIndexes []int
	for start, end := 0, 0; start < len(c.Ops); start = end {
		end = store.FindGroupEnd(c.Ops, start)
		if s.decideGroup(c.Ops[start:end], c.Results[start:end], c.BanStates[start:end], entries[start:end], trip) {
			continue
		}
		for i := start; i < end; i++ {
			if c.Results[i].Charged { // the refused group spans several script calls
				refundIndexes = append(refundIndexes, i)
			}
		}
	}
	s.table.Unlock(shards)
	if refundIndexes != nil {
		s.refundOps(c, refundIndexes, waited)
	}
}

// decideGroup reports whether a group is admitted: by the results from Redis and, for ops that
// failed, by their failure modes.
func (s *Store) decideGroup(ops []store.Op, results []store.Result, banStates []counter.State, entries []opEntries, trip roundTrip) bool {
	for i := range ops {
		switch op, result := &ops[i], &results[i]; {
		case result.Err == nil:
			s.updateCache(entries[i].Counter, op.Spec, result.State, result, trip)
			if ban := entries[i].Ban; ban != nil {
				s.updateCache(ban, op.Ban.Spec, banStates[i], result, trip)
			}
			entries[i] = opEntries{}
		case op.OnFailure != store.FailLocal:
			result.Allowed, entries[i] = op.OnFailure == store.FailOpen, opEntries{}
		}
	}
	isAdmitted := keytable.AdmitGroup(ops, results, entries, trip.endTick)
	for i, local := range entries {
		switch op, result := &ops[i], &results[i]; {
		case local.Counter == nil:
		case result.Charged:
			s.recordFallbackCharge(local.Counter, result, op.Cost, op.MaxUsed)
		case result.ViolationCounted && result.NotExecuted:
			s.addToBacklog(local.Ban, pendingDelta{local.Ban.State.TimeMicros, 1})
		}
	}
	return isAdmitted
}

// recordFallbackCharge records a charge that was made in this process because Redis failed. It
// becomes pending only if Redis certainly has not run it. A lease does not: its renewal adds it.
func (s *Store) recordFallbackCharge(e *entry, result *store.Result, units, maxUsed int64) {
	m := &e.Metadata
	m.hasUnconfirmed = true
	if result.NotExecuted && !e.Spec.IsConcurrencyLimit() && e.Spec.Used(result.State, result.NowMicros) > 0 {
		m.isPendingCapped = m.isPendingCapped || maxUsed != store.MaxOverrun
		s.addToBacklog(e, pendingDelta{result.State.TimeMicros, units})
	}
}

// refundOps reverses the charges of c's ops at indexes, and corrects their results. A refund that
// fails leaves the counter too high, which cannot exceed a limit.
func (s *Store) refundOps(c *call, indexes []int, waited *time.Duration) {
	refunds, refundResults := make([]store.Adjustment, len(indexes)), make([]store.Result, len(indexes))
	for i, index := range indexes {
		op := &c.Ops[index]
		refunds[i] = store.Adjustment{Key: op.Key, Spec: op.Spec, Units: -op.Cost, Receipt: c.Results[index].Receipt}
	}
	_ = s.Adjust(context.Background(), refunds, refundResults, waited) // fails only if the context ends
	for i, index := range indexes {
		result := &c.Results[index]
		result.Charged, result.Receipt = false, store.Receipt{}
		result.State, result.NowMicros = refundResults[i].State, refundResults[i].NowMicros
	}
}
