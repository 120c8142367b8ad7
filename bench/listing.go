//go:build !baseline

package main

import (
	"context"
	"errors"
	"fmt"
	"runtime/metrics"
	"time"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

// usageListing measures ListUsage, and the latency of a paced caller on the same instance before and during it.
type usageListing struct{ clients int }

const (
	pacedCallInterval  = time.Millisecond
	heapSampleInterval = 1000 // counters
)

type listingTrial struct {
	*directTrial
	ours *ourLimiter
}

func (l usageListing) startTrial(spec trialSpec) (trial, error) {
	t := &listingTrial{}
	spec.open = newOpenFunc(tokenBucket, customization{afterNew: func(ours *ourLimiter) error {
		t.ours = ours
		return nil
	}})
	var err error
	t.directTrial, err = directLoad{callers: 1, clients: l.clients, quota: quota{1_000, year}}.startDirectTrial(spec)
	return t, err
}

func (t *listingTrial) runIteration(time.Duration) (measurements, error) {
	idleLatency, err := t.measureP99During(func() error {
		time.Sleep(500 * time.Millisecond)
		return nil
	})
	if err != nil {
		return nil, err
	}
	m, initialBytes := measurements{idleP99: idleLatency, heapIncrease: 0}, measureLiveHeap()
	liveHeap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}} // as of the last garbage collection
	latency, err := t.measureP99During(func() error {
		startTime, count := time.Now(), 0
		for _, err := range t.ours.rl.ListUsage(context.Background(), t.ours.policies[0], keyfuncs.Key{}) {
			if err != nil {
				return err
			}
			if count++; count%heapSampleInterval == 0 {
				metrics.Read(liveHeap)
				m[heapIncrease] = max(m[heapIncrease], (float64(liveHeap[0].Value.Uint64())-initialBytes)/1e6)
			}
		}
		if m[listingSeconds] = time.Since(startTime).Seconds(); count != t.load.clients {
			return fmt.Errorf("ListUsage yielded %d of %d counters", count, t.load.clients)
		}
		return nil
	})
	m[p99] = latency
	return m, err
}

func (t *listingTrial) measureP99During(task func() error) (float64, error) {
	done := make(chan error, 1)
	go func() { done <- task() }()
	var latencies []float64
	for call, ticks := t.newCall(), time.Tick(pacedCallInterval); ; {
		startTime := time.Now()
		call()
		latencies = append(latencies, toMicros(time.Since(startTime)))
		select {
		case <-ticks:
		case err := <-done:
			return computeQuantile(latencies, 0.99), errors.Join(err, t.failure.load())
		}
	}
}
