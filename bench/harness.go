package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// A harness is the base of most trials: a limiter, its Redis, and a verifier of its counters.
type harness struct {
	trialSpec
	config   limiterConfig
	backend  *backend
	limiter  *limiter
	verifier *verifier
	failure  firstError
}

func newHarness(spec trialSpec, clientCount int, cfg limiterConfig) (*harness, error) {
	b, err := openBackend(spec)
	if err != nil {
		return nil, err
	}
	cfg.maxClients, cfg.timeout = spec.MaxClients, spec.Timeout
	h := &harness{trialSpec: spec, config: cfg, backend: b, verifier: newVerifier(spec.Index, clientCount, cfg.quota)}
	if h.limiter, err = spec.open(b.addrs, cfg); err != nil {
		b.close()
		return nil, err
	}
	return h, nil
}

// reopenLimiter replaces the limiter with a new instance, which has no state but that in Redis.
func (h *harness) reopenLimiter(addrs []string) error {
	h.limiter.close()
	reopened, err := h.open(addrs, h.config)
	if err == nil {
		h.limiter = reopened
	}
	return err
}

func (h *harness) decideForClient(clientIndex int) (decision, error) {
	d, err := h.limiter.decide(context.Background(), h.verifier.ids[clientIndex])
	if counts := h.verifier.getCounts(clientIndex); counts != nil {
		if err != nil {
			counts.unconfirmed.Add(1)
		} else if d.allowed && !h.refundsAll {
			counts.admitted.Add(1)
		}
	}
	return d, err
}

var errRefused = errors.New("a request within the limit was refused")

// prefillClients admits each client with an index in [from, to) requestCount times.
func (h *harness) prefillClients(from, to, requestCount int) error {
	clientCount := to - from
	total := clientCount * requestCount
	callerCount := min(256, clientCount) // throttled fails when callers contend for a key
	if h.class == classOurs {
		callerCount = min(256, total)
	}
	var nextIndex atomic.Int64
	return runConcurrently(callerCount, func(int) error {
		for i := int(nextIndex.Add(1)) - 1; i < total; i = int(nextIndex.Add(1)) - 1 {
			d, err := h.decideForClient(from + i%clientCount)
			if err == nil && !d.allowed {
				err = errRefused
			}
			if err != nil {
				return fmt.Errorf("prefill: %w", err)
			}
		}
		return nil
	})
}

func (h *harness) finish() error {
	defer h.close()
	if h.class == classUnlimited {
		return nil
	}
	if !h.inMemory {
		h.config.verifying = true
		if err := h.reopenLimiter(h.backend.addrs); err != nil {
			return err
		}
	}
	return h.verifier.verifyCounters(h.limiter.decide)
}

func (h *harness) close() {
	h.limiter.close()
	h.backend.close()
}

// runConcurrently runs task in goroutineCount goroutines and returns the first error.
func runConcurrently(goroutineCount int, task func(index int) error) error {
	var group errgroup.Group
	for i := range goroutineCount {
		group.Go(func() error { return task(i) })
	}
	return group.Wait()
}

// firstError keeps the first error that any goroutine stores.
type firstError struct{ err atomic.Pointer[error] }

func (f *firstError) store(err error) { f.err.CompareAndSwap(nil, &err) }

func (f *firstError) load() error {
	if err := f.err.Load(); err != nil {
		return *err
	}
	return nil
}
