package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// A backend is the Redis of one trial. An in-memory implementation's has no nodes.
type backend struct {
	addrs []string
	nodes []*redis.Client // for reading statistics
	cleanupStack
}

func openBackend(spec trialSpec) (*backend, error) {
	b := &backend{addrs: spec.ClusterAddrs}
	if !spec.inMemory && len(b.addrs) == 0 {
		server, err := redistest.Launch()
		if err != nil {
			return nil, err
		}
		b.addCleanup(server.Close)
		b.addrs = []string{server.Addr}
	}
	for _, addr := range b.addrs {
		node := redis.NewClient(&redis.Options{Addr: addr})
		b.addCleanup(func() { node.Close() })
		b.nodes = append(b.nodes, node)
	}
	return b, nil
}

// startDelayProxies returns addresses of the nodes whose round trips take delay longer.
func (b *backend) startDelayProxies(delay time.Duration) ([]string, error) {
	addrs := slices.Clone(b.addrs)
	if delay == 0 {
		return addrs, nil
	}
	for i, addr := range addrs {
		proxy, ready, err := startDelayProxy(addr, delay)
		if err != nil {
			return nil, err
		}
		b.addCleanup(func() { _ = proxy.stop() })
		addrs[i] = ready.Addr
	}
	return addrs, nil
}

// redisStats are sums over all nodes, except scriptP99Micros, which is the maximum.
type redisStats struct {
	cpuSeconds, usedBytes, keyCount float64
	scriptP99Micros                 float64 // since resetStats; 0 before Redis 7
}

func (b *backend) resetStats() error {
	var errs []error
	for _, node := range b.nodes {
		errs = append(errs, node.ConfigResetStat(context.Background()).Err())
	}
	return errors.Join(errs...)
}

func (b *backend) readStats() (redisStats, error) {
	var stats redisStats
	var errs []error
	parseNumber := func(text string) float64 {
		value, err := strconv.ParseFloat(text, 64)
		errs = append(errs, err)
		return value
	}
	for _, node := range b.nodes {
		info := node.InfoMap(context.Background(), "all")
		if info.Err() != nil {
			return stats, info.Err()
		}
		stats.cpuSeconds += parseNumber(info.Item("CPU", "used_cpu_sys")) + parseNumber(info.Item("CPU", "used_cpu_user"))
		stats.usedBytes += parseNumber(info.Item("Memory", "used_memory"))
		for command, percentiles := range info.Val()["Latencystats"] {
			if strings.HasPrefix(command, "latency_percentiles_usec_eval") {
				var median, tail float64
				_, err := fmt.Sscanf(percentiles, "p50=%f,p99=%f", &median, &tail)
				stats.scriptP99Micros, errs = max(stats.scriptP99Micros, tail), append(errs, err)
			}
		}
		keyCount, err := node.DBSize(context.Background()).Result()
		stats.keyCount, errs = stats.keyCount+float64(keyCount), append(errs, err)
	}
	return stats, errors.Join(errs...)
}

// measurePing returns the median round trip of an idle link, in microseconds.
func measurePing(addr string) (float64, error) {
	client := redis.NewClient(&redis.Options{Addr: addr})
	defer client.Close()
	latencies := make([]float64, 21)
	for i := range latencies {
		startTime := time.Now()
		if err := client.Ping(context.Background()).Err(); err != nil {
			return 0, err
		}
		latencies[i] = toMicros(time.Since(startTime))
	}
	return computeQuantile(latencies, 0.5), nil
}

func toMicros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// A cleanupStack holds functions that close runs in reverse order.
type cleanupStack []func()

func (c *cleanupStack) addCleanup(f func()) { *c = append(*c, f) }

func (c *cleanupStack) close() {
	for _, f := range slices.Backward(*c) {
		f()
	}
	*c = nil
}
