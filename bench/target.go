package main

import (
	"cmp"
	"fmt"
	"slices"
)

// A target bounds a metric of our implementations, absolutely or as a multiple of a reference's value.
type target struct {
	metric       metric
	bound        float64
	isLowerBound bool
	reference    string   // an implementation's name, bestPeer or baselineVersion
	appliesTo    []string // implementations' names
}

const (
	bestPeer        = "best peer" // the peer with the highest rate in the row
	baselineVersion = "baseline"  // the same algorithm in the checkout that -baseline names
)

// metricAtMost applies to every algorithm but the sliding log, which has targets of its own.
func metricAtMost(m metric, bound float64) target {
	return target{metric: m, bound: bound}.forAlgorithms(fixedWindow, slidingWindow, tokenBucket, leakyBucket)
}

func rateAtLeast(bound float64) target { return metricAtLeast(rate, bound) }

func metricAtLeast(m metric, bound float64) target {
	t := metricAtMost(m, bound)
	t.isLowerBound = true
	return t
}

func (t target) relativeTo(reference string) target {
	t.reference = reference
	return t
}

func (t target) forAlgorithms(algorithms ...algorithm) target {
	t.appliesTo = nil
	for _, a := range algorithms {
		t.appliesTo = append(t.appliesTo, a.getImplementationName())
	}
	return t
}

func (t target) forVariants(names ...string) target {
	t.appliesTo = names
	return t
}

func (t target) String() string {
	operator := "≤"
	if t.isLowerBound {
		operator = "≥"
	}
	if t.reference == "" {
		return fmt.Sprintf("%s %s %s", t.metric, operator, formatNumber(t.bound))
	}
	return fmt.Sprintf("%s %s %s %s", t.metric, operator, formatRatio(t.bound), t.reference)
}

// An outcome is how one implementation performed against one target.
type outcome struct {
	name, value string
	met         bool
}

// evaluate omits the implementations whose value, or whose reference's value, was not measured.
func (t target) evaluate(results []result) []outcome {
	var outcomes []outcome
	for _, r := range results {
		value, measured := r.Measurements[t.metric]
		if !measured || !slices.Contains(t.appliesTo, r.Name) {
			continue
		}
		text := formatNumber(value)
		if t.reference != "" {
			name := t.reference
			if name == baselineVersion {
				name = getBaselineName(r.Name)
			}
			reference, found := findResult(results, name)
			if !found {
				continue
			}
			value /= reference.Measurements[t.metric]
			text = formatRatio(value)
		}
		met := value <= t.bound
		if t.isLowerBound {
			met = value >= t.bound
		}
		outcomes = append(outcomes, outcome{r.Name, text, met})
	}
	return outcomes
}

// findResult looks up a successful result by its name, or the fastest peer for bestPeer.
func findResult(results []result, name string) (result, bool) {
	candidates := filterSlice(results, func(r result) bool {
		return r.Error == "" && (r.Name == name || name == bestPeer && r.Class == classPeer)
	})
	if len(candidates) == 0 {
		return result{}, false
	}
	return slices.MaxFunc(candidates, func(a, b result) int { return cmp.Compare(a.Measurements[rate], b.Measurements[rate]) }), true
}
