package faults

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

const (
	// faultDuration exceeds maxWait, so that a request that blocks until the repair fails the test.
	faultDuration = 2500 * time.Millisecond
	maxWait       = defaultTimeout + 1500*time.Millisecond
	// maxRecovery bounds the time from the repair until Redis decides again.
	maxRecovery = 5 * time.Second
)

// A faultRun is the record of one fault under load.
type faultRun struct {
	fault
	responses              []response
	knownRemaining         [instanceCount]int // of the known client under FailLocal, when the fault started
	injectTime, repairTime time.Time
}

func TestFaults(t *testing.T) {
	rows := [][]string{{"fault", "`FailLocal`", "`FailOpen`", "`FailClosed`"}}
	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			s, before := f.setUp(t), redistest.LimiterGoroutines()
			r := runFault(t, f, s)
			before.CheckNoMore(t)
			r.checkResponses(t)
			r.checkKnownClient(t)
			r.checkCharges(t, newLimiter(t, s.connect(), longTimeout))
			row := append([]string{f.name}, r.checkTimes(t)...)
			t.Log(len(r.responses), "requests; worst wait / recovery:", row[1:])
			rows = append(rows, row)
		})
	}
	if len(rows) > len(faults) {
		recordTable(t, "faults", rows)
	}
}

func runFault(t *testing.T, f fault, s scenario) *faultRun {
	timeout := defaultTimeout
	if f.isTransparent {
		timeout = longTimeout
	}
	limiters := make([]*ratelimit.Limiter, instanceCount)
	for i := range limiters {
		limiters[i] = newLimiter(t, s.connect(), timeout)
	}
	r, l := &faultRun{fault: f}, startLoad(t, limiters)
	l.waitUntilStable(t)
	for i := range instanceCount * 10 {
		for _, mode := range modes {
			if a := l.sendRequest(i%instanceCount, newKnownClaim(mode), 0); mode == ratelimit.FailLocal {
				r.knownRemaining[a.instance] = a.Remaining
			}
		}
	}

	r.injectTime = time.Now()
	s.inject()
	l.isKnownClientActive.Store(true)
	s.repair()
	r.repairTime = time.Now()
	l.waitUntilStable(t)
	l.stop()
	for _, limiter := range limiters {
		requireNoError(t, limiter.Close())
	}
	r.responses = l.responses
	return r
}

func (r *faultRun) checkResponses(t *testing.T) {
	var failures [len(modes)]int
	for _, a := range r.responses {
		if !a.matchesMode() || r.isTransparent && a.hasFailed() {
			t.Fatalf("%s: unexpected response %+v", modeNames[a.mode], a)
		}
		if a.hasFailed() {
			failures[a.mode]++
		}
	}
	for mode, n := range failures {
		if n == 0 && !r.isTransparent {
			t.Errorf("%s: no request was decided by the failure mode", modeNames[mode])
		}
	}
}

// checkKnownClient compares the admissions with the bound in docs/failure.md.
func (r *faultRun) checkKnownClient(t *testing.T) {
	var byRedis [len(modes)]int
	var locally [instanceCount]int
	for _, a := range r.responses {
		switch {
		case a.clientID != 0 || !a.Allowed:
		case !a.hasFailed():
			byRedis[a.mode]++
		case a.mode == ratelimit.FailLocal && a.endTime.After(r.injectTime) && a.endTime.Before(r.repairTime):
			locally[a.instance]++
		}
	}
	datasetCount := 1
	if r.losesData {
		datasetCount = 2
	}
	for mode, n := range byRedis {
		if n > datasetCount*knownLimit {
			t.Errorf("Redis admitted %d under %s, whose limit is %d", n, modeNames[mode], knownLimit)
		}
	}
	for instance, n := range locally {
		if n > r.knownRemaining[instance] {
			t.Errorf("instance %d admitted %d locally, expected at most the %d that remained", instance, n, r.knownRemaining[instance])
		}
	}
}

// checkCharges reads each single-use client's counter by charging it once more.
func (r *faultRun) checkCharges(t *testing.T, reader *ratelimit.Limiter) {
	failures := make(chan string, 5)
	runConcurrently(256, len(r.responses), func(i int) {
		a := r.responses[i]
		if a.clientID == 0 {
			return
		}
		d, err := reader.Check(context.Background(), newSingleUseClaim(a.clientID, ratelimit.FailClosed))
		charges := singleUseLimit - 1 - d.Remaining
		if err != nil || charges > 1 || charges == 0 && !a.hasFailed() && !r.losesData {
			select {
			case failures <- fmt.Sprintf("charged %d times (%v): %+v", charges, err, a):
			default:
			}
		}
	})
	for len(failures) > 0 {
		t.Error(<-failures)
	}
}

// checkTimes returns each mode's worst wait and recovery as text.
func (r *faultRun) checkTimes(t *testing.T) (cells []string) {
	var wait, recovery [len(modes)]time.Duration
	for _, a := range r.responses {
		wait[a.mode] = max(wait[a.mode], a.elapsed)
		if a.hasFailed() {
			recovery[a.mode] = max(recovery[a.mode], a.endTime.Sub(r.repairTime))
		}
	}
	for mode, name := range modeNames {
		if r.isTransparent {
			cells = append(cells, formatMilliseconds(wait[mode])+" / no outage")
			continue
		}
		cells = append(cells, formatMilliseconds(wait[mode])+" / "+formatMilliseconds(recovery[mode]))
		if wait[mode] > maxWait {
			t.Errorf("a request under %s waited %v", name, wait[mode])
		}
	}
	// A loaded machine has occasional timeouts, so maxRecovery applies to the first success.
	for instance := range instanceCount {
		if !slices.ContainsFunc(r.responses, func(a response) bool {
			since := a.endTime.Sub(r.repairTime)
			return a.instance == instance && a.clientID == 0 && !a.hasFailed() && since > 0 && since <= maxRecovery
		}) {
			t.Errorf("instance %d: Redis decided no request within %v of the repair", instance, maxRecovery)
		}
	}
	return cells
}
