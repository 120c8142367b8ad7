//go:build !baseline

package main

import (
	"context"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"
)

// soak is a workload in which no client repeats. Its window is short, so that keys expire as fast as they are created.
type soak struct{}

type soakTrial struct {
	*harness
	clientCount atomic.Int64
}

func (soak) startTrial(spec trialSpec) (trial, error) {
	h, err := newHarness(spec, 0, limiterConfig{quota: quota{10, time.Second}})
	return &soakTrial{harness: h}, err
}

// runIteration compares the two halves of duration: a bounded resource does not grow in the second.
func (t *soakTrial) runIteration(duration time.Duration) (measurements, error) {
	halfDuration := max(duration/2, 3*time.Second) // long enough for keys to expire
	first, err := t.runPhase(halfDuration)
	if err != nil {
		return nil, err
	}
	second, err := t.runPhase(halfDuration)
	if err != nil {
		return nil, err
	}
	second[slowdown], second[heapGrowth] = first[rate]/second[rate], second[heapSize]/first[heapSize]
	return second, nil
}

func (t *soakTrial) runPhase(duration time.Duration) (measurements, error) {
	callers := callerPool{size: 256, newCall: func() func() bool { return t.decideForNewClient }, samplingInterval: 1001}
	m, err := t.measureLoad(func() (loadResult, error) { return callers.runCalls(duration), nil })
	if err != nil {
		return nil, err
	}
	stats, err := t.backend.readStats()
	m[redisMemory], m[heapSize], m[goroutineCount] = stats.usedBytes/1e6, measureLiveHeap()/1e6, float64(runtime.NumGoroutine())
	return m, err
}

func (t *soakTrial) decideForNewClient() bool {
	d, err := t.limiter.decide(context.Background(), strconv.FormatInt(t.clientCount.Add(1), 36))
	if err == nil && !d.allowed {
		err = errRefused
	}
	if err != nil {
		t.failure.store(err)
	}
	return err == nil
}
