package otelratelimit

import (
	"context"
	"encoding/binary"
	"math"
	"math/rand/v2"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/stats"
)

const (
	decisionEventName = namespace + "decision"

	policyKey   attribute.Key = namespace + "policy"
	outcomeKey  attribute.Key = namespace + "outcome"
	sourceKey   attribute.Key = namespace + "source"
	shadowKey   attribute.Key = namespace + "shadow"
	durationKey attribute.Key = namespace + "duration"
	delayKey    attribute.Key = namespace + "delay"
)

// addDecisionToSpan adds one event per policy, and the whole request's outcome as an attribute of the span.
func addDecisionToSpan(ctx context.Context, e *ratelimit.Event, common *attribute.Set) {
	span := trace.SpanFromContext(ctx)
	if !span.IsRecording() {
		return
	}
	span.AddEvent(decisionEventName, trace.WithAttributes(append(common.ToSlice(),
		policyKey.String(e.Policy),
		outcomeKey.String(stats.GetOutcome(e).String()),
		sourceKey.String(string(e.Source)),
		shadowKey.Bool(e.Shadow),
		durationKey.Float64(e.Took.Seconds()),
		delayKey.Float64(e.Delay.Seconds()),
	)...))
	switch {
	case !e.First:
	case e.Served:
		span.SetAttributes(outcomeKey.String("admitted"))
	default:
		span.SetAttributes(outcomeKey.String("refused"))
	}
}

// addUnsampledParent keeps a call without a parent span from starting a trace. The default sampler
// follows the parent. A trace-ID ratio sampler compares the ID's last 8 bytes, which are the maximum.
func addUnsampledParent(ctx context.Context) context.Context {
	if trace.SpanContextFromContext(ctx).IsValid() {
		return ctx
	}
	parent := trace.SpanContextConfig{SpanID: trace.SpanID{1}}
	binary.BigEndian.PutUint64(parent.TraceID[:8], rand.Uint64())
	binary.BigEndian.PutUint64(parent.TraceID[8:], math.MaxUint64)
	return trace.ContextWithSpanContext(ctx, trace.NewSpanContext(parent))
}
