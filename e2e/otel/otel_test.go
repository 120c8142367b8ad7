// Package otel_test runs otelratelimit with the OpenTelemetry SDK, otelhttp and redisotel.
package otel_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/extra/redisotel/v9"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/config"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/internal/stats"
	"github.com/ratelimit/ratelimit/keyfuncs"
	"github.com/ratelimit/ratelimit/metrics"
	"github.com/ratelimit/ratelimit/otelratelimit"
)

const userID = "private-user-id"

var (
	byUser = keyfuncs.User(func(*http.Request) string { return userID })
	strict = ratelimit.Policy{Name: "strict", Key: byUser, Limit: algorithms.SlidingLog(2, time.Hour)}
	trial  = ratelimit.Policy{Name: "trial", Key: byUser, Limit: algorithms.SlidingLog(1, time.Hour), Shadow: true}
	queued = ratelimit.Policy{Name: "queued", Limit: algorithms.LeakyBucket(1, time.Hour).WithQueue(5)}
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLimiter(t *testing.T, client redis.UniversalClient) *ratelimit.Limiter {
	rl := ratelimit.New(client, &ratelimit.Options{Timeout: 20 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(func() { rl.Close() })
	return rl
}

func instrument(t *testing.T, rl *ratelimit.Limiter, opts *otelratelimit.Options) (stop func()) {
	stop, err := otelratelimit.Instrument(rl, opts)
	requireNoError(t, err)
	t.Cleanup(stop)
	return stop
}

func sendRequest(handler http.Handler) {
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
}

var noopHandler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func TestTrace_OnePerRequestWithItsDecisions(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	provider, client := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)), redistest.Start(t).Client()
	requireNoError(t, redisotel.InstrumentTracing(client, redisotel.WithTracerProvider(provider), redisotel.WithDialFilter(true)))
	rl := newLimiter(t, client)
	instrument(t, rl, nil)
	handler := otelhttp.NewHandler(rl.Enforce(strict, trial)(noopHandler), "api", otelhttp.WithTracerProvider(provider))
	for range 3 {
		sendRequest(handler)
	}
	rl.Close()

	var actual []string
	for _, span := range recorder.Ended() {
		if span.SpanKind() != trace.SpanKindServer {
			if !span.Parent().IsValid() {
				t.Errorf("unexpected root span %q", span.Name())
			}
			continue
		}
		if text := fmt.Sprint(span.Attributes(), span.Events()); strings.Contains(text, userID) {
			t.Errorf("span %q holds the client's key: %s", span.Name(), text)
		}
		line := getAttribute(span.Attributes(), "outcome").AsString() + ":"
		for _, event := range span.Events() {
			get := func(name string) attribute.Value { return getAttribute(event.Attributes, name) }
			line += fmt.Sprintf(" %s=%s/%t", get("policy").AsString(), get("outcome").AsString(), get("shadow").AsBool())
			isFirstRequest := len(actual) == 0 // a later refusal may come from the cache
			if event.Name != "ratelimit.decision" || get("duration").AsFloat64() <= 0 || isFirstRequest && get("source").AsString() != "redis" {
				t.Errorf("event %+v", event)
			}
		}
		actual = append(actual, line)
	}
	expected := []string{
		"admitted: strict=admitted/false trial=admitted/true",
		"admitted: strict=admitted/false trial=over-limit/true",
		"refused: strict=over-limit/false trial=over-limit/true",
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("request spans:\n%s\nexpected:\n%s", strings.Join(actual, "\n"), strings.Join(expected, "\n"))
	}
}

func getAttribute(attributes []attribute.KeyValue, name string) attribute.Value {
	set := attribute.NewSet(attributes...)
	value, _ := set.Value(attribute.Key("ratelimit." + name))
	return value
}

func TestTrace_QueueDelay(t *testing.T) {
	recorder, now := tracetest.NewSpanRecorder(), time.Now()
	rl := ratelimit.NewInMemory(&ratelimit.Options{Clock: func() time.Time { return now }})
	defer rl.Close()
	instrument(t, rl, nil)
	ctx, span := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)).Tracer("test").Start(t.Context(), "job")
	for range 2 {
		_, err := rl.Reserve(ctx, ratelimit.Claim{Policy: queued, Key: keyfuncs.GlobalKey()})
		requireNoError(t, err)
	}
	span.End()
	var delays []float64
	for _, event := range recorder.Ended()[0].Events() {
		delays = append(delays, getAttribute(event.Attributes, "delay").AsFloat64())
	}
	if !slices.Equal(delays, []float64{0, 3600}) {
		t.Errorf("delays %v, expected 0 and 3600 seconds", delays)
	}
}

// A countingSampler counts the spans that are started, whether or not they are sampled.
type countingSampler struct {
	sdktrace.Sampler
	count atomic.Int64
}

func (s *countingSampler) ShouldSample(parameters sdktrace.SamplingParameters) sdktrace.SamplingResult {
	s.count.Add(1)
	return s.Sampler.ShouldSample(parameters)
}

