package main

import (
	"slices"
	"time"
)

// A row is one workload, the implementations that run it, and the targets for ours.
type row struct {
	name, title     string
	implementations []implementation
	workload        workload
	columns         []metric
	targets         []target
	rounds          int

	needsCluster bool // the implementations share a Cluster of three; otherwise each has its own Redis
	needsRedis8  bool
	needsCommand bool // the workload runs cmd/ratelimit
	inChart      bool
}

var allRows = slices.Concat(mainRows, featureRows)

func isMainRow(name string) bool {
	return slices.ContainsFunc(mainRows, func(r row) bool { return r.name == name })
}

type workload interface {
	startTrial(trialSpec) (trial, error)
}

// A trialSpec is one implementation in one row.
type trialSpec struct {
	implementation
	*trialJob
}

// A trial is a workload that is set up and warm. It lives in the implementation's process for the whole row.
type trial interface {
	runIteration(duration time.Duration) (measurements, error)
	// finish verifies the implementation's counters and releases all resources.
	finish() error
}
