package engine

import (
	"context"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

// RefuseEarly decides a request from part of its claims, so that the caller need not compute the
// rest. A claim for which isComplete returns false gets the client's IP as its key, and takes part
// only if an operator has banned that IP.
//
// It does I/O only if a ban or a cached refusal predicts a refusal. If it returns true, v holds the
// claims that took part and their decisions. Otherwise nothing stays charged.
func (v *Evaluation) RefuseEarly(ctx context.Context, isComplete func(claimIndex int) bool) bool {
	options := v.options
	options.hidesAdmission = true
	partial := v.engine.NewEvaluation(options)
	defer partial.Release()
	partial.ClientIP = v.ClientIP

	for i := range v.Claims {
		if !isComplete(i) {
			v.Claims[i].Key = keyfuncs.IPKey(v.ClientIP)
		}
	}
	v.matchRules()
	for i := range v.Claims {
		if claim := &v.Claims[i]; !claim.Policy.Shadow && (isComplete(i) || v.outcomes[i].ruleMatch.Ban != nil) {
			partial.Claims = append(partial.Claims, *claim)
		}
	}
	if !partial.predictRefusal() {
		return false
	}
	partial.waited = v.waited
	if err := partial.Decide(ctx); err != nil && partial.Decision.Reason != Unavailable {
		return false // the complete evaluation reports the error
	}
	if partial.Decision.Allowed { // the prediction was out of date
		partial.refundAll()
		v.waited = partial.waited
		return false
	}
	*v, *partial = *partial, *v
	return true
}

func (v *Evaluation) predictRefusal() bool {
	v.Decision = Decision{}
	v.matchRules()
	if v.isBannedByOperator() {
		return true
	}
	for i := range v.outcomes {
		if v.outcomes[i].ruleMatch.AutoBanEndMillis != 0 && v.Claims[i].Policy.Escalation.After > 0 {
			return true
		}
	}
	v.buildOps()
	return len(v.ops) > 0 && v.engine.store.IsKnownRefused(v.ops)
}
