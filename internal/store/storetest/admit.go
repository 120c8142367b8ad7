package storetest

import (
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
)

func testAdmitsExactlyTheLimit(f *fixture) {
	expectedUsed := int64(0)
	for _, step := range []struct {
		cost    int64
		allowed bool
	}{{limit + 1, false}, {4, true}, {5, true}, {2, false}, {1, true}, {1, false}} {
		result := f.admit(f.newOp("a", step.cost))[0]
		if f.expectOutcome(result, step.allowed, step.allowed); step.allowed {
			expectedUsed += step.cost
		}
		if used := f.spec.Used(result.State, result.NowMicros); used != expectedUsed {
			f.Errorf("after cost %d: used = %d, expected %d", step.cost, used, expectedUsed)
		}
	}
	f.expectUsed(f.newOp("b", 1), 0)
}

func testConcurrentCallers(f *fixture) {
	var chargedCount atomic.Int64
	var callers sync.WaitGroup
	for range 3 * limit {
		callers.Go(func() {
			if f.admit(f.newOp("a", 1), f.newOp("b", 1))[0].Charged {
				chargedCount.Add(1)
			}
		})
	}
	callers.Wait()
	if chargedCount.Load() != limit {
		f.Errorf("charged %d requests, expected %d", chargedCount.Load(), limit)
	}
	f.expectUsed(f.newOp("b", 1), limit)
}

func testRetryTimeIsExact(f *fixture) {
	for _, cost := range []int64{2, 3, 1, 4} {
		f.admit(f.newOp("a", cost))
		f.advance(time.Minute)
	}
	op := f.newOp("a", 6)
	result := f.admit(op)[0]
	f.expectOutcome(result, false, false)
	retryTime := time.UnixMicro(result.NowMicros).Add(f.spec.DurationUntilUsage(result.State, result.NowMicros, op.MaxUsed-op.Cost))
	f.advance(retryTime.Sub(f.now) - time.Microsecond)
	f.expectOutcome(f.dryRun(op), false, false)
	f.advance(time.Microsecond)
	f.expectOutcome(f.dryRun(op), true, false)
}

func testDryRun(f *fixture) {
	op := f.newOp("a", limit)
	f.expectOutcome(f.dryRun(op), true, false)
	f.expectOutcome(f.admit(op)[0], true, true)
	f.expectOutcome(f.dryRun(op), false, false)
	f.expectUsed(op, limit)
}

func testGroupIsAllOrNothing(f *fixture) {
	exhausted := f.newOp("exhausted", limit)
	f.admit(exhausted)
	for i, hashTag := range []string{"tag", "a", "b", "c"} {
		if hashTag != "tag" && f.SplitsGroups {
			continue
		}
		before, after := f.newOp("", 1), f.newOp("", 1)
		before.Key, after.Key = f.newKey(hashTag, "before"+strconv.Itoa(i)), f.newKey(hashTag, "after"+strconv.Itoa(i))
		results := f.admit(before, exhausted, after)
		f.expectOutcome(results[0], true, false)
		f.expectOutcome(results[1], false, false)
		f.expectOutcome(results[2], true, false)
		if used := f.spec.Used(results[0].State, results[0].NowMicros); used != 0 {
			f.Errorf("used in the result = %d, expected 0", used)
		}
		f.expectUsed(before, 0)
		f.expectUsed(after, 0)
	}
}

func testGroupsAreIndependent(f *fixture) {
	ops := []store.Op{f.newOp("a", 1), f.newOp("exhausted", limit), f.newOp("b", limit+1)}
	ops[1].Group = 1 // the groups before and after it are not adjacent, and so are distinct
	f.admit(ops[1])
	results := f.admit(ops...)
	f.expectOutcome(results[0], true, true)
	f.expectOutcome(results[1], false, false)
	f.expectOutcome(results[2], false, false)
	f.expectUsed(ops[0], 1)
}

