package engine

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/ratelimit/ratelimit/internal/store"
)

// ReleaseLeases releases the concurrency slots. Other charges stay.
func (c *Charges) ReleaseLeases() {
	if c.hasLeases {
		c.Refund(func(charge Charge) bool { return charge.Spec.IsConcurrencyLimit() })
	}
}

func (r *chargeRecord) holdsLease() bool { return r.isOpen() && r.Spec.IsConcurrencyLimit() }

// Each jitter is the largest fraction by which a renewal interval is shortened at random.
const (
	// firstJitter keeps the slots that were acquired in one burst from renewing in one burst.
	firstJitter = 1.0 / 2
	// laterJitter is small, so that leases renew nearly in order: Redis searches from the oldest entry.
	laterJitter = 1.0 / 32
)

func applyJitter(interval time.Duration, jitter float64) time.Duration {
	return interval - time.Duration(rand.Float64()*jitter*float64(interval))
}

// getRenewalInterval returns 0 if no lease is held. It is a quarter of the shortest lease, so a slot
// survives two failed renewals.
func (c *Charges) getRenewalInterval() time.Duration {
	var shortest time.Duration
	for i := range c.records {
		if record := &c.records[i]; record.holdsLease() && (shortest == 0 || record.Spec.Window() < shortest) {
			shortest = record.Spec.Window()
		}
	}
	return shortest / 4
}

// renewLeases runs on renewalTimer, one call at a time.
func (c *Charges) renewLeases() {
	startTime := time.Now()
	records, renewals := c.buildRenewals()
	if len(renewals) == 0 || c.engine.IsClosed() {
		return
	}
	results := make([]store.Result, len(renewals))
	_ = c.engine.store.Adjust(context.Background(), renewals, results, nil) // this context never ends

	var releases []store.Adjustment
	c.mu.Lock()
	for i, record := range records {
		record.receipt = results[i].Receipt
		if record.refunded { // the release ran concurrently, so this renewal may have restored the slot
			releases = append(releases, c.buildAdjustment(record, -record.units))
		}
	}
	if interval := c.getRenewalInterval(); interval > 0 {
		c.renewalTimer.Reset(applyJitter(interval, laterJitter) - time.Since(startTime))
	}
	c.mu.Unlock()
	c.adjust(releases...)
}

func (c *Charges) buildRenewals() (records []*chargeRecord, renewals []store.Adjustment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range c.records {
		if record := &c.records[i]; record.holdsLease() {
			renewal := c.buildAdjustment(record, record.units)
			renewal.Renew, renewal.Receipt = true, record.receipt
			records, renewals = append(records, record), append(renewals, renewal)
		}
	}
	return records, renewals
}
