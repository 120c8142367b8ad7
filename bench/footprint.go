package main

import (
	"fmt"
	"math"
	"time"
)

// footprint measures the Redis memory that clients use.
type footprint struct {
	clients, requests int
	quota             quota
}

type footprintTrial struct {
	*harness
	footprint footprint
}

func (f footprint) startTrial(spec trialSpec) (trial, error) {
	f.clients = capCount(f.clients, spec.MaxClients)
	h, err := newHarness(spec, f.clients+1, limiterConfig{quota: f.quota})
	return &footprintTrial{h, f}, err
}

func (t *footprintTrial) runIteration(time.Duration) (measurements, error) {
	clientCount := t.footprint.clients
	// One extra client runs first, so that the difference excludes scripts and statistics.
	before, err := t.prefillAndReadStats(clientCount, clientCount+1)
	if err != nil {
		return nil, err
	}
	after, err := t.prefillAndReadStats(0, clientCount)
	if err != nil {
		return nil, err
	}
	if keyCount := int(after.keyCount - before.keyCount); keyCount < clientCount {
		return nil, fmt.Errorf("only %d keys exist for %d clients", keyCount, clientCount)
	}
	perClient := math.Round((after.usedBytes - before.usedBytes) / float64(clientCount)) // the fraction is Redis's own buffers
	return measurements{bytesPerClient: perClient, bytesPerEntry: perClient / float64(t.footprint.requests)}, nil
}

func (t *footprintTrial) prefillAndReadStats(from, to int) (redisStats, error) {
	if err := t.prefillClients(from, to, t.footprint.requests); err != nil {
		return redisStats{}, err
	}
	if err := t.reopenLimiter(t.backend.addrs); err != nil { // frees the buffers of the old connections
		return redisStats{}, err
	}
	if _, err := t.backend.readStats(); err != nil { // Redis allocates on a command's first use
		return redisStats{}, err
	}
	time.Sleep(500 * time.Millisecond) // Redis finishes rehashing and frees its old tables
	return t.backend.readStats()
}
