package admin

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/stats"
)

// trafficSize bounds the lists in a traffic.
type trafficSize struct{ policyCount, clientCount int }

var (
	displayedSize = trafficSize{policyCount: 24, clientCount: 20}
	// An instance publishes more than is displayed, since the fleet's top entries may differ from its own.
	publishedSize = trafficSize{policyCount: 48, clientCount: 50}
)

// traffic is what one instance, or the fleet, decided over one timeSpan.
type traffic struct {
	Span float64   `json:"span"`
	Step float64   `json:"step"`
	End  time.Time `json:"end"`
	// Seconds is the duration of each point of a series, oldest first.
	Seconds      []int    `json:"seconds"`
	Requests     series   `json:"requests"`
	WithoutRedis []uint64 `json:"withoutRedis"`
	// Policies are those with the most refusals, and then the most admissions, out of ActivePolicies.
	Policies       []series       `json:"policies"`
	ActivePolicies int            `json:"activePolicies"`
	Latency        latency        `json:"latency"`
	Calls          callCounts     `json:"calls"`
	MostRefused    []refusalCount `json:"mostRefused"`
}

type series struct {
	Policy   string   `json:"policy,omitempty"`
	Admitted []uint64 `json:"admitted"`
	Refused  []uint64 `json:"refused"`
	// Unavailable is the part of Refused that has status 503.
	Unavailable []uint64 `json:"unavailable"`
}

func (s *series) getPoint(i int) outcomeCounts {
	return outcomeCounts{s.Admitted[i], s.Refused[i], s.Unavailable[i]}
}

type latency struct {
	Bounds []float64                 `json:"bounds"`
	Counts [stats.BucketCount]uint64 `json:"counts"`
}

func newTraffic(span timeSpan, frames []*frame, end time.Time, size trafficSize) traffic {
	total := newFrame()
	for _, f := range frames {
		total.add(f)
	}
	return traffic{
		Span: span.duration.Seconds(), Step: span.step.Seconds(), End: end,
		Seconds:      mapSlice(frames, func(f *frame) int { return f.seconds }),
		Requests:     newSeries(frames, "", func(f *frame) outcomeCounts { return f.requests }),
		WithoutRedis: mapSlice(frames, func(f *frame) uint64 { return f.withoutRedis }),
		Policies: mapSlice(selectTopPolicies(total.policies, size.policyCount), func(name string) series {
			return newSeries(frames, name, func(f *frame) outcomeCounts { return f.policies[name] })
		}),
		ActivePolicies: len(total.policies),
		Latency:        latency{mapSlice(stats.DurationBounds[:], func(nanos int64) float64 { return time.Duration(nanos).Seconds() }), total.latency},
		Calls:          total.calls,
		MostRefused:    total.refusals.selectTop(size.clientCount),
	}
}

// isWellFormed reports whether all series of t, which was read from Redis, have the same length.
func (t *traffic) isWellFormed() bool {
	n := len(t.Seconds)
	isMalformed := func(s series) bool { return len(s.Admitted) != n || len(s.Refused) != n || len(s.Unavailable) != n }
	return len(t.WithoutRedis) == n && !isMalformed(t.Requests) && !slices.ContainsFunc(t.Policies, isMalformed)
}

// mergeTraffic sums the points of parts that lie between the times start and end.
func mergeTraffic(span timeSpan, parts []*traffic, start, end time.Time) traffic {
	firstIndex := span.findPointIndex(start) + 1
	frames := make([]*frame, max(span.findPointIndex(end)-firstIndex+1, 1))
	for i := range frames {
		frames[i] = newFrame()
	}
	activePolicies := 0
	for _, part := range parts {
		offset := span.findPointIndex(part.End) - len(part.Seconds) + 1 - firstIndex
		for i := max(-offset, 0); i < min(len(part.Seconds), len(frames)-offset); i++ {
			f := frames[offset+i]
			f.seconds = max(f.seconds, part.Seconds[i])
			f.requests = f.requests.add(part.Requests.getPoint(i))
			f.withoutRedis += part.WithoutRedis[i]
			for _, s := range part.Policies {
				if counts := s.getPoint(i); counts != (outcomeCounts{}) {
					f.policies[s.Policy] = f.policies[s.Policy].add(counts)
				}
			}
		}
		// These are published as totals, so any frame can hold them.
		last := frames[len(frames)-1]
		last.add(&frame{calls: part.Calls, latency: part.Latency.Counts})
		for _, refusal := range part.MostRefused {
			last.refusals.add(refusal)
		}
		activePolicies = max(activePolicies, part.ActivePolicies)
	}
	for len(frames) > 0 && frames[0].seconds == 0 { // before any instance started
		frames = frames[1:]
	}
	merged := newTraffic(span, frames, end, displayedSize)
	merged.ActivePolicies = max(merged.ActivePolicies, activePolicies)
	return merged
}

func selectTopPolicies(policies map[string]outcomeCounts, n int) []string {
	names := slices.SortedFunc(maps.Keys(policies), func(a, b string) int {
		return cmp.Or(
			cmp.Compare(policies[b].refused, policies[a].refused),
			cmp.Compare(policies[b].admitted, policies[a].admitted),
			strings.Compare(a, b),
		)
	})
	return names[:min(len(names), n)]
}

func newSeries(frames []*frame, policy string, getCounts func(*frame) outcomeCounts) series {
	points := mapSlice(frames, getCounts)
	return series{
		Policy:      policy,
		Admitted:    mapSlice(points, func(c outcomeCounts) uint64 { return c.admitted }),
		Refused:     mapSlice(points, func(c outcomeCounts) uint64 { return c.refused }),
		Unavailable: mapSlice(points, func(c outcomeCounts) uint64 { return c.unavailable }),
	}
}

func mapSlice[In, Out any](inputs []In, convert func(In) Out) []Out {
	outputs := make([]Out, len(inputs))
	for i, input := range inputs {
		outputs[i] = convert(input)
	}
	return outputs
}
