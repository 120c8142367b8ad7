package regions_test

import (
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
)

func Example() {
	local := redis.NewClient(&redis.Options{Addr: "redis.us.internal:6379"})
	rl := ratelimit.New(local, &ratelimit.Options{
		Regions: map[string]redis.UniversalClient{
			"eu":   redis.NewClient(&redis.Options{Addr: "redis.eu.internal:6379"}),
			"asia": redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{"redis.asia.internal:6379"}}),
		},
	})
	defer rl.Close() // delivers the pending usage
}
