package admin

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/stats"
)

const maxClientsPerFrame = 100

// A frame holds the counts of one time interval.
type frame struct {
	seconds      int // how much of the interval has been recorded
	requests     outcomeCounts
	withoutRedis uint64
	calls        callCounts
	latency      [stats.BucketCount]uint64
	policies     map[string]outcomeCounts // only those with traffic
	refusals     refusalCounts
}

// outcomeCounts counts requests. unavailable is the part of refused that has status 503.
type outcomeCounts struct{ admitted, refused, unavailable uint64 }

func (c outcomeCounts) add(other outcomeCounts) outcomeCounts {
	return outcomeCounts{c.admitted + other.admitted, c.refused + other.refused, c.unavailable + other.unavailable}
}

// callCounts counts round trips to Redis, and the counters that they carried.
type callCounts struct {
	Total    uint64  `json:"total"`
	Failed   uint64  `json:"failed"`
	Counters float64 `json:"counters"`
}

func (c callCounts) add(other callCounts) callCounts {
	return callCounts{c.Total + other.Total, c.Failed + other.Failed, c.Counters + other.Counters}
}

func newFrame() *frame {
	return &frame{policies: map[string]outcomeCounts{}, refusals: refusalCounts{}}
}

func (f *frame) add(later *frame) {
	f.seconds += later.seconds
	f.requests = f.requests.add(later.requests)
	f.withoutRedis += later.withoutRedis
	f.calls = f.calls.add(later.calls)
	for i, count := range later.latency {
		f.latency[i] += count
	}
	for name, counts := range later.policies {
		f.policies[name] = f.policies[name].add(counts)
	}
	for _, refusal := range later.refusals {
		f.refusals.add(refusal)
	}
}

// A refusalCount is a lower bound on one client's refusals under one policy. Reason, Tier and
// Shadow are those of the latest refusal.
type refusalCount struct {
	Key    string           `json:"key"`
	Policy string           `json:"policy"`
	Count  uint64           `json:"count"`
	Reason ratelimit.Reason `json:"reason"`
	Tier   string           `json:"tier,omitempty"`
	Shadow bool             `json:"shadow,omitempty"`
}

// refusalCounts is indexed by key and policy.
type refusalCounts map[[2]string]refusalCount

func (counts refusalCounts) add(later refusalCount) {
	id := [2]string{later.Key, later.Policy}
	later.Count += counts[id].Count
	counts[id] = later
}

// selectTop returns the n highest counts, in a deterministic order.
func (counts refusalCounts) selectTop(n int) []refusalCount {
	sorted := slices.AppendSeq(make([]refusalCount, 0, len(counts)), maps.Values(counts))
	slices.SortFunc(sorted, func(a, b refusalCount) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), strings.Compare(a.Key, b.Key), strings.Compare(a.Policy, b.Policy))
	})
	return sorted[:min(n, len(sorted))]
}

// truncate returns a new map if it drops entries, since a map never shrinks.
func (counts refusalCounts) truncate() refusalCounts {
	if len(counts) <= maxClientsPerFrame {
		return counts
	}
	top := make(refusalCounts, maxClientsPerFrame)
	for _, refusal := range counts.selectTop(maxClientsPerFrame) {
		top.add(refusal)
	}
	return top
}

// A timeSpan is a period that the page can chart, with one point per step.
type timeSpan struct {
	name           string
	duration, step time.Duration
}

var timeSpans = [...]timeSpan{
	{"2m", 2 * time.Minute, time.Second},
	{"15m", 15 * time.Minute, 10 * time.Second},
	{"2h", 2 * time.Hour, time.Minute},
}

var longestSpan = timeSpans[len(timeSpans)-1]

func (s timeSpan) countPoints() int { return int(s.duration / s.step) }

// findPointIndex numbers the point that contains the second before end. Points are aligned to the
// Unix epoch, so that those of different instances add up.
func (s timeSpan) findPointIndex(end time.Time) int {
	return int((end.Unix() - 1) / int64(s.step/time.Second))
}

// A timeline holds the latest frames of one timeSpan, oldest first.
type timeline struct {
	timeSpan
	frames    []*frame
	lastIndex int
}

// add records the second that ends at end. It must be called for every second, in order.
func (t *timeline) add(sample *frame, end time.Time) {
	if index := t.findPointIndex(end); index != t.lastIndex {
		if len(t.frames) == t.countPoints() {
			t.frames = slices.Delete(t.frames, 0, 1)
		}
		t.frames, t.lastIndex = append(t.frames, newFrame()), index
	}
	newest := t.frames[len(t.frames)-1]
	newest.add(sample)
	newest.refusals = newest.refusals.truncate()
}
