package redisstore

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/store/memstore"
)

// The scripts and the arithmetic in Go must give equal results for equal inputs.
func TestDifferential_Redis(t *testing.T) {
	f := openRedis(t)
	for _, name := range algorithmNames {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) { newComparison(t, f, drawCounter(t, name)).runSteps(t, 40) }))
	}
	t.Run("escalation", rapid.MakeCheck(func(t *rapid.T) {
		newComparison(t, f, drawCounter(t, "fixed-window").drawBan(t)).runSteps(t, 40)
	}))
	t.Run("mixed", rapid.MakeCheck(func(t *rapid.T) { newComparison(t, f, drawMixedCounters(t)...).runSteps(t, 40) }))
}

// miniredis has another implementation of Lua. It compiles the script in every call, which is slow.
func TestDifferential_Miniredis(t *testing.T) {
	f := openMiniredis(t)
	rapid.Check(t, func(t *rapid.T) { newComparison(t, f, drawMixedCounters(t)...).runSteps(t, 10) })
}

// Each adjustment must leave the state that the next adjustment or op in the same call reads.
func TestDifferential_AdjustmentsAndOpsInOneCall(t *testing.T) {
	f := openRedis(t)
	for _, name := range algorithmNames {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			c := newComparison(t, f, drawCounter(t, name))
			for range 4 {
				c.admitGroups(t)
				c.advanceClock(t)
				c.adjustAndAdmit(t)
			}
		}))
	}
}

func drawMixedCounters(t *rapid.T) []testCounter {
	counters := make([]testCounter, 3)
	for i := range counters {
		if counters[i] = drawCounter(t, rapid.SampledFrom(algorithmNames).Draw(t, "algorithm")); rapid.IntRange(0, 3).Draw(t, "hasBan") == 3 {
			counters[i] = counters[i].drawBan(t)
		}
	}
	return counters
}

// A comparison applies each step to the Redis store and to the in-memory store.
type comparison struct {
	redis    *fixture
	memory   *memstore.Store
	counters []testCounter
	charges  []charge // that have not been refunded
}

type charge struct {
	op                          store.Op
	redisReceipt, memoryReceipt store.Receipt
}

func newComparison(t *rapid.T, f *fixture, counters ...testCounter) *comparison {
	requireNoError(t, f.client.FlushAll(context.Background()).Err())
	f.setTime(epoch.Add(time.Duration(rapid.Int64Range(0, maxWindow.Microseconds()).Draw(t, "start")) * time.Microsecond))
	for i := range counters {
		counters[i].client = fmt.Sprint("u", i)
		t.Log(counters[i].client, counters[i].tiers)
	}
	return &comparison{redis: f, memory: memstore.New(1000, f.clock.Now), counters: counters}
}

func (c *comparison) runSteps(t *rapid.T, maxSteps int) {
	steps := []func(*rapid.T){
		c.admitGroups, c.admitGroups, c.admitGroups, c.admitIndependent, c.advanceClock, c.advanceClock, c.advanceClock,
		c.refundCharge, c.refundCharge, c.refundWithoutReceipt, c.renewLease, c.addUnits, c.deleteOrStepBack,
	}
	for range rapid.IntRange(1, maxSteps).Draw(t, "stepCount") {
		steps[rapid.IntRange(0, 100*len(steps)).Draw(t, "step")%len(steps)](t)
	}
	for _, tc := range c.counters {
		c.compareDryRun(t, tc.newOp(tc.tiers[0], 1))
	}
}

func (c *comparison) drawOp(t *rapid.T) store.Op {
	tc := c.counters[rapid.IntRange(0, len(c.counters)-1).Draw(t, "counter")]
	limit := tc.drawTier(t)
	return tc.newOp(limit, drawCost(t, counter.Spec(limit).Capacity()))
}

// admitGroups sends several groups, which may share counters.
func (c *comparison) admitGroups(t *rapid.T) {
	limits := make([]algorithms.Limit, len(c.counters))
	for i, tc := range c.counters {
		limits[i] = tc.drawTier(t)
	}
	var ops []store.Op
	for group := range rapid.IntRange(1, 5).Draw(t, "groupCount") {
		isDryRun, members := rapid.IntRange(0, 3).Draw(t, "isDryRun") == 3, rapid.IntRange(1, 1<<len(c.counters)-1).Draw(t, "members")
		for i, tc := range c.counters {
			if members>>i&1 != 0 {
				op := tc.newOp(limits[i], drawCost(t, counter.Spec(limits[i]).Capacity()))
				op.Group, op.DryRun = uint8(group), isDryRun
				ops = append(ops, op)
			}
		}
	}
	c.compareOps(t, ops...)
}

