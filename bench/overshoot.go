//go:build !baseline

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

// syncOvershoot is a workload of several instances with Sync, each with its own link to one Redis.
type syncOvershoot struct {
	linkDelays []time.Duration // per round trip, in ascending order
	timeout    time.Duration
}

const (
	overshootSyncInterval = 100 * time.Millisecond
	callersPerInstance    = 8
	// Each iteration uses a new client, which must be in the verifier's sample.
	maxOvershootIterations = maxSampleSize
)

var (
	overshootQuota = quota{10_000, year}
	syncAlgorithms = []algorithm{fixedWindow, slidingWindow, tokenBucket}
)

type overshootTrial struct {
	*harness
	instances  []*limiter
	floodedIDs []string
}

func (w syncOvershoot) startTrial(spec trialSpec) (trial, error) {
	h, err := newHarness(spec, maxOvershootIterations, limiterConfig{quota: overshootQuota})
	if err != nil {
		return nil, err
	}
	t := &overshootTrial{harness: h}
	for _, delay := range w.linkDelays {
		if err := t.addInstance(delay, limiterConfig{quota: overshootQuota, syncInterval: overshootSyncInterval, timeout: max(w.timeout, spec.Timeout)}); err != nil {
			h.close()
			return nil, err
		}
	}
	return t, nil
}

func (t *overshootTrial) addInstance(linkDelay time.Duration, cfg limiterConfig) error {
	addrs, err := t.backend.startDelayProxies(linkDelay)
	if err != nil {
		return err
	}
	instance, err := t.open(addrs, cfg)
	if err != nil {
		return err
	}
	t.backend.addCleanup(instance.close)
	t.instances = append(t.instances, instance)
	// Connecting and loading the script take several round trips, which may exceed the timeout.
	for range 5 {
		if _, err = instance.decide(context.Background(), "connect"); err == nil {
			break
		}
	}
	return err
}

func (t *overshootTrial) runIteration(duration time.Duration) (measurements, error) {
	iteration := len(t.floodedIDs)
	if iteration == maxOvershootIterations {
		return nil, fmt.Errorf("-rounds exceeds %d", maxOvershootIterations)
	}
	m, err := t.measureKnownClient(iteration, duration)
	if err != nil {
		return nil, err
	}
	m[overshoot], err = t.measureOvershoot(fmt.Sprint("flood", iteration))
	return m, err
}

// measureKnownClient keeps one client far below its limit on every instance, and reports on the most distant one.
func (t *overshootTrial) measureKnownClient(clientIndex int, duration time.Duration) (measurements, error) {
	requestCount := overshootQuota.limit / 10 / len(t.instances)
	latencies, waitCounts := make([][]float64, len(t.instances)), make([]int, len(t.instances))
	err := runConcurrently(len(t.instances), func(i int) error {
		for requestIndex := range requestCount {
			startTime := time.Now()
			d, err := t.instances[i].decide(context.Background(), t.verifier.ids[clientIndex])
			if err != nil {
				return err
			}
			if !d.allowed {
				return errRefused
			}
			if requestIndex > 0 { // the first request loads the counter from Redis
				latencies[i] = append(latencies[i], toMicros(time.Since(startTime)))
				if d.fromRedis {
					waitCounts[i]++
				}
			}
			t.verifier.getCounts(clientIndex).admitted.Add(1)
			time.Sleep(duration / time.Duration(requestCount))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	last := len(t.instances) - 1
	return measurements{knownClientP99: computeQuantile(latencies[last], 0.99), redisWaits: float64(waitCounts[last])}, nil
}

// measureOvershoot first lets every instance load the unused counter, which maximizes its local allowance,
// and then calls until every caller is refused.
func (t *overshootTrial) measureOvershoot(id string) (percent float64, err error) {
	t.floodedIDs = append(t.floodedIDs, id)
	var admitted atomic.Int64
	sendRequest := func(callerIndex int) (allowed bool, err error) {
		d, err := t.instances[callerIndex%len(t.instances)].decide(context.Background(), id)
		if d.allowed && admitted.Add(1) > int64(100*overshootQuota.limit) {
			return false, errors.New("admitted 100 times the limit")
		}
		return d.allowed && err == nil, err
	}
	loadErr := runConcurrently(len(t.instances), func(i int) error {
		_, err := sendRequest(i)
		return err
	})
	floodErr := runConcurrently(callersPerInstance*len(t.instances), func(i int) error {
		for {
			if allowed, err := sendRequest(i); !allowed {
				return err
			}
		}
	})
	return 100 * float64(int(admitted.Load())-overshootQuota.limit) / float64(overshootQuota.limit), errors.Join(loadErr, floodErr)
}

// finish verifies that closing the instances flushed all that they admitted.
func (t *overshootTrial) finish() error {
	for _, instance := range t.instances {
		instance.close()
	}
	var flushErr error
	if slices.ContainsFunc(t.floodedIDs, func(id string) bool {
		d, err := t.limiter.decide(verificationContext, id)
		return err != nil || d.allowed
	}) {
		flushErr = errors.New("a flooded client is not at its limit in Redis")
	}
	return errors.Join(flushErr, t.harness.finish())
}
