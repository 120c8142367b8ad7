// Package otelratelimit reports a limiter to OpenTelemetry: the metrics of package metrics as
// instruments, and each decision as an event on the request's own span.
//
//	stop, err := otelratelimit.Instrument(rl, nil)
//
// It uses only the OpenTelemetry API; the program supplies the SDK. No attribute holds a client's
// key or tier.
package otelratelimit

import (
	"context"
	"fmt"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/callctx"
	"github.com/ratelimit/ratelimit/internal/reload"
	"github.com/ratelimit/ratelimit/internal/stats"
)

const (
	scopeName = "github.com/ratelimit/ratelimit/otelratelimit"
	// namespace is the prefix of all instrument, attribute and event names.
	namespace = "ratelimit."
)

// Options configures [Instrument].
type Options struct {
	// MeterProvider creates the instruments. The default is the global one. There is no tracer
	// provider, because the package starts no span.
	MeterProvider metric.MeterProvider
	// Attributes are added to every measurement and span event, to distinguish several limiters.
	Attributes []attribute.KeyValue
	// Reloads is the Status method of the policy file's config.Watcher, if there is one.
	Reloads func() reload.Status
}

// Instrument reports rl's events from now until stop is called. opts may be nil. To export the
// final counts, shut the meter provider down before calling stop.
//
// From the first call on, every limiter in the process gives its calls to Redis an unsampled parent
// if they have none, so that redisotel starts no trace for a poll or for a batch of decisions.
func Instrument(rl *ratelimit.Limiter, opts *Options) (stop func(), err error) {
	if opts == nil {
		opts = new(Options)
	}
	provider := opts.MeterProvider
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	sampler, common := stats.NewSampler(rl, opts.Reloads), attribute.NewSet(opts.Attributes...)
	in, err := registerInstruments(provider.Meter(scopeName), sampler, common)
	if err != nil {
		return nil, fmt.Errorf("otelratelimit: %w", err)
	}
	callctx.SetDecorator(addUnsampledParent)

	stopObserving := rl.Observe(ratelimit.Observer{
		Decision: func(ctx context.Context, e ratelimit.Event) {
			sampler.RecordDecision(stats.PickShard(), &e)
			if e.First {
				in.decisionDuration.Record(ctx, e.Took.Seconds(), in.recordOptions...)
			}
			addDecisionToSpan(ctx, &e, &common)
		},
		Call: func(call ratelimit.Call) {
			sampler.RecordCall(call)
			in.callDuration.Record(context.Background(), call.Took.Seconds(), in.recordOptions...)
			in.batchSize.Record(context.Background(), float64(call.Size), in.recordOptions...)
		},
		Breaker: sampler.RecordBreaker,
	})
	return sync.OnceFunc(func() {
		stopObserving()
		if err := in.registration.Unregister(); err != nil {
			otel.Handle(err)
		}
	}), nil
}
