// Package manage implements the operator's operations: lookup, reset, ban, override and usage.
// The CLI and the admin API parse their input into its requests, and print its results.
package manage

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A Manager runs operations on one limiter.
type Manager struct {
	Limiter *ratelimit.Limiter
	// Policies is nil if they are unknown, as for the CLI without a policy file. Policy names and
	// keys are then not checked.
	Policies []ratelimit.Policy
	// HasRuleCache is set if Limiter already holds all bans in memory, so that searching them is cheap.
	HasRuleCache bool
	// SearchTimeout bounds the scan of a lookup. 0 means no bound.
	SearchTimeout time.Duration
	// OnProgress, if set, is called during a scan with the number of counters read so far.
	OnProgress func(counterCount int)
}

// A FieldError reports an invalid field of a request. Nothing was changed.
type FieldError struct {
	Field string // its name in JSON
	Err   error
}

func (e *FieldError) Error() string { return e.Field + ": " + e.Err.Error() }
func (e *FieldError) Unwrap() error { return e.Err }

func newFieldError(field, format string, args ...any) error {
	return &FieldError{field, fmt.Errorf(format, args...)}
}

// A Target names a client, under one policy or, without Policy, under all.
type Target struct {
	Client string `json:"client"` // as keyfuncs.ParseKey reads it
	Policy string `json:"policy"`
}

func parseClient(text string) (keyfuncs.Key, error) {
	key, err := keyfuncs.ParseKey(text)
	if err != nil {
		return key, &FieldError{"client", err}
	}
	return key, nil
}

func (m *Manager) resolveTarget(target Target) (keyfuncs.Key, []ratelimit.Policy, error) {
	key, err := parseClient(target.Client)
	if err != nil {
		return key, nil, err
	}
	policies, err := m.SelectPolicies(target.Policy)
	return key, policies, err
}

// SelectPolicies returns the policy with this name, or all policies for "". It returns nil if the
// policies are unknown.
func (m *Manager) SelectPolicies(name string) ([]ratelimit.Policy, error) {
	if name == "" || m.Policies == nil {
		return m.Policies, nil
	}
	if i := slices.IndexFunc(m.Policies, func(p ratelimit.Policy) bool { return p.Name == name }); i >= 0 {
		return m.Policies[i : i+1], nil
	}
	return nil, newFieldError("policy", "none is named %q (there are: %s)", name, joinFirst(listNames(m.Policies)))
}

func listNames(policies []ratelimit.Policy) (names []string) {
	for _, p := range policies {
		names = append(names, p.Name)
	}
	return names
}

// joinFirst joins at most 20 items for a message.
func joinFirst(items []string) string {
	const maxItems = 20
	if len(items) > maxItems {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxItems], ", "), len(items)-maxItems)
	}
	return strings.Join(items, ", ")
}

// defaultTier names Policy.Limit in a lookup, unless the policy has a tier with this name.
const defaultTier = "default"

func checkTier(tier string, policies []ratelimit.Policy) error {
	if !slices.ContainsFunc(policies, func(p ratelimit.Policy) bool { _, found := p.Tiers[tier]; return found }) {
		return newFieldError("tier", "no selected policy has a tier named %q", tier)
	}
	return nil
}

func checkOptionalTier(tier string, policies []ratelimit.Policy) error {
	if tier == "" || tier == defaultTier {
		return nil
	}
	return checkTier(tier, policies)
}

// parseEnd returns the time at which duration, such as "2h", ends if it starts now. It returns the
// zero time for "".
func parseEnd(duration string) (time.Time, error) {
	if duration == "" {
		return time.Time{}, nil
	}
	parsed, err := algorithms.ParseDuration(duration)
	if err == nil && parsed <= 0 {
		err = errors.New("the duration must be greater than 0")
	}
	if err != nil {
		return time.Time{}, &FieldError{"for", err}
	}
	return time.Now().Add(parsed), nil
}

func isConcurrencyLimit(limit algorithms.Limit) bool { return counter.Spec(limit).IsConcurrencyLimit() }

func formatScope(policy string) string {
	if policy == "" {
		return "all policies"
	}
	return "policy " + policy
}

func formatCount(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
