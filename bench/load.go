package main

import (
	"fmt"
	"math/rand/v2"
	"time"
)

// directLoad is a workload of goroutines that call a limiter directly, for clients whose counters exist.
type directLoad struct {
	callers, clients int
	quota            quota
	policyCount      int
	priorRequests    int           // per client, before the first iteration; at least 1
	zipfExponent     float64       // 0 draws clients uniformly
	exhausted        bool          // every client is at its limit; otherwise a refusal is a failure
	linkDelay        time.Duration // added to each round trip
}

type directTrial struct {
	*harness
	load    directLoad
	addrs   []string
	callers callerPool
	random  *rand.Rand
}

func (l directLoad) startTrial(spec trialSpec) (trial, error) { return l.startDirectTrial(spec) }

func (l directLoad) startDirectTrial(spec trialSpec) (*directTrial, error) {
	t, err := l.openTrial(spec)
	if err != nil {
		return nil, err
	}
	if err := t.prepareClients(0); err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

func (l directLoad) openTrial(spec trialSpec) (*directTrial, error) {
	l.clients = capCount(l.clients, spec.MaxClients)
	h, err := newHarness(spec, l.clients, limiterConfig{quota: l.quota, policyCount: l.policyCount})
	if err != nil {
		return nil, err
	}
	t := &directTrial{harness: h, load: l, addrs: h.backend.addrs, random: rand.New(rand.NewPCG(1, 1))}
	t.callers = callerPool{size: l.callers, newCall: t.newCall}
	return t, nil
}

// prepareClients makes the prior requests of the clients from firstIndex on, and then adds the link delay.
func (t *directTrial) prepareClients(firstIndex int) (err error) {
	requestCount := max(1, t.load.priorRequests)
	if t.load.exhausted {
		requestCount = t.load.quota.limit
	}
	if err := t.prefillClients(firstIndex, t.load.clients, requestCount); err != nil || t.load.linkDelay == 0 {
		return err
	}
	if t.addrs, err = t.backend.startDelayProxies(t.load.linkDelay); err != nil {
		return err
	}
	return t.reopenLimiter(t.addrs)
}

func (t *directTrial) runIteration(duration time.Duration) (measurements, error) {
	t.callers.warmUp(min(duration/5, 200*time.Millisecond))
	m, err := t.measureLoad(func() (loadResult, error) { return t.callers.runCalls(duration), nil })
	if err == nil && t.load.linkDelay > 0 {
		m[pingTime], err = measurePing(t.addrs[0])
	}
	return m, err
}

func (t *directTrial) newCall() func() bool {
	pickClient := t.newClientPicker()
	return func() bool {
		d, err := t.decideForClient(pickClient())
		switch {
		case err != nil && t.class == classOurs: // a peer's errors are reported as a metric
			t.failure.store(err)
		case err == nil && !d.allowed && !t.load.exhausted:
			t.failure.store(fmt.Errorf("%w, or the run is too long for the quota", errRefused))
		}
		return err == nil
	}
}

// A paddedSource fills a cache line, to prevent false sharing between callers.
type paddedSource struct {
	rand.PCG
	_ [48]byte
}

func (t *directTrial) newClientPicker() func() int {
	source := &paddedSource{}
	source.Seed(t.random.Uint64(), t.random.Uint64())
	random := rand.New(source)
	if t.load.zipfExponent == 0 {
		return func() int { return random.IntN(t.load.clients) }
	}
	zipf := rand.NewZipf(random, t.load.zipfExponent, 1, uint64(t.load.clients-1))
	return func() int { return int(zipf.Uint64()) }
}
