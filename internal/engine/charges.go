package engine

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// Charges holds what one request was charged, so that it can be settled, refunded, renewed or released.
// It is safe for concurrent use after Record, and holds no lock while it waits for Redis.
type Charges struct {
	engine *Engine
	// hasLeases and isRefundable do not change after Record.
	hasLeases, isRefundable bool

	mu           sync.Mutex
	waited       time.Duration // for Redis; the decision and its adjustments share one timeout
	records      []chargeRecord
	firstRecord  [1]chargeRecord // saves most requests an allocation
	renewalTimer *time.Timer
}

// A Charge describes one claim's charge to the filter of [Charges.Refund].
type Charge struct {
	Policy string
	Spec   counter.Spec
}

type chargeRecord struct {
	Charge
	key               keyfuncs.Key
	units             int64 // 0 if nothing was charged
	receipt           store.Receipt
	syncInterval      time.Duration
	onFailure         store.FailureMode
	settled, refunded bool
}

func (r *chargeRecord) isOpen() bool { return r.units > 0 && !r.settled && !r.refunded }

// Reserve decides v unless ctx has ended. It returns the charges, or nil if the request was neither
// admitted nor charged, so that a flood of refusals allocates nothing.
func (v *Evaluation) Reserve(ctx context.Context) (*Charges, error) {
	err := v.DecideIfActive(ctx)
	if !HasDecision(err) || !v.Decision.Allowed && !v.hasCharges() {
		return nil, err
	}
	charges := new(Charges)
	charges.Record(v)
	if !v.Decision.Allowed {
		charges.ReleaseLeases() // a shadow may have taken a slot
	}
	return charges, err
}

func (v *Evaluation) hasCharges() bool {
	for i := range v.outcomes {
		if v.outcomes[i].isCharged() {
			return true
		}
	}
	return false
}

// Record fills the zero c with the charges of a decided evaluation, and starts to renew its leases.
func (c *Charges) Record(v *Evaluation) {
	c.engine, c.waited, c.records = v.engine, v.waited, c.firstRecord[:0]
	for i := range v.Claims {
		claim, o, record := &v.Claims[i], &v.outcomes[i], appendZero(&c.records)
		record.Policy, record.onFailure = claim.Policy.Name, claim.Policy.OnFailure
		if !o.isCharged() {
			continue
		}
		record.Spec, record.key, record.units = o.spec, claim.Key, o.cost
		record.receipt, record.syncInterval = o.result.Receipt, o.op.SyncInterval
		c.isRefundable = c.isRefundable || claim.Policy.HasRefundIf
		c.hasLeases = c.hasLeases || o.spec.IsConcurrencyLimit()
	}
	if c.hasLeases {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.renewalTimer = time.AfterFunc(applyJitter(c.getRenewalInterval(), firstJitter), c.renewLeases)
	}
}

// IsRefundable reports whether a policy with RefundIf was charged.
func (c *Charges) IsRefundable() bool { return c.isRefundable }

// HasPolicy reports whether the policy applied to the request, whether or not it was charged.
func (c *Charges) HasPolicy(policy string) bool { return c.findRecord(policy) != nil }

func (c *Charges) findRecord(policy string) *chargeRecord {
	for i := range c.records {
		if c.records[i].Policy == policy {
			return &c.records[i]
		}
	}
	return nil
}

// buildAdjustment refunds part of the record's charge or, if units is positive, adds to the current window.
func (c *Charges) buildAdjustment(record *chargeRecord, units int64) store.Adjustment {
	adjustment := store.Adjustment{
		Key:  c.engine.appendKey(nil, record.key, record.Spec.ID(), record.Policy),
		Spec: record.Spec, Units: units, MaxUsed: store.MaxOverrun, SyncInterval: record.syncInterval,
	}
	if units < 0 {
		adjustment.Receipt = record.receipt
	}
	return adjustment
}

// adjust runs even if the request was cancelled, within what is left of its timeout.
func (c *Charges) adjust(adjustments ...store.Adjustment) []store.Result {
	if len(adjustments) == 0 {
		return nil
	}
	c.mu.Lock()
	waited := c.waited
	c.mu.Unlock()

	results := make([]store.Result, len(adjustments))
	_ = c.engine.store.Adjust(context.Background(), adjustments, results, &waited) // this context never ends

	c.mu.Lock()
	defer c.mu.Unlock()
	c.waited = max(c.waited, waited)
	return results
}

// ValidateSettledCost rejects a negative cost.
func ValidateSettledCost(policy string, cost int) error {
	if cost < 0 {
		return fmt.Errorf("ratelimit: policy %q: the cost to settle is negative (%d)", policy, cost)
	}
	return nil
}

// NewNotAppliedError returns the error for settling a policy that the request did not pass through.
func NewNotAppliedError(policy string) error {
	return fmt.Errorf("ratelimit: policy %q does not apply to this request, so it has no cost to settle", policy)
}

// Settle replaces the policy's charge with cost, once.
func (c *Charges) Settle(policy string, cost int) error {
	if err := ValidateSettledCost(policy, cost); err != nil {
		return err
	}
	record, err := c.markSettled(policy)
	if err != nil {
		return err
	}
	difference := min(int64(cost), store.MaxOverrun) - record.units
	if record.units == 0 || record.refunded || difference == 0 {
		return nil
	}
	if result := c.adjust(c.buildAdjustment(&record, difference))[0]; result.Err != nil && record.onFailure == store.FailClosed {
		return wrapUnavailable(result.Err)
	}
	return nil
}

// markSettled returns a copy of the policy's record.
func (c *Charges) markSettled(policy string) (chargeRecord, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	record := c.findRecord(policy)
	switch {
	case record == nil:
		return chargeRecord{}, NewNotAppliedError(policy)
	case record.Spec.IsConcurrencyLimit():
		return chargeRecord{}, fmt.Errorf("ratelimit: policy %q: a concurrency slot has no cost to settle", policy)
	case record.settled:
		return chargeRecord{}, fmt.Errorf("ratelimit: policy %q: the cost is already settled", policy)
	}
	record.settled = true
	return *record, nil
}

// Refund refunds, in one round trip, each charge that filter selects and that is neither settled nor refunded.
func (c *Charges) Refund(filter func(Charge) bool) {
	var adjustments []store.Adjustment
	defer func() { c.adjust(adjustments...) }() // after the unlock, and even if a user's function panics in filter

	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range c.records {
		if record := &c.records[i]; record.isOpen() && filter(record.Charge) {
			record.refunded = true
			adjustments = append(adjustments, c.buildAdjustment(record, -record.units))
		}
	}
	if c.hasLeases && c.getRenewalInterval() == 0 {
		c.renewalTimer.Stop()
	}
}
