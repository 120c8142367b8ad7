package service

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/rls/internal/descriptors"
)

const (
	codeOK        = rlsv3.RateLimitResponse_OK
	codeOverLimit = rlsv3.RateLimitResponse_OVER_LIMIT
)

type descriptorStatus = rlsv3.RateLimitResponse_DescriptorStatus

// buildResponse takes the decisions of each match in order.
func (s *Service) buildResponse(request *rlsv3.RateLimitRequest, matches []match, decisions []ratelimit.Decision) *rlsv3.RateLimitResponse {
	response := &rlsv3.RateLimitResponse{OverallCode: codeOK, Statuses: make([]*descriptorStatus, len(matches))}
	quotaCount, exhaustedQuotaCount := 0, 0
	var lastRefused *descriptorStatus // apart from quotas
	for i, m := range matches {
		if m.claimCount == 0 {
			response.Statuses[i] = &descriptorStatus{Code: codeOK}
			continue
		}
		decision := slices.MinFunc(decisions[:m.claimCount], compareRestrictiveness)
		decisions = decisions[m.claimCount:]
		status := newStatus(&decision, m.rule)
		response.Statuses[i] = status
		if m.rule != nil && m.rule.HasValueMetric {
			s.Metrics.record(decision.Policy, m.rule.FormatMetricLabel(request.Descriptors[i].Entries), decision.Allowed)
		}

		// A request needs only one quota_mode descriptor with room. A ban is not a quota.
		isQuota := m.rule != nil && m.rule.IsQuotaMode && decision.Reason != ratelimit.Banned
		switch {
		case isQuota && status.Code == codeOverLimit:
			quotaCount, exhaustedQuotaCount = quotaCount+1, exhaustedQuotaCount+1
		case isQuota && status.CurrentLimit != nil:
			quotaCount++
		case status.Code == codeOverLimit:
			response.OverallCode, lastRefused = codeOverLimit, status
		}
	}
	if quotaCount > 0 && quotaCount == exhaustedQuotaCount {
		response.OverallCode = codeOverLimit
	}

	if s.options.Shadow {
		response.OverallCode = codeOK
	}
	if s.options.ResponseHeaders {
		response.ResponseHeadersToAdd = buildHeaders(response.Statuses, lastRefused)
	}
	if s.options.DynamicMetadata {
		response.DynamicMetadata = buildMetadata(request, matches, response.Statuses)
	}
	return response
}

// compareRestrictiveness orders refusals first, the longest wait first, and then the fewest units remaining.
func compareRestrictiveness(a, b ratelimit.Decision) int {
	switch {
	case a.Allowed && b.Allowed:
		return cmp.Compare(a.Remaining, b.Remaining)
	case a.Allowed:
		return 1
	case b.Allowed:
		return -1
	}
	return cmp.Compare(b.RetryAfter, a.RetryAfter)
}

// newStatus converts a decision. The rule is nil if the descriptor has its own limit.
func newStatus(decision *ratelimit.Decision, rule *descriptors.Rule) *descriptorStatus {
	messages := new(struct { // one allocation for all three
		status descriptorStatus
		limit  rlsv3.RateLimitResponse_RateLimit
		reset  durationpb.Duration
	})
	status := &messages.status
	if status.Code = codeOK; !decision.Allowed && (rule == nil || !rule.Policies[0].Shadow) {
		status.Code = codeOverLimit
	}
	if decision.Window == 0 { // unlimited, or decided by on_failure without a counter
		if decision.Allowed {
			status.LimitRemaining = math.MaxUint32
		}
		return status
	}

	status.CurrentLimit, status.DurationUntilReset = &messages.limit, &messages.reset
	status.CurrentLimit.RequestsPerUnit, status.CurrentLimit.Unit = clampToUint32(decision.Limit), descriptors.FindUnit(decision.Window)
	if rule != nil {
		status.CurrentLimit.Name = rule.Name
	}
	if decision.Allowed {
		status.LimitRemaining = clampToUint32(decision.Remaining)
	}
	reset := cmp.Or(decision.RetryAfter, decision.ResetAfter)
	if reset == 0 && (rule == nil || rule.HasUnit) { // an unused fixed window still has an end
		reset = decision.Window - time.Duration(decision.At.UnixNano())%decision.Window
	}
	status.DurationUntilReset.Seconds = int64((reset + time.Second - 1) / time.Second)
	return status
}

func clampToUint32(n int) uint32 { return uint32(min(int64(n), math.MaxUint32)) }

// buildHeaders describes refused if it is not nil, and otherwise the first status with the fewest units remaining.
func buildHeaders(statuses []*descriptorStatus, refused *descriptorStatus) []*corev3.HeaderValue {
	selected := refused
	for _, status := range statuses {
		if status.CurrentLimit != nil && (selected == nil || status.LimitRemaining < selected.LimitRemaining) {
			selected = status
		}
	}
	if selected.GetCurrentLimit() == nil {
		return nil
	}
	return []*corev3.HeaderValue{
		{Key: "RateLimit-Limit", Value: strconv.FormatUint(uint64(selected.CurrentLimit.RequestsPerUnit), 10)},
		{Key: "RateLimit-Remaining", Value: strconv.FormatUint(uint64(selected.LimitRemaining), 10)},
		{Key: "RateLimit-Reset", Value: strconv.FormatInt(selected.DurationUntilReset.Seconds, 10)},
	}
}
