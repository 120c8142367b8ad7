package redisstore

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/store"
)

func TestScan_SingleNode(t *testing.T) { testScan(t, redistest.Start(t).Client()) }

func TestScan_Ring(t *testing.T) {
	testScan(t, closeWithTest(t, redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": redistest.Start(t).Addr, "b": redistest.Start(t).Addr}})))
}

func testScan(t *testing.T, client redis.UniversalClient) {
	filter := store.KeyFilter{Prefix: "s[1]:", Substring: `a*?\`, Suffix: ":p"}
	var expected, actual []string
	pipeline := client.Pipeline()
	for i := range 2 * scanCount {
		expected = append(expected, fmt.Sprintf(`s[1]:{%d}a*?\b:p`, i))
		pipeline.Set(t.Context(), expected[i], 1, 0)
	}
	for _, key := range []string{`s1:{0}a*?\b:p`, `s[1]:{0}axy\b:p`, `s[1]:{0}a*?\b:q`} {
		pipeline.Set(t.Context(), key, 1, 0)
	}
	_, err := pipeline.Exec(t.Context())
	requireNoError(t, err)
	for keys, err := range newStore(t, client, longTimeout).Scan(t.Context(), filter) {
		requireNoError(t, err)
		actual = append(actual, keys...)
	}
	slices.Sort(expected)
	if slices.Sort(actual); !slices.Equal(slices.Compact(actual), expected) {
		t.Errorf("Scan yielded %d keys, expected exactly the %d that match", len(actual), len(expected))
	}
}

func TestExecute_Deduplication(t *testing.T) { testDeduplication(t, openRedis(t).Store) }

func testDeduplication(t *testing.T, s *Store) {
	ops := newClientOps(20, algorithms.FixedWindow(100, time.Hour))
	request := Request{AdjustmentResults: make([]store.Result, 2*len(ops))}
	for _, op := range ops {
		request.Adjustments = append(request.Adjustments, newAdjustment(op, 5, store.Receipt{}), newAdjustment(op, -2, store.Receipt{}))
	}
	for _, step := range []struct {
		key       string
		isCharged bool
		used      int64
	}{{"a", true, 3}, {"a", false, 3}, {"b", true, 6}, {"a", false, 6}} {
		request.DeduplicationKey = step.key
		requireNoError(t, s.Execute(t.Context(), &request, nil))
		for i, op := range ops {
			if result := request.AdjustmentResults[2*i]; result.Err != nil || result.Charged != step.isCharged {
				t.Fatalf("step %+v: result = %+v", step, result)
			}
			expectUsed(t, s, op, step.used)
		}
	}
}

// An alternatingHash selects another shard in each lookup, as when a slot moves while a request is routed.
type alternatingHash struct{ lookupCount atomic.Int64 }

func (h *alternatingHash) Get(string) string { return []string{"a", "b"}[h.lookupCount.Add(1)%2] }

// Both shards are one server, as a redirect leads to the server that has the marker.
func TestExecute_DeduplicationSurvivesRoutingChange(t *testing.T) {
	redisServer := redistest.Start(t)
	ring := closeWithTest(t, redis.NewRing(&redis.RingOptions{
		Addrs:             map[string]string{"a": redisServer.Addr, "b": redistest.StartLink(t, redisServer.Addr).Addr},
		NewConsistentHash: func([]string) redis.ConsistentHash { return new(alternatingHash) },
	}))
	s, reader := newStore(t, ring, longTimeout), newStore(t, redisServer.Client(), longTimeout)
	var ops []store.Op // with one hash tag
	request := Request{DeduplicationKey: "a"}
	for i := range 8 {
		ops = append(ops, newOp("u", algorithms.SlidingLog(10, time.Duration(i+1)*time.Hour), 1))
		request.Adjustments = append(request.Adjustments, newAdjustment(ops[i], 5, store.Receipt{}))
	}
	request.AdjustmentResults = make([]store.Result, len(ops))
	for range 2 {
		requireNoError(t, s.Execute(t.Context(), &request, nil))
		for _, op := range ops {
			expectUsed(t, reader, op, 5)
		}
	}
}

func TestLease_RenewalAndReleaseAreIdempotent(t *testing.T) {
	f, op := openRedis(t), newOp("u", algorithms.InFlight(10), 2)
	first := admitOps(t, f, op)[0].Receipt
	second := admitOps(t, f, op)[0].Receipt // at the same time
	for range 5 {
		f.advance(4 * time.Second)
		for _, receipt := range []store.Receipt{first, second} { // as if every reply was lost
			renewal := newAdjustment(op, op.Cost, receipt)
			renewal.Renew = true
			applyAdjustments(t, f, renewal, renewal)
		}
		expectUsed(t, f, op, 4)
	}
	applyAdjustments(t, f, newAdjustment(op, -op.Cost, first), newAdjustment(op, -op.Cost, first))
	expectUsed(t, f, op, 2)
	applyAdjustments(t, f, newAdjustment(op, -op.Cost, second))
	if keys := f.client.Keys(t.Context(), "*").Val(); len(keys) > 0 {
		t.Errorf("%q remain after the last release", keys)
	}
}

func TestLease_FailedReleaseIsRetried(t *testing.T) {
	f, op := openMiniredis(t), newOp("u", algorithms.InFlight(10).WithLease(time.Hour), 1)
	releases, results := []store.Adjustment{newAdjustment(op, -1, admitOps(t, f, op)[0].Receipt)}, make([]store.Result, 1)
	admitOps(t, f, op)
	f.miniredis.SetError("LOADING Redis is loading the dataset in memory")
	for range failuresToOpen + 1 {
		if _ = f.Adjust(t.Context(), releases, results, nil); results[0].Err == nil {
			t.Fatal("the release succeeded during the outage")
		}
	}
	f.miniredis.SetError("")
	waitUntil(t, "the release is retried", func() bool { return f.client.LLen(t.Context(), string(op.Key)).Val() == 2 }) // the head, and one entry
	expectUsed(t, f, op, 1)
}

// A failingHook makes one pipeline fail with the error that it receives from errs, without sending it.
type failingHook struct {
	callCounter
	isArmed atomic.Bool
	errs    chan error
}

func (h *failingHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if h.isArmed.Swap(false) {
			return <-h.errs
		}
		return next(ctx, cmds)
	}
}

func TestLease_ReleaseThatFailsAfterCallerReturnsIsRetried(t *testing.T) {
	client, hook := redistest.Start(t).Client(), &failingHook{errs: make(chan error)}
	client.AddHook(hook)
	s, op := newStore(t, client, longTimeout), newOp("u", algorithms.InFlight(10).WithLease(time.Hour), 1)
	releases, results := []store.Adjustment{newAdjustment(op, -1, admitOps(t, s, op)[0].Receipt)}, make([]store.Result, 1)
	hook.isArmed.Store(true)
	requireNoError(t, s.Adjust(t.Context(), releases, results, new(longTimeout))) // no time remains
	hook.errs <- io.ErrUnexpectedEOF
	waitUntil(t, "the release is retried", func() bool { return client.Exists(t.Context(), string(op.Key)).Val() == 0 })
}

func TestAdmit_RetriesAfterConnectionClosesInHandshake(t *testing.T) {
	client, hook := redistest.Start(t).Client(), &failingHook{errs: make(chan error, 1)}
	client.AddHook(hook)
	s, op := newStore(t, client, longTimeout), newOp("u", tenPerYear, 1)
	admitOps(t, s, op)
	hook.errs <- io.EOF
	hook.isArmed.Store(true)
	admitOps(t, s, op)
	if expectUsed(t, s, op, 2); len(hook.errs) > 0 {
		t.Error("no call received the error")
	}
}

func TestLease_AcquisitionWithLostReplyIsReleased(t *testing.T) {
	redisServer := redistest.Start(t)
	link, admin := redistest.StartLink(t, redisServer.Addr), redisServer.Client()
	s := newStore(t, closeWithTest(t, redis.NewClient(&redis.Options{Addr: link.Addr})), longTimeout)
	op, results := newOp("u", algorithms.InFlight(10).WithLease(time.Hour), 2), make([]store.Result, 1)
	admitOps(t, s, op)
	link.Set(redistest.Condition{Reply: redistest.NoReply, Once: true})
	requireNoError(t, s.Admit(t.Context(), []store.Op{op}, results, nil))
	if results[0].Err == nil || countCommands(t, admin, "rpush") != 2 {
		t.Fatalf("result = %+v, expected a failure after Redis added a second lease", results[0])
	}
	waitUntil(t, "the lease is released", func() bool { return admin.LLen(t.Context(), string(op.Key)).Val() == 2 }) // the head, and one entry
	expectUsed(t, s, op, 2)
}

func TestBucket_NewLimitSetsRateAtOnce(t *testing.T) {
	f := openRedis(t)
	admitOps(t, f, newOp("u", algorithms.TokenBucket(100, time.Hour), 100))
	op := newOp("u", algorithms.TokenBucket(1000, time.Hour).WithBurst(50), 1)
	stored := f.client.Get(t.Context(), string(op.Key)).Val()
	if expectUsed(t, f, op, 100); f.client.Get(t.Context(), string(op.Key)).Val() != stored {
		t.Error("a dry run changed the stored record")
	}
	result := admitOps(t, f, op)[0]
	retryAfter := op.Spec.DurationUntilUsage(result.State, result.NowMicros, op.MaxUsed-op.Cost)
	if expected := 51 * time.Hour / 1000; retryAfter != expected {
		t.Errorf("retry after %v, expected %v", retryAfter, expected)
	}
	if f.advance(retryAfter); !admitOps(t, f, op)[0].Charged {
		t.Error("the retry was refused")
	}
}

func TestAdmit_HugeCostNeverFits(t *testing.T) {
	f := openRedis(t)
	for _, limit := range []algorithms.Limit{algorithms.LeakyBucket(1e12, time.Second), algorithms.TokenBucket(1e12, time.Second), algorithms.SlidingLog(5, time.Second)} {
		for _, cost := range []int64{math.MaxInt64, 1 << 48, 1<<56 + 1} {
			if admitOps(t, f, newOp("u", limit, cost))[0].Allowed {
				t.Errorf("%v allowed a cost of %d", limit, cost)
			}
		}
	}
}

func TestAdmit_DistinctLimitsShareOneScript(t *testing.T) {
	f := openRedis(t)
	for first := 0; first < 5000; first += store.MaxOps {
		ops := make([]store.Op, store.MaxOps)
		for i := range ops {
			limit := first + i + 1
			ops[i] = newOp(fmt.Sprint("u", limit), algorithms.TokenBucket(limit, time.Hour), int64(limit))
			ops[i].Group = uint8(i)
		}
		for i, result := range admitOps(t, f, ops...) {
			if used := ops[i].Spec.Used(result.State, result.NowMicros); !result.Charged || used != ops[i].Cost {
				t.Fatalf("%s: charged %t with %d in use", ops[i].Key, result.Charged, used)
			}
		}
	}
	if info := f.client.Info(t.Context(), "memory").Val(); !strings.Contains(info, "number_of_cached_scripts:1\r") {
		t.Errorf("expected one cached script:\n%s", info)
	}
}
