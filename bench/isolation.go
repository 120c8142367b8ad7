//go:build !baseline

package main

import (
	"context"
	"sync"
	"time"
)

// floodIsolation measures one caller's latency, first alone and then while another client floods the same instance.
type floodIsolation struct{}

const (
	floodGoroutines = 20
	floodInterval   = time.Millisecond // between the requests of one goroutine
)

type isolationTrial struct{ *directTrial }

func (floodIsolation) startTrial(spec trialSpec) (trial, error) {
	t, err := directLoad{callers: 1, clients: 10_000, quota: smallQuota}.openTrial(spec)
	return isolationTrial{t}, err
}

func (t isolationTrial) runIteration(duration time.Duration) (measurements, error) {
	idle, err := t.directTrial.runIteration(duration)
	if err != nil {
		return nil, err
	}
	ctx, stopFlood := context.WithCancel(context.Background())
	var flood sync.WaitGroup
	defer flood.Wait()
	defer stopFlood()
	for range floodGoroutines {
		flood.Go(func() {
			for ticks := time.Tick(floodInterval); ctx.Err() == nil; <-ticks {
				if _, err := t.limiter.decide(context.Background(), "flood"); err != nil && t.class == classOurs {
					t.failure.store(err)
				}
			}
		})
	}
	m, err := t.directTrial.runIteration(duration)
	if err == nil {
		m[idleP50], m[idleP99] = idle[p50], idle[p99]
	}
	return m, err
}
