// Package service implements Envoy's RateLimitService on a Limiter, over gRPC and over JSON.
package service

import (
	"context"
	"errors"
	"math"
	"slices"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/rls/internal/descriptors"
)

// The limits of one request. Envoy admits a request whose call fails, so maxRequestBytes is well
// above the 60 KiB of headers that a client can make Envoy copy into a descriptor.
const (
	maxRequestBytes    = 1 << 20
	maxDescriptorCount = 64
	maxEntryCount      = 32
	// maxCost exceeds every limit, and the sum of all costs of a request fits in an int.
	maxCost = math.MaxInt / maxDescriptorCount
)

// Options select the optional parts of a response.
type Options struct {
	Shadow          bool // overall_code is always OK
	ResponseHeaders bool
	DynamicMetadata bool
}

// A Service decides requests by the active configuration.
type Service struct {
	rlsv3.UnimplementedRateLimitServiceServer
	// Metrics is the collector for detailed_metric and value_to_metric.
	Metrics *ValueMetrics

	limiter   *ratelimit.Limiter
	getConfig func() *descriptors.Config
	options   Options
}

// New returns a service that calls getConfig once per request.
func New(limiter *ratelimit.Limiter, getConfig func() *descriptors.Config, options Options) *Service {
	return &Service{Metrics: newValueMetrics(), limiter: limiter, getConfig: getConfig, options: options}
}

// A match is what one descriptor of a request is decided by.
type match struct {
	rule       *descriptors.Rule // nil if none matches, or if the descriptor's own limit replaces it
	claimCount int               // 0 if nothing limits the descriptor
}

// ShouldRateLimit charges the request's descriptors, and returns the status of each.
func (s *Service) ShouldRateLimit(_ context.Context, request *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	if err := validateRequest(request); err != nil {
		return nil, err
	}
	matches := slices.Grow(make([]match, 0, 4), len(request.Descriptors))[:len(request.Descriptors)]
	var decisions []ratelimit.Decision
	if domain := s.getConfig().Domains[request.Domain]; domain != nil {
		claims := appendClaims(make([]ratelimit.Claim, 0, 4), domain, request, matches)
		// The call's context is not used: a reported cost must be charged even if Envoy has stopped
		// waiting. The limiter's own timeout bounds the call.
		var err error
		if domain.IsAllOrNothing {
			decisions, err = s.chargeAllOrNothing(context.Background(), claims)
		} else {
			decisions, err = s.limiter.Charge(context.Background(), claims...)
		}
		if isCallError(err) {
			return nil, status.Error(codes.InvalidArgument, err.Error())
		}
	}
	return s.buildResponse(request, matches, decisions), nil
}

// isCallError excludes ErrUnavailable, which comes with the decisions of the failure modes.
func isCallError(err error) bool { return err != nil && !errors.Is(err, ratelimit.ErrUnavailable) }

func validateRequest(request *rlsv3.RateLimitRequest) error {
	switch count := len(request.Descriptors); {
	case request.Domain == "":
		return status.Error(codes.InvalidArgument, "domain must not be empty")
	case count == 0 || count > maxDescriptorCount:
		return status.Errorf(codes.InvalidArgument, "the request must have 1 to %d descriptors", maxDescriptorCount)
	}
	for i, descriptor := range request.Descriptors {
		if len(descriptor.GetEntries()) > maxEntryCount {
			return status.Errorf(codes.InvalidArgument, "descriptors[%d] has more than %d entries", i, maxEntryCount)
		}
		if limit := descriptor.GetLimit(); limit != nil && descriptors.GetWindow(descriptors.Unit(limit.Unit)) == 0 {
			return status.Errorf(codes.InvalidArgument, "descriptors[%d].limit.unit is %v", i, limit.Unit)
		}
	}
	return nil
}

// appendClaims appends the claims of each descriptor in order, and fills matches.
func appendClaims(claims []ratelimit.Claim, domain *descriptors.Domain, request *rlsv3.RateLimitRequest, matches []match) []ratelimit.Claim {
	var replacedNames []string
	for i, descriptor := range request.Descriptors {
		if rule := domain.FindRule(descriptor.GetEntries()); rule != nil && descriptor.GetLimit() == nil {
			matches[i].rule, replacedNames = rule, append(replacedNames, rule.Replaces...)
		}
	}
	for i, descriptor := range request.Descriptors {
		cost, previousCount := getCost(request, descriptor), len(claims)
		switch rule := matches[i].rule; {
		case descriptor.GetLimit() != nil:
			claims = append(claims, newRequestLimitClaim(domain, descriptor, cost))
		case rule == nil:
		case slices.Contains(replacedNames, rule.Name):
			matches[i].rule = nil
		default:
			key := rule.BuildKey(descriptor.Entries, true)
			for j := range rule.Policies {
				claims = append(claims, ratelimit.Claim{Policy: rule.Policies[j], Key: key, Cost: cost})
			}
		}
		matches[i].claimCount = len(claims) - previousCount
	}
	return claims
}

// newRequestLimitClaim applies the descriptor's own limit. It uses the policy of the matching rule,
// if there is one, so that both limits share counters and bans.
func newRequestLimitClaim(domain *descriptors.Domain, descriptor *commonv3.RateLimitDescriptor, cost int) ratelimit.Claim {
	rule, limit := domain.FindRule(descriptor.Entries), descriptor.Limit
	claim := ratelimit.Claim{
		Policy: domain.RequestLimitPolicy, Key: rule.BuildKey(descriptor.Entries, false), Cost: cost,
		Limit: algorithms.FixedWindow(int(limit.RequestsPerUnit), descriptors.GetWindow(descriptors.Unit(limit.Unit))),
	}
	if rule != nil {
		claim.Policy = rule.Policies[0]
		claim.Policy.Shadow = false
	}
	return claim
}

func getCost(request *rlsv3.RateLimitRequest, descriptor *commonv3.RateLimitDescriptor) int {
	hits := uint64(max(request.HitsAddend, 1))
	if addend := descriptor.GetHitsAddend(); addend != nil {
		hits = addend.Value
	}
	cost := int(min(hits, maxCost))
	if descriptor.GetIsNegativeHits() {
		return -cost
	}
	return cost
}
