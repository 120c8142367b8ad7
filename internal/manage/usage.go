package manage

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A UsageRequest lists the counters of one policy. Its Client is optional.
type UsageRequest struct {
	Target
	// Threshold is a share of the limit, such as "80%", or a number of units, such as "500".
	Threshold string `json:"threshold"`
	// Tier is the tier to compare every client with, unless an override applies.
	Tier string `json:"tier"`
	// Size is the maximum number of rows. 0 means all.
	Size int `json:"size"`
}

// A UsageReport lists counters by descending share of their limit, and then by descending usage.
type UsageReport struct {
	Policy string `json:"policy"`
	// ScannedCount is the number of counters read, and MatchCount of those that reach the threshold.
	ScannedCount int        `json:"scanned"`
	MatchCount   int        `json:"total"`
	Rows         []UsageRow `json:"items"`
}

// A UsageRow is one counter.
type UsageRow struct {
	Key  keyfuncs.Key `json:"key"`
	Used int          `json:"used"`
	// Limit and Share, which is Used/Limit, are 0 if the limit is unknown, as under Policy.LimitFunc.
	Limit int     `json:"limit,omitzero"`
	Share float64 `json:"share,omitzero"`
	// AssumedTier is set if the client's tier is unknown. It is the smallest tier that admits Used.
	AssumedTier string  `json:"assumedTier,omitempty"`
	ResetAfter  float64 `json:"resetAfter"` // seconds

	// isObsolete is set if the limit of the client no longer charges this counter.
	isObsolete bool
}

// A threshold has either a share or a number of units.
type threshold struct {
	share float64
	units int
}

func parseThreshold(text string) (threshold, error) {
	number, isPercentage := strings.CutSuffix(cmp.Or(strings.TrimSpace(text), "0"), "%")
	if percentage, err := strconv.ParseFloat(strings.TrimSpace(number), 64); isPercentage && err == nil && percentage >= 0 {
		return threshold{share: percentage / 100}, nil
	}
	if units, err := strconv.Atoi(number); !isPercentage && err == nil && units >= 0 {
		return threshold{units: units}, nil
	}
	return threshold{}, newFieldError("threshold", "%q is neither a share of the limit, such as 80%%, nor a whole number of units, such as 500", text)
}

// isReachedBy is true of a share if the row's limit is unknown, since the row cannot be ruled out.
func (t threshold) isReachedBy(row UsageRow) bool {
	const roundingError = 1e-12
	return row.Used >= t.units && (row.Share >= t.share-roundingError || row.Limit == 0 && !row.isObsolete)
}

// Usage scans the policy's counters. It holds at most twice request.Size rows in memory.
func (m *Manager) Usage(ctx context.Context, request UsageRequest) (UsageReport, error) {
	p, part, minimum, err := m.parseUsageRequest(request)
	if err != nil {
		return UsageReport{}, err
	}
	report := UsageReport{Policy: p.Name}
	tiers := listCandidateTiers(p, request.Tier)
	for usage, err := range m.scanUsage(ctx, p, part) {
		if err != nil {
			return UsageReport{}, err
		}
		report.ScannedCount++
		if row := newUsageRow(p, tiers, request.Tier != "", usage); row.Used > 0 && minimum.isReachedBy(row) {
			report.MatchCount++
			if report.Rows = append(report.Rows, row); request.Size > 0 && len(report.Rows)/2 >= request.Size {
				report.sortAndTruncate(request.Size)
			}
		}
	}
	report.sortAndTruncate(cmp.Or(request.Size, len(report.Rows)))
	return report, nil
}

func (m *Manager) parseUsageRequest(request UsageRequest) (p ratelimit.Policy, part keyfuncs.Key, minimum threshold, err error) {
	policies, err := m.SelectPolicies(request.Policy)
	switch {
	case err != nil:
	case len(policies) != 1:
		err = newFieldError("policy", "name one of: %s", joinFirst(listNames(policies)))
	case request.Size < 0:
		err = newFieldError("size", "it must not be negative")
	default:
		p, err = policies[0], checkOptionalTier(request.Tier, policies)
	}
	if err == nil && request.Client != "" {
		part, err = parseClient(request.Client)
	}
	if err == nil {
		minimum, err = parseThreshold(request.Threshold)
	}
	return p, part, minimum, err
}

func (r *UsageReport) sortAndTruncate(size int) {
	slices.SortFunc(r.Rows, func(a, b UsageRow) int {
		if order := cmp.Or(cmp.Compare(b.Share, a.Share), cmp.Compare(b.Used, a.Used)); order != 0 {
			return order
		}
		var bufferA, bufferB [128]byte
		return bytes.Compare(a.Key.AppendStored(bufferA[:0]), b.Key.AppendStored(bufferB[:0]))
	})
	r.Rows = r.Rows[:min(size, len(r.Rows))]
}

// newUsageRow compares usage with the limit of its override, or else of the first of tiers that
// admits it. tiers is ordered by capacity.
func newUsageRow(p ratelimit.Policy, tiers []string, isTierKnown bool, usage ratelimit.Usage) UsageRow {
	row := UsageRow{Key: usage.Key, Used: usage.Used, ResetAfter: usage.ResetAfter.Seconds()}
	setLimit := func(limit algorithms.Limit) bool {
		if limit == algorithms.Unlimited() || !isConcurrencyLimit(limit) && counter.Spec(limit).Window() != usage.Window {
			return false // the limit does not charge this counter
		}
		row.Limit = getCapacity(limit)
		row.Share = float64(row.Used) / float64(max(row.Limit, 1))
		return true
	}
	var override *Rule
	if usage.Override != nil {
		override = new(convertOverride(*usage.Override))
	}
	switch {
	case isOverridden(p, override):
		row.isObsolete = !setLimit(cmp.Or(override.Limit, p.Tiers[override.Tier]))
	case p.LimitFunc == nil || isTierKnown:
		for _, tier := range tiers {
			if setLimit(getTierLimit(p, tier)) && len(tiers) > 1 {
				row.AssumedTier = cmp.Or(tier, defaultTier)
			}
			if row.Used <= row.Limit {
				break
			}
		}
		row.isObsolete = row.Share == 0 && p.LimitFunc == nil
	}
	return row
}
