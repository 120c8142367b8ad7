package faults

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

const (
	instanceCount   = 2
	callersPerMode  = 6 // on each instance
	requestInterval = 5 * time.Millisecond
	hashTagCount    = 24

	singleUseLimit = 10
	knownLimit     = 60
)

var (
	modes     = [...]ratelimit.FailureMode{ratelimit.FailLocal, ratelimit.FailOpen, ratelimit.FailClosed}
	modeNames = [...]string{"FailLocal", "FailOpen", "FailClosed"}

	singleUseLimits = [...]algorithms.Limit{
		algorithms.FixedWindow(singleUseLimit, year), algorithms.SlidingLog(singleUseLimit, year),
		algorithms.SlidingWindow(singleUseLimit, year), algorithms.TokenBucket(singleUseLimit, year),
	}
)

// newSingleUseClaim is for a client that sends one request, so that a second charge shows in its counter.
func newSingleUseClaim(n int, mode ratelimit.FailureMode) ratelimit.Claim {
	return ratelimit.Claim{
		Policy: ratelimit.Policy{Name: "single-use", Limit: singleUseLimits[n%len(singleUseLimits)], OnFailure: mode},
		Key:    keyfuncs.JoinKeys(newUserKey(n%hashTagCount), newUserKey(n)),
	}
}

// newKnownClaim is for a client that every instance has cached, and that requests more than its limit.
func newKnownClaim(mode ratelimit.FailureMode) ratelimit.Claim {
	return ratelimit.Claim{
		Policy: ratelimit.Policy{Name: modeNames[mode], Limit: algorithms.TokenBucket(knownLimit, year), OnFailure: mode},
		Key:    keyfuncs.UserKey("known"),
	}
}

// A response is the outcome of one request.
type response struct {
	ratelimit.Decision
	err      error
	mode     ratelimit.FailureMode
	instance int
	clientID int // 0 for the known client
	elapsed  time.Duration
	endTime  time.Time
}

func (a response) hasFailed() bool { return a.Source == ratelimit.FromFailureMode }

// A load is callers of each mode on each instance.
type load struct {
	limiters            []*ratelimit.Limiter
	isKnownClientActive atomic.Bool // set once the known client sends requests
	lastClientID        atomic.Int64
	stop                func()

	mu        sync.Mutex
	responses []response
	// successStreaks counts each instance's decisions from Redis since its last failure.
	successStreaks [instanceCount]int
}

func startLoad(t *testing.T, limiters []*ratelimit.Limiter) *load {
	l := &load{limiters: limiters}
	ctx, cancel := context.WithCancel(context.Background())
	var callers sync.WaitGroup
	l.stop = func() { cancel(); callers.Wait() }
	t.Cleanup(l.stop)
	for instance := range limiters {
		for _, mode := range modes {
			for caller := range callersPerMode {
				callers.Go(func() {
					for ; ctx.Err() == nil; time.Sleep(requestInterval) {
						if caller == 0 && l.isKnownClientActive.Load() {
							l.sendRequest(instance, newKnownClaim(mode), 0)
						} else {
							n := int(l.lastClientID.Add(1))
							l.sendRequest(instance, newSingleUseClaim(n, mode), n)
						}
					}
				})
			}
		}
	}
	return l
}

func (l *load) sendRequest(instance int, claim ratelimit.Claim, clientID int) response {
	a, startTime := response{mode: claim.Policy.OnFailure, instance: instance, clientID: clientID}, time.Now()
	a.Decision, a.err = l.limiters[instance].Check(context.Background(), claim)
	a.endTime, a.elapsed = time.Now(), time.Since(startTime)

	l.mu.Lock()
	defer l.mu.Unlock()
	l.responses = append(l.responses, a)
	if l.successStreaks[instance]++; a.hasFailed() {
		l.successStreaks[instance] = 0
	}
	return a
}

// waitUntilStable returns once Redis has decided many consecutive requests on each instance.
func (l *load) waitUntilStable(t *testing.T) {
	t.Helper()
	l.mu.Lock()
	l.successStreaks = [instanceCount]int{}
	l.mu.Unlock()
	waitUntil(t, "Redis decides every request", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return min(l.successStreaks[0], l.successStreaks[1]) >= 600
	})
}

// matchesMode reports whether the failure mode permits the response.
func (a response) matchesMode() bool {
	switch {
	case !a.hasFailed():
		return a.err == nil && (a.clientID == 0 || a.Allowed && a.Source == ratelimit.FromRedis)
	case a.mode == ratelimit.FailClosed:
		return !a.Allowed && a.Reason == ratelimit.Unavailable && errors.Is(a.err, ratelimit.ErrUnavailable)
	case a.mode == ratelimit.FailOpen:
		return a.Allowed && a.Limit == 0 && a.err == nil
	default:
		return a.err == nil && a.Limit > 0 && (a.Allowed || a.clientID == 0)
	}
}
