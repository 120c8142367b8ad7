package rules

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// BenchmarkLargestCalls reports the median time that Redis spends on the largest commands,
// from its slow log. The hash has 100,000 rules with notes of the maximum length.
func BenchmarkLargestCalls(b *testing.B) {
	f := newFixture(b, redistest.Start(b, "--slowlog-log-slower-than", "0", "--slowlog-max-len", "5000").Client())
	ctx, h := b.Context(), f.writer.hash
	operations := make([]operation, 100_000)
	for user := range operations {
		ban := newUserBan(user)
		ban.Note = strings.Repeat("n", 500)
		operations[user] = operation{actionPut, ban.encodeField(), ban.encodeBody(), time.Hour.Milliseconds()}
	}
	requireNoError(b, h.write(ctx, operations))

	for command, run := range map[string]func() error{
		"eval":  func() error { return h.write(ctx, operations[:operationsPerCall]) },
		"hscan": func() error { return h.scanInto(ctx, newCache(), "", nil) },
	} {
		b.Run(command, func(b *testing.B) {
			for b.Loop() {
				requireNoError(b, run())
			}
			var durations []time.Duration
			for _, entry := range f.client.SlowLogGet(ctx, 5000).Val() {
				if entry.Args[0] == command {
					durations = append(durations, entry.Duration)
				}
			}
			slices.Sort(durations)
			b.ReportMetric(float64(durations[len(durations)/2].Microseconds()), "redis-µs/call")
		})
	}
}

// BenchmarkFirstLoad measures how long a new instance takes to load 100,000 bans.
func BenchmarkFirstLoad(b *testing.B) {
	f := newFixture(b, redistest.Start(b).Client())
	f.writeBans(actionPut, 0, 100_000, 0)
	b.ReportAllocs()
	for b.Loop() {
		s := f.newSet()
		requireNoError(b, s.Refresh(b.Context()))
		s.Close()
	}
}
