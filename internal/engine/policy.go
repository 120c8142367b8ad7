package engine

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

const maxNameLength = 128

// MaxClaims is the maximum number of claims in one evaluation.
const MaxClaims = store.MaxOps

// Errors of a call's arguments.
var (
	ErrTooManyClaims = fmt.Errorf("ratelimit: at most %d policies can apply to one request", MaxClaims)
	ErrDuplicateName = errors.New("it is given twice in one call")
	errZeroKey       = errors.New("it is the zero Key, which identifies no client")
)

// A Policy is the part of the public Policy that does not depend on HTTP. Errors use the public field names.
type Policy struct {
	Name         string
	Limit        algorithms.Limit
	Tiers        map[string]algorithms.Limit
	Escalation   algorithms.Escalation
	SyncInterval time.Duration
	WarnAt       float64
	OnFailure    store.FailureMode
	Shadow, Shed bool
	HasRefundIf  bool
}

// A Claim requests Cost units of one policy for one client.
type Claim struct {
	Policy Policy
	Key    keyfuncs.Key
	Tier   string
	Cost   int
	// Limit, unless zero, takes precedence over the policy's Limit and Tiers.
	Limit algorithms.Limit
}

// FieldError prefixes err with the policy's name and the field.
func (p *Policy) FieldError(field string, err error) error {
	return fmt.Errorf("ratelimit: policy %q: %s: %w", p.Name, field, err)
}

// Validate checks every field and tier.
func (p *Policy) Validate() error {
	if err := p.validateWithoutTiers(); err != nil {
		return err
	}
	for _, tier := range slices.Sorted(maps.Keys(p.Tiers)) {
		if err := p.validateTier(tier); err != nil {
			return err
		}
	}
	return nil
}

// Validate checks only what the claim uses, which is fast enough for every call.
func (c *Claim) Validate() error {
	p := &c.Policy
	if err := p.validateWithoutTiers(); err != nil {
		return err
	}
	if c.Key.IsZero() {
		return p.FieldError("Key", errZeroKey)
	}
	if len(p.Tiers) > 0 {
		if err := p.validateTier(c.Tier); err != nil {
			return err
		}
	}
	return c.ValidateLimit("Claim.Limit")
}

// ValidateLimit checks c.Limit, which came from field.
func (c *Claim) ValidateLimit(field string) error {
	if c.Limit == (algorithms.Limit{}) {
		return nil
	}
	return c.Policy.validateAlternativeLimit(field, c.Limit)
}

// ValidateCost rejects a negative cost.
func (c *Claim) ValidateCost() error {
	if c.Cost < 0 {
		return c.Policy.FieldError("Cost", fmt.Errorf("it is negative (%d)", c.Cost))
	}
	return nil
}

func (p *Policy) validateWithoutTiers() error {
	if err := validateName(p.Name); err != nil {
		return p.FieldError("Name", err)
	}
	if err := p.validateLimit(p.Limit); err != nil {
		return p.FieldError("Limit", err)
	}
	if err := p.Escalation.Validate(); err != nil {
		return p.FieldError("Ban", err)
	}
	switch {
	case p.OnFailure > store.FailClosed:
		return p.FieldError("OnFailure", fmt.Errorf("%d is not FailLocal, FailOpen or FailClosed", p.OnFailure))
	case !(p.WarnAt >= 0 && p.WarnAt <= 1): // also rejects NaN
		return p.FieldError("WarnAt", fmt.Errorf("it must be a fraction from 0 to 1, such as 0.8, not %v", p.WarnAt))
	case p.SyncInterval == 0:
	case p.SyncInterval < time.Millisecond:
		return p.FieldError("Sync", fmt.Errorf("it must be at least 1ms, not %v", p.SyncInterval))
	case p.OnFailure == store.FailClosed:
		return p.FieldError("Sync", errors.New("it admits without Redis, which FailClosed forbids"))
	case p.HasRefundIf:
		return p.FieldError("Sync", errors.New("it cannot be combined with RefundIf"))
	case p.Escalation.After > 0:
		return p.FieldError("Sync", errors.New("it cannot be combined with Ban"))
	}
	return nil
}

func (p *Policy) validateTier(tier string) error {
	limit, found := p.Tiers[tier]
	if !found || p.checkAlternativeLimit(limit) == nil { // formats the field only for an error
		return nil
	}
	return p.validateAlternativeLimit(fmt.Sprintf("Tiers[%q]", tier), limit)
}

func (p *Policy) validateAlternativeLimit(field string, limit algorithms.Limit) error {
	if err := p.checkAlternativeLimit(limit); err != nil {
		return p.FieldError(field, err)
	}
	return nil
}

// checkAlternativeLimit checks a limit that replaces p.Limit for some clients.
func (p *Policy) checkAlternativeLimit(limit algorithms.Limit) error {
	err := p.validateLimit(limit)
	if err == nil && !canReplace(limit, p.Limit) && p.Limit != algorithms.Unlimited() {
		return errors.New("a policy limits either requests in flight or a rate, not both")
	}
	return err
}

// canReplace reports whether limit and base are both rates or both concurrency limits.
func canReplace(limit, base algorithms.Limit) bool {
	return limit == algorithms.Unlimited() || counter.Spec(limit).IsConcurrencyLimit() == counter.Spec(base).IsConcurrencyLimit()
}

func (p *Policy) validateLimit(limit algorithms.Limit) error {
	if err := limit.Validate(); err != nil {
		return err
	}
	switch spec := counter.Spec(limit); {
	case p.SyncInterval != 0 && !spec.Kind().Syncable && !spec.IsUnlimited():
		return fmt.Errorf("%v cannot be used with Sync, which needs a fixed or sliding window, a token bucket or a calendar", limit)
	case p.HasRefundIf && spec.IsConcurrencyLimit():
		return errors.New("a concurrency slot is always released, so it takes no RefundIf")
	}
	return nil
}

func validateName(name string) error {
	switch {
	case name == "":
		return errors.New("it is empty")
	case len(name) > maxNameLength:
		return fmt.Errorf("it is longer than %d bytes", maxNameLength)
	case !isPrintable(name):
		return errors.New("it has a control character or is not UTF-8")
	}
	return nil
}

func isPrintable(text string) bool {
	for i := range len(text) {
		if text[i] < ' ' || text[i] > '~' {
			return utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
		}
	}
	return true
}
