package regionstore

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/store/flusher"
	"github.com/ratelimit/ratelimit/internal/store/keytable"
	"github.com/ratelimit/ratelimit/internal/store/redisstore"
)

// An entry's State is the local counter while it has pending usage, so that the table evicts the
// clients furthest from their limits first.
type entry = keytable.Entry[pendingUsage]

// A region holds the usage that one other region has yet to confirm.
type region struct {
	name, instanceID string
	config           Config
	startTime        time.Time
	redis            *redisstore.Store
	table            *keytable.Table[pendingUsage]
	flusher          *flusher.Flusher[*entry]

	queuedCount, droppedUnits, deliverySequence atomic.Int64

	identity     atomic.Uint32 // an identityState
	firstChecked chan struct{} // closed after the first identity check
	stopChecks   context.CancelFunc
	checks       sync.WaitGroup

	mutex                 sync.Mutex
	deliveries            map[*delivery]struct{} // unconfirmed
	checkErr, deliveryErr error
}

func startRegion(name, instanceID string, config Config) *region {
	r := &region{
		name: name, instanceID: instanceID, config: config, startTime: time.Now(),
		firstChecked: make(chan struct{}), deliveries: map[*delivery]struct{}{},
		// The store's log describes failure modes, which do not apply here. See setError.
		redis: redisstore.New(config.Regions[name], redisstore.Config{Timeout: config.Timeout, Logger: slog.New(slog.DiscardHandler)}),
	}
	r.table = keytable.New(keytable.Config[pendingUsage]{
		MaxKeys: config.MaxKeys, GetTick: r.getTick, OnEvict: r.dropBacklog,
		IsRetained: func(e *entry, _ int64) bool { return e.Metadata.isPending() },
	})
	r.flusher = flusher.New(flusher.Config[*entry]{Send: r.send, Backlog: r.listBacklog, MaxQueueLength: max(config.MaxKeys/4, 1)})
	var ctx context.Context
	ctx, r.stopChecks = context.WithCancel(context.Background())
	r.checks.Go(func() { r.runIdentityChecks(ctx) })
	return r
}

func (r *region) getTick() int64 { return time.Since(r.startTime).Microseconds() }

// record adds change, which the local store reported in result, to the pending usage of key.
func (r *region) record(key []byte, spec counter.Spec, result *store.Result, change delta) {
	tick := r.getTick()
	e := r.table.LockKey(key, spec)
	defer r.table.Unlock(e.Shard())
	e.ClockOffsetMicros = result.NowMicros - tick
	if result.ViolationCounted {
		e.State = spec.Adjust(spec.Advance(e.State, result.NowMicros), result.NowMicros, change.charged, counter.State{})
	} else {
		e.State = result.State
	}
	usage := &e.Metadata
	if usage.removeExpired(result.NowMicros); len(usage.deltas) == 0 {
		usage.oldestTick = tick
	}
	usage.add(change, spec.Kind().Periodic)
	r.scheduleDelivery(e)
}

// scheduleDelivery queues the locked entry. The queue also retains evicted entries, so it has a bound
// of its own, beyond which an entry joins the backlog.
func (r *region) scheduleDelivery(e *entry) {
	switch usage := &e.Metadata; {
	case usage.isQueued || usage.isInBacklog:
	case r.queuedCount.Load() >= int64(r.config.MaxKeys) || r.flusher.IsClosed():
		r.addToBacklog(e)
	default:
		usage.isQueued = true
		r.queuedCount.Add(1)
		r.flusher.Schedule(e, r.config.SyncInterval)
	}
}

func (r *region) addToBacklog(e *entry) {
	e.Metadata.isInBacklog = true
	if e.IsDetached() {
		r.dropBacklog(e)
	}
	r.flusher.ScheduleRetry()
}

// dropBacklog abandons the usage of an evicted entry, unless the queue is about to deliver it.
func (r *region) dropBacklog(e *entry) {
	if usage := &e.Metadata; !usage.isQueued {
		usage.removeExpired(r.getTick() + e.ClockOffsetMicros)
		r.droppedUnits.Add(sumUnits(usage.deltas))
		usage.deltas = nil
	}
}

// listBacklog implements [flusher.Config.Backlog]. It first repeats the unconfirmed deliveries.
func (r *region) listBacklog(yield func([]*entry) bool) {
	r.repeatDeliveries()
	isClosed := r.flusher.IsClosed()
	for entries := range r.table.Select(func(e *entry) bool { return e.Metadata.isInBacklog || isClosed && len(e.Metadata.deltas) > 0 }) {
		if !yield(entries) {
			return
		}
		if !isClosed && r.isUnreachable() {
			r.flusher.ScheduleRetry() // during a partition, one shard per retry is enough to detect its end
			return
		}
	}
}

func (r *region) isUnreachable() bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.checkErr != nil && (r.deliveryErr != nil || r.getIdentity() == identityUnknown)
}

// setError stores err in field, which is checkErr or deliveryErr, and logs a change of the region's status.
func (r *region) setError(field *error, err error) {
	r.mutex.Lock()
	previous := cmp.Or(r.checkErr, r.deliveryErr)
	*field = err
	current := cmp.Or(r.checkErr, r.deliveryErr)
	r.mutex.Unlock()
	switch {
	case errors.Is(current, ErrDuplicateRegion) && !errors.Is(previous, ErrDuplicateRegion):
		r.config.Logger.Error("ratelimit: usage is not replicated to a duplicate region; correct Options.Regions", "region", r.name, "error", current)
	case current != nil && previous == nil:
		r.config.Logger.Error("ratelimit: replication to a region is failing; its usage is held", "region", r.name, "error", current)
	case current == nil && previous != nil:
		r.config.Logger.Info("ratelimit: replication to a region has recovered", "region", r.name)
	}
}

func (r *region) deleteCounters(ctx context.Context, keys []string) error {
	for _, key := range keys {
		r.table.Update(key, func(e *entry) { e.State, e.Metadata.deltas = counter.State{}, nil })
	}
	return r.redis.Delete(ctx, keys)
}

func (r *region) getStatus() Status {
	tick := r.getTick()
	status, oldestTick := Status{Name: r.name}, tick
	// The table omits the parts of evicted entries, and r.deliveries those that are just starting or ending.
	var tablePartCount, listedPartCount int64
	r.table.ForEach(func(e *entry) {
		tablePartCount += int64(e.Metadata.deliveryCount)
		if usage := &e.Metadata; len(usage.deltas) > 0 {
			status.Backlog, oldestTick = status.Backlog+1, min(oldestTick, usage.oldestTick)
		}
	})
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for d := range r.deliveries {
		listedPartCount, oldestTick = listedPartCount+int64(len(d.parts)), min(oldestTick, d.oldestTick)
	}
	status.Backlog += max(tablePartCount, listedPartCount)
	status.Lag, status.Dropped = time.Duration(tick-oldestTick)*time.Microsecond, r.droppedUnits.Load()
	status.Err = cmp.Or(r.checkErr, r.deliveryErr)
	return status
}

func (r *region) close() {
	r.flusher.Close()
	r.stopChecks()
	r.checks.Wait()
	r.redis.Close()
	if status := r.getStatus(); status.Backlog > 0 {
		r.config.Logger.Error("ratelimit: closed with usage that a region has not confirmed", "region", r.name, "counters", status.Backlog, "error", status.Err)
	}
}
