//go:build !baseline

package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// regionLoad is a directLoad whose limiter replicates to other regions, each with its own Redis on this machine.
type regionLoad struct {
	directLoad
	regionCounts map[string]int // of other regions, by implementation
}

const (
	// minRegionIteration spans several replication intervals, so that the rate includes their cost.
	minRegionIteration = 800 * time.Millisecond
	// regionDrainTime keeps the last deliveries out of the next implementation's iteration.
	regionDrainTime = 300 * time.Millisecond
)

type regionTrial struct {
	*directTrial
	regionAddrs []string
	regions     cleanupStack
}

func (l regionLoad) startTrial(spec trialSpec) (_ trial, err error) {
	t, clients := &regionTrial{}, map[string]redis.UniversalClient{}
	defer func() {
		if err != nil {
			t.regions.close()
		}
	}()
	for i := range l.regionCounts[spec.name] {
		server, err := redistest.Launch()
		if err != nil {
			return nil, err
		}
		t.regions.addCleanup(server.Close)
		t.regionAddrs, clients[fmt.Sprint("region", i)] = append(t.regionAddrs, server.Addr), server.Client()
	}
	spec.open = newOpenFunc(tokenBucket, customization{beforeNew: func(ours *ourLimiter) error {
		if !ours.config.verifying {
			ours.options.Regions = clients
		}
		return nil
	}})
	t.directTrial, err = l.startDirectTrial(spec)
	return t, err
}

func (t *regionTrial) runIteration(duration time.Duration) (measurements, error) {
	defer time.Sleep(regionDrainTime)
	return t.directTrial.runIteration(max(duration, minRegionIteration))
}

// finish verifies that every region's counters hold all the usage.
func (t *regionTrial) finish() error {
	defer t.regions.close()
	t.config.verifying = true
	var errs []error
	for i, addr := range t.regionAddrs {
		err := t.reopenLimiter([]string{addr})
		if err == nil {
			err = t.verifier.verifyCounters(t.limiter.decide)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("region%d: %w", i, err))
		}
	}
	return errors.Join(append(errs, t.directTrial.finish())...)
}
