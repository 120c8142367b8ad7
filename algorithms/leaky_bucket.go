package algorithms

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
)

const defaultQueueDuration = 10 * time.Second

// LeakyBucket releases requests at a constant rate: each unit delays the next request by per/n.
// A request is admitted if the bucket is idle or its queue has capacity. The queue holds what drains
// in ten seconds, which may be nothing, and at most n. A cost above both n and the queue never fits.
func LeakyBucket(n int, per time.Duration) Limit {
	l := leakyBucket.newLimit(n, per)
	if l.Validate() != nil {
		return l
	}
	return l.WithQueue(int(defaultQueueSize(l.spec())))
}

// WithQueue sets how many units may wait in a leaky bucket.
func (l Limit) WithQueue(size int) Limit {
	return l.withCapacity(&leakyBucket.Kind, "queue", size, 0, int64(size)+1)
}

// A leaky bucket's queue drains exactly as a token bucket refills, so they share their arithmetic.
var leakyBucket = registerAlgorithm(&bucketAlgorithm{}, counter.Kind{
	Name: "leaky-bucket", KeyLetter: "q", Script: "bucket", Refills: true, Queues: true,
})

func defaultQueueSize(spec counter.Spec) int64 {
	return min(spec.UnitsDrainedIn(defaultQueueDuration), spec.Limit())
}
