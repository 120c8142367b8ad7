package stats

import "time"

// A MetricType is how a metric's samples are aggregated.
type MetricType uint8

// The metric types.
const (
	CounterType MetricType = iota
	GaugeType
	HistogramType
)

// A Metric is the definition of one exported metric.
type Metric struct {
	Type           MetricType
	PrometheusName string // without the prefix "ratelimit_"
	OTelName       string // without the prefix "ratelimit."
	Unit           string // in UCUM notation, as OpenTelemetry requires
	Help           string
	Labels         []string
}

// Metrics lists all metrics. docs/metrics.md documents each.
var Metrics []*Metric

func define(metricType MetricType, prometheusName, otelName, unit, help string, labels ...string) *Metric {
	m := &Metric{metricType, prometheusName, otelName, unit, help, labels}
	Metrics = append(Metrics, m)
	return m
}

// The histograms. OpenTelemetry has no asynchronous ones, so otelratelimit records them itself.
var (
	DecisionDuration = define(HistogramType, "decision_duration_seconds", "decision.duration", "s",
		"Time to decide a request, excluding any time in a queue.")
	CallDuration = define(HistogramType, "redis_call_duration_seconds", "redis.call.duration", "s",
		"Duration of a round trip to Redis.")
	BatchSize = define(HistogramType, "redis_batch_size", "redis.batch.size", "{operation}",
		"Counter operations in one round trip to Redis.")
)

var (
	requests = define(CounterType, "requests_total", "requests", "{request}",
		"Requests decided, each counted once however many policies applied.", "outcome")
	decisions = define(CounterType, "decisions_total", "decisions", "{decision}",
		"Decisions of each policy, by outcome and source.", "policy", "outcome", "source", "shadow")

	callFailures = define(CounterType, "redis_call_failures_total", "redis.call.failures", "{call}",
		"Round trips to Redis that failed.")
	breakerOpen = define(GaugeType, "breaker_open", "breaker.open", "",
		"1 while a node's circuit breaker is open and failure modes decide for its keys.", "node")
	redisUp = define(GaugeType, "redis_up", "redis.up", "",
		"1 if a node replied to a PING from this instance within a second.", "node")
	memoryUsed = define(GaugeType, "redis_memory_used_bytes", "redis.memory.usage", "By",
		"A node's used_memory, for all of its keys.", "node")
	memoryMax = define(GaugeType, "redis_memory_max_bytes", "redis.memory.limit", "By",
		"A node's maxmemory, or 0 if it has no limit.", "node")
	evictedKeys = define(CounterType, "redis_evicted_keys_total", "redis.evicted_keys", "{key}",
		"A node's evicted_keys, for all of its keys.", "node")

	regionUp = define(GaugeType, "region_up", "region.up", "",
		"1 if the last delivery to a region, or the last check of it, succeeded.", "region")
	regionLag = define(GaugeType, "region_lag_seconds", "region.lag", "s",
		"Age of the oldest usage that a region has not confirmed.", "region")
	regionBacklog = define(GaugeType, "region_backlog", "region.backlog", "{counter}",
		"Counters with usage that a region has not confirmed.", "region")
	regionDropped = define(CounterType, "region_dropped_total", "region.dropped", "{unit}",
		"Units of usage that were dropped instead of being delivered to a region.", "region")

	fileReloads = define(CounterType, "policy_file_reloads_total", "policy_file.reloads", "{reload}",
		"Changes to the policy file, by whether they took effect.", "result")
	fileValid = define(GaugeType, "policy_file_valid", "policy_file.valid", "",
		"0 while the policy file is invalid and the previous policies stay active.")
	fileLoadTime = define(GaugeType, "policy_file_loaded_timestamp_seconds", "policy_file.loaded.timestamp", "s",
		"Unix time at which the active policies were read.")
)

// GetUpperBounds returns the bounds of a histogram's buckets in the metric's unit.
func (m *Metric) GetUpperBounds() []float64 {
	bounds := sizeBounds
	if m.Unit == "s" {
		bounds = DurationBounds
	}
	scaled := make([]float64, len(bounds))
	for i, bound := range bounds {
		scaled[i] = m.ScaleToUnit(float64(bound))
	}
	return scaled
}

// ScaleToUnit converts a value of a Histogram to the metric's unit.
func (m *Metric) ScaleToUnit(value float64) float64 {
	if m.Unit == "s" {
		return value / float64(time.Second)
	}
	return value
}
