package main

import (
	"slices"
	"time"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

// Windows are long so that almost nothing refills or expires during a row, which lets the verifier be exact.
var (
	smallQuota   = quota{100, day}
	defaultQuota = quota{1_000, day}
	largeQuota   = quota{100_000, year}
	hugeQuota    = quota{10_000_000, year}
	maxQuota     = quota{1_000_000_000, year}
)

var (
	manyKeys     = directLoad{callers: 256, clients: 100_000, quota: defaultQuota}
	manyKeysHTTP = httpLoad{clients: 100_000, quota: defaultQuota}

	oursAndPeers = slices.Concat(listOurs(allAlgorithms...), fastPeers)
	redisColumns = []metric{rate, p50, p99, processCPU, redisCPU, allocations}

	noSlowerThanBaseline = rateAtLeast(0.95).relativeTo(baselineVersion).forAlgorithms(allAlgorithms...)
)

// mainRows are the rows that -baseline also runs for another checkout, so they use only the released API.
var mainRows = []row{
	{
		name: "one", title: "One caller", rounds: 15, inChart: true,
		implementations: oursAndPeers, columns: redisColumns,
		workload: directLoad{callers: 1, clients: 1_000, quota: largeQuota},
		targets:  []target{rateAtLeast(0.9).relativeTo("ulule"), noSlowerThanBaseline},
	},
	{
		name: "eight", title: "8 callers", rounds: 15, inChart: true,
		implementations: oursAndPeers, columns: redisColumns,
		workload: directLoad{callers: 8, clients: 100_000, quota: defaultQuota},
		targets:  []target{rateAtLeast(1.1).relativeTo(bestPeer), noSlowerThanBaseline},
	},
	{
		name: "keys", title: "256 callers", rounds: 15, inChart: true,
		implementations: slices.Concat(oursAndPeers, otherPeers), workload: manyKeys,
		columns: slices.Concat(redisColumns, []metric{scriptP99}),
		targets: []target{
			rateAtLeast(2.2).relativeTo(bestPeer),
			rateAtLeast(1.1).relativeTo(bestPeer).forAlgorithms(slidingLog),
			metricAtMost(scriptP99, 2000).forAlgorithms(allAlgorithms...),
			noSlowerThanBaseline,
		},
	},
	{
		name: "cluster", title: "256 callers, Cluster of three masters", rounds: 15, inChart: true, needsCluster: true,
		implementations: oursAndPeers, workload: manyKeys, columns: redisColumns,
		targets: []target{rateAtLeast(1.6).relativeTo(bestPeer), noSlowerThanBaseline},
	},
	{
		name: "redis8", title: "256 callers, Redis 8", rounds: 15, needsRedis8: true,
		implementations: append(slices.Clone(oursAndPeers), increxPeer), workload: manyKeys, columns: redisColumns,
		targets: []target{rateAtLeast(1.6).relativeTo(bestPeer), noSlowerThanBaseline},
	},
	{
		name: "hot", title: "One hot key, all admitted", rounds: 15,
		implementations: oursAndPeers, columns: redisColumns,
		workload: directLoad{callers: 256, clients: 1, quota: maxQuota},
		targets:  []target{rateAtLeast(5).relativeTo(bestPeer), noSlowerThanBaseline},
	},
	{
		name: "flood", title: "Flood on an exhausted key", rounds: 15,
		implementations: oursAndPeers, columns: []metric{rate, p50, p99, processCPU, allocations},
		workload: directLoad{callers: 256, clients: 1, quota: smallQuota, exhausted: true},
		targets:  []target{rateAtLeast(15).relativeTo(bestPeer), noSlowerThanBaseline},
	},
	{
		name: "http", title: "HTTP, wrk with 256 connections", rounds: 7, inChart: true,
		implementations: append(slices.Clone(oursAndPeers), headersOnly), workload: manyKeysHTTP, columns: redisColumns,
		targets: []target{rateAtLeast(2).relativeTo("ulule"), rateAtLeast(1.15).relativeTo(bestPeer), noSlowerThanBaseline},
	},
	{
		name: "memory", title: "In memory, 256 callers", rounds: 15,
		implementations: slices.Concat(markInMemory(listOurs(allAlgorithms...)...), memoryPeers),
		columns:         []metric{rate, p50, p99, processCPU, allocations},
		workload:        directLoad{callers: 256, clients: 100_000, quota: largeQuota},
		targets:         []target{rateAtLeast(1).relativeTo(bestPeer), noSlowerThanBaseline},
	},
	{
		name: "bytes", title: "Redis memory, 100,000 clients with 8-byte ids", rounds: 1,
		implementations: append(listOurs(allAlgorithms...), ululePipelined), columns: []metric{bytesPerClient},
		workload: footprint{clients: 100_000, requests: 1, quota: smallQuota},
		targets:  []target{metricAtMost(bytesPerClient, 1).relativeTo(baselineVersion).forAlgorithms(allAlgorithms...)},
	},
	{
		name: "replay", title: "Replay of 600,000 combined lines and of 200,000 Caddy lines through three policies", rounds: 15, needsCommand: true,
		implementations: []implementation{{name: "combined", class: classOurs}, {name: "caddy", class: classOurs}},
		workload:        replayLoad{map[string]int{"combined": 600_000, "caddy": 200_000}}, columns: []metric{lineRate, processCPU, peakMemory},
		targets: []target{metricAtLeast(lineRate, 1).relativeTo(baselineVersion).forVariants("combined")},
	},
}