// admitIndependent sends ops in groups of one. Some counters receive several equal ops, between those of others.
func (c *comparison) admitIndependent(t *rapid.T) {
	var ops []store.Op
	for _, tc := range c.counters {
		limit := tc.drawTier(t)
		if repeatCount := rapid.IntRange(0, 8).Draw(t, "repeatCount"); repeatCount > 1 {
			ops = append(ops, slices.Repeat([]store.Op{newOp(tc.client, limit, 1)}, repeatCount)...)
		} else {
			ops = append(ops, newOp(tc.client, limit, drawCost(t, counter.Spec(limit).Capacity())))
		}
	}
	ops = rapid.Permutation(ops).Draw(t, "order")
	for i := range ops {
		ops[i].Group = uint8(i)
	}
	c.compareOps(t, ops...)
}

func (c *comparison) advanceClock(t *rapid.T) {
	if now := c.redis.clock.Now(); now.Before(maxTime) {
		c.redis.advance(drawPause(t, now, c.drawOp(t).Spec.WindowMicros()))
	}
}

func (c *comparison) drawChargeIndex(t *rapid.T) int {
	return len(c.charges) - 1 - rapid.IntRange(0, len(c.charges)-1).Draw(t, "age")
}

// refundCharge refunds all or part of an earlier charge, in each store by its own receipt.
func (c *comparison) refundCharge(t *rapid.T) {
	if len(c.charges) == 0 {
		return
	}
	i := c.drawChargeIndex(t)
	ch := c.charges[i]
	units := ch.op.Cost - rapid.Int64Range(0, ch.op.Cost-1).Draw(t, "keptUnits")
	if !ch.op.Spec.IsConcurrencyLimit() { // a lease may be released twice
		c.charges = slices.Delete(c.charges, i, i+1)
	}
	c.compareAdjustment(t, newAdjustment(ch.op, -units, ch.redisReceipt), ch.memoryReceipt)
}

func (c *comparison) refundWithoutReceipt(t *rapid.T) {
	op := c.drawOp(t)
	c.compareAdjustment(t, newAdjustment(op, -op.Cost, store.Receipt{}), store.Receipt{})
	if op.Spec.Kind().KeepsLog { // the stores order the entries of one instant differently
		c.charges = slices.DeleteFunc(c.charges, func(ch charge) bool { return string(ch.op.Key) == string(op.Key) })
	}
}

// renewLease keeps the earlier receipts, as a caller does after a reply was lost.
func (c *comparison) renewLease(t *rapid.T) {
	if len(c.charges) == 0 {
		return
	}
	if ch := c.charges[c.drawChargeIndex(t)]; ch.op.Spec.IsConcurrencyLimit() {
		renewal := newAdjustment(ch.op, ch.op.Cost, ch.redisReceipt)
		renewal.Renew = true
		c.compareAdjustment(t, renewal, ch.memoryReceipt)
	}
}

// addUnits is an overrun, a pending delta, or violations that were counted in the process.
func (c *comparison) addUnits(t *rapid.T) {
	op := c.drawOp(t)
	if op.Ban.Key != nil && rapid.Bool().Draw(t, "addsViolations") {
		op.Key, op.Spec = op.Ban.Key, op.Ban.Spec
	}
	adjustment := newAdjustment(op, drawCost(t, 3*op.Spec.Capacity()), store.Receipt{})
	adjustment.MaxUsed = rapid.SampledFrom([]int64{store.MaxOverrun, op.Spec.Capacity()}).Draw(t, "maxUsed")
	if i := slices.IndexFunc(c.charges, func(ch charge) bool { return string(ch.op.Key) == string(op.Key) }); i >= 0 && rapid.Bool().Draw(t, "hasTime") {
		adjustment.Receipt.State.TimeMicros = c.charges[i].memoryReceipt.State.TimeMicros
	}
	c.compareAdjustment(t, adjustment, adjustment.Receipt)
}

