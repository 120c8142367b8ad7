//go:build !baseline

package main

import (
	"errors"
	"runtime"
	"time"
)

// growth compares an implementation with itself, on a small and a large state.
type growth struct{ small, large directLoad }

type growthTrial struct {
	small                        trial
	large                        *directTrial
	halfHeapBytes, fullHeapBytes float64
}

func (g growth) startTrial(spec trialSpec) (trial, error) {
	large, err := g.large.openTrial(spec)
	if err != nil {
		return nil, err
	}
	t := &growthTrial{large: large}
	if err = t.prefillLarge(); err == nil {
		t.small, err = g.small.startTrial(spec)
	}
	if err != nil {
		large.close()
		return nil, err
	}
	return t, nil
}

// prefillLarge measures the heap halfway and at the end: a bounded heap does not grow in between.
func (t *growthTrial) prefillLarge() error {
	initialBytes, halfCount := measureLiveHeap(), t.large.load.clients/2
	if err := t.large.prefillClients(0, halfCount, 1); err != nil {
		return err
	}
	t.halfHeapBytes = measureLiveHeap() - initialBytes
	err := t.large.prepareClients(halfCount)
	t.fullHeapBytes = measureLiveHeap() - initialBytes
	return err
}

func (t *growthTrial) runIteration(duration time.Duration) (measurements, error) {
	small, err := t.small.runIteration(duration)
	if err != nil {
		return nil, err
	}
	m, err := t.large.runIteration(duration)
	if err != nil {
		return nil, err
	}
	m[smallStateRate], m[slowdown] = small[rate], small[rate]/m[rate]
	// Below a megabyte both measurements are noise.
	m[heapSize], m[heapGrowth] = t.fullHeapBytes/1e6, max(t.fullHeapBytes, 1e6)/max(t.halfHeapBytes, 1e6)
	return m, nil
}

func (t *growthTrial) finish() error { return errors.Join(t.small.finish(), t.large.finish()) }

func measureLiveHeap() float64 {
	runtime.GC()
	runtime.GC() // the contents of a sync.Pool survive one cycle
	return float64(readMemStats().HeapAlloc)
}
