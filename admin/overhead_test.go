package admin_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/racetest"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
	"github.com/ratelimit/ratelimit/metrics"
)

var highLimit = ratelimit.Policy{Name: "high-limit", Limit: algorithms.FixedWindow(1e9, time.Hour)}

func newUserKeys(n int) []keyfuncs.Key {
	keys := make([]keyfuncs.Key, n)
	for i := range keys {
		keys[i] = keyfuncs.UserKey(strconv.Itoa(i))
	}
	return keys
}

func attachObservers(tb testing.TB, l *ratelimit.Limiter) {
	metrics.New(l, nil)
	page := admin.New(l, admin.Options{
		Authorize: func(*http.Request) (string, error) { return "", nil },
		Policies:  func() []ratelimit.Policy { return nil },
	})
	tb.Cleanup(func() { page.Close() })
}

func TestObservers_NoAllocations(t *testing.T) {
	racetest.SkipIfRacing(t)
	keys := newUserKeys(5000)
	for _, p := range []ratelimit.Policy{highLimit, refuseAll} {
		l := ratelimit.NewInMemory(nil)
		defer l.Close()
		i := 0
		decide := func() {
			i++
			_, _ = l.Allow(context.Background(), p, keys[i%len(keys)])
		}
		for range keys {
			decide()
		}
		bare := testing.AllocsPerRun(len(keys), decide)
		attachObservers(t, l)
		if observed := testing.AllocsPerRun(len(keys), decide); observed > bare {
			t.Errorf("%s: %v allocations a decision, and %v without observers", p.Name, observed, bare)
		}
	}
}

// The difference between bare and observed is what the metrics and the page cost together.
func BenchmarkObservers(b *testing.B) {
	for _, load := range []struct {
		name   string
		policy ratelimit.Policy
		keys   []keyfuncs.Key
	}{
		{"admitted", highLimit, newUserKeys(1000)},
		{"one-refused", refuseAll, newUserKeys(1)},
		{"distinct-refused", refuseAll, newUserKeys(200_000)},
	} {
		for _, mode := range []string{"bare", "observed"} {
			b.Run(load.name+"/"+mode, func(b *testing.B) {
				l := ratelimit.NewInMemory(nil)
				defer l.Close()
				if mode == "observed" {
					attachObservers(b, l)
				}
				b.ReportAllocs()
				b.ResetTimer()
				b.RunParallel(func(pb *testing.PB) {
					for i := rand.N(len(load.keys)); pb.Next(); i++ {
						_, _ = l.Allow(context.Background(), load.policy, load.keys[i%len(load.keys)])
					}
				})
			})
		}
	}
}

// BenchmarkPublishing times decisions on Redis with only the metrics' observer, and with an admin
// handler that records and publishes too. Use a -benchtime of several publish intervals.
func BenchmarkPublishing(b *testing.B) {
	keys := newUserKeys(1000)
	for _, mode := range []string{"metrics", "metrics-and-admin"} {
		b.Run(mode, func(b *testing.B) {
			l := ratelimit.New(redistest.Start(b).Client(), &ratelimit.Options{Timeout: time.Minute})
			b.Cleanup(func() { l.Close() })
			if mode == "metrics" {
				metrics.New(l, nil)
			} else {
				attachObservers(b, l)
			}
			b.SetParallelism(32)
			b.ReportAllocs()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for i := rand.N(len(keys)); pb.Next(); i++ {
					_, _ = l.Allow(context.Background(), highLimit, keys[i%len(keys)])
				}
			})
		})
	}
}
