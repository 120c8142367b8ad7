package main

import (
	"encoding/json"
	"errors"
	"os"
	"runtime/pprof"
	"slices"
	"time"
)

// A trialJob makes a child process run one implementation in one row.
type trialJob struct {
	Row, Implementation string
	Index               int // of the implementation in the row; it keeps client ids distinct on a shared Cluster
	MaxClients          int
	Timeout             time.Duration
	ClusterAddrs        []string
	CommandPath         string
	ProfilePath         string
}

// capCount applies -max-clients to count.
func capCount(count, maxClients int) int {
	if maxClients > 0 {
		return min(count, maxClients)
	}
	return count
}

func (j *trialJob) runTrial() error {
	r := allRows[slices.IndexFunc(allRows, func(r row) bool { return r.name == j.Row })]
	impl := r.implementations[slices.IndexFunc(r.implementations, func(impl implementation) bool { return impl.name == j.Implementation })]
	t, err := r.workload.startTrial(trialSpec{impl, j})
	if err != nil {
		return err
	}
	return errors.Join(j.serveIterations(t), t.finish())
}

func (j *trialJob) serveIterations(t trial) error {
	if j.ProfilePath != "" {
		file, err := os.Create(j.ProfilePath)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	if err := sendMessage(message{}); err != nil {
		return err
	}
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var duration time.Duration
		if err := input.Decode(&duration); err != nil {
			return err
		}
		measured, err := t.runIteration(duration)
		if err != nil {
			return err
		}
		if err := sendMessage(message{Measurements: measured}); err != nil {
			return err
		}
	}
	return nil
}
