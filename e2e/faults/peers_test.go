package faults

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/throttled/throttled/v2"
	throttledredis "github.com/throttled/throttled/v2/store/goredisstore.v9"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

const peerLimit = 100 // a day

// A requestFunc sends one request of the same client each time.
type requestFunc func(context.Context) (remaining int, err error)

var implementations = []struct {
	name  string
	build func(*testing.T, *redis.Client) requestFunc
}{
	{"ratelimit", func(t *testing.T, client *redis.Client) requestFunc {
		l := newLimiter(t, client, defaultTimeout)
		return func(ctx context.Context) (int, error) {
			d, err := l.Allow(ctx, newFailClosedPolicy("peer", algorithms.TokenBucket(peerLimit, 24*time.Hour)), sharedKey)
			return d.Remaining, err
		}
	}},
	{"ulule/limiter", func(t *testing.T, client *redis.Client) requestFunc {
		store, err := ululeredis.NewStore(client)
		requireNoError(t, err)
		l := ulule.New(store, ulule.Rate{Limit: peerLimit, Period: 24 * time.Hour})
		return func(ctx context.Context) (int, error) {
			c, err := l.Get(ctx, "k")
			return int(c.Remaining), err
		}
	}},
	{"redis_rate", func(_ *testing.T, client *redis.Client) requestFunc {
		l := redis_rate.NewLimiter(client)
		return func(ctx context.Context) (int, error) {
			r, err := l.Allow(ctx, "k", redis_rate.Limit{Rate: peerLimit, Burst: peerLimit, Period: 24 * time.Hour})
			if err != nil {
				return 0, err
			}
			return r.Remaining, nil
		}
	}},
	{"throttled", func(t *testing.T, client *redis.Client) requestFunc {
		store, err := throttledredis.NewCtx(client, "throttled:")
		requireNoError(t, err)
		l, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerDay(peerLimit), MaxBurst: peerLimit - 1})
		requireNoError(t, err)
		return func(ctx context.Context) (int, error) {
			_, r, err := l.RateLimitCtx(ctx, "k", 1)
			return r.Remaining, err
		}
	}},
}

func TestPeers(t *testing.T) {
	if !*isRecording {
		t.Skip("it only measures; run it with -record")
	}
	rows := [][]string{{"library", "wait for a silent Redis", "charges for a request whose reply was lost"}}
	var waits sync.WaitGroup
	for _, c := range implementations {
		link := redistest.StartLink(t, redistest.Start(t).Addr)
		sendRequest := c.build(t, closeOnCleanup(t, redis.NewClient(&redis.Options{Addr: link.Addr})))
		getRemaining := func() int {
			n, err := sendRequest(t.Context())
			requireNoError(t, err)
			return n
		}
		getRemaining()
		before := getRemaining()
		link.Set(redistest.Condition{Reply: redistest.NoReply, Once: true})
		_, _ = sendRequest(t.Context())
		row := []string{c.name, "", strconv.Itoa(before - getRemaining() - 1)}
		rows = append(rows, row)

		link.Set(redistest.Condition{Silent: true})
		waits.Go(func() {
			startTime := time.Now()
			if _, err := sendRequest(t.Context()); err == nil {
				t.Errorf("%s: expected an error from a silent Redis", c.name)
			}
			row[1] = formatMilliseconds(time.Since(startTime))
		})
	}
	waits.Wait()
	recordTable(t, "peers", rows)
}