func testRepeatedKeyInGroup(f *fixture) {
	op := f.newOp("a", 3)
	f.expectOutcome(f.admit(op, op)[1], true, true)
	f.expectUsed(op, 6)
	f.expectOutcome(f.admit(op, op)[1], false, false)
	f.expectUsed(op, 6)
}

func testMaxOps(f *fixture) {
	ops := make([]store.Op, store.MaxOps)
	for i := range ops {
		ops[i] = f.withBan(f.newOp(strconv.Itoa(i), int64(i%limit+1)))
	}
	for i, result := range f.admit(ops...) {
		if used := f.spec.Used(result.State, result.NowMicros); !result.Charged || used != ops[i].Cost {
			f.Errorf("op %d: Charged = %t, used = %d; expected true, %d", i, result.Charged, used, ops[i].Cost)
		}
	}
}

func testOverrun(f *fixture) {
	op := f.newOp("a", limit)
	op.MaxUsed = store.MaxOverrun
	for range 3 {
		f.expectOutcome(f.admit(op)[0], true, true)
	}
	f.expectUsed(op, 3*limit)
	f.expectOutcome(f.admit(f.newOp("a", 1))[0], false, false)
	f.expectOutcome(f.admit(op)[0], true, true)
}

const (
	maxViolations = 3
	banDuration   = 5 * window
)

func (f *fixture) withBan(op store.Op) store.Op {
	spec := counter.NewBanSpec(maxViolations, time.Hour, banDuration, banDuration)
	op.Ban = store.BanCheck{Key: []byte(string(op.Key) + ":ban"), Spec: spec, CountsViolation: true}
	return op
}

func testBan(f *fixture) {
	op := f.withBan(f.newOp("a", limit))
	expectBan := func(result store.Result, violationCounted bool, banEndMicros int64) {
		f.Helper()
		if result.ViolationCounted != violationCounted || result.BanEndMicros != banEndMicros {
			f.Errorf("ViolationCounted = %t, BanEndMicros = %d; expected %t, %d", result.ViolationCounted, result.BanEndMicros, violationCounted, banEndMicros)
		}
	}
	expectBan(f.admit(op)[0], false, 0)
	uncounted := op
	uncounted.Ban.CountsViolation = false
	for range maxViolations {
		expectBan(f.admit(uncounted)[0], false, 0)
		expectBan(f.dryRun(op), false, 0)
	}
	for range maxViolations - 1 {
		expectBan(f.admit(op)[0], true, 0)
	}
	banEndMicros := f.now.Add(banDuration).UnixMicro()
	result := f.admit(op)[0]
	if expectBan(result, true, banEndMicros); !result.BanConfirmed {
		f.Error("BanConfirmed = false for the op that started the ban")
	}
	expectBan(f.admit(op)[0], false, banEndMicros)

	f.advance(banDuration - time.Second)
	f.expectUsed(op, 0)
	results := f.admit(f.newOp("b", 1), op)
	f.expectOutcome(results[0], true, false)
	f.expectOutcome(results[1], true, false)
	expectBan(results[1], false, banEndMicros)

	f.advance(time.Second)
	expectBan(f.dryRun(op), false, 0)
	f.expectOutcome(f.admit(op)[0], true, true)
}

// A store need not know of a refusal, but must not report one that Admit would not make.
func testIsKnownRefused(f *fixture) {
	predictor, ok := f.Store.(interface{ IsKnownRefused([]store.Op) bool })
	if !ok {
		f.Skip("the store has no IsKnownRefused")
	}
	op := f.withBan(f.newOp("a", limit/2))
	for range 2 {
		if predictor.IsKnownRefused([]store.Op{op}) {
			f.Error("IsKnownRefused = true for an op that is allowed")
		}
		f.expectOutcome(f.admit(op)[0], true, true)
	}
	for range 2 * maxViolations {
		predictor.IsKnownRefused([]store.Op{op})
	}
	if result := f.dryRun(op); result.BanEndMicros != 0 {
		f.Error("IsKnownRefused counted violations")
	}
}
