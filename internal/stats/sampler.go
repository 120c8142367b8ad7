package stats

import (
	"strconv"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redisnode"
	"github.com/ratelimit/ratelimit/internal/reload"
)

// A Sampler reads the current values of one limiter's metrics. Its user feeds the embedded
// Counters from an observer.
type Sampler struct {
	*Counters
	limiter         *ratelimit.Limiter
	nodes           *redisnode.StatusReader
	getReloadStatus func() reload.Status
}

// NewSampler returns a sampler that starts no goroutine. getReloadStatus may be nil.
func NewSampler(l *ratelimit.Limiter, getReloadStatus func() reload.Status) *Sampler {
	return &Sampler{NewCounters(), l, redisnode.NewStatusReader(l.Client()), getReloadStatus}
}

// An EmitFunc receives one sample. labelValues correspond to metric.Labels.
type EmitFunc func(metric *Metric, value float64, labelValues ...string)

// GetHistograms returns the histograms that apply to the limiter.
func (s *Sampler) GetHistograms() map[*Metric]Histogram {
	totals := s.GetTotals()
	histograms := map[*Metric]Histogram{DecisionDuration: totals.Latency}
	if s.limiter.Client() != nil {
		histograms[CallDuration], histograms[BatchSize] = totals.CallLatency, totals.CallSize
	}
	return histograms
}

// Sample emits the counters and gauges that apply to the limiter. It queries Redis, for two seconds at most.
func (s *Sampler) Sample(emit EmitFunc) {
	totals := s.GetTotals()
	emit(requests, float64(totals.Admitted), "admitted")
	emit(requests, float64(totals.Refused), "refused")
	for series, count := range s.ListDecisions {
		emit(decisions, float64(count), series.Policy, series.Outcome.String(), string(series.Source), strconv.FormatBool(series.Shadow))
	}
	if s.limiter.Client() != nil {
		emit(callFailures, float64(totals.FailedCalls))
		s.sampleNodes(emit)
	}
	for _, region := range s.limiter.RegionStatuses() {
		emit(regionUp, boolToFloat(region.Err == nil), region.Name)
		emit(regionLag, region.Lag.Seconds(), region.Name)
		emit(regionBacklog, float64(region.Backlog), region.Name)
		emit(regionDropped, float64(region.Dropped), region.Name)
	}
	if s.getReloadStatus != nil {
		status := s.getReloadStatus()
		emit(fileReloads, float64(status.Reloads), "ok")
		emit(fileReloads, float64(status.Failures), "failed")
		emit(fileValid, boolToFloat(status.Err == nil))
		emit(fileLoadTime, float64(status.Loaded.Unix()))
	}
}

func (s *Sampler) sampleNodes(emit EmitFunc) {
	nodes, breakers := s.nodes.Read(), s.GetBreakers()
	for _, node := range nodes {
		emit(redisUp, boolToFloat(node.Err == nil), node.Name)
		if _, found := breakers[node.Name]; !found {
			breakers[node.Name] = false
		}
		if node.Memory != nil {
			emit(memoryUsed, float64(node.Memory.Used), node.Name)
			emit(memoryMax, float64(node.Memory.Max), node.Name)
			emit(evictedKeys, float64(node.Memory.EvictedKeys), node.Name)
		}
	}
	for node, isOpen := range breakers {
		emit(breakerOpen, boolToFloat(isOpen), node)
	}
}

func boolToFloat(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
