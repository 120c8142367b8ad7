//go:build !baseline

package main

import (
	"time"
)

// idleCost measures what an instance spends in the background, after traffic from many refused clients.
type idleCost struct{}

// idleDuration is a multiple of the interval at which the admin page publishes.
const idleDuration = 4 * time.Second

type idleTrial struct{ *directTrial }

func (idleCost) startTrial(spec trialSpec) (trial, error) {
	t, err := directLoad{callers: 256, clients: 10_000, quota: quota{1, day}, exhausted: true}.startDirectTrial(spec)
	return idleTrial{t}, err
}

func (t idleTrial) runIteration(duration time.Duration) (measurements, error) {
	if _, err := t.directTrial.runIteration(duration); err != nil {
		return nil, err
	}
	measureLiveHeap() // completes the garbage collection that the traffic caused
	before, err := t.backend.readStats()
	if err != nil {
		return nil, err
	}
	cpuTime := readProcessCPUTime()
	time.Sleep(idleDuration)
	cpuTime = readProcessCPUTime() - cpuTime
	after, err := t.backend.readStats()
	return measurements{
		processLoad: 100 * cpuTime.Seconds() / idleDuration.Seconds(),
		redisLoad:   100 * (after.cpuSeconds - before.cpuSeconds) / idleDuration.Seconds(),
	}, err
}
