package faults

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// Each user has two counters, of which a request claims one or both.
var capacities = [2]int{25, 40}

type costs [2]int // 0 for a counter that is not claimed

type outcome struct {
	allowed   bool
	counter   int // the index of the one that the decision reports
	remaining int
}

// counterModel is the specification: sequential requests, all or nothing, with exact remaining units.
var counterModel = porcupine.Model{
	Init: func() any { return costs{} },
	Step: func(state, input, output any) (bool, any) {
		used, actual := state.(costs), output.(outcome)
		after, allowed := used, true
		for i, cost := range input.(costs) {
			after[i] += cost
			allowed = allowed && after[i] <= capacities[i]
		}
		if !allowed {
			return !actual.allowed, used
		}
		return actual.allowed && actual.remaining == capacities[actual.counter]-after[actual.counter], after
	},
}

func TestCheck_Linearizable(t *testing.T) {
	const clientCount, requestsPerClient = 40, 48
	s := redistest.Start(t)
	limiters := make([]*ratelimit.Limiter, 3)
	for i := range limiters {
		limiters[i] = newLimiter(t, s.Client(), longTimeout)
	}
	constructors := []func(int, time.Duration) algorithms.Limit{
		algorithms.FixedWindow, algorithms.SlidingLog, algorithms.SlidingWindow, algorithms.TokenBucket,
	}
	names, startTime := [2]string{"first", "second"}, time.Now()

	var history []porcupine.Operation
	for client := range clientCount {
		history = make([]porcupine.Operation, requestsPerClient)
		runConcurrently(9, requestsPerClient, func(n int) {
			random := rand.New(rand.NewPCG(uint64(client), uint64(n)))
			requested := costs{random.IntN(3), random.IntN(3)}
			requested[n%2]++
			var claims []ratelimit.Claim
			for i, cost := range requested {
				if limit := constructors[client>>(2*i)%len(constructors)](capacities[i], year); cost > 0 {
					claims = append(claims, ratelimit.Claim{Policy: newFailClosedPolicy(names[i], limit), Key: newUserKey(client), Cost: cost})
				}
			}
			call := time.Since(startTime)
			d, err := limiters[n%len(limiters)].Check(t.Context(), claims...)
			if err != nil {
				t.Error(err)
			}
			actual := outcome{d.Allowed, slices.Index(names[:], d.Policy), d.Remaining}
			history[n] = porcupine.Operation{Input: requested, Output: actual, Call: int64(call), Return: int64(time.Since(startTime))}
		})
		if !porcupine.CheckOperations(counterModel, history) {
			t.Fatalf("the history of client %d is not linearizable: %+v", client, history)
		}
	}

	// The check can fail: one more admission is not linearizable.
	refused := slices.IndexFunc(history, func(op porcupine.Operation) bool { return !op.Output.(outcome).allowed })
	history[refused].Output = outcome{allowed: true, remaining: capacities[0]}
	if porcupine.CheckOperations(counterModel, history) {
		t.Error("a history with an extra admission passed")
	}
}