// deleteOrStepBack charges every counter before it steps the clock back, since Redis may have
// expired state that the in-memory store still has, and that would matter again.
func (c *comparison) deleteOrStepBack(t *rapid.T) {
	op := c.drawOp(t)
	if rapid.Bool().Draw(t, "deletes") {
		requireNoError(t, c.redis.Delete(context.Background(), []string{string(op.Key)}))
		requireNoError(t, c.memory.Delete(context.Background(), []string{string(op.Key)}))
		c.compareDryRun(t, op)
		return
	}
	for _, tc := range c.counters {
		unbounded := tc.newOp(tc.drawTier(t), 1)
		if unbounded.MaxUsed = store.MaxOverrun; unbounded.Ban.Key != nil || !c.compareOps(t, unbounded)[0].Charged {
			return
		}
	}
	if now := c.redis.clock.Now(); now.After(epoch) {
		c.redis.advance(-drawPause(t, now, op.Spec.WindowMicros()))
	}
}

func (c *comparison) adjustAndAdmit(t *rapid.T) {
	op := c.drawOp(t)
	request := Request{Ops: []store.Op{op}, Results: make([]store.Result, 1)}
	for range rapid.IntRange(1, 4).Draw(t, "adjustmentCount") {
		adjustment, memoryReceipt := newAdjustment(op, drawCost(t, op.Spec.Capacity()), store.Receipt{}), store.Receipt{}
		adjustment.MaxUsed = op.Spec.Capacity()
		if last := len(c.charges) - 1; last >= 0 && rapid.Bool().Draw(t, "isRefund") {
			ch := c.charges[last]
			adjustment, memoryReceipt = newAdjustment(ch.op, -rapid.Int64Range(1, ch.op.Cost).Draw(t, "units"), ch.redisReceipt), ch.memoryReceipt
			c.charges = c.charges[:last]
		}
		request.Adjustments = append(request.Adjustments, adjustment)
		adjustment.Receipt = memoryReceipt
		applyAdjustments(t, c.memory, adjustment)
	}
	request.AdjustmentResults = make([]store.Result, len(request.Adjustments))
	requireNoError(t, c.redis.Execute(context.Background(), &request, nil))
	requireNoError(t, request.Results[0].Err)
	expectEqualResults(t, describeDecision(op, request.Results[0]), describeDecision(op, admitOps(t, c.memory, op)[0]))
	c.compareDryRun(t, op)
}

func (c *comparison) compareDryRun(t *rapid.T, op store.Op) {
	op.DryRun = true
	c.compareOps(t, op)
}

func (c *comparison) compareOps(t *rapid.T, ops ...store.Op) []store.Result {
	fromRedis, fromMemory := admitOps(t, c.redis, ops...), admitOps(t, c.memory, ops...)
	for i, op := range ops {
		t.Logf("op on %s, limit %d, cost %d, group %d, dry run %t\nLua: %+v\nGo:  %+v", op.Key, op.Spec.Limit(), op.Cost, op.Group, op.DryRun, fromRedis[i], fromMemory[i])
		expectEqualResults(t, describeDecision(op, fromRedis[i]), describeDecision(op, fromMemory[i]))
		if fromRedis[i].Charged {
			c.charges = append(c.charges, charge{op, fromRedis[i].Receipt, fromMemory[i].Receipt})
		}
	}
	return fromRedis
}

func (c *comparison) compareAdjustment(t *rapid.T, adjustment store.Adjustment, memoryReceipt store.Receipt) {
	fromRedis := applyAdjustments(t, c.redis, adjustment)[0]
	adjustment.Receipt = memoryReceipt
	fromMemory := applyAdjustments(t, c.memory, adjustment)[0]
	t.Logf("adjustment of %s by %d, renew %t, receipt %+v\nLua: %+v\nGo:  %+v", adjustment.Key, adjustment.Units, adjustment.Renew, memoryReceipt, fromRedis, fromMemory)
	expectEqualResults(t, describeUsage(adjustment.Spec, fromRedis), describeUsage(adjustment.Spec, fromMemory))
}

func expectEqualResults(t tester, fromRedis, fromMemory string) {
	t.Helper()
	if fromRedis != fromMemory {
		t.Fatalf("the results differ\nLua: %s\nGo:  %s", fromRedis, fromMemory)
	}
}
