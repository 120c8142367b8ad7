package admin

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/stats"
)

// A recorder keeps this instance's traffic history. The request path only increments counters;
// each second, a goroutine turns their increase into a frame.
type recorder struct {
	counters         *stats.Counters
	unavailableCount atomic.Uint64
	topRefused       *topK
	// startTime is a whole second. Later times are derived from it with the monotonic clock, so
	// that a step of the wall clock neither skips nor repeats a frame.
	startTime time.Time
	stop      func()

	mu              sync.Mutex
	timelines       [len(timeSpans)]timeline
	lastSampleTime  time.Time
	lastTotals      stats.Totals
	lastUnavailable uint64
	lastDecisions   map[stats.Series]uint64
}

// startRecorder observes l until stop is called.
func startRecorder(l *ratelimit.Limiter) *recorder {
	now := time.Now()
	r := &recorder{
		counters: stats.NewCounters(), topRefused: newTopK(),
		startTime: now.Add(-time.Duration(now.Nanosecond())), lastDecisions: map[stats.Series]uint64{},
	}
	r.lastSampleTime = r.startTime
	for i, span := range timeSpans {
		r.timelines[i].timeSpan = span
	}
	stopObserving := l.Observe(ratelimit.Observer{Decision: r.recordDecision, Call: r.counters.RecordCall, Breaker: r.counters.RecordBreaker})
	ctx, cancel := context.WithCancel(context.Background())
	var sampler sync.WaitGroup
	sampler.Go(func() { r.run(ctx) })
	r.stop = func() {
		stopObserving()
		cancel()
		sampler.Wait()
	}
	return r
}

func (r *recorder) now() time.Time { return r.startTime.Add(time.Since(r.startTime)) }

func (r *recorder) recordDecision(_ context.Context, event ratelimit.Event) {
	shard := stats.PickShard()
	r.counters.RecordDecision(shard, &event)
	if event.First && (event.RequestReason == ratelimit.Unavailable || event.RequestReason == ratelimit.Overloaded) {
		r.unavailableCount.Add(1)
	}
	if !event.Allowed && event.Reason != ratelimit.Unavailable { // the client did not cause an outage
		r.topRefused.add(shard, &event)
	}
}

func (r *recorder) run(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-time.After(time.Second - time.Since(r.startTime)%time.Second):
			r.takeSample(r.now())
		case <-ctx.Done():
			r.takeSample(r.now().Add(time.Second)) // includes the current, incomplete second
		}
	}
}

// takeSample records the whole seconds up to now. If the process was suspended for several, the
// last one receives the counts.
func (r *recorder) takeSample(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for pendingSeconds := int(now.Sub(r.lastSampleTime) / time.Second); pendingSeconds > 0; pendingSeconds-- {
		sample := &frame{}
		if pendingSeconds == 1 {
			sample = r.readIncrease()
		}
		sample.seconds = 1
		r.lastSampleTime = r.lastSampleTime.Add(time.Second)
		for i := range r.timelines {
			r.timelines[i].add(sample, r.lastSampleTime)
		}
	}
}

// readIncrease returns what was counted since its previous call.
func (r *recorder) readIncrease() *frame {
	f, unavailable, totals, last := newFrame(), r.unavailableCount.Load(), r.counters.GetTotals(), r.lastTotals
	f.requests = outcomeCounts{admitted: totals.Admitted - last.Admitted, refused: totals.Refused - last.Refused}
	// The two counters are not read atomically. Any excess is left for the next frame.
	f.requests.unavailable = min(unavailable-r.lastUnavailable, f.requests.refused)
	r.lastTotals = totals
	r.lastUnavailable += f.requests.unavailable

	f.calls = callCounts{totals.CallSize.Total() - last.CallSize.Total(), totals.FailedCalls - last.FailedCalls, totals.CallSize.Sum - last.CallSize.Sum}
	for i := range f.latency {
		f.latency[i] = totals.Latency.Counts[i] - last.Latency.Counts[i]
	}
	for series, total := range r.counters.ListDecisions {
		if increase := total - r.lastDecisions[series]; increase > 0 {
			r.lastDecisions[series] = total
			f.addDecisions(series, increase)
		}
	}
	r.topRefused.drain(f.refusals)
	f.refusals = f.refusals.truncate()
	return f
}

func (f *frame) addDecisions(series stats.Series, count uint64) {
	if series.Source == ratelimit.FromFailureMode {
		f.withoutRedis += count
	}
	var counts outcomeCounts
	switch {
	case series.Outcome == stats.Admitted:
		counts.admitted = count
	case series.Outcome == stats.Unavailable || series.Outcome == stats.Overloaded:
		counts.refused, counts.unavailable = count, count
	case series.Outcome.IsRefusal():
		counts.refused = count
	default:
		return
	}
	f.policies[series.Policy] = f.policies[series.Policy].add(counts)
}

// getTraffic returns this instance's traffic over timeSpans[spanIndex].
func (r *recorder) getTraffic(spanIndex int, size trafficSize) traffic {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := &r.timelines[spanIndex]
	return newTraffic(t.timeSpan, t.frames, r.lastSampleTime, size)
}
