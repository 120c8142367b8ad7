package redisstore

import (
	"slices"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/store/memstore"
)

// Redis must be free for other clients between the calls, and the results must equal those in Go.
func TestLongLogs_AreProcessedInSeveralCalls(t *testing.T) {
	const logCount, roundCount, opsPerRound, cost = 4, 40, 60, 3
	const capacity = roundCount * opsPerRound * cost
	limit := algorithms.SlidingLog(capacity, time.Hour)
	f := openRedis(t)
	memory := memstore.New(1000, f.clock.Now)
	compareOps := func(ops ...store.Op) (results []store.Result) {
		t.Helper()
		for i := range ops {
			ops[i].Group = uint8(i)
		}
		results = admitOps(t, f, ops...)
		for i, fromMemory := range admitOps(t, memory, ops...) {
			expectEqualResults(t, describeDecision(ops[i], results[i]), describeDecision(ops[i], fromMemory))
		}
		return results
	}
	expectCallCount := func(description string, minCount, maxCount int64, run func()) {
		t.Helper()
		before := f.calls.scripts.Load() + f.calls.pages.Load()
		run()
		if count := f.calls.scripts.Load() + f.calls.pages.Load() - before; count < minCount || count > maxCount {
			t.Errorf("%s took %d calls, expected %d to %d", description, count, minCount, maxCount)
		}
	}
	newOps := func(cost int64) []store.Op {
		ops := newClientOps(logCount, limit)
		for i := range ops {
			ops[i].Cost = cost
		}
		return ops
	}

	var refunds []store.Adjustment
	for round := range roundCount {
		for log, op := range newOps(cost) {
			for i, result := range compareOps(slices.Repeat([]store.Op{op}, opsPerRound)...) {
				if log == 0 && round == roundCount/2 {
					refunds = append(refunds, newAdjustment(op, -1-int64(i%cost), result.Receipt))
				}
			}
		}
		f.advance(30 * time.Second)
	}
	expectCallCount("refunds from the middle", 2, 20, func() {
		fromMemory := applyAdjustments(t, memory, refunds...)
		for i, result := range applyAdjustments(t, f, refunds...) {
			expectEqualResults(t, describeUsage(refunds[i].Spec, result), describeUsage(refunds[i].Spec, fromMemory[i]))
		}
	})
	expectCallCount("deep refusals and a charge", 2, 20, func() { compareOps(slices.Insert(newOps(capacity/2), 1, newOps(1)[0])...) })
	const expiredRoundCount = 16
	f.setTime(epoch.Add(time.Hour + (expiredRoundCount-1)*30*time.Second))
	expectCallCount("interleaved ops of the same keys, some of them refused", 2, 20, func() {
		ops := slices.Repeat(newOps(1), 4)
		for i := range ops {
			ops[i].MaxUsed = (roundCount-expiredRoundCount)*opsPerRound*cost + 2
		}
		if results := compareOps(ops...); !results[logCount-1].Allowed || results[len(ops)-1].Allowed {
			t.Errorf("expected only the first ops of the last log to be allowed: %+v", results)
		}
	})
	f.setTime(epoch.Add(time.Hour + (roundCount-5)*30*time.Second))
	expectCallCount("one op after many entries have expired", 2, 20, func() { compareOps(newOps(1)[0]) })
	expectCallCount("several such ops", 2, 20, func() { compareOps(newOps(1)...) })
	expectCallCount("ops with nothing to expire", 1, 1, func() { compareOps(newOps(1)...) })
}

func TestLongLogs_DeepRefusalIsExactAndReadInPages(t *testing.T) {
	const entryCount, cost = 60_000, 2
	f := openRedis(t)
	op := newOp("u", algorithms.SlidingLog(entryCount*cost, time.Hour), cost)
	ops := slices.Repeat([]store.Op{op}, 50)
	for i := range ops {
		ops[i].Group = uint8(i)
	}
	for range entryCount / len(ops) {
		admitOps(t, f, ops...)
		f.advance(time.Second)
	}

	// The script reads a log only with LRANGE, so all LRANGE commands must be the store's own pages.
	requireNoError(t, f.client.ConfigResetStat(t.Context()).Err())
	op.Cost = 50_000 * cost
	result := admitOps(t, f, op)[0]
	retryTime := f.clock.Now().Add(op.Spec.DurationUntilUsage(result.State, result.NowMicros, op.MaxUsed-op.Cost))
	if expected := epoch.Add(time.Hour + 999*time.Second); result.Allowed || !retryTime.Equal(expected) {
		t.Errorf("allowed %t with the retry time %v, expected a refusal until %v", result.Allowed, retryTime, expected)
	}
	if pageCount, total := f.calls.pages.Load(), countCommands(t, f.client, "lrange"); pageCount != 50_000/logPageSize || total != pageCount {
		t.Errorf("%d of %d LRANGE commands were pages, expected all of %d", pageCount, total, 50_000/logPageSize)
	}
}
