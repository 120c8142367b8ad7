package regionstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/store/flusher"
	"github.com/ratelimit/ratelimit/internal/store/redisstore"
)

// maxDeliveryCount bounds the unconfirmed deliveries to one region.
const maxDeliveryCount = 128

// A delivery is one request to a region. If its outcome is unknown it is repeated unchanged, and its
// deduplication key makes Redis apply it once.
type delivery struct {
	request               redisstore.Request
	parts                 []deliveryPart
	oldestTick, firstTick int64 // of its oldest usage, and of its first attempt
	needsRepeat           bool  // guarded by the region's mutex
}

// A deliveryPart is the deltas of one entry. Its adjustments end at endIndex in the request.
type deliveryPart struct {
	entry       *entry
	deltas      []delta
	oldestTick  int64
	endIndex    int
	isConfirmed bool
}

// send implements [flusher.Config.Send].
func (r *region) send(entries []*entry, interval time.Duration) time.Duration {
	<-r.firstChecked
	r.mutex.Lock()
	identity, isFull := r.getIdentity(), len(r.deliveries) >= maxDeliveryCount
	r.mutex.Unlock()

	deliveries := []*delivery{r.newDelivery(len(entries))}
	for _, e := range entries {
		r.table.Lock(e.Shard())
		usage := &e.Metadata
		if usage.isInBacklog = false; interval != flusher.NoInterval {
			usage.isQueued = false
			r.queuedCount.Add(-1)
		}
		switch {
		case identity == identityDuplicate:
			e.State, usage.deltas = counter.State{}, nil
		case identity == identityUnknown || isFull:
			r.addToBacklog(e)
		default:
			if len(deliveries[len(deliveries)-1].request.Adjustments)+usage.countAdjustments() > store.MaxOps {
				deliveries = append(deliveries, r.newDelivery(0))
			}
			if deliveries[len(deliveries)-1].addEntry(e); len(usage.deltas) > 0 {
				r.scheduleDelivery(e)
			}
		}
		r.table.Unlock(e.Shard())
	}
	var group sync.WaitGroup
	for _, d := range deliveries[1:] {
		group.Go(func() { r.startDelivery(d) })
	}
	r.startDelivery(deliveries[0])
	group.Wait()
	return 0
}

func (r *region) startDelivery(d *delivery) {
	if len(d.parts) > 0 {
		d.request.AdjustmentResults = make([]store.Result, len(d.request.Adjustments))
		r.mutex.Lock()
		r.deliveries[d] = struct{}{}
		r.mutex.Unlock()
		r.attemptDelivery(d, true)
	}
}

func (r *region) newDelivery(entryCount int) *delivery {
	tick := r.getTick()
	d := &delivery{parts: make([]deliveryPart, 0, entryCount), oldestTick: tick, firstTick: tick}
	d.request.Adjustments = make([]store.Adjustment, 0, entryCount)
	d.request.DeduplicationKey = fmt.Sprintf("%s:%s:%d", r.config.Prefix, r.instanceID, r.deliverySequence.Add(1))
	return d
}

// addEntry moves the locked entry's pending usage into d.
func (d *delivery) addEntry(e *entry) {
	usage := &e.Metadata
	usage.removeExpired(d.firstTick + e.ClockOffsetMicros)
	deltas := usage.take()
	if sumUnits(deltas) == 0 {
		return
	}
	for _, change := range deltas {
		adjustment := store.Adjustment{Key: e.Key, Spec: e.Spec, Units: -change.refunded, MaxUsed: store.MaxOverrun}
		if e.Spec.Kind().Periodic { // other algorithms refund from the current usage
			adjustment.Receipt.State.TimeMicros = change.timeMicros
		}
		if change.refunded > 0 {
			d.request.Adjustments = append(d.request.Adjustments, adjustment)
		}
		if change.charged > 0 {
			adjustment.Units, adjustment.Receipt.State.TimeMicros = change.charged, change.timeMicros
			d.request.Adjustments = append(d.request.Adjustments, adjustment)
		}
	}
	usage.deliveryCount++
	d.oldestTick = min(d.oldestTick, usage.oldestTick)
	d.parts = append(d.parts, deliveryPart{entry: e, deltas: deltas, oldestTick: usage.oldestTick, endIndex: len(d.request.Adjustments)})
}

// attemptDelivery sends d. It completes d if every part is confirmed, or has certainly never been applied.
func (r *region) attemptDelivery(d *delivery, isFirstAttempt bool) {
	_ = r.redis.Execute(context.Background(), &d.request, nil) // fails only if the context ends
	var firstErr error
	needsRepeat, startIndex := false, 0
	for i := range d.parts {
		part := &d.parts[i]
		results := d.request.AdjustmentResults[startIndex:part.endIndex]
		startIndex = part.endIndex
		index := slices.IndexFunc(results, func(result store.Result) bool { return result.Err != nil })
		if part.isConfirmed = part.isConfirmed || index < 0; !part.isConfirmed {
			firstErr = cmp.Or(firstErr, results[index].Err)
			needsRepeat = needsRepeat || !isFirstAttempt || slices.ContainsFunc(results, func(result store.Result) bool { return !result.NotExecuted })
		}
	}
	r.setError(&r.deliveryErr, firstErr)
	if !needsRepeat {
		r.completeDelivery(d, false)
		return
	}
	r.mutex.Lock()
	d.needsRepeat = true
	r.mutex.Unlock()
	r.flusher.ScheduleRetry()
}

// completeDelivery removes d. Its unconfirmed parts become pending again or, if mayBeApplied, are dropped.
func (r *region) completeDelivery(d *delivery, mayBeApplied bool) {
	for _, part := range d.parts {
		e, usage := part.entry, &part.entry.Metadata
		r.table.Lock(e.Shard())
		usage.deliveryCount--
		switch {
		case part.isConfirmed:
		case mayBeApplied:
			r.droppedUnits.Add(sumUnits(part.deltas))
		default:
			usage.restore(part.deltas, e.Spec.Kind().Periodic)
			usage.oldestTick = min(usage.oldestTick, part.oldestTick)
			r.addToBacklog(e)
		}
		if !usage.isPending() {
			e.State = counter.State{} // lets the table evict it first
		}
		r.table.Unlock(e.Shard())
	}
	r.mutex.Lock()
	delete(r.deliveries, d)
	r.mutex.Unlock()
}

// repeatDeliveries attempts the deliveries whose outcome is unknown, unless Redis may have expired
// their deduplication keys by the time they arrive.
func (r *region) repeatDeliveries() {
	var repeated []*delivery
	r.mutex.Lock()
	for d := range r.deliveries {
		if d.needsRepeat {
			d.needsRepeat, repeated = false, append(repeated, d)
		}
	}
	r.mutex.Unlock()

	var group sync.WaitGroup
	for _, d := range repeated {
		if age := time.Duration(r.getTick()-d.firstTick) * time.Microsecond; age+2*r.config.Timeout >= redisstore.DeduplicationTTL {
			r.completeDelivery(d, true)
		} else {
			group.Go(func() { r.attemptDelivery(d, false) })
		}
	}
	group.Wait()
}
