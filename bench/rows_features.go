//go:build !baseline

package main

import (
	"slices"
	"time"
)

const (
	maxSlowdown      = 1.25 // allows for the CPU cache, which a larger table misses more often
	syncBoundPercent = 10   // of the capacity, which one instance may admit between two syncs
)

var tokenBucketAndPeers = slices.Concat(listOurs(tokenBucket), fastPeers)

var featureRows = []row{
	{
		// A bucket that has refilled is rewritten with its expiry, which costs Redis more. Usage expires
		// during this row, so the verifier detects only overcounts.
		name: "minute", title: "1,000 a minute, so that buckets refill between requests", rounds: 3,
		implementations: tokenBucketAndPeers, columns: redisColumns,
		workload: directLoad{callers: 256, clients: 100_000, quota: quota{1_000, time.Minute}},
	},
	{
		name: "zipf", title: "Skewed keys (Zipf, s = 1.1)", rounds: 3,
		implementations: tokenBucketAndPeers, columns: redisColumns,
		workload: directLoad{callers: 256, clients: 100_000, quota: hugeQuota, zipfExponent: 1.1},
	},
	{
		name: "slow-link", title: "1 ms added to each round trip", rounds: 3,
		implementations: tokenBucketAndPeers, columns: slices.Concat(redisColumns, []metric{pingTime}),
		workload: directLoad{callers: 256, clients: 100_000, quota: defaultQuota, linkDelay: time.Millisecond},
	},
	{
		name: "three", title: "Three policies per request, 30,000 clients", rounds: 3,
		implementations: tokenBucketAndPeers, columns: redisColumns,
		workload: directLoad{callers: 256, clients: 30_000, quota: defaultQuota, policyCount: 3},
	},
	{
		name: "isolation", title: "One caller beside a flood of 20,000 refused requests a second", rounds: 3,
		implementations: append(listOurs(tokenBucket), ululePeer), columns: []metric{p50, idleP50, p99, idleP99},
		workload: floodIsolation{},
	},
	{
		name: "features", title: "Each feature on a token bucket", rounds: 5,
		implementations: directFeatures, workload: manyKeys, columns: redisColumns,
		targets: []target{rateAtLeast(0.85).relativeTo("plain").forVariants("5000-distinct-limits")},
	},
	{
		name: "ranges", title: "Bans on CIDR ranges, with IP addresses as keys", rounds: 15,
		implementations: rangeBanVariants, workload: manyKeys, columns: redisColumns,
		targets: []target{rateAtLeast(0.9).relativeTo("1-range").forVariants("100k-ranges")},
	},
	{
		name: "regions", title: "Replication to other regions, whose Redis servers share the machine", rounds: 3,
		implementations: []implementation{{name: "no-regions", class: classOurs}, {name: "2-other-regions", class: classOurs}},
		workload:        regionLoad{manyKeys, map[string]int{"2-other-regions": 2}}, columns: redisColumns,
	},
	{
		name: "listing", title: "ListUsage of 1,000,000 counters, beside one decision a millisecond", rounds: 1,
		implementations: listOurs(tokenBucket), workload: usageListing{clients: 1_000_000},
		columns: []metric{listingSeconds, heapIncrease, p99, idleP99},
	},
	{
		name: "publishing", title: "Background cost of an instance, and of one that publishes to the admin page", rounds: 1,
		implementations: []implementation{newVariant("plain", nil), newVariant("metrics+page", addMetricsAndPage)},
		workload:        idleCost{}, columns: []metric{processLoad, redisLoad},
	},
	{
		name: "http-features", title: "HTTP with each feature on a token bucket", rounds: 15,
		implementations: httpFeatures, workload: manyKeysHTTP, columns: redisColumns,
		targets: []target{
			rateAtLeast(0.93).relativeTo("plain").forVariants("metrics+page"),
			rateAtLeast(0.9).relativeTo("plain").forVariants("opentelemetry"),
		},
	},
	{
		name: "http-local", title: "HTTP without a Redis call per request, 1,000 keys", rounds: 3,
		implementations: localVariants, columns: []metric{rate, p50, p99, processCPU, allocations},
		workload: httpLoad{clients: 1_000, quota: largeQuota},
	},
	{
		name: "policy-file", title: "HTTP through a policy file", rounds: 7,
		implementations: policyFileVariants, workload: manyKeysHTTP, columns: redisColumns,
		targets: []target{rateAtLeast(0.9).relativeTo("10-policies").forVariants("1000-policies")},
	},
	{
		name: "gateway", title: "HTTP through the gateway as a reverse proxy, 5,000 keys", rounds: 3, needsCommand: true,
		implementations: gatewayVariants, columns: []metric{rate, p50, p99, redisCPU},
		workload: gatewayLoad{clients: 5_000, quota: defaultQuota},
		targets:  []target{rateAtLeast(0.8).relativeTo("no-policies").forVariants("on-redis", "in-memory")},
	},
	{
		name: "bytes-log", title: "Redis memory, 1,000 sliding logs of 200 entries, keys included", rounds: 1,
		implementations: listOurs(slidingLog), columns: []metric{bytesPerClient, bytesPerEntry},
		workload: footprint{clients: 1_000, requests: 200, quota: defaultQuota},
		targets:  []target{metricAtMost(bytesPerEntry, 12).forAlgorithms(slidingLog)},
	},
	{
		name: "growth", title: "1,000,000 clients against 100,000", rounds: 3,
		implementations: listOurs(tokenBucket), columns: []metric{rate, smallStateRate, slowdown, heapSize, heapGrowth},
		workload: growth{small: manyKeys, large: directLoad{callers: 256, clients: 1_000_000, quota: defaultQuota}},
		targets:  []target{metricAtMost(slowdown, maxSlowdown), metricAtMost(heapGrowth, 1.1)},
	},
	{
		name: "growth-log", title: "One caller, a sliding log of 100,000 entries against short logs", rounds: 3,
		implementations: listOurs(slidingLog), columns: []metric{rate, smallStateRate, slowdown, redisCPU},
		workload: growth{
			small: directLoad{callers: 1, clients: 10_000, quota: hugeQuota},
			large: directLoad{callers: 1, clients: 1, quota: hugeQuota, priorRequests: 100_000},
		},
		targets: []target{metricAtMost(slowdown, maxSlowdown).forAlgorithms(slidingLog)},
	},
	{
		name: "soak", title: "Keys that never repeat: the second half of the run against the first", rounds: 1,
		implementations: listOurs(tokenBucket), workload: soak{},
		columns: []metric{rate, p99, slowdown, heapSize, heapGrowth, goroutineCount, redisMemory},
		targets: []target{metricAtMost(slowdown, maxSlowdown)},
	},
	{
		name: "sync-overshoot", title: "8 instances with a Sync of 100 ms flood a limit of 10,000", rounds: 3,
		implementations: listOurs(syncAlgorithms...), columns: []metric{overshoot, knownClientP99, redisWaits},
		workload: syncOvershoot{linkDelays: make([]time.Duration, 8)},
		targets:  []target{metricAtMost(overshoot, 8*syncBoundPercent)},
	},
	{
		name: "sync-distant", title: "3 instances, 0, 80 and 160 ms from Redis, with a Sync of 100 ms and a Timeout of 1 s", rounds: 2,
		implementations: listOurs(tokenBucket), columns: []metric{overshoot, knownClientP99, redisWaits},
		workload: syncOvershoot{linkDelays: []time.Duration{0, 80 * time.Millisecond, 160 * time.Millisecond}, timeout: time.Second},
		targets:  []target{metricAtMost(overshoot, 3*syncBoundPercent), metricAtMost(redisWaits, 0)},
	},
}
