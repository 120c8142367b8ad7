package engine

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/internal/store"
)

// A ClientStatus is the result of inspecting one claim.
type ClientStatus struct {
	Decision       Decision
	Used           int64
	EffectiveLimit algorithms.Limit
	Override, Ban  *rules.Rule // nil if there is none; an automatic ban has the kind AutoBanRecord
}

// Inspect reads the counters and rules of valid claims, and changes nothing. The claims are independent,
// and each MaxClaims of them share one timeout.
func (e *Engine) Inspect(ctx context.Context, claims []Claim) ([]ClientStatus, error) {
	v := e.NewEvaluation(DecideOptions{MaxDelay: counter.NoMaxDelay, AllowsLeases: true, dryRun: true})
	defer v.Release()
	statuses, fetcher := make([]ClientStatus, 0, len(claims)), e.rules.NewFetcher()
	for chunk := range slices.Chunk(claims, MaxClaims) {
		v.Claims = append(v.Claims[:0], chunk...)
		if err := v.readCounters(ctx, fetcher); err != nil {
			return nil, err
		}
		for i := range v.outcomes {
			statuses = append(statuses, v.outcomes[i].buildStatus(&v.Claims[i]))
		}
	}
	return statuses, nil
}

// readCounters is a dry run with the rules as Redis has them now, and without failure modes.
func (v *Evaluation) readCounters(ctx context.Context, fetcher *rules.Fetcher) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	startTime := time.Now()
	matches, err := fetcher.Fetch(ctx, v.buildQueries())
	if err != nil {
		return wrapRedisError(ctx, err)
	}
	v.waited, v.outcomes = time.Since(startTime), v.outcomes[:0]
	for i := range v.Claims {
		claim, o := &v.Claims[i], appendZero(&v.outcomes)
		claim.Policy.OnFailure, o.ruleMatch = store.FailClosed, matches[i]
		o.selectLimit(claim)
	}
	if err := v.admitInStore(ctx); err != nil {
		return err
	}
	v.buildDecisions()
	for i := range v.results {
		if err := v.results[i].Err; err != nil {
			return wrapUnavailable(err)
		}
	}
	return nil
}

func (o *outcome) buildStatus(claim *Claim) ClientStatus {
	status := ClientStatus{Decision: o.decision, Used: o.used, EffectiveLimit: o.limit(), Override: o.ruleMatch.Override, Ban: o.ruleMatch.Ban}
	if status.Ban == nil && o.banEndMicros != 0 {
		id := rules.ID{Kind: rules.AutoBanRecord, Key: claim.Key, Policy: claim.Policy.Name}
		status.Ban = &rules.Rule{ID: id, EndMillis: toMillisRoundingUp(o.banEndMicros)}
	}
	return status
}

func toMillisRoundingUp(micros int64) int64 { return (micros + 999) / 1000 }
