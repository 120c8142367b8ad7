package regions

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// maxLag is the documented bound for the slowest link.
const maxLag = syncInterval + maxRoundTrip/2

// startStallMonitor returns a function that ends the monitoring, and returns the time to allow beyond
// maxLag for scheduling. A delivery passes several goroutines and processes, and each can be late.
func startStallMonitor() (getTolerance func() time.Duration) {
	var isStopped atomic.Bool
	longestStall := make(chan time.Duration)
	go func() {
		var longest time.Duration
		for !isStopped.Load() {
			startTime := time.Now()
			time.Sleep(time.Millisecond)
			longest = max(longest, time.Since(startTime))
		}
		longestStall <- longest
	}()
	return func() time.Duration {
		isStopped.Store(true)
		return 30*time.Millisecond + 6*<-longestStall
	}
}

// checkTimeBound fails if measure returns an error in each of several attempts. The stall monitor sees
// neither a stalled Redis nor the handshake of a new connection, and either can only increase a lag.
func checkTimeBound(t *testing.T, measure func(key keyfuncs.Key) error) {
	t.Helper()
	const attemptCount = 3
	for attempt := range attemptCount {
		err := measure(newUserKey(attempt))
		if err == nil {
			return
		}
		t.Log(err)
	}
	t.Errorf("the bound was exceeded in all %d attempts", attemptCount)
}

func (d *deployment) testLagBound(t *testing.T) {
	checkTimeBound(t, func(key keyfuncs.Key) error { return d.measureLag(t, key) })
}

// measureLag admits key in one region, and reads the other two after each request.
func (d *deployment) measureLag(t *testing.T, key keyfuncs.Key) (err error) {
	const source = 1
	claim := ratelimit.Claim{Policy: newPolicy("lag", algorithms.FixedWindow(1e6, year)), Key: key}
	var admissionTimes []time.Time
	var lags [regionCount]time.Duration
	getTolerance := startStallMonitor()
	runAtRate(200, 3*time.Second, func(int) {
		if d.isAdmitted(t, source, claim) {
			admissionTimes = append(admissionTimes, time.Now())
		}
		for region := range regionCount {
			readTime := time.Now()
			if used := d.inspect(t, region, claim.Policy, claim.Key).Used; used < len(admissionTimes) {
				lags[region] = max(lags[region], readTime.Sub(admissionTimes[used])) // the oldest missing unit
			}
		}
	})
	tolerance := getTolerance()
	for region, name := range regionNames {
		if region == source {
			continue
		}
		bound := syncInterval + roundTrips[regionCount-source-region]/2
		t.Logf("%s: oldest missing unit %v, bound %v, tolerance %v", name, lags[region], bound, tolerance)
		if lags[region] == 0 || lags[region] > bound+tolerance {
			err = fmt.Errorf("%s: lag = %v, expected above 0 and at most %v plus %v", name, lags[region], bound, tolerance)
		}
	}
	return err
}

func (d *deployment) testOvershootOfFlood(t *testing.T) {
	for _, limit := range []int{100, 5000} {
		checkTimeBound(t, func(key keyfuncs.Key) error { return d.measureFlood(t, key, limit) })
	}
}

func (d *deployment) measureFlood(t *testing.T, key keyfuncs.Key, limit int) error {
	claim := ratelimit.Claim{Policy: newPolicy(fmt.Sprint("flood-", limit), algorithms.FixedWindow(limit, year)), Key: key}
	var mutex sync.Mutex
	var admissionTimes []time.Time
	var callers sync.WaitGroup
	getTolerance := startStallMonitor()
	for instance := range instanceCount {
		callers.Go(func() {
			for d.isAdmitted(t, instance, claim) {
				mutex.Lock()
				admissionTimes = append(admissionTimes, time.Now())
				mutex.Unlock()
			}
		})
	}
	callers.Wait()
	tolerance, count := getTolerance(), len(admissionTimes)
	if count < limit || count > regionCount*limit {
		t.Fatalf("admitted %d requests, expected from %d to %d", count, limit, regionCount*limit)
	}
	d.waitUntilReplicated(t)
	d.expectUsed(t, claim.Policy, claim.Key, count)

	slices.SortFunc(admissionTimes, time.Time.Compare)
	t.Logf("limit %d: admitted %d in %v", limit, count, admissionTimes[count-1].Sub(admissionTimes[0]))
	if late := admissionTimes[count-1].Sub(admissionTimes[limit-1]); late > maxLag+tolerance {
		return fmt.Errorf("admitted a request %v after the limit was reached, expected at most %v plus %v", late, maxLag, tolerance)
	}
	return nil
}

func (d *deployment) testOvershootAtTwiceTheRate(t *testing.T) {
	checkTimeBound(t, func(key keyfuncs.Key) error { return d.measureTwiceTheRate(t, key) })
}

func (d *deployment) measureTwiceTheRate(t *testing.T, key keyfuncs.Key) error {
	const limit, window, requestsPerSecond = 400, 4 * time.Second, 200
	// The window is longer than the one that defines the rate, so that no unit expires on a slow machine.
	claim := ratelimit.Claim{Policy: newPolicy("twice", algorithms.SlidingLog(limit, year)), Key: key}
	ticker := time.NewTicker(time.Second / requestsPerSecond)
	defer ticker.Stop()
	admittedCount, getTolerance := 0, startStallMonitor()
	for n := range int(requestsPerSecond * window.Seconds()) {
		if <-ticker.C; d.isAdmitted(t, n, claim) {
			admittedCount++
		}
	}
	maxCount := limit + int(requestsPerSecond*(maxLag+getTolerance()).Seconds())
	t.Logf("limit %d: admitted %d", limit, admittedCount)
	if admittedCount < limit {
		t.Errorf("admitted %d requests, expected at least %d", admittedCount, limit)
	}
	if admittedCount > maxCount {
		return fmt.Errorf("admitted %d requests, expected at most %d", admittedCount, maxCount)
	}
	return nil
}
