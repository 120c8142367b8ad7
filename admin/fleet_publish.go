package admin

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/callctx"
)

const (
	publishInterval     = 2 * time.Second
	maintenanceInterval = time.Minute
	// fleetTimeout bounds the wait for Redis in a status request and in Close.
	fleetTimeout = time.Second
	// maxInstances bounds the index. Those that published least recently are removed first.
	maxInstances = 1000
)

// A report is what one instance publishes about one timeSpan. Its times are on Redis's clock.
type report struct {
	Name      string    `json:"name"`
	StartTime time.Time `json:"started"`
	IsStopped bool      `json:"stopped,omitzero"`
	Traffic   traffic   `json:"traffic"`
	Regions   []region  `json:"regions,omitempty"`
}

// A fleet exchanges reports with the other instances through these keys, which share a hash slot:
//
//	PREFIX:{#fleet}          the index: a hash from instance ID to the Unix time of its latest reports
//	PREFIX:{#fleet}ID:SPAN   a report as JSON, which expires after SPAN
type fleet struct {
	limiter  *ratelimit.Limiter
	client   redis.UniversalClient
	indexKey string
	id, name string
	recorder *recorder

	// clockOffset is Redis's clock minus the recorder's, rounded to seconds.
	clockOffset  atomic.Int64
	publishError atomic.Pointer[error] // of the latest attempt; nil after a success
	cancel       context.CancelFunc
	done         chan struct{}

	reads     singleflight.Group
	snapshots [len(timeSpans)]atomic.Pointer[fleetSnapshot]
}

// startFleet publishes the recorder's traffic until stop is called.
func startFleet(l *ratelimit.Limiter, id, name string, r *recorder) *fleet {
	ctx, cancel := context.WithCancel(context.Background())
	f := &fleet{limiter: l, client: l.Client(), indexKey: l.Prefix() + ":{#fleet}", id: id, name: name, recorder: r, cancel: cancel, done: make(chan struct{})}
	go f.run(ctx)
	return f
}

// stop publishes the final reports. It does not wait for an unresponsive Redis.
func (f *fleet) stop() {
	f.cancel()
	select {
	case <-f.done:
	case <-time.After(fleetTimeout):
	}
}

func (f *fleet) now() time.Time { return f.toRedisTime(f.recorder.now()) }

func (f *fleet) toRedisTime(t time.Time) time.Time {
	return t.Add(time.Duration(f.clockOffset.Load())).Round(0)
}

func (f *fleet) getReportKey(id string, span timeSpan) string {
	return f.indexKey + id + ":" + span.name
}

func (f *fleet) run(ctx context.Context) {
	defer close(f.done)
	var lastMaintenance time.Time
	for ctx.Err() == nil {
		if time.Since(lastMaintenance) >= maintenanceInterval {
			lastMaintenance = time.Now()
			f.syncClock(callctx.Decorate(ctx))
			f.pruneIndex(callctx.Decorate(ctx))
		}
		f.publishReports(ctx, false)
		// All instances publish at the same seconds, so that their latest points cover the same period.
		now := f.now()
		select {
		case <-time.After(now.Truncate(publishInterval).Add(publishInterval).Sub(now)):
		case <-ctx.Done():
		}
	}
	f.publishReports(context.WithoutCancel(ctx), true)
}

func (f *fleet) publishReports(ctx context.Context, isStopped bool) {
	ctx, cancel := context.WithTimeout(callctx.Decorate(ctx), publishInterval)
	defer cancel()
	f.recorder.takeSample(f.recorder.now()) // in case this goroutine woke before the sampler
	regions := readRegions(f.limiter)
	_, err := f.client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for i, span := range timeSpans {
			r := report{f.name, f.toRedisTime(f.recorder.startTime), isStopped, f.recorder.getTraffic(i, publishedSize), regions}
			r.Traffic.End = f.toRedisTime(r.Traffic.End)
			encoded, err := json.Marshal(r, allowInvalidUTF8)
			if err != nil {
				return err
			}
			pipe.Set(ctx, f.getReportKey(f.id, span), encoded, span.duration)
		}
		pipe.HSet(ctx, f.indexKey, f.id, f.now().Unix())
		pipe.PExpire(ctx, f.indexKey, longestSpan.duration)
		return nil
	})
	if err != nil {
		f.publishError.Store(&err)
	} else {
		f.publishError.Store(nil)
	}
}

// syncClock keeps the previous offset if TIME fails, or is too slow to measure the offset.
func (f *fleet) syncClock(ctx context.Context) {
	sendTime := f.recorder.now()
	redisTime, err := f.client.Time(ctx).Result()
	if roundTrip := f.recorder.now().Sub(sendTime); err == nil && roundTrip < time.Second {
		f.clockOffset.Store(int64(redisTime.Sub(sendTime.Add(roundTrip / 2)).Round(time.Second)))
	}
}

// pruneIndex removes the instances whose reports have all expired, and those past maxInstances.
// After an error the next call does that.
func (f *fleet) pruneIndex(ctx context.Context) {
	if _, outdated, _ := f.readIndex(ctx, longestSpan); len(outdated) > 0 {
		f.client.HDel(ctx, f.indexKey, outdated...)
	}
}

// readIndex returns the IDs of at most maxInstances that published within span, and the other IDs.
func (f *fleet) readIndex(ctx context.Context, span timeSpan) (current, outdated []string, err error) {
	publishTimes := map[string]int64{}
	entries := f.client.HScan(ctx, f.indexKey, 0, "", 2*maxInstances).Iterator()
	idsAndTimes := slices.Collect(entries.Vals(ctx))
	for i := 0; i+1 < len(idsAndTimes); i += 2 {
		publishTimes[idsAndTimes[i]], _ = strconv.ParseInt(idsAndTimes[i+1], 10, 64) // a corrupt entry counts as outdated
	}
	minTime := f.now().Add(-span.duration).Unix()
	for _, id := range slices.SortedFunc(maps.Keys(publishTimes), func(a, b string) int { return cmp.Compare(publishTimes[b], publishTimes[a]) }) {
		if publishTimes[id] >= minTime && len(current) < maxInstances {
			current = append(current, id)
		} else {
			outdated = append(outdated, id)
		}
	}
	return current, outdated, entries.Err()
}
