package middleware

import (
	"cmp"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/headers"
	"github.com/ratelimit/ratelimit/internal/engine"
)

// A reportedDecision is a policy's decision, and how long the request has been delayed since.
type reportedDecision struct {
	*policyDecision
	age time.Duration
}

// writeHeaders sets the headers for all the Enforcers that the request has passed, in every style that
// they use, so that none is stale. The policies of a limiter with headers.None are never reported.
func (s *requestState) writeHeaders(header http.Header) {
	style := s.enforcer.config.Headers
	if style == headers.None {
		return
	}
	reported := s.appendReported(make([]reportedDecision, 0, 4), &style, 0)

	var unsuffixed, warned *reportedDecision
	quotas := make([]headers.Quota, 0, 4)
	for i := range reported {
		r := &reported[i]
		quota := r.buildQuota()
		if r.headerSuffix == "" {
			unsuffixed = selectMoreRestrictive(r, unsuffixed)
		} else if hasMoreRestrictiveSuffixOwner(reported, i) {
			quota.Suffix = ""
		}
		if r.Warning && s.decision.Allowed {
			warned = selectMoreRestrictive(r, warned)
		}
		quotas = append(quotas, quota)
	}
	if len(quotas) == 0 {
		return
	}

	// The reset time in the headers is on the store's clock, so it is derived from a decision's time.
	timeSource := cmp.Or(unsuffixed, &reported[len(reported)-1])
	var shown headers.Quota
	if unsuffixed != nil {
		shown = unsuffixed.buildQuota()
	}
	style.Write(header, shown, timeSource.At().Add(timeSource.age), quotas...)
	if warned != nil {
		headers.SetWarning(header, warned.buildQuota())
	}
}

// appendReported appends the decisions that have numbers, outermost first, and widens style to include
// the outer ones. innerDelay is the delay of the Enforcers inside s.
func (s *requestState) appendReported(reported []reportedDecision, style *headers.Style, innerDelay time.Duration) []reportedDecision {
	age := innerDelay
	if s.decision.Allowed {
		age += s.decision.Delay
	}
	if s.outer != nil {
		reported = s.outer.appendReported(reported, style, age)
	}
	ownStyle := s.enforcer.config.Headers
	if ownStyle == headers.None {
		return reported
	}
	if ownStyle != *style {
		*style = headers.Both
	}
	for i := range s.decisions {
		if d := &s.decisions[i]; d.Limit > 0 || !d.Allowed && d.Reason != engine.Unavailable {
			reported = append(reported, reportedDecision{d, age})
		}
	}
	return reported
}

func selectMoreRestrictive(candidate, current *reportedDecision) *reportedDecision {
	if current == nil || candidate.IsMoreRestrictiveThan(&current.Decision) {
		return candidate
	}
	return current
}

// hasMoreRestrictiveSuffixOwner reports whether a more restrictive policy has the suffix of reported[index].
// Policies can share a suffix across nested Enforcers, and under a Selector.
func hasMoreRestrictiveSuffixOwner(reported []reportedDecision, index int) bool {
	for _, other := range reported {
		if other.headerSuffix == reported[index].headerSuffix && other.IsMoreRestrictiveThan(&reported[index].Decision) {
			return true
		}
	}
	return false
}

func (r *reportedDecision) buildQuota() headers.Quota {
	return headers.Quota{
		Policy: r.Policy, Suffix: r.headerSuffix, Limit: r.Limit, Remaining: r.Remaining,
		Window: r.Window, ResetAfter: cmp.Or(r.RetryAfter, r.ResetAfter) - r.age, Concurrent: r.Window == 0,
	}
}
