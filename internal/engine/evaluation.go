package engine

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/internal/store"
)

// DecideOptions configures one Evaluation.
type DecideOptions struct {
	// MaxDelay is the longest delay to accept in a leaky bucket's queue, or counter.NoMaxDelay.
	MaxDelay time.Duration
	// CountsViolations makes a refusal count toward the policy's automatic ban.
	CountsViolations bool
	// AllowsLeases is set by callers that will release concurrency slots.
	AllowsLeases bool

	// dryRun reads the counters, charges nothing, and notifies no observer.
	dryRun bool
	// ignoresLimits charges each claim separately, even past its limit.
	ignoresLimits bool
	// hidesRefusal and hidesAdmission keep observers from counting one request twice.
	hidesRefusal, hidesAdmission bool
}

// An Evaluation decides the claims of one request in one round trip. Call AppendClaim for each claim,
// then Decide, then Release.
type Evaluation struct {
	// ClientIP is the address of an HTTP request, which bans and overrides also match.
	ClientIP netip.Addr
	// Claims are the input.
	Claims []Claim
	// Decision is the output: the merged decision of all claims except shadows.
	Decision Decision

	engine   *Engine
	options  DecideOptions
	outcomes []outcome     // one per claim
	waited   time.Duration // for Redis so far; all calls of one request share Options.Timeout

	ops       []store.Op
	results   []store.Result
	keyBuffer []byte // backs the ops' keys
}

// An Evaluation and the memory for one claim are one allocation. A goroutine that resumes after a
// round trip finds them evicted from the CPU's cache, and adjacent lines are prefetched.
var evaluationPool = sync.Pool{New: func() any {
	block := new(struct {
		Evaluation
		claims   [1]Claim
		outcomes [1]outcome
		ops      [1]store.Op
		results  [1]store.Result
		key      [64]byte
	})
	v := &block.Evaluation
	v.Claims, v.outcomes, v.ops, v.results, v.keyBuffer = block.claims[:], block.outcomes[:], block.ops[:], block.results[:], block.key[:]
	return v
}}

// NewEvaluation returns an Evaluation without claims.
func (e *Engine) NewEvaluation(options DecideOptions) *Evaluation {
	v := evaluationPool.Get().(*Evaluation)
	v.engine, v.options, v.ClientIP, v.Claims, v.waited = e, options, netip.Addr{}, v.Claims[:0], 0
	return v
}

// Release returns v to the pool.
func (v *Evaluation) Release() {
	v.engine = nil
	evaluationPool.Put(v)
}

// AppendClaim appends a zero Claim for the caller to fill.
func (v *Evaluation) AppendClaim() *Claim { return appendZero(&v.Claims) }

// appendZero appends a zero element in place, which avoids copying a large struct.
func appendZero[T any](list *[]T) *T {
	length := len(*list)
	*list = slices.Grow(*list, 1)[:length+1]
	element := &(*list)[length]
	*element = *new(T)
	return element
}

var processStart = time.Now()

// Decide charges all the claims, which must be valid, or none, and sets v.Decision. The error wraps
// [ErrUnavailable] if the decision's reason is Unavailable. After any other error there is no
// decision, and if that error is ctx's, the claims may still be charged.
func (v *Evaluation) Decide(ctx context.Context) error {
	observers := v.engine.observers.load()
	var startTime time.Duration
	if len(observers) > 0 {
		startTime = time.Since(processStart) // reads one clock, where time.Now reads two
	}

	v.matchRules()
	if err := v.admitInStore(ctx); err != nil {
		return err
	}
	v.buildDecisions()

	isHidden := v.options.dryRun || v.options.hidesAdmission && v.Decision.Allowed || v.options.hidesRefusal && !v.Decision.Allowed
	if len(observers) > 0 && !isHidden {
		v.notifyObservers(ctx, observers, time.Since(processStart)-startTime)
	}
	if v.Decision.Reason == Unavailable {
		return v.findRedisError()
	}
	return nil
}

// DecideIfActive is Decide, except that it charges nothing and returns the error of a ctx that has already ended.
func (v *Evaluation) DecideIfActive(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return v.Decide(ctx)
}

// HasDecision reports whether Decide, having returned err, produced a decision.
func HasDecision(err error) bool { return err == nil || errors.Is(err, ErrUnavailable) }

// matchRules starts each claim's outcome with its override, its ban and its limit.
func (v *Evaluation) matchRules() {
	set := v.engine.rules
	if !set.IsLoaded() { // only until the first load after start-up
		v.waited += set.Prefetch(v.buildQueries())
	}
	v.outcomes = v.outcomes[:0]
	hasRules := !set.IsEmpty()
	for i := range v.Claims {
		claim, o := &v.Claims[i], appendZero(&v.outcomes)
		if hasRules {
			o.ruleMatch = set.Find(v.buildQuery(claim))
		}
		o.selectLimit(claim)
	}
}

func (v *Evaluation) buildQuery(claim *Claim) rules.Query {
	return rules.Query{Policy: claim.Policy.Name, Key: claim.Key, ClientIP: v.ClientIP}
}

func (v *Evaluation) buildQueries() []rules.Query {
	queries := make([]rules.Query, len(v.Claims))
	for i := range v.Claims {
		queries[i] = v.buildQuery(&v.Claims[i])
	}
	return queries
}

