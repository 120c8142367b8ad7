package stats

import (
	"testing"

	"github.com/ratelimit/ratelimit"
)

func BenchmarkRecordDecision(b *testing.B) {
	counters := NewCounters()
	event := ratelimit.Event{Decision: ratelimit.Decision{Allowed: true, Policy: "api", Source: ratelimit.FromRedis}, Served: true, First: true}
	for b.Loop() {
		counters.RecordDecision(PickShard(), &event)
	}
}
