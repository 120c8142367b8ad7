package main

import (
	"context"
	"strconv"

	"github.com/redis/rueidis"
)

// The peers in this file are not libraries. They are the cheapest fixed-window counters that Redis offers, on
// the auto-pipelining client rueidis: a lower bound on the cost of one command per decision.

const rueidisKeyPrefix = "rl:"

var counterScript = rueidis.NewLuaScript(`
local count = redis.call("INCR", KEYS[1])
if count == 1 then redis.call("EXPIRE", KEYS[1], ARGV[1]) end
return {count, redis.call("PTTL", KEYS[1])}`)

func withRueidis(newCounter func(rueidis.Client, quota) decideFunc) openFunc {
	return func(addrs []string, cfg limiterConfig) (*limiter, error) {
		client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: addrs, DisableCache: true})
		if err != nil {
			return nil, err
		}
		return &limiter{decide: newCounter(client, cfg.quota), cleanupStack: cleanupStack{client.Close}}, nil
	}
}

func newScriptCounter(client rueidis.Client, q quota) decideFunc {
	args := []string{strconv.Itoa(int(q.window.Seconds()))}
	return func(ctx context.Context, id string) (decision, error) {
		reply, err := counterScript.Exec(ctx, client, []string{rueidisKeyPrefix + id}, args).AsIntSlice()
		if err != nil {
			return decision{}, err
		}
		count := int(reply[0])
		return decision{allowed: count <= q.limit, limit: q.limit, remaining: max(0, q.limit-count)}, nil
	}
}

// newIncrexCounter uses INCREX of Redis 8.8, which replies with the count and the increment that it applied.
func newIncrexCounter(client rueidis.Client, q quota) decideFunc {
	return func(ctx context.Context, id string) (decision, error) {
		command := client.B().Increx().Key(rueidisKeyPrefix + id).Ubound(float64(q.limit)).ExSeconds(int64(q.window.Seconds())).Enx().Build()
		reply, err := client.Do(ctx, command).AsIntSlice()
		if err != nil {
			return decision{}, err
		}
		return decision{allowed: reply[1] > 0, limit: q.limit, remaining: q.limit - int(reply[0])}, nil
	}
}
