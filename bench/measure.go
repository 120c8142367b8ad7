package main

import (
	"errors"
	"runtime"
	"time"
)

// A loadResult is what a load generator observed.
type loadResult struct {
	decisionCount, errorCount int
	elapsed                   time.Duration
	p50Micros, p99Micros      float64
}

// measureLoad runs generateLoad and adds to its result the cost in Redis and in this process.
func (h *harness) measureLoad(generateLoad func() (loadResult, error)) (measurements, error) {
	if err := h.backend.resetStats(); err != nil {
		return nil, err
	}
	before, err := h.backend.readStats()
	if err != nil {
		return nil, err
	}
	mallocs, cpuTime := readMemStats().Mallocs, readProcessCPUTime()
	r, err := generateLoad()
	if err := errors.Join(err, h.failure.load()); err != nil {
		return nil, err
	}
	cpuTime, mallocs = readProcessCPUTime()-cpuTime, readMemStats().Mallocs-mallocs
	after, err := h.backend.readStats()
	if err != nil {
		return nil, err
	}
	if r.decisionCount == 0 {
		return nil, errors.New("an iteration produced no decision")
	}

	decisions := float64(r.decisionCount)
	m := measurements{
		rate:        decisions / r.elapsed.Seconds(),
		p50:         r.p50Micros,
		p99:         r.p99Micros,
		allocations: float64(mallocs) / decisions,
		errorRate:   100 * float64(r.errorCount) / float64(r.decisionCount+r.errorCount),
	}
	if cpuTime > 0 {
		m[processCPU] = toMicros(cpuTime) / decisions
	}
	if len(h.backend.nodes) > 0 {
		m[redisCPU] = 1e6 * (after.cpuSeconds - before.cpuSeconds) / decisions
	}
	if after.scriptP99Micros > 0 {
		m[scriptP99] = after.scriptP99Micros
	}
	return m, nil
}

func readMemStats() *runtime.MemStats {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return &stats
}
