package conformance_test

import (
	"context"
	"math/big"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

// A model is an algorithm's definition, computed from the whole history in exact fractions. It shares no
// code with the implementation. The properties run in memory; the Redis store's differential test extends
// them to Redis.
type model struct {
	algorithm   string
	n, capacity int64
	window      int64 // microseconds
}

type charge struct{ at, units int64 }

func (m model) computeUsage(history []charge, now int64) *big.Rat {
	sum := func(from, to int64) *big.Rat {
		var units int64
		for _, s := range history {
			if from <= s.at && s.at < to {
				units += s.units
			}
		}
		return big.NewRat(units, 1)
	}
	start := now - now%m.window
	switch m.algorithm {
	case rltest.FixedWindow.Name:
		return sum(start, now+1)
	case rltest.SlidingLog.Name:
		return sum(now-m.window+1, now+1)
	case rltest.SlidingWindow.Name:
		used := sum(start-m.window, start)
		return used.Add(used.Mul(used, big.NewRat(m.window-(now-start), m.window)), sum(start, now+1))
	}
	level, last := new(big.Rat), int64(0)
	for _, s := range append(slices.Clone(history), charge{at: now}) {
		drained := big.NewRat(s.at-last, m.window)
		if level.Sub(level, drained.Mul(drained, big.NewRat(m.n, 1))); level.Sign() < 0 {
			level.SetInt64(0)
		}
		level.Add(level, big.NewRat(s.units, 1))
		last = s.at
	}
	return level
}

func (m model) computeUsedUnits(history []charge, now int64) int64 {
	used := m.computeUsage(history, now)
	quotient, remainder := new(big.Int).QuoRem(used.Num(), used.Denom(), new(big.Int))
	return quotient.Int64() + int64(remainder.Sign())
}

func (m model) isAllowed(history []charge, now, cost int64) bool {
	used := m.computeUsedUnits(history, now)
	idleQueue := m.algorithm == rltest.LeakyBucket.Name && used == 0 && cost <= m.n
	return idleQueue || used+cost <= m.capacity
}

// A modelRun is one client of an in-memory limiter, and the model of its counter.
type modelRun struct {
	model
	limit   algorithms.Limit
	limiter *ratelimit.Limiter
	now     time.Time
	history []charge
}

func drawModelRun(t *rapid.T, a rltest.RateAlgorithm) *modelRun {
	n, window := genCount().Draw(t, "n"), genWindow().Draw(t, "window")
	r := &modelRun{model: model{a.Name, int64(n), int64(n), window.Microseconds()}, limit: a.NewLimit(n, window), now: genStartTime().Draw(t, "start")}
	if size := max(genCount().Draw(t, "capacity"), 1); n > 0 && a.Name == rltest.TokenBucket.Name {
		r.limit, r.capacity = r.limit.WithBurst(size), int64(size)
	} else if n > 0 && a.Name == rltest.LeakyBucket.Name {
		r.limit, r.capacity = r.limit.WithQueue(size-1), int64(size)
	}
	r.limiter = ratelimit.NewInMemory(&ratelimit.Options{MaxKeys: 100, Clock: func() time.Time { return r.now }})
	t.Log(r.limit)
	return r
}

func (r *modelRun) reserve(t *rapid.T, cost int) *ratelimit.Reservation {
	claim := rltest.NewFailClosedClaim("model", r.limit)
	claim.Cost = cost
	reservation, err := r.limiter.Reserve(context.Background(), claim)
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("at %d, cost %d: %+v", r.now.UnixMicro(), cost, reservation.Decision)
	if reservation.Allowed {
		r.history = append(r.history, charge{r.now.UnixMicro(), int64(cost)})
	}
	return reservation
}

func (r *modelRun) advanceClock(d time.Duration) bool {
	isInRange := r.now.Add(d).Before(maxGeneratedTime)
	if isInRange {
		r.now = r.now.Add(d)
	}
	return isInRange
}

func (r *modelRun) drawPause(t *rapid.T) {
	r.advanceClock(genPause(r.now, time.Duration(r.window)*time.Microsecond).Draw(t, "pause"))
}

// decide sends a request, and compares every field of the decision with the model.
func (r *modelRun) decide(t *rapid.T, cost int) ratelimit.Decision {
	now, before := r.now.UnixMicro(), r.history
	d := r.reserve(t, cost).Decision
	expectFirstTrueAfter := func(name string, wait time.Duration, condition func(at int64) bool) {
		const maxReportedWait = 36525 * 24 * time.Hour
		if at := now + wait.Microseconds(); !condition(at) && wait != maxReportedWait || wait > 0 && condition(at-1) {
			t.Fatalf("%s is not %v", name, wait)
		}
	}

	if expected := r.isAllowed(before, now, int64(cost)); d.Allowed != expected {
		t.Fatalf("allowed is %t with %v in use", d.Allowed, r.computeUsage(before, now))
	}
	if expected := max(r.capacity-r.computeUsedUnits(r.history, now), 0); int64(d.Remaining) != expected || int64(d.Limit) != r.capacity {
		t.Fatalf("%d of %d remain, expected %d of %d", d.Remaining, d.Limit, expected, r.capacity)
	}
	expectFirstTrueAfter("ResetAfter", d.ResetAfter, func(at int64) bool { return r.computeUsedUnits(r.history, at) == 0 })
	switch never := !r.isAllowed(nil, now, int64(cost)); {
	case never != (d.Reason == ratelimit.NeverFits) || (never || d.Allowed) && d.RetryAfter != 0:
		t.Fatalf("the reason is %q, and RetryAfter %v", d.Reason, d.RetryAfter)
	case !d.Allowed && !never:
		expectFirstTrueAfter("RetryAfter", d.RetryAfter, func(at int64) bool { return r.isAllowed(before, at, int64(cost)) })
	case d.Allowed:
		expectFirstTrueAfter("Delay", d.Delay, func(at int64) bool {
			return r.algorithm != rltest.LeakyBucket.Name || r.computeUsedUnits(before, at) == 0
		})
	}
	return d
}

func forEachRateAlgorithm(t *testing.T, property func(*rapid.T, *modelRun)) {
	for _, a := range rltest.RateAlgorithms {
		t.Run(a.Name, rapid.MakeCheck(func(t *rapid.T) { property(t, drawModelRun(t, a)) }))
	}
}

func TestProperty_DecisionsMatchModel(t *testing.T) {
	forEachRateAlgorithm(t, func(t *rapid.T, r *modelRun) {
		request := func(t *rapid.T) { r.decide(t, genCost(int(r.capacity)).Draw(t, "cost")) }
		t.Repeat(map[string]func(*rapid.T){"request": request, "another": request, "pause": r.drawPause})
	})
}

func TestProperty_RetryAfterAndRemainingAreExact(t *testing.T) {
	forEachRateAlgorithm(t, func(t *rapid.T, r *modelRun) {
		t.Repeat(map[string]func(*rapid.T){
			"pause": r.drawPause,
			"retry": func(t *rapid.T) {
				cost := genCost(int(r.capacity)).Draw(t, "cost")
				if d := r.reserve(t, cost); d.RetryAfter > 0 && r.advanceClock(d.RetryAfter-time.Microsecond) {
					if r.reserve(t, cost).Allowed {
						t.Fatal("admitted before RetryAfter")
					}
					if r.now = r.now.Add(time.Microsecond); !r.reserve(t, cost).Allowed {
						t.Fatal("refused at RetryAfter")
					}
				}
			},
			"consume the remainder": func(t *rapid.T) {
				if remaining := r.reserve(t, 1).Remaining; remaining > 0 && !r.reserve(t, remaining).Allowed {
					t.Fatal("a cost of Remaining was refused")
				}
				if r.reserve(t, 1).Allowed {
					t.Fatal("a cost above Remaining was admitted")
				}
			},
		})
	})
}

// The usage stays between those of two histories: one in which each request was charged its actual cost from
// the start, and one without refunds.
func TestProperty_SettleCreatesNoQuota(t *testing.T) {
	forEachRateAlgorithm(t, func(t *rapid.T, r *modelRun) {
		type unsettled struct {
			*ratelimit.Reservation
			index int
		}
		var pending []unsettled
		var settledHistory []charge
		var latest *ratelimit.Reservation // if nothing was settled since
		used := func(t *rapid.T) int64 {
			status, err := r.limiter.Inspect(context.Background(), rltest.NewFailClosedClaim("model", r.limit))
			if err != nil {
				t.Fatal(err)
			}
			return int64(status.Used)
		}
		request := func(t *rapid.T) {
			if reservation := r.reserve(t, genCost(int(r.capacity)).Draw(t, "cost")); reservation.Allowed {
				pending, settledHistory = append(pending, unsettled{reservation, len(settledHistory)}), append(settledHistory, r.history[len(settledHistory)])
				latest = reservation
			}
		}
		settle := func(t *rapid.T) {
			if len(pending) == 0 {
				return
			}
			i := rapid.IntRange(0, len(pending)-1).Draw(t, "which")
			selected, before := pending[i], used(t)
			pending = slices.Delete(pending, i, i+1)
			charged := settledHistory[selected.index].units
			cost := rapid.OneOf(rapid.Just(int64(0)), rapid.Int64Range(0, charged), rapid.Int64Range(0, min(3*charged, rltest.MaxUnits/10))).Draw(t, "actual cost")
			t.Logf("at %d, %+v is settled at %d", r.now.UnixMicro(), settledHistory[selected.index], cost)
			if err := selected.Settle("model", int(cost)); err != nil {
				t.Fatal(err)
			}
			isImmediate := selected.Reservation == latest && selected.At.Equal(r.now)
			latest = nil
			if after := used(t); (isImmediate || cost > charged) && after != before+cost-charged {
				t.Fatalf("Used changed from %d to %d", before, after)
			}
			if cost > charged {
				overrun := charge{r.now.UnixMicro(), cost - charged}
				r.history, settledHistory = append(r.history, overrun), append(settledHistory, overrun)
			} else {
				settledHistory[selected.index].units = cost
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"request": request, "another": request, "settle": settle, "pause": r.drawPause,
			"": func(t *rapid.T) {
				now := r.now.UnixMicro()
				if actual, minUsed, maxUsed := used(t), r.computeUsedUnits(settledHistory, now), r.computeUsedUnits(r.history, now); actual < minUsed || actual > maxUsed {
					t.Fatalf("at %d: Used = %d, expected %d to %d", now, actual, minUsed, maxUsed)
				}
			},
		})
	})
}
