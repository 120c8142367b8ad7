// Package metrics exports a limiter's metrics to Prometheus.
//
//	prometheus.MustRegister(metrics.New(rl, nil))
//
// No label holds a client's key or tier. The file alerts.yml in this package's directory has
// alert rules for the metrics.
package metrics

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/reload"
	"github.com/ratelimit/ratelimit/internal/stats"
)

// Options configures a [Collector].
type Options struct {
	// Reloads is the Status method of the policy file's config.Watcher, if there is one.
	Reloads func() reload.Status
}

// A Collector is the [prometheus.Collector] of one limiter. To register several, give each a label
// with [prometheus.WrapRegistererWith].
type Collector struct {
	sampler *stats.Sampler
	descs   map[*stats.Metric]*prometheus.Desc
}

// New returns a collector that counts the limiter's events from now on. It starts no goroutine:
// it queries Redis during a scrape. opts may be nil.
func New(l *ratelimit.Limiter, opts *Options) *Collector {
	if opts == nil {
		opts = new(Options)
	}
	sampler := stats.NewSampler(l, opts.Reloads)
	l.Observe(ratelimit.Observer{
		Decision: func(_ context.Context, e ratelimit.Event) { sampler.RecordDecision(stats.PickShard(), &e) },
		Call:     sampler.RecordCall,
		Breaker:  sampler.RecordBreaker,
	})
	descs := map[*stats.Metric]*prometheus.Desc{}
	for _, m := range stats.Metrics {
		descs[m] = prometheus.NewDesc("ratelimit_"+m.PrometheusName, m.Help, m.Labels, nil)
	}
	return &Collector{sampler, descs}
}

// Describe implements [prometheus.Collector].
func (c *Collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		descs <- desc
	}
}

// Collect implements [prometheus.Collector]. An unresponsive Redis delays it by two seconds at most.
func (c *Collector) Collect(samples chan<- prometheus.Metric) {
	for m, histogram := range c.sampler.GetHistograms() {
		buckets, cumulativeCount := map[float64]uint64{}, uint64(0)
		for i, bound := range m.GetUpperBounds() {
			cumulativeCount += histogram.Counts[i]
			buckets[bound] = cumulativeCount
		}
		samples <- prometheus.MustNewConstHistogram(c.descs[m], histogram.Total(), m.ScaleToUnit(histogram.Sum), buckets)
	}
	c.sampler.Sample(func(m *stats.Metric, value float64, labelValues ...string) {
		valueType := prometheus.GaugeValue
		if m.Type == stats.CounterType {
			valueType = prometheus.CounterValue
		}
		samples <- prometheus.MustNewConstMetric(c.descs[m], valueType, value, labelValues...)
	})
}