// admitInStore sends the claims to the store as ops, unless an operator's ban has already refused them.
func (v *Evaluation) admitInStore(ctx context.Context) error {
	for i := range v.outcomes {
		if spec := v.outcomes[i].spec; spec.IsConcurrencyLimit() {
			if !v.options.AllowsLeases {
				return fmt.Errorf("ratelimit: policy %q: limit %q requires Release; call Reserve or Wait", v.Claims[i].Policy.Name, v.outcomes[i].limit())
			}
			if !v.options.dryRun {
				ctx = context.WithoutCancel(ctx) // nobody would release a slot that was granted after ctx ended
			}
		}
	}
	if v.isBannedByOperator() && !v.options.dryRun && !v.options.ignoresLimits {
		return nil
	}
	v.buildOps()
	if len(v.ops) == 0 { // every limit is Unlimited
		return nil
	}
	return v.engine.store.Admit(ctx, v.ops, v.results, &v.waited)
}

func (v *Evaluation) isBannedByOperator() bool {
	for i := range v.outcomes {
		if v.outcomes[i].ruleMatch.Ban != nil && !v.Claims[i].Policy.Shadow {
			return true
		}
	}
	return false
}

// buildOps builds one op per limited claim: first the enforced ones as one group, then each shadow
// as a group of its own, so that it refuses nothing else.
func (v *Evaluation) buildOps() {
	count := len(v.Claims)
	v.ops, v.results, v.keyBuffer = slices.Grow(v.ops[:0], count), slices.Grow(v.results[:0], count)[:count], v.keyBuffer[:0]
	group := uint8(0)
	for _, shadow := range [...]bool{false, true} {
		for i := range v.Claims {
			claim, o := &v.Claims[i], &v.outcomes[i]
			if claim.Policy.Shadow != shadow || o.spec.IsUnlimited() {
				continue
			}
			if shadow || v.options.ignoresLimits {
				group++
			}
			o.result = &v.results[len(v.ops)] // the store overwrites it
			o.op = appendZero(&v.ops)
			v.buildOp(claim, o, group)
		}
		if len(v.ops) == count {
			break
		}
	}
	v.results = v.results[:len(v.ops)]
}

func (v *Evaluation) buildOp(claim *Claim, o *outcome, group uint8) {
	policy, op := &claim.Policy, o.op
	op.Key, op.Spec, op.Group = v.buildKey(claim, o.spec.ID()), o.spec, group
	op.Cost, op.MaxUsed = o.cost, o.spec.MaxUsed(o.cost, v.options.MaxDelay)
	op.DryRun, op.OnFailure = v.options.dryRun, policy.OnFailure
	if v.options.ignoresLimits {
		op.MaxUsed, op.DryRun = o.getMaxOverrun(claim), claim.Cost <= 0 || o.ruleMatch.Ban != nil
	} else if policy.SyncInterval > 0 && o.spec.Kind().Syncable && !op.DryRun {
		op.SyncInterval = policy.SyncInterval
	}
	if escalation := &policy.Escalation; escalation.After > 0 {
		banID := counter.BanID
		if policy.Shadow {
			banID = shadowBanID
		}
		op.Ban = store.BanCheck{
			Key:             v.buildKey(claim, banID),
			Spec:            counter.NewBanSpec(int64(escalation.After), escalation.Within, escalation.For, max(escalation.Max, escalation.For)),
			CountsViolation: v.options.CountsViolations,
		}
	}
}

func (v *Evaluation) buildKey(claim *Claim, specID string) []byte {
	start := len(v.keyBuffer)
	v.keyBuffer = v.engine.appendKey(v.keyBuffer, claim.Key, specID, claim.Policy.Name)
	return v.keyBuffer[start:len(v.keyBuffer):len(v.keyBuffer)]
}

// buildDecisions builds each claim's decision, and merges those of the enforced ones.
func (v *Evaluation) buildDecisions() {
	isFirst, hasEvictedBan := true, false
	for i := range v.Claims {
		claim, o := &v.Claims[i], &v.outcomes[i]
		o.buildDecision(claim, &v.options)
		if o.ruleMatch.Ban != nil {
			o.applyOperatorBan(v.engine.rules.Now())
		}
		if claim.Policy.Shadow {
			continue
		}
		if o.op != nil && o.op.Ban.Key != nil {
			if o.result.BanConfirmed {
				v.engine.rules.RecordAutoBan(claim.Policy.Name, claim.Key, toMillisRoundingUp(o.result.BanEndMicros))
			}
			hasEvictedBan = o.applyAutoBanRecord() || hasEvictedBan
		}
		if isFirst {
			v.Decision, isFirst = o.decision, false
		} else {
			v.Decision.Merge(&o.decision)
		}
	}
	if isFirst { // there are only shadows, or no claims
		v.Decision = Decision{Allowed: true, Source: FromMemory}
	}
	if hasEvictedBan { // the store admitted the request, since it had lost the ban's counter
		v.refundAll()
	}
}

// refundAll reverses the charges that the store has just made.
func (v *Evaluation) refundAll() {
	var charges Charges
	charges.Record(v)
	charges.Refund(func(Charge) bool { return true })
	for i := range v.results {
		v.results[i].Charged = false
	}
}

func (v *Evaluation) findRedisError() error {
	for i := range v.outcomes {
		if o := &v.outcomes[i]; o.decision.Reason == Unavailable {
			return wrapUnavailable(o.result.Err)
		}
	}
	return nil
}

// DecisionOf returns the own decision of Claims[index].
func (v *Evaluation) DecisionOf(index int) *Decision { return &v.outcomes[index].decision }
