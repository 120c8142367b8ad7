package redisstore

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/store"
)

func BenchmarkAdmit(b *testing.B) {
	ops := newClientOps(10_000, algorithms.TokenBucket(10_000, 24*time.Hour))
	for _, callerCount := range []int{1, 8, 256} {
		b.Run(fmt.Sprint("callers=", callerCount), func(b *testing.B) {
			var callCount, remaining atomic.Int64
			s := New(redistest.Start(b).Client(), Config{
				Timeout: 250 * time.Millisecond, Logger: slog.New(slog.DiscardHandler),
				OnCall: func(string, int, time.Duration, error) { callCount.Add(1) },
			})
			defer s.Close()
			remaining.Store(int64(b.N))
			b.ReportAllocs()
			b.ResetTimer()
			var callers sync.WaitGroup
			for range callerCount {
				callers.Go(func() {
					results := make([]store.Result, 1)
					for remaining.Add(-1) >= 0 {
						i := rand.IntN(len(ops))
						if _ = s.Admit(b.Context(), ops[i:i+1], results, nil); results[0].Err != nil {
							b.Error(results[0].Err)
							return
						}
					}
				})
			}
			callers.Wait()
			b.ReportMetric(float64(b.N)/float64(callCount.Load()), "ops/batch")
		})
	}
}
