package service

import (
	"context"
	"slices"

	"github.com/ratelimit/ratelimit"
)

// chargeAllOrNothing charges the positive costs together. CheckEach accepts no reads or refunds, so
// those are applied first, and if one of them is refused, nothing is charged.
func (s *Service) chargeAllOrNothing(ctx context.Context, claims []ratelimit.Claim) (decisions []ratelimit.Decision, err error) {
	if slices.ContainsFunc(claims, func(claim ratelimit.Claim) bool { return claim.Cost <= 0 }) {
		readsAndRefunds := slices.Clone(claims)
		for i := range readsAndRefunds {
			readsAndRefunds[i].Cost = min(claims[i].Cost, 0)
		}
		if decisions, err = s.limiter.Charge(ctx, readsAndRefunds...); isCallError(err) {
			return nil, err
		}
		for i := range decisions {
			if !decisions[i].Allowed && !claims[i].Policy.Shadow {
				return decisions, err
			}
		}
	} else {
		decisions = make([]ratelimit.Decision, len(claims))
	}

	// CheckEach rejects a duplicate claim, so the costs of a repeated descriptor are added.
	charges := make([]ratelimit.Claim, 0, 4)
	for i := range claims {
		if claims[i].Cost <= 0 {
			continue
		}
		if j := findDuplicate(charges, &claims[i]); j >= 0 {
			charges[j].Cost += claims[i].Cost
		} else {
			charges = append(charges, claims[i])
		}
	}
	chargeDecisions, err := s.limiter.CheckEach(ctx, charges...)
	if isCallError(err) {
		return nil, err
	}
	for i := range claims {
		if claims[i].Cost > 0 {
			decisions[i] = chargeDecisions[findDuplicate(charges, &claims[i])]
		}
	}
	return decisions, err
}

// findDuplicate returns the index in claims of the one with claim's policy, key and limit, or -1.
func findDuplicate(claims []ratelimit.Claim, claim *ratelimit.Claim) int {
	for i := range claims {
		if claims[i].Key == claim.Key && claims[i].Policy.Name == claim.Policy.Name && claims[i].Limit == claim.Limit {
			return i
		}
	}
	return -1
}