// clientSpanName matches the calls that go-redis makes under its own context, to load a Cluster's slots.
var clientSpanName = regexp.MustCompile(`^(cluster .*|command|hello|(redis.pipeline )?client.*)$`)

func TestTrace_BackgroundCallsRecordNoSpans(t *testing.T) {
	server, cluster := redistest.Start(t), redistest.StartCluster(t, 3, 0)
	for name, test := range map[string]struct {
		client  redis.UniversalClient
		sampler sdktrace.Sampler
	}{
		"parent-based": {server.Client(), sdktrace.ParentBased(sdktrace.AlwaysSample())},
		"ratio":        {server.Client(), sdktrace.TraceIDRatioBased(0.999)},
		"cluster":      {cluster.Client(), sdktrace.ParentBased(sdktrace.AlwaysSample())},
	} {
		t.Run(name, func(t *testing.T) {
			recorder, sampler := tracetest.NewSpanRecorder(), &countingSampler{Sampler: test.sampler}
			provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder), sdktrace.WithSampler(sampler))
			requireNoError(t, redisotel.InstrumentTracing(test.client, redisotel.WithTracerProvider(provider), redisotel.WithDialFilter(true)))
			rl, reader := newLimiter(t, test.client), sdkmetric.NewManualReader()
			instrument(t, rl, &otelratelimit.Options{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))})

			exercise := func() {
				var callers sync.WaitGroup
				for i := range 30 {
					callers.Go(func() { _, _ = rl.Allow(context.Background(), queued, keyfuncs.UserKey(fmt.Sprint(name, i))) })
				}
				callers.Wait()
				for range 10 {
					_, _, err := rl.Bans(t.Context(), ratelimit.Page{}) // waits for a poll
					requireNoError(t, err)
				}
			}
			exercise() // opens the connections
			recorder.Reset()
			sampler.count.Store(0)
			exercise()
			collectOTel(t, reader) // sends PING and INFO
			for _, span := range recorder.Ended() {
				if !clientSpanName.MatchString(span.Name()) {
					t.Errorf("unexpected span %q", span.Name())
				}
			}
			if count := sampler.count.Load(); count < 10 {
				t.Errorf("redisotel saw only %d calls", count)
			}
		})
	}
}

func TestTrace_AdminPageRecordsNoSpans(t *testing.T) {
	recorder, client := tracetest.NewSpanRecorder(), redistest.Start(t).Client()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	requireNoError(t, redisotel.InstrumentTracing(client, redisotel.WithTracerProvider(provider), redisotel.WithDialFilter(true)))
	rl := newLimiter(t, client)
	instrument(t, rl, nil)
	_, _, err := rl.Bans(t.Context(), ratelimit.Page{}) // waits for the poll that began before Instrument
	requireNoError(t, err)
	recorder.Reset()
	page := admin.New(rl, admin.Options{
		Authorize: func(*http.Request) (string, error) { return "operator", nil },
		Policies:  func() []ratelimit.Policy { return []ratelimit.Policy{strict} },
	})
	defer page.Close()
	call := func(method, endpoint, body string) string {
		w, r := httptest.NewRecorder(), httptest.NewRequest(method, "/api/"+endpoint, strings.NewReader(body))
		r.Header.Set("Content-Type", "application/json")
		page.ServeHTTP(w, r)
		return w.Body.String()
	}

	rltest.WaitUntil(t, "the instance has published", func() bool { return strings.Contains(call(http.MethodGet, "status", ""), `"running"`) })
	if reply := call(http.MethodPost, "lookup", `{"client": "user:bob"}`); !strings.Contains(reply, `"allowed":true`) {
		t.Errorf("lookup: %s", reply)
	}
	page.Close()
	for _, span := range recorder.Ended() {
		if !clientSpanName.MatchString(span.Name()) {
			t.Errorf("unexpected span %q", span.Name())
		}
	}
}

func TestTrace_ApplicationCommandsAreStillTraced(t *testing.T) {
	recorder, client := tracetest.NewSpanRecorder(), redistest.Start(t).Client()
	requireNoError(t, redisotel.InstrumentTracing(client, redisotel.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)))))
	instrument(t, newLimiter(t, client), nil)
	requireNoError(t, client.Set(t.Context(), "app", "1", 0).Err())
	if !slices.ContainsFunc(recorder.Ended(), func(span sdktrace.ReadOnlySpan) bool { return span.Name() == "set" }) {
		t.Error("no span for SET")
	}
}

// samples maps "name{labels}" to a value, under Prometheus's names. A histogram has one entry per
// cumulative bucket, and one each for its count and its sum.
type samples map[string]float64

func (s samples) addHistogram(series string, count uint64, sum float64, cumulativeCounts map[float64]uint64) {
	s[series+" count"], s[series+" sum"] = float64(count), sum
	for bound, n := range cumulativeCounts {
		s[fmt.Sprint(series, " le=", bound)] = float64(n)
	}
}

