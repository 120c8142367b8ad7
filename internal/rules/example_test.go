package rules_test

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// This is the example in docs/rules.md.
func Example() {
	rl, ctx := ratelimit.NewInMemory(nil), context.Background()
	defer rl.Close()

	banErr := rl.Ban(ctx, ratelimit.Ban{
		Key:   keyfuncs.PrefixKey(netip.MustParsePrefix("203.0.113.0/24")),
		Until: time.Now().Add(24 * time.Hour),
		Note:  "credential stuffing",
	})
	overrideErr := rl.SetOverride(ctx, ratelimit.Override{
		Policy: "api",
		Key:    keyfuncs.UserKey("42"),
		Limit:  algorithms.TokenBucket(50_000, time.Hour),
	})

	api := ratelimit.Policy{Name: "api", Limit: algorithms.TokenBucket(100, time.Hour)}
	banned, _ := rl.Allow(ctx, api, keyfuncs.IPKey(netip.MustParseAddr("203.0.113.7")))
	overridden, _ := rl.Allow(ctx, api, keyfuncs.UserKey("42"))
	fmt.Println(banErr, overrideErr, banned.Reason, overridden.Limit)
	// Output: <nil> <nil> banned 50000
}
