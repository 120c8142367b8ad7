package replay

import (
	"math/bits"
	"sort"

	"github.com/ratelimit/ratelimit/internal/counter"
)

// A minLimitEstimator finds, in one pass, the lowest limit that refuses none of one client's requests.
// Such a limit charges all of them, so the usage does not depend on any refusal.
type minLimitEstimator struct {
	minLimit int64 // above counter.MaxUnits if no limit suffices

	// A window's usage is the same under every limit.
	windowState counter.State

	// A bucket's usage depends on the limit. hull is the lower convex hull of the cumulative charge over time,
	// which holds the points at which the bucket was last full under minLimit and under each higher limit.
	hull         []point
	hullBuffer   [2]point // backs most hulls, which saves an allocation and a cache miss
	chargedUnits int64
	bucketSpec   counter.Spec // at minLimit
}

type point struct{ timeMicros, chargedUnits int64 }

// addRequest requires a refunded request to fit, but does not charge it.
func (e *minLimitEstimator) addRequest(scaler *limitScaler, nowMicros, cost int64, isRefunded bool) {
	switch spec := scaler.base; {
	case e.minLimit > counter.MaxUnits:
	case spec.Kind().Refills:
		e.addBucketRequest(scaler, nowMicros, cost, isRefunded)
	default:
		e.windowState = spec.Advance(e.windowState, nowMicros)
		e.minLimit = max(e.minLimit, spec.Used(e.windowState, nowMicros)+cost)
		if !isRefunded {
			e.windowState = spec.Charge(spec.Expand(e.windowState), nowMicros, cost)
		}
	}
}

func (e *minLimitEstimator) addBucketRequest(scaler *limitScaler, nowMicros, cost int64, isRefunded bool) {
	current := point{nowMicros, e.chargedUnits}
	e.extendHull(current)
	if e.minLimit == 0 || !isAdmitted(e.bucketSpec, e.hull[:1], current, cost) {
		e.raiseLimit(func(limit int64) bool { return isAdmitted(scaler.scaleTo(limit), e.hull, current, cost) })
		e.bucketSpec = scaler.scaleTo(min(e.minLimit, counter.MaxUnits))
	}
	if !isRefunded {
		e.chargedUnits += cost
	}
}

// extendHull appends next, and removes the points that matter only for limits below minLimit.
// The first point is then the one for minLimit.
func (e *minLimitEstimator) extendHull(next point) {
	hull := e.hull
	if hull == nil {
		hull = e.hullBuffer[:0]
	}
	if len(hull) == 0 || hull[len(hull)-1].timeMicros < next.timeMicros {
		for len(hull) > 1 && !isBelowLine(hull[len(hull)-1], hull[len(hull)-2], next) {
			hull = hull[:len(hull)-1]
		}
		hull = append(hull, next)
	}
	drainedCount := 0
	for drainedCount+1 < len(hull) && computeUsage(e.bucketSpec, hull[drainedCount], hull[drainedCount+1]) == 0 {
		drainedCount++
	}
	if drainedCount > 0 {
		hull = hull[:copy(hull, hull[drainedCount:])]
	}
	e.hull = hull
}

// computeUsage returns how many of the units charged between two points are in use at the second,
// if they began to drain at the first.
func computeUsage(spec counter.Spec, from, to point) int64 {
	state := spec.Charge(counter.State{TimeMicros: from.timeMicros}, from.timeMicros, to.chargedUnits-from.chargedUnits)
	return max(spec.Used(state, to.timeMicros), 0) // Advance would only add this clamp
}

func isBelowLine(p, from, to point) bool {
	high, low := bits.Mul64(uint64(p.chargedUnits-from.chargedUnits), uint64(to.timeMicros-from.timeMicros))
	lineHigh, lineLow := bits.Mul64(uint64(to.chargedUnits-from.chargedUnits), uint64(p.timeMicros-from.timeMicros))
	return high < lineHigh || high == lineHigh && low < lineLow
}

func isAdmitted(spec counter.Spec, hull []point, current point, cost int64) bool {
	maxUsed := spec.MaxUsed(cost, counter.NoMaxDelay)
	for _, from := range hull {
		if computeUsage(spec, from, current)+cost > maxUsed {
			return false
		}
	}
	return true
}

// raiseLimit sets minLimit to the lowest higher limit that suffices. The search is exponential, because that
// is usually the next one.
func (e *minLimitEstimator) raiseLimit(suffices func(limit int64) bool) {
	step := int64(1)
	for !suffices(min(e.minLimit+step, counter.MaxUnits)) {
		if e.minLimit += step; e.minLimit >= counter.MaxUnits {
			e.minLimit = counter.MaxUnits + 1
			return
		}
		step *= 2
	}
	low, high := e.minLimit+1, min(e.minLimit+step, counter.MaxUnits)
	e.minLimit = low + int64(sort.Search(int(high-low), func(i int) bool { return suffices(low + int64(i)) }))
}