func collectPrometheus(t *testing.T, registry *prometheus.Registry) samples {
	families, err := registry.Gather()
	requireNoError(t, err)
	s := samples{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			labels := map[string]string{}
			for _, label := range m.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			series := fmt.Sprint(family.GetName(), labels)
			if h := m.GetHistogram(); h != nil {
				counts := map[float64]uint64{}
				for _, bucket := range h.GetBucket() {
					counts[bucket.GetUpperBound()] = bucket.GetCumulativeCount()
				}
				s.addHistogram(series, h.GetSampleCount(), h.GetSampleSum(), counts)
			} else {
				s[series] = m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	return s
}

func collectOTel(t *testing.T, reader sdkmetric.Reader) samples {
	var data metricdata.ResourceMetrics
	requireNoError(t, reader.Collect(t.Context(), &data))
	s := samples{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			index := slices.IndexFunc(stats.Metrics, func(d *stats.Metric) bool { return "ratelimit."+d.OTelName == m.Name })
			if index < 0 {
				continue
			}
			formatSeries := func(attributes attribute.Set) string {
				labels := map[string]string{}
				for _, a := range attributes.ToSlice() {
					labels[strings.TrimPrefix(string(a.Key), "ratelimit.")] = fmt.Sprint(a.Value.AsInterface())
				}
				return fmt.Sprint("ratelimit_"+stats.Metrics[index].PrometheusName, labels)
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, point := range data.DataPoints {
					s[formatSeries(point.Attributes)] = float64(point.Value)
				}
			case metricdata.Gauge[float64]:
				for _, point := range data.DataPoints {
					s[formatSeries(point.Attributes)] = point.Value
				}
			case metricdata.Histogram[float64]:
				for _, point := range data.DataPoints {
					counts, total := map[float64]uint64{}, uint64(0)
					for i, bound := range point.Bounds {
						total += point.BucketCounts[i]
						counts[bound] = total
					}
					s.addHistogram(formatSeries(point.Attributes), point.Count, point.Sum, counts)
				}
			}
		}
	}
	return s
}

func TestMetrics_EqualPrometheusCollector(t *testing.T) {
	rl := newLimiter(t, redistest.Start(t, "--maxmemory", "500000000").Client())
	getReloads := func() config.Status {
		return config.Status{Loaded: time.Unix(1234, 0), Reloads: 3, Failures: 2, Err: errors.New("line 4")}
	}
	registry, reader := prometheus.NewRegistry(), sdkmetric.NewManualReader()
	prometheus.WrapRegistererWith(prometheus.Labels{"limiter": "edge"}, registry).MustRegister(metrics.New(rl, &metrics.Options{Reloads: getReloads}))
	instrument(t, rl, &otelratelimit.Options{
		MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)),
		Attributes:    []attribute.KeyValue{attribute.String("limiter", "edge")},
		Reloads:       getReloads,
	})
	for range 7 {
		sendRequest(rl.Enforce(strict, trial)(noopHandler))
	}
	rl.Close() // observers may be notified of a call after its callers have returned

	expected, actual := collectPrometheus(t, registry), collectOTel(t, reader)
	if refused := actual["ratelimit_requests_totalmap[limiter:edge outcome:refused]"]; refused != 5 {
		t.Errorf("%v refused requests, expected 5", refused)
	}
	if a, b := slices.Sorted(maps.Keys(actual)), slices.Sorted(maps.Keys(expected)); !slices.Equal(a, b) {
		t.Fatalf("OpenTelemetry series:\n%s\nPrometheus series:\n%s", strings.Join(a, "\n"), strings.Join(b, "\n"))
	}
	for series, value := range expected {
		tolerance := 1e-9 // of a sum of floats
		if strings.Contains(series, "memory_used") {
			tolerance = value / 2 // Redis is queried twice
		}
		if difference := actual[series] - value; max(difference, -difference) > tolerance {
			t.Errorf("%s: %v in OpenTelemetry, %v in Prometheus", series, actual[series], value)
		}
	}
}

func TestInstrument_GlobalProviderAndStop(t *testing.T) {
	reader, previous := sdkmetric.NewManualReader(), otel.GetMeterProvider()
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	defer otel.SetMeterProvider(previous)
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()
	stop, handler := instrument(t, rl, nil), rl.Enforce(strict)(noopHandler)
	const admitted, latencyCount = "ratelimit_requests_totalmap[outcome:admitted]", "ratelimit_decision_duration_secondsmap[] count"

	sendRequest(handler)
	if s := collectOTel(t, reader); s[admitted] != 1 || s[latencyCount] != 1 {
		t.Errorf("before stop: %v", s)
	}
	stop()
	sendRequest(handler)
	if s := collectOTel(t, reader); s[admitted] != 0 || s[latencyCount] != 1 {
		t.Errorf("after stop: %v", s)
	}
}
