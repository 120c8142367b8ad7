package rltest

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
)

// RunConcurrently calls run in callCount goroutines that start together, and returns how many
// calls returned true.
func RunConcurrently(callCount int, run func(index int) bool) int {
	var trueCount atomic.Int64
	var group sync.WaitGroup
	start := make(chan struct{})
	for i := range callCount {
		group.Go(func() {
			if <-start; run(i) {
				trueCount.Add(1)
			}
		})
	}
	close(start)
	group.Wait()
	return int(trueCount.Load())
}

// ReserveConcurrently distributes simultaneous requests over fleet, and returns how many were admitted.
func ReserveConcurrently(t *testing.T, fleet []*ratelimit.Limiter, requestCount int, claims ...ratelimit.Claim) int {
	return RunConcurrently(requestCount, func(i int) bool {
		reservation, err := fleet[i%len(fleet)].Reserve(t.Context(), claims...)
		if err != nil {
			t.Error(err)
		}
		return reservation.Allowed
	})
}

// WaitUntil polls condition in real time, and fails the test after a timeout.
func WaitUntil(tb testing.TB, description string, condition func() bool) {
	tb.Helper()
	const timeout = 20 * time.Second
	for deadline := time.Now().Add(timeout); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("timed out after %v waiting until %s", timeout, description)
		}
	}
}
