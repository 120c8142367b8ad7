package manage

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// An Action names a kind of change. It is also the name of its API endpoint.
type Action string

// The actions.
const (
	ResetAction          Action = "reset"
	BanAction            Action = "ban"
	UnbanAction          Action = "unban"
	OverrideAction       Action = "override"
	RemoveOverrideAction Action = "remove-override"
)

// ErrForceRequired means that a change was not made because of its warnings.
var ErrForceRequired = errors.New("nothing was changed")

// ErrScopeRequired means that a request must name a policy or set AllPolicies.
var ErrScopeRequired = errors.New("name one policy, or select all policies explicitly")

// A Change says what an operation did or, in a dry run, would do. With an error, its Action is set
// if the request was valid.
type Change struct {
	Action Action           `json:"action"`
	Key    keyfuncs.Key     `json:"key"`
	Policy string           `json:"policy,omitempty"`
	Limit  algorithms.Limit `json:"limit,omitzero"`
	Tier   string           `json:"tier,omitempty"`
	Until  time.Time        `json:"until,omitzero"`
	Note   string           `json:"note,omitempty"`
	DryRun bool             `json:"dryRun,omitzero"`

	// Summary and Details state the other fields as sentences.
	Summary  string   `json:"summary"`
	Details  []string `json:"details,omitempty"`
	Warnings []string `json:"warnings,omitempty"`

	// ResetCount is the number of counters erased. Erased lists at most 200 of them.
	ResetCount *int      `json:"resetCount,omitzero"`
	Erased     []Counter `json:"erased,omitempty"`
	// Removed holds the rules that were removed or replaced.
	Removed []Rule `json:"removed,omitempty"`
	// RemainingRules and FullCounters are what still applies to the client afterwards.
	RemainingRules []Rule    `json:"remainingRules,omitempty"`
	FullCounters   []Counter `json:"fullCounters,omitempty"`
}

// A Counter is the usage of one key under one policy.
type Counter struct {
	Policy string       `json:"policy"`
	Key    keyfuncs.Key `json:"key"`
	Used   int          `json:"used"`
}

func (c Counter) String() string {
	return fmt.Sprintf("%s under policy %s, %d used", c.Key, c.Policy, c.Used)
}

func (c *Change) addDetail(format string, args ...any) {
	c.Details = append(c.Details, fmt.Sprintf(format, args...))
}

// IsUnconfirmed reports whether the change that returned err may have been applied.
func IsUnconfirmed(err error) bool { return errors.Is(err, ratelimit.ErrUnconfirmed) }

// followUpScanTimeout bounds the scan after a rule has changed, which delays the confirmation.
const followUpScanTimeout = 2 * time.Second

// reportRemaining adds to c what still refuses its client. found holds the client's counters under
// all policies. The change has succeeded, so a failure here is only a warning.
func (m *Manager) reportRemaining(ctx context.Context, c *Change, found *searchResult) {
	policies := m.Policies
	if policies == nil {
		policies = newPlaceholderPolicies(c.Policy, found)
	}
	lookup, err := m.inspectClient(ctx, c.Key, policies, "", found)
	if err != nil {
		c.Warnings = append(c.Warnings, fmt.Sprintf("The client's state after the change is unknown: %v.", err))
	}
	c.Warnings = append(c.Warnings, lookup.Warnings...)
	for _, rule := range lookup.Rules {
		if rule.Kind == BanRule || c.Action == RemoveOverrideAction {
			c.RemainingRules = appendDistinct(c.RemainingRules, rule)
		}
	}
	for _, rule := range c.RemainingRules {
		c.addDetail("Still active: %s: %s.", rule.Key, rule)
	}
	for _, status := range lookup.Statuses {
		counter := Counter{status.Policy, status.Key, status.Used}
		if isFull, condition := status.checkFull(); isFull {
			c.FullCounters = append(c.FullCounters, counter)
			c.addDetail("The counter is still full%s: %s.", condition, counter)
		} else if status.HasLimitFunc && status.Used > 0 && c.Action == UnbanAction {
			c.FullCounters = append(c.FullCounters, counter)
			c.addDetail("The counter may still be full: %s.", counter)
		}
	}
}

// checkFull reports whether the counter refuses the next request. condition names the tiers under
// which it does, if that depends on the tier.
func (s Status) checkFull() (isFull bool, condition string) {
	refuses := func(v *Decision, used int) bool { return !v.Allowed && !v.Shadow && used > 0 && used >= v.Limit }
	if s.Decision != nil {
		return refuses(s.Decision, s.Used), ""
	}
	var fullTiers []string
	for _, tier := range s.Tiers {
		if refuses(&tier.Decision, tier.Used) {
			fullTiers = append(fullTiers, tier.Tier)
		}
	}
	if len(fullTiers) < len(s.Tiers) {
		condition = " if the client's tier is " + strings.Join(fullTiers, " or ")
	}
	if s.HasLimitFunc {
		condition += " unless the service sets a higher limit"
	}
	return len(fullTiers) > 0, condition
}

// newPlaceholderPolicies returns policies with unknown limits and keys for name, if it is set, and
// for the counters in found.
func newPlaceholderPolicies(name string, found *searchResult) (policies []ratelimit.Policy) {
	names := map[string]bool{name: true}
	for id := range found.used {
		names[id.policy] = true
	}
	delete(names, "")
	for _, name := range slices.Sorted(maps.Keys(names)) {
		policies = append(policies, ratelimit.Policy{Name: name, Limit: algorithms.Unlimited(), LimitFunc: getNoLimit})
	}
	return policies
}

func getNoLimit(*http.Request) (algorithms.Limit, error) { return algorithms.Limit{}, nil }
