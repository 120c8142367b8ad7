package main

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A caller that never blocks keeps its processor for 10 ms, so 256 of them would starve a limiter's
	// background goroutines for seconds. A real handler yields at every read and write.
	callsPerYield = 64

	latencySamplesPerSecond = 50_000
)

// A callerPool is a set of goroutines that each call in a closed loop.
type callerPool struct {
	size int
	// newCall runs once per caller. The call that it returns reports whether it produced a decision.
	newCall func() func() bool
	// Only one call in samplingInterval is timed, because reading the clock costs as much as the fastest decisions.
	samplingInterval int
}

// warmUp runs calls without reporting them, and sets samplingInterval from their rate.
func (p *callerPool) warmUp(duration time.Duration) {
	p.samplingInterval = callsPerYield - 1
	r := p.runCalls(duration)
	// An odd interval does not synchronize with the yields.
	p.samplingInterval = int(float64(r.decisionCount)/r.elapsed.Seconds()/latencySamplesPerSecond) | 1
}

func (p *callerPool) runCalls(duration time.Duration) loadResult {
	var stopped atomic.Bool
	var totalCalls, totalErrors atomic.Int64
	var wg sync.WaitGroup
	started := make(chan struct{})
	latencies := make([][]float64, p.size)
	for i := range p.size {
		call := p.newCall()
		samples := make([]float64, 0, 1+int(2*latencySamplesPerSecond*duration.Seconds())/p.size)
		wg.Go(func() {
			<-started
			callCount, errorCount, callsUntilSample := 0, 0, i%p.samplingInterval
			for running := true; running; running = !stopped.Load() {
				var decided bool
				if callsUntilSample--; callsUntilSample < 0 {
					startTime := time.Now()
					decided = call()
					samples, callsUntilSample = append(samples, toMicros(time.Since(startTime))), p.samplingInterval-1
				} else {
					decided = call()
				}
				if !decided {
					errorCount++
				}
				if callCount++; callCount%callsPerYield == 0 {
					runtime.Gosched()
				}
			}
			totalCalls.Add(int64(callCount))
			totalErrors.Add(int64(errorCount))
			latencies[i] = samples
		})
	}
	startTime := time.Now()
	close(started)
	time.Sleep(duration)
	stopped.Store(true)
	wg.Wait()
	elapsed := time.Since(startTime)

	all := slices.Concat(latencies...)
	return loadResult{
		decisionCount: int(totalCalls.Load() - totalErrors.Load()), errorCount: int(totalErrors.Load()), elapsed: elapsed,
		p50Micros: computeQuantile(all, 0.5), p99Micros: computeQuantile(all, 0.99),
	}
}
