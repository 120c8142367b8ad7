package admin

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/callctx"
)

// An instance without a report for this long is shown as unresponsive, and no longer holds back the
// end of the fleet's charts.
const maxReportAge = 3 * publishInterval

const snapshotTTL = time.Second

// A fleetSnapshot is the result of one read of all reports for a timeSpan.
type fleetSnapshot struct {
	readTime  time.Time
	traffic   traffic
	instances []instance
	regions   []region // of all running instances
}

type instanceState string

const (
	stateRunning      instanceState = "running"
	stateStopped      instanceState = "stopped"      // it called Handler.Close
	stateUnresponsive instanceState = "unresponsive" // it crashed, or cannot reach Redis
)

// An instance is one row in the list of the fleet. Its counts are totals over the timeSpan.
type instance struct {
	ID          string        `json:"id"`
	Name        string        `json:"name"`
	State       instanceState `json:"state"`
	StartTime   time.Time     `json:"started"`
	LastReport  time.Time     `json:"lastReport"`
	Admitted    uint64        `json:"admitted"`
	Refused     uint64        `json:"refused"`
	Unavailable uint64        `json:"unavailable"`

	traffic *traffic
}

// getSnapshot returns a snapshot of timeSpans[spanIndex] that is at most snapshotTTL old. It fails
// if this instance cannot publish, since the totals would then silently lack its traffic.
func (f *fleet) getSnapshot(spanIndex int) (*fleetSnapshot, error) {
	if err := f.publishError.Load(); err != nil {
		return nil, fmt.Errorf("publishing to Redis: %w", *err)
	}
	cached := &f.snapshots[spanIndex]
	if snapshot := cached.Load(); snapshot != nil && time.Since(snapshot.readTime) < snapshotTTL {
		return snapshot, nil
	}
	// go-redis may ignore a context's deadline, so the read runs in singleflight's goroutine.
	read := f.reads.DoChan(timeSpans[spanIndex].name, func() (any, error) {
		snapshot, err := f.readSnapshot(callctx.Decorate(context.Background()), timeSpans[spanIndex])
		cached.Store(snapshot)
		return snapshot, err
	})
	select {
	case result := <-read:
		return result.Val.(*fleetSnapshot), result.Err
	case <-time.After(fleetTimeout):
		return nil, fmt.Errorf("reading from Redis: no reply within %v", fleetTimeout)
	}
}

func (f *fleet) readSnapshot(ctx context.Context, span timeSpan) (*fleetSnapshot, error) {
	reports, err := f.readReports(ctx, span)
	if err != nil {
		return nil, fmt.Errorf("reading from Redis: %w", err)
	}
	now := f.now()
	snapshot := &fleetSnapshot{readTime: time.Now()}
	var runningEnds []time.Time
	for id, r := range reports {
		row := instance{ID: id, Name: r.Name, State: stateRunning, StartTime: r.StartTime, LastReport: r.Traffic.End, traffic: &r.Traffic}
		switch {
		case r.IsStopped:
			row.State = stateStopped
		case now.Sub(r.Traffic.End).Abs() > maxReportAge:
			row.State = stateUnresponsive
		default:
			runningEnds = append(runningEnds, r.Traffic.End)
			snapshot.regions = mergeRegions(snapshot.regions, r.Regions)
		}
		snapshot.instances = append(snapshot.instances, row)
	}
	slices.SortFunc(snapshot.instances, func(a, b instance) int {
		return cmp.Or(cmp.Compare(a.State, b.State), strings.Compare(a.Name, b.Name), strings.Compare(a.ID, b.ID))
	})

	// The charts cover the period for which every running instance has reported.
	start, end := now.Add(-span.duration), now
	if len(runningEnds) > 0 {
		start, end = slices.MaxFunc(runningEnds, time.Time.Compare).Add(-span.duration), slices.MinFunc(runningEnds, time.Time.Compare)
	}
	snapshot.traffic = mergeTraffic(span, mapSlice(snapshot.instances, func(row instance) *traffic { return row.traffic }), start, end)
	for i := range snapshot.instances {
		row := &snapshot.instances[i]
		row.traffic = new(mergeTraffic(span, []*traffic{row.traffic}, start, end))
		requests := row.traffic.Requests
		row.Admitted, row.Refused, row.Unavailable = sum(requests.Admitted), sum(requests.Refused), sum(requests.Unavailable)
	}
	return snapshot, nil
}

// readReports returns the reports by instance ID. It skips those that have expired or are corrupt.
func (f *fleet) readReports(ctx context.Context, span timeSpan) (map[string]*report, error) {
	ids, _, err := f.readIndex(ctx, span)
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	values, err := f.client.MGet(ctx, mapSlice(ids, func(id string) string { return f.getReportKey(id, span) })...).Result()
	reports := map[string]*report{}
	for i, value := range values {
		encoded, _ := value.(string)
		if r := new(report); json.Unmarshal([]byte(encoded), r) == nil && r.Traffic.isWellFormed() {
			reports[ids[i]] = r
		}
	}
	return reports, err
}

func sum(counts []uint64) (total uint64) {
	for _, count := range counts {
		total += count
	}
	return total
}
