// Package storetest is the contract suite that every implementation of [store.Store] passes.
package storetest

import (
	"fmt"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
)

const (
	limit  = 10
	window = 24 * time.Hour
)

// A Subject is a store under test.
type Subject struct {
	Store store.Store
	// SetTime sets the clock that decides in Store, which otherwise stands still.
	SetTime func(time.Time)
	// SplitsGroups is set if a group is all or nothing only within one hash tag.
	SplitsGroups bool
}

// Run tests subject with each algorithm. Its keys are new for each call of Run with another t.
func Run(t *testing.T, subject Subject) {
	now := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	run := func(name string, spec counter.Spec, test func(*fixture)) {
		t.Run(name, func(t *testing.T) {
			now = now.Add(30 * window).Truncate(window)
			subject.SetTime(now)
			test(&fixture{T: t, Subject: subject, spec: spec, now: now})
		})
	}
	for _, testCase := range []struct {
		name string
		test func(*fixture)
	}{
		{"AdmitsExactlyTheLimit", testAdmitsExactlyTheLimit},
		{"ConcurrentCallers", testConcurrentCallers},
		{"RetryTimeIsExact", testRetryTimeIsExact},
		{"DryRun", testDryRun},
		{"GroupIsAllOrNothing", testGroupIsAllOrNothing},
		{"GroupsAreIndependent", testGroupsAreIndependent},
		{"RepeatedKeyInGroup", testRepeatedKeyInGroup},
		{"MaxOps", testMaxOps},
		{"Overrun", testOverrun},
		{"Ban", testBan},
		{"IsKnownRefused", testIsKnownRefused},
		{"AddUpToMaxUsed", testAddUpToMaxUsed},
		{"Refund", testRefund},
		{"RefundAfterWindow", testRefundAfterWindow},
		{"RefundWithZeroReceipt", testRefundWithZeroReceipt},
		{"Delete", testDelete},
	} {
		for _, rateLimit := range []algorithms.Limit{
			algorithms.FixedWindow(limit, window), algorithms.SlidingLog(limit, window), algorithms.SlidingWindow(limit, window),
			algorithms.TokenBucket(limit, window), algorithms.LeakyBucket(limit, window).WithQueue(limit - 1), algorithms.Daily(limit, "UTC"),
		} {
			spec := counter.Spec(rateLimit)
			run(testCase.name+"/"+spec.Kind().Name, spec, testCase.test)
		}
	}
	run("Lease", counter.Spec(algorithms.InFlight(limit).WithLease(time.Hour)), testLease)
	run("Scan", counter.Spec(algorithms.FixedWindow(limit, window)), testScan)
}

type fixture struct {
	*testing.T
	Subject
	spec counter.Spec
	now  time.Time
}

func (f *fixture) advance(duration time.Duration) {
	f.now = f.now.Add(duration)
	f.SetTime(f.now)
}

func (f *fixture) newKey(hashTag, name string) []byte {
	return fmt.Appendf(nil, "%s:{%s}%s", f.Name(), hashTag, name)
}

// newOp returns an op for the counter name. All such counters share one hash tag.
func (f *fixture) newOp(name string, cost int64) store.Op {
	return store.Op{Key: f.newKey("tag", name), Spec: f.spec, Cost: cost, MaxUsed: limit, OnFailure: store.FailClosed}
}

// newResults returns results with stale contents, as in a caller's pool.
func newResults(count int) []store.Result {
	results := make([]store.Result, count)
	for i := range results {
		results[i] = store.Result{Allowed: true, Charged: true, ViolationCounted: true, BanEndMicros: 1, NowMicros: 1, Err: fmt.Errorf("result %d was not written", i)}
	}
	return results
}

func (f *fixture) checkResults(results []store.Result, err error) []store.Result {
	f.Helper()
	for _, result := range results {
		if err != nil || result.Err != nil || result.State.Log != nil {
			f.Errorf("error = %v, result = %+v; expected no error and no log", err, result)
		}
	}
	return results
}

func (f *fixture) admit(ops ...store.Op) []store.Result {
	f.Helper()
	results := newResults(len(ops))
	return f.checkResults(results, f.Store.Admit(f.Context(), ops, results, nil))
}

func (f *fixture) adjust(op store.Op, adjustment store.Adjustment) store.Result {
	f.Helper()
	adjustment.Key, adjustment.Spec = op.Key, op.Spec
	results := newResults(1)
	return f.checkResults(results, f.Store.Adjust(f.Context(), []store.Adjustment{adjustment}, results, nil))[0]
}

// dryRun also refreshes a cache, which does not follow the subject's clock.
func (f *fixture) dryRun(op store.Op) store.Result {
	f.Helper()
	op.DryRun = true
	return f.admit(op)[0]
}

func (f *fixture) expectUsed(op store.Op, expected int64) {
	f.Helper()
	result := f.dryRun(op)
	if used := op.Spec.Used(result.State, result.NowMicros); used != expected {
		f.Errorf("%s: used = %d, expected %d", op.Key, used, expected)
	}
}

func (f *fixture) expectOutcome(result store.Result, allowed, charged bool) {
	f.Helper()
	if result.Allowed != allowed || result.Charged != charged {
		f.Errorf("Allowed = %t, Charged = %t; expected %t, %t", result.Allowed, result.Charged, allowed, charged)
	}
}
