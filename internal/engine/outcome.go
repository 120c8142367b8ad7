package engine

import (
	"cmp"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/internal/store"
)

// defaultRetryAfter is suggested where the wait is unknown: for a concurrency slot, or for Redis.
const defaultRetryAfter = time.Second

// An outcome is what an Evaluation determines for one claim.
type outcome struct {
	ruleMatch rules.Match
	tier      string       // after any override
	spec      counter.Spec // the effective limit
	cost      int64

	op     *store.Op // nil if the store was not asked
	result *store.Result

	used         int64
	banEndMicros int64 // of an automatic ban
	decision     Decision
}

func (o *outcome) limit() algorithms.Limit { return algorithms.Limit(o.spec) }

func (o *outcome) isCharged() bool { return o.result != nil && o.result.Charged }

// selectLimit applies, in rising precedence, the policy's limit, the tier, the claim's limit and an override.
func (o *outcome) selectLimit(claim *Claim) {
	o.cost = min(max(int64(claim.Cost), 1), counter.MaxUnits+1) // Lua cannot hold larger costs exactly
	o.tier = claim.Tier
	override := o.ruleMatch.Override
	overridesTier := override != nil && override.Tier != ""
	if overridesTier {
		o.tier = override.Tier
	}

	limit := claim.Policy.Limit
	tierLimit, hasTier := claim.Policy.Tiers[o.tier]
	if hasTier = hasTier && tierLimit.Validate() == nil; hasTier {
		limit = tierLimit
	}
	if claim.Limit != (algorithms.Limit{}) && (!overridesTier || !hasTier) {
		limit = claim.Limit
	}

	if override != nil && !overridesTier {
		base := limit
		if base == algorithms.Unlimited() {
			base = claim.Policy.Limit
		}
		if override.Limit.Validate() == nil && canReplace(override.Limit, base) {
			limit = override.Limit
		} else {
			o.ruleMatch.Override = nil
		}
	}
	o.spec = counter.Spec(limit)
}

var sources = [...]Source{store.FromMemory: FromMemory, store.FromRedis: FromRedis, store.FromFailureMode: FromFailureMode}

// buildDecision derives the claim's decision from the store's result, in the same way for every store.
func (o *outcome) buildDecision(claim *Claim, options *DecideOptions) {
	d, policy, result := &o.decision, &claim.Policy, o.result
	d.Allowed, d.Policy, d.Source = true, policy.Name, FromMemory
	if result == nil {
		return
	}
	d.Source = sources[result.Source]
	if result.Err != nil && o.op.OnFailure != store.FailLocal {
		if o.op.OnFailure == store.FailClosed {
			d.Allowed, d.Reason, d.RetryAfter = false, Unavailable, defaultRetryAfter
		}
		return
	}

	spec, kind, state, nowMicros := o.spec, o.spec.Kind(), &result.State, result.NowMicros
	o.used = spec.Used(*state, nowMicros)
	d.Allowed, d.AtMicros = result.Allowed, nowMicros
	d.Limit, d.Remaining = int(spec.Capacity()), int(max(spec.MaxUsed(1, options.MaxDelay)-o.used, 0))
	if !kind.IsConcurrencyLimit {
		d.Window = spec.Window()
		if o.used > 0 || kind.Calendar {
			d.ResetAfter = spec.DurationUntilUsage(*state, nowMicros, 0)
		}
	}
	maxUsed := o.op.MaxUsed
	if options.ignoresLimits {
		maxUsed = spec.MaxUsed(o.cost, counter.NoMaxDelay)
		d.Allowed = o.used <= maxUsed || claim.Cost < 0
	}

	switch {
	case d.Allowed:
		if kind.Queues && result.Charged && o.used > o.cost {
			d.Delay = spec.DurationUntilUsage(*state, nowMicros, o.cost)
		}
		d.Warning = policy.WarnAt > 0 && float64(o.used)/float64(d.Limit) >= policy.WarnAt
	case o.cost > maxUsed:
		d.Reason = NeverFits
	case kind.IsConcurrencyLimit:
		d.Reason, d.RetryAfter = Busy, defaultRetryAfter
	default:
		d.Reason, d.RetryAfter = OverLimit, spec.DurationUntilUsage(*state, nowMicros, maxUsed-o.cost)
	}
	if !d.Allowed && policy.Shed {
		d.Reason = Overloaded
	}
	if result.BanEndMicros != 0 {
		o.applyAutoBan(result.BanEndMicros)
	}
}

func (o *outcome) applyAutoBan(endMicros int64) {
	o.banEndMicros = endMicros
	o.applyBan(time.Duration(max(endMicros-o.result.NowMicros, 1)) * time.Microsecond)
}

// autoBanRecordTolerance is how much later than its ban the record of an automatic ban may end.
const autoBanRecordTolerance = time.Second

// applyAutoBanRecord refuses a client whose automatic ban is listed although the store has lost the
// ban's counter, as by eviction. It reports whether it did.
func (o *outcome) applyAutoBanRecord() bool {
	endMicros, nowMicros := o.ruleMatch.AutoBanEndMillis*1000, o.result.NowMicros
	if o.banEndMicros != 0 || nowMicros == 0 || endMicros-nowMicros <= autoBanRecordTolerance.Microseconds() {
		return false
	}
	o.applyAutoBan(endMicros)
	return true
}

// applyOperatorBan refuses the claim, whose counter has usually not been read.
func (o *outcome) applyOperatorBan(now time.Time) {
	d := &o.decision
	d.AtMicros = now.UnixMicro()
	if !o.spec.IsUnlimited() {
		d.Limit = int(o.spec.Capacity())
		if !o.spec.IsConcurrencyLimit() {
			d.Window = o.spec.Window()
		}
	}
	var remaining time.Duration
	if endMillis := o.ruleMatch.Ban.EndMillis; endMillis != 0 {
		remaining = max(time.UnixMilli(endMillis).Sub(now), time.Millisecond)
	}
	o.applyBan(remaining)
}

// applyBan refuses the claim for remaining, or permanently if that is 0.
func (o *outcome) applyBan(remaining time.Duration) {
	d := &o.decision
	retryAfter := max(remaining, d.RetryAfter)
	if remaining == 0 || !d.Allowed && d.RetryAfter == 0 {
		retryAfter = 0 // waiting does not help
	}
	d.Allowed, d.Warning, d.Reason, d.Remaining, d.Delay = false, false, Banned, 0, 0
	d.RetryAfter, d.ResetAfter = retryAfter, max(d.ResetAfter, cmp.Or(retryAfter, remaining))
}
