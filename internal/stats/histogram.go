package stats

import (
	"sync/atomic"
	"time"
)

// BucketCount is the number of buckets in a histogram. The last has no upper bound.
const BucketCount = 17

// Bounds are the inclusive upper bounds of a histogram's buckets.
type Bounds [BucketCount - 1]int64

// The bounds of durations, in nanoseconds, and of batch sizes.
var (
	DurationBounds = Bounds{
		10 * us, 25 * us, 50 * us, 100 * us, 250 * us, 500 * us,
		1 * ms, 2500 * us, 5 * ms, 10 * ms, 25 * ms, 50 * ms, 100 * ms, 250 * ms, 500 * ms, 1000 * ms,
	}
	sizeBounds = Bounds{1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, 1024}
)

const us, ms = int64(time.Microsecond), int64(time.Millisecond)

// A Histogram counts values by bucket. The counts are not cumulative.
type Histogram struct {
	Counts [BucketCount]uint64
	Sum    float64
}

// Total returns the number of values in all buckets.
func (h *Histogram) Total() (n uint64) {
	for _, count := range h.Counts {
		n += count
	}
	return n
}

type atomicHistogram struct {
	counts [BucketCount]atomic.Uint64
	// A sum of nanoseconds wraps after 584 years, which 10,000 requests that are always waiting
	// reach in three weeks. Prometheus treats that as a counter reset.
	sum atomic.Uint64
}

func (h *atomicHistogram) observe(bounds *Bounds, value int64) {
	i := 0
	for i < len(bounds) && value > bounds[i] {
		i++
	}
	h.counts[i].Add(1)
	h.sum.Add(uint64(value))
}

func (h *atomicHistogram) addTo(total *Histogram) {
	for i := range h.counts {
		total.Counts[i] += h.counts[i].Load()
	}
	total.Sum += float64(h.sum.Load())
}
