package integration_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func TestRules_AreRestoredAfterDataLoss(t *testing.T) {
	t.Parallel()
	for name, loseData := range map[string]func(*testing.T, *redistest.Server) error{
		"restart":  func(_ *testing.T, server *redistest.Server) error { return server.Restart() },
		"FLUSHALL": func(t *testing.T, server *redistest.Server) error { return server.Client().FlushAll(t.Context()).Err() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var log rltest.Log
			server, ctx, unbanned := redistest.Start(t), t.Context(), keyfuncs.UserKey("unbanned")
			pair := newInstancePair(t, &rltest.Fixture{TB: t, Client: server.Client()}, "rl")
			pair.b = rltest.NewLimiter(t, server.Client(), &ratelimit.Options{Logger: log.NewLogger()})
			isBanned := func(l *ratelimit.Limiter, key keyfuncs.Key) bool {
				return pair.allow(l, newPlanPolicy(), key).Reason == ratelimit.Banned
			}
			pair.requireNoError(pair.a.Ban(ctx, ratelimit.Ban{Key: unbanned}))
			pair.requireNoError(pair.a.Ban(ctx, ratelimit.Ban{Key: newPrefixKey("192.0.2.0/24")}))
			pair.setOverride(ratelimit.Override{Policy: "api", Key: rltest.UserKey, Limit: newHourlyLimit(7)})
			_, _, err := pair.b.Bans(ctx, ratelimit.Page{}) // loads the rules
			pair.requireNoError(err)
			pair.requireNoError(pair.a.Unban(ctx, "", unbanned))
			rltest.WaitUntil(t, "the second instance applies the Unban", func() bool { return !isBanned(pair.b, unbanned) })
			pair.requireNoError(pair.a.Close())

			pair.requireNoError(loseData(t, server))
			rltest.WaitUntil(t, "a new instance finds the restored rules", func() bool {
				if !isBanned(pair.b, rltest.PeerKey) {
					t.Fatal("the running instance dropped the ban")
				}
				fresh := pair.newInstance()
				defer fresh.Close()
				return isBanned(fresh, rltest.PeerKey) && pair.allow(fresh, newPlanPolicy(), rltest.UserKey).Limit == 7
			})
			pair.expectLimit(pair.b, newPlanPolicy(), rltest.UserKey, 7)
			if isBanned(pair.b, unbanned) || isBanned(pair.newInstance(), unbanned) {
				t.Error("a removed ban was restored")
			}
			if lines := log.FindLines("lost data"); len(lines) != 1 || !strings.Contains(lines[0], "level=ERROR") {
				t.Errorf("expected one error about the data loss in the log: %s", &log)
			}
		})
	}
}

func TestEviction_KeepsAutomaticBansAndIsLogged(t *testing.T) {
	t.Parallel()
	const clientCount = 100
	var log rltest.Log
	client := redistest.Start(t, "--maxmemory", "4mb", "--maxmemory-policy", "volatile-lru").Client()
	pair := newInstancePair(t, &rltest.Fixture{TB: t, Client: client}, "rl")
	pair.a = rltest.NewLimiter(t, client, &ratelimit.Options{Logger: log.NewLogger()})
	p := ratelimit.Policy{
		Name: "login", Limit: algorithms.SlidingLog(1, time.Hour), OnFailure: ratelimit.FailClosed,
		Ban: algorithms.Escalation{After: 1, Within: time.Hour, For: time.Hour},
	}
	for i := range 2 * clientCount {
		pair.allow(pair.a, p, newNumberedUserKey(i/2))
	}
	rltest.WaitUntil(t, "all bans are listed", func() bool {
		bans, _, _ := pair.b.Bans(t.Context(), ratelimit.Page{Size: clientCount})
		return len(bans) == clientCount
	})

	fillerCount, filler := 0, strings.Repeat("x", 8<<10)
	rltest.WaitUntil(t, "the counters are evicted", func() bool {
		_, _ = client.Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
			for range 100 {
				fillerCount++
				pipe.Set(t.Context(), strconv.Itoa(fillerCount), filler, time.Hour)
			}
			return nil
		})
		counters, err := client.Keys(t.Context(), "*:login").Result()
		return err == nil && len(counters) == 0
	})
	for _, l := range []*ratelimit.Limiter{pair.a, pair.b, pair.newInstance()} {
		for i := range clientCount {
			if decision := pair.allow(l, p, newNumberedUserKey(i)); decision.Reason != ratelimit.Banned || decision.RetryAfter < 50*time.Minute {
				t.Fatalf("client %d after the eviction: %+v", i, decision)
			}
		}
	}
	rltest.WaitUntil(t, "the eviction is logged", func() bool { return len(log.FindLines("evicted")) > 0 })
}
