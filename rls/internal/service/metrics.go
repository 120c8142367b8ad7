package service

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// maxDescriptorLabels bounds memory, since clients choose the values in the label.
	maxDescriptorLabels = 10_000
	overflowLabel       = "#other"
)

// ValueMetrics counts the requests of rules with detailed_metric or value_to_metric, by value.
type ValueMetrics struct {
	*prometheus.CounterVec

	mutex  sync.Mutex
	labels map[[2]string]bool // by policy and descriptor
}

func newValueMetrics() *ValueMetrics {
	return &ValueMetrics{labels: map[[2]string]bool{}, CounterVec: prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "ratelimit_descriptor_requests_total",
		Help: "Requests by descriptor value, for rules with detailed_metric or value_to_metric.",
	}, []string{"policy", "descriptor", "outcome"})}
}

func (m *ValueMetrics) record(policy, descriptor string, isAllowed bool) {
	m.mutex.Lock()
	if label := [2]string{policy, descriptor}; len(m.labels) < maxDescriptorLabels {
		m.labels[label] = true
	} else if !m.labels[label] {
		descriptor = overflowLabel
	}
	m.mutex.Unlock()

	outcome := "refused"
	if isAllowed {
		outcome = "allowed"
	}
	m.WithLabelValues(policy, descriptor, outcome).Inc()
}
