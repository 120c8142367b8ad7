package middleware

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/requestbody"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

var keyByIP = keyfuncs.IP()

func (s *requestState) findClientIP() netip.Addr {
	config, r := s.enforcer.config, &s.request
	clientIP, isConfigured := s.selectedClientIP, true
	switch {
	case clientIP.IsValid():
	case config.ClientIP != nil:
		clientIP = config.ClientIP(r).Unmap().WithZone("")
	default:
		clientIP, isConfigured = clientip.Peer(r), false
	}
	config.proxyDetector.Observe(config.Logger, r, clientIP, isConfigured)
	return clientIP
}

// A claimSet has one bit for each index of an evaluation's claims.
type claimSet uint64

func (s *claimSet) add(index int)           { *s |= 1 << index }
func (s *claimSet) contains(index int) bool { return *s&(1<<index) != 0 }

// An extraction is the progress of extractClaims.
type extraction struct {
	completedClaims claimSet
	failedShadows   claimSet // whose functions returned an error
	bodyGuard       bodyGuard
}

// extractClaims appends a claim to evaluation for each policy that applies to the request.
// If refusedEarly is set, the bodyGuard has already decided evaluation.
func extractClaims(ctx context.Context, state *requestState, evaluation *engine.Evaluation) (refusedEarly bool, err error) {
	r, guard := &state.request, &state.extraction.bodyGuard
	if r.Body != nil && r.Body != http.NoBody && !requestbody.IsBuffered(r.Body) {
		guard.install(ctx, r, evaluation, &state.extraction.completedClaims)
		defer guard.uninstall(r)
	}

	policies := make([]*mountedPolicy, 0, 8) // parallel to evaluation.Claims
	for _, policy := range state.policies {
		isSkipped := policy.Skip != nil && policy.Skip(r)
		if guard.isRefused {
			return true, nil
		}
		if !isSkipped && !policy.isExempt(r, evaluation.ClientIP) && !state.isChargedByOuter(policy) {
			policies = append(policies, policy)
			evaluation.AppendClaim().Policy = *policy.getEnginePolicy()
		}
	}

	if err := fillClaims(state, policies, evaluation); err != nil || guard.isRefused {
		return guard.isRefused, err
	}
	for i := len(policies) - 1; i >= 0; i-- {
		if state.extraction.failedShadows.contains(i) {
			evaluation.Claims = slices.Delete(evaluation.Claims, i, i+1)
		}
	}
	return false, nil
}

// fillClaims sets the key, tier, cost and limit of each claim from its policy's functions. Policies that
// read the body go last, so that the others' claims can refuse the request before the body is read.
func fillClaims(state *requestState, policies []*mountedPolicy, evaluation *engine.Evaluation) error {
	completed, failed, guard := &state.extraction.completedClaims, &state.extraction.failedShadows, &state.extraction.bodyGuard
	for _, skipsBodyReaders := range [...]bool{true, false} {
		for i, policy := range policies {
			if completed.contains(i) || failed.contains(i) || skipsBodyReaders && policy.readsBody.Load() {
				continue
			}
			guard.currentPolicy = policy
			key, tier, cost, limit, err := policy.callFunctions(&state.request, evaluation.ClientIP)
			if guard.isRefused { // evaluation's claims have been replaced
				return nil
			}
			if err == nil {
				claim := &evaluation.Claims[i]
				claim.Key, claim.Tier, claim.Cost, claim.Limit = key, tier, cost, limit
				err = errors.Join(claim.ValidateCost(), claim.ValidateLimit("LimitFunc"))
			}
			if err == nil {
				completed.add(i)
				continue
			}
			state.enforcer.logServerError(err, policy.Name)
			if !policy.Shadow {
				return err
			}
			failed.add(i)
		}
	}
	return nil
}

// isExempt does not extend a proxy's exemption to the clients that it forwards for.
func (p *mountedPolicy) isExempt(r *http.Request, clientIP netip.Addr) bool {
	return len(p.Exempt) > 0 && p.exemptRanges.Contains(clientIP) && !clientip.IsRelayed(r, clientIP)
}

func (p *mountedPolicy) callFunctions(r *http.Request, clientIP netip.Addr) (key keyfuncs.Key, tier string, cost int, limit algorithms.Limit, err error) {
	failedFunction := "Key"
	if key, err = p.Key(r, clientIP); err == nil && key.IsZero() {
		key, err = keyByIP(r, clientIP)
	}
	if err == nil && p.Tier != nil {
		failedFunction = "Tier"
		tier, err = p.Tier(r)
	}
	if err == nil && p.Cost != nil {
		failedFunction = "Cost"
		cost, err = p.Cost(r)
	}
	if err == nil && p.LimitFunc != nil {
		failedFunction = "LimitFunc"
		limit, err = p.LimitFunc(r)
	}
	if err != nil {
		err = fmt.Errorf("the %s function: %w", failedFunction, err)
	}
	return key, tier, cost, limit, err
}
