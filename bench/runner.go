package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// A scheduler runs rows, with one child process per implementation.
type scheduler struct {
	*options
	current, baseline binaries
	singleTrial       bool // the whole run has one trial, whose profile needs no suffix
}

// runRow interleaves the implementations' iterations, so that a drift in the machine's speed affects all equally.
func (s *scheduler) runRow(r row) []result {
	var clusterAddrs []string
	if r.needsCluster {
		cluster, err := redistest.LaunchCluster(3, 0)
		if err != nil {
			return []result{{Name: "Cluster", Error: err.Error()}}
		}
		defer cluster.Close()
		clusterAddrs = cluster.Addrs
	}
	runners := make([]*trialRunner, len(r.implementations))
	for i := range runners {
		runners[i] = s.startRunner(r, i, clusterAddrs)
	}
	rounds := r.rounds
	if rounds > 1 { // a workload with one round cannot be repeated
		rounds = cmp.Or(s.rounds, rounds)
	}
	for range rounds {
		for _, runner := range runners {
			runner.runIteration(s.duration)
		}
	}
	results := make([]result, len(runners))
	for i, runner := range runners {
		results[i] = runner.finish()
	}
	return results
}

func (s *scheduler) startRunner(r row, index int, clusterAddrs []string) *trialRunner {
	impl, programs := r.implementations[index], s.current
	runner := &trialRunner{result: result{Name: impl.name, Class: impl.class}}
	if impl.class == classBaseline {
		programs, runner.result.Name = s.baseline, getBaselineName(impl.name)
	}
	j := trialJob{
		Row: r.name, Implementation: impl.name, Index: index, MaxClients: s.maxClients, Timeout: s.timeout,
		ClusterAddrs: clusterAddrs, CommandPath: programs.command, ProfilePath: s.cpuProfile,
	}
	if s.cpuProfile != "" && !s.singleTrial {
		extension := filepath.Ext(s.cpuProfile)
		j.ProfilePath = fmt.Sprintf("%s.%s.%s%s",
			strings.TrimSuffix(s.cpuProfile, extension), r.name, strings.ReplaceAll(runner.result.Name, "/", "-"), extension)
	}
	var environment []string
	if r.needsRedis8 {
		environment = []string{"RATELIMIT_REDIS_SERVER=" + s.redis8Binary}
	}
	runner.child, _, runner.err = startChild(programs.bench, job{Trial: &j}, environment...)
	return runner
}

func getBaselineName(name string) string { return "baseline/" + strings.TrimPrefix(name, "ours/") }

// A trialRunner drives a trial in a child process. After an error it skips the remaining iterations.
type trialRunner struct {
	child      *child
	result     result
	iterations []measurements
	err        error
}

func (r *trialRunner) runIteration(duration time.Duration) {
	if r.err != nil {
		return
	}
	var reply message
	reply, r.err = r.child.requestIteration(duration)
	r.iterations = append(r.iterations, reply.Measurements)
}

func (r *trialRunner) finish() result {
	if r.child != nil {
		r.err = cmp.Or(r.err, r.child.stop())
	}
	if r.err != nil {
		r.result.Error = r.err.Error()
	} else {
		r.result.Measurements = aggregateIterations(r.iterations)
	}
	return r.result
}
