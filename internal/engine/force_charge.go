package engine

import (
	"context"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
)

// ForceCharge is Decide for costs that were already incurred: it charges each claim separately, even
// past its limit. It refunds a negative cost from the current window, and only reads for a cost of 0.
func (v *Evaluation) ForceCharge(ctx context.Context) error {
	v.options.ignoresLimits, v.options.MaxDelay = true, counter.NoMaxDelay
	v.matchRules()
	var refunds []store.Adjustment
	for i := range v.Claims {
		claim, spec := &v.Claims[i], v.outcomes[i].spec
		if claim.Cost < 0 && !spec.IsUnlimited() && !spec.IsConcurrencyLimit() {
			key := v.engine.appendKey(nil, claim.Key, spec.ID(), claim.Policy.Name)
			refunds = append(refunds, store.Adjustment{Key: key, Spec: spec, Units: max(int64(claim.Cost), -counter.MaxUnits)})
		}
	}
	if len(refunds) > 0 {
		// If Redis fails here, it also fails the read in Decide, which reports it.
		if err := v.engine.store.Adjust(ctx, refunds, make([]store.Result, len(refunds)), &v.waited); err != nil {
			return err
		}
	}
	return v.Decide(ctx)
}

// getMaxOverrun returns the MaxUsed of a forced charge. A sliding log stores an entry for each, which
// the author of a policy with another algorithm has not accepted. If an override supplies the log, only
// the charge that exceeds the limit is stored, and no later one.
func (o *outcome) getMaxOverrun(claim *Claim) int64 {
	if o.ruleMatch.Override == nil || !o.spec.Kind().KeepsLog || counter.Spec(claim.Policy.Limit).Kind().KeepsLog {
		return store.MaxOverrun
	}
	return o.spec.Capacity() + o.cost
}
