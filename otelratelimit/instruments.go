package otelratelimit

import (
	"context"
	"errors"
	"maps"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/ratelimit/ratelimit/internal/stats"
)

// instruments holds the histograms. Counters and gauges are asynchronous, so that a decision
// costs no attribute lookup in the SDK.
type instruments struct {
	decisionDuration, callDuration, batchSize metric.Float64Histogram

	recordOptions []metric.RecordOption
	registration  metric.Registration
}

// registerInstruments creates an instrument for each of stats.Metrics.
func registerInstruments(meter metric.Meter, sampler *stats.Sampler, common attribute.Set) (*instruments, error) {
	histograms, observables := map[*stats.Metric]metric.Float64Histogram{}, map[*stats.Metric]metric.Observable{}
	errs := make([]error, len(stats.Metrics))
	for i, m := range stats.Metrics {
		name, unit, description := namespace+m.OTelName, metric.WithUnit(m.Unit), metric.WithDescription(m.Help)
		switch m.Type {
		case stats.CounterType:
			observables[m], errs[i] = meter.Int64ObservableCounter(name, unit, description)
		case stats.GaugeType:
			observables[m], errs[i] = meter.Float64ObservableGauge(name, unit, description)
		case stats.HistogramType:
			histograms[m], errs[i] = meter.Float64Histogram(name, unit, description, metric.WithExplicitBucketBoundaries(m.GetUpperBounds()...))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}

	registration, err := meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		sampler.Sample(func(m *stats.Metric, value float64, labelValues ...string) {
			attributes := metric.WithAttributes(appendLabels(common.ToSlice(), m.Labels, labelValues)...)
			if m.Type == stats.CounterType {
				observer.ObserveInt64(observables[m].(metric.Int64Observable), int64(value), attributes)
			} else {
				observer.ObserveFloat64(observables[m].(metric.Float64Observable), value, attributes)
			}
		})
		return nil
	}, slices.Collect(maps.Values(observables))...)
	return &instruments{
		decisionDuration: histograms[stats.DecisionDuration],
		callDuration:     histograms[stats.CallDuration],
		batchSize:        histograms[stats.BatchSize],
		recordOptions:    []metric.RecordOption{metric.WithAttributeSet(common)},
		registration:     registration,
	}, err
}

func appendLabels(attributes []attribute.KeyValue, names, values []string) []attribute.KeyValue {
	for i, name := range names {
		if key := attribute.Key(namespace + name); key == shadowKey {
			attributes = append(attributes, key.Bool(values[i] == "true"))
		} else {
			attributes = append(attributes, key.String(values[i]))
		}
	}
	return attributes
}
