package integration_test

import (
	"fmt"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func newNumberedUserKey(i int) keyfuncs.Key { return keyfuncs.UserKey(strconv.Itoa(i)) }

func measureLiveHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkRules runs with no rules, and with 50,000 overrides and 50,000 bans.
func BenchmarkRules(b *testing.B) {
	for _, size := range []int{0, 100_000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) { benchmarkRules(b, size) })
	}
}

func benchmarkRules(b *testing.B, size int) {
	ctx, server := b.Context(), redistest.Start(b)
	client := server.Client()
	l := rltest.NewLimiter(b, client, nil)
	p := ratelimit.Policy{Name: "api", Limit: newHourlyLimit(1e9)}
	set := func(i, n int) error {
		return l.SetOverride(ctx, ratelimit.Override{Policy: "api", Key: newNumberedUserKey(i), Limit: newHourlyLimit(1e9 + n)})
	}
	list := func(l *ratelimit.Limiter) error {
		_, _, err := l.Overrides(ctx, ratelimit.Page{})
		return err
	}
	const writers = 250
	written := rltest.RunConcurrently(writers, func(i int) bool {
		for ; i < size/2; i += writers {
			if set(i, i%10) != nil || l.Ban(ctx, ratelimit.Ban{Key: newNumberedUserKey(-1 - i), Until: time.Now().Add(time.Hour)}) != nil {
				return false
			}
		}
		return true
	})
	if written != writers {
		b.Fatal("storing the rules failed")
	}
	run := func(name string, step func(i int) error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if err := step(i); err != nil {
					b.Fatal(err)
				}
			}
		})
	}

	run("first-decision", func(int) error { // does not wait for all rules to load
		fresh := ratelimit.New(client, &ratelimit.Options{Timeout: time.Minute})
		defer fresh.Close()
		_, err := fresh.Allow(ctx, p, rltest.UserKey)
		return err
	})
	b.Run("load", func(b *testing.B) {
		before := measureLiveHeap()
		var fresh *ratelimit.Limiter
		for b.Loop() {
			fresh = ratelimit.New(client, &ratelimit.Options{Timeout: time.Minute})
			if err := list(fresh); err != nil {
				b.Fatal(err)
			}
			_ = fresh.Close()
		}
		b.ReportMetric((measureLiveHeap()-before)/1e6, "MB-kept")
		runtime.KeepAlive(fresh)
	})
	run("allow", func(i int) error { _, err := l.Allow(ctx, p, newNumberedUserKey(i%100_000)); return err })
	synced := p
	synced.Sync = time.Second
	run("allow-in-process", func(int) error { _, err := l.Allow(ctx, synced, newNumberedUserKey(7)); return err })
	run("inspect", func(int) error { _, err := l.Inspect(ctx, ratelimit.Claim{Policy: p, Key: rltest.UserKey}); return err })
	run("reset", func(int) error { return l.Reset(ctx, p, rltest.UserKey) })
	run("set-override", func(i int) error { return set(7, i) })
	run("ban-and-unban", func(int) error {
		if err := l.Ban(ctx, ratelimit.Ban{Key: rltest.PeerKey}); err != nil {
			return err
		}
		return l.Unban(ctx, "", rltest.PeerKey)
	})
	run("page", func(int) error { return list(l) })
	run("change-and-page", func(i int) error {
		if err := set(7, i); err != nil {
			return err
		}
		return list(l)
	})

	other := rltest.NewLimiter(b, server.Client(), nil)
	if err := list(other); err != nil {
		b.Fatal(err)
	}
	run("propagation", func(i int) error { // each change comes just after a poll, which is the worst case
		for err := set(7, 1000+i); ; time.Sleep(time.Millisecond) {
			if d, _ := other.Allow(ctx, p, newNumberedUserKey(7)); d.Limit == 1e9+1000+i || err != nil {
				return err
			}
		}
	})
}

// BenchmarkWait has 5,000 concurrent waiters. Each limit admits that many in about 0.2 s.
func BenchmarkWait(b *testing.B) {
	const waiters = 5000
	l := rltest.NewLimiter(b, redistest.Start(b).Client(), nil)
	for _, limit := range []algorithms.Limit{
		algorithms.FixedWindow(500, 20*time.Millisecond), algorithms.SlidingLog(500, 20*time.Millisecond),
		algorithms.TokenBucket(500, 20*time.Millisecond), algorithms.LeakyBucket(500, 20*time.Millisecond), algorithms.InFlight(500),
	} {
		b.Run(fmt.Sprint(limit), func(b *testing.B) {
			for b.Loop() {
				served := rltest.RunConcurrently(waiters, func(int) bool {
					r, err := l.Wait(b.Context(), rltest.NewFailClosedClaim("partner", limit))
					time.Sleep(20 * time.Millisecond)
					r.Release()
					return err == nil
				})
				if served != waiters {
					b.Fatalf("%d were served", served)
				}
			}
		})
	}
}
