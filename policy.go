package ratelimit

import (
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/keyfuncs"
	"github.com/ratelimit/ratelimit/middleware"
)

// A Policy is one limit and the clients that it applies to. It needs a Name and a Limit.
// The fields that read a request or a response are used only over HTTP.
type Policy struct {
	// Name identifies the counters: two routes under one name share them.
	Name string
	// Key identifies the client. The default is keyfuncs.IP(), which is also used when the key is absent.
	Key keyfuncs.Func
	// Limit applies to every client whose tier is not in Tiers.
	Limit algorithms.Limit
	// Tier returns the name of the client's plan.
	Tier func(*http.Request) (string, error)
	// Tiers are the limits of the plans. Between two limits with the same algorithm and window,
	// a client's usage carries over.
	Tiers map[string]algorithms.Limit
	// LimitFunc returns this request's limit, as from a database. The zero Limit leaves the choice to
	// Tiers and Limit, and an override takes precedence. An error or an invalid limit stops the request,
	// uncharged, with 500. Usage carries over as between tiers.
	LimitFunc func(*http.Request) (algorithms.Limit, error)
	// Cost returns how many units a request consumes. The default is 1, and 0 counts as 1.
	Cost func(*http.Request) (int, error)
	// Skip reports whether the policy does not apply to a request.
	Skip func(*http.Request) bool
	// Exempt lists the IP addresses and CIDR ranges that the policy does not apply to.
	// A request that a proxy among them forwards for another address is not exempt.
	Exempt []string

	// OnFailure selects what decides when Redis does not.
	OnFailure FailureMode
	// RefundIf refunds the cost after a response with such a status, so that only the others count.
	// Nothing is refunded after a panic or a hijack, or if the client disconnected before the status
	// was written. Where the status is unknown, or says nothing as in gRPC, only [SetRefund] refunds.
	RefundIf func(status int) bool
	// WarnAt is the fraction of the limit, such as 0.8, from which responses carry a warning.
	WarnAt float64
	// HeaderSuffix gives the policy headers of its own, in place of the plain ones: "Tokens" writes
	// X-RateLimit-Remaining-Tokens, and so on.
	HeaderSuffix string
	// Ban bans a client from this policy if it keeps sending requests that this policy refuses.
	Ban algorithms.Escalation
	// Shed answers 503 instead of 429, for a limit that protects the service as a whole.
	Shed bool
	// Shadow counts and notifies the observers, but never refuses, delays or sets a header.
	Shadow bool
	// Sync, if set, decides in this process and synchronizes with Redis at this interval. Between two
	// synchronizations an instance admits at most a tenth of what it last knew to remain.
	Sync time.Duration
}

// A FailureMode selects what happens to a request when Redis returns an error or no reply.
type FailureMode uint8

const (
	// FailLocal limits in this process, starting from the last known usage. It is the default.
	FailLocal = FailureMode(store.FailLocal)
	// FailOpen admits the request.
	FailOpen = FailureMode(store.FailOpen)
	// FailClosed answers 503, or returns [ErrUnavailable].
	FailClosed = FailureMode(store.FailClosed)
)

// Validate returns an error that names the policy and its first invalid field, or nil.
func (p Policy) Validate() error {
	policy := p.toMiddleware()
	return policy.Validate()
}

// copyToEngine fills target in place, since it runs for every claim.
func (p *Policy) copyToEngine(target *engine.Policy) {
	target.Name, target.Limit, target.Tiers, target.Escalation = p.Name, p.Limit, p.Tiers, p.Ban
	target.SyncInterval, target.WarnAt, target.OnFailure = p.Sync, p.WarnAt, store.FailureMode(p.OnFailure)
	target.Shadow, target.Shed, target.HasRefundIf = p.Shadow, p.Shed, p.RefundIf != nil
}

func (p *Policy) toMiddleware() middleware.Policy {
	policy := middleware.Policy{
		Key: p.Key, Tier: p.Tier, Cost: p.Cost, LimitFunc: p.LimitFunc, Skip: p.Skip,
		Exempt: p.Exempt, RefundIf: p.RefundIf, HeaderSuffix: p.HeaderSuffix,
	}
	p.copyToEngine(&policy.Policy)
	return policy
}
