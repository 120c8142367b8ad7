package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
)

// A metric's value is its column heading. CPU time and allocations are per decision.
type metric string

const (
	rate           metric = "decisions/s"
	lineRate       metric = "lines/s"
	peakMemory     metric = "peak RSS MB"
	p50            metric = "p50 µs"
	p99            metric = "p99 µs"
	idleP50        metric = "p50 µs, undisturbed"
	idleP99        metric = "p99 µs, undisturbed"
	pingTime       metric = "PING µs"
	processCPU     metric = "Go CPU µs"
	redisCPU       metric = "Redis CPU µs"
	scriptP99      metric = "script call p99 µs"
	allocations    metric = "allocations"
	errorRate      metric = "errors %"
	bytesPerClient metric = "bytes/client"
	bytesPerEntry  metric = "bytes/entry"
	smallStateRate metric = "decisions/s, small case"
	slowdown       metric = "slowdown"
	heapSize       metric = "heap MB"
	heapGrowth     metric = "heap, end ÷ midpoint"
	redisMemory    metric = "Redis MB"
	goroutineCount metric = "goroutines"
	listingSeconds metric = "listing s"
	heapIncrease   metric = "heap increase MB"
	processLoad    metric = "Go CPU, % of a core"
	redisLoad      metric = "Redis CPU, % of a core"
	overshoot      metric = "max overshoot %"
	knownClientP99 metric = "known client p99 µs"
	redisWaits     metric = "max waits for Redis"
)

type measurements map[metric]float64

// aggregateIterations takes each metric's median, or its maximum where the target is a guarantee.
func aggregateIterations(iterations []measurements) measurements {
	samples := map[metric][]float64{}
	for _, iteration := range iterations {
		for m, value := range iteration {
			samples[m] = append(samples[m], value)
		}
	}
	aggregate := measurements{}
	for m, values := range samples {
		if m == overshoot || m == redisWaits {
			aggregate[m] = slices.Max(values)
		} else {
			aggregate[m] = computeQuantile(values, 0.5)
		}
	}
	return aggregate
}

// computeQuantile sorts values in place and interpolates linearly.
func computeQuantile(values []float64, q float64) float64 {
	slices.Sort(values)
	index, fraction := math.Modf(q * float64(len(values)-1))
	lower, upper := values[int(index)], values[min(int(index)+1, len(values)-1)]
	return lower + fraction*(upper-lower)
}

// formatNumber writes about three significant digits.
func formatNumber(value float64) string {
	switch magnitude := math.Abs(value); {
	case magnitude >= 999_500:
		return fmt.Sprintf("%.3gM", value/1e6)
	case magnitude >= 10_000:
		return fmt.Sprintf("%.3gk", value/1e3)
	case magnitude >= 100:
		return fmt.Sprintf("%.0f", value)
	default:
		return strconv.FormatFloat(math.Round(value*1e3)/1e3, 'g', 3, 64)
	}
}

func formatRatio(ratio float64) string { return formatNumber(math.Round(ratio*100)/100) + "×" }
