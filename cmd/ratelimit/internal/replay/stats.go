package replay

import (
	"crypto/sha256"
	"net/netip"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/engine"
)

// tierStats aggregates the decisions under one of a policy's limits.
type tierStats struct {
	limit   algorithms.Limit
	scaler  *limitScaler // nil if limit is unlimited
	clients clientTable

	bannedCount, delayedCount int
	maxDelay                  time.Duration
}

type clientStats struct {
	idText       [sha256.Size]byte
	refusals     *refusalStats // nil for most clients
	estimator    minLimitEstimator
	requestCount int
}

type refusalStats struct {
	key         string
	count       int
	firstMicros int64
	firstIP     netip.Addr
}

func newTierStats(limit algorithms.Limit) *tierStats {
	t := &tierStats{limit: limit, clients: newClientTable()}
	if limit != algorithms.Unlimited() {
		t.scaler = newLimitScaler(limit)
	}
	return t
}

// A claimSample is where one claim is counted.
type claimSample struct {
	tier       *tierStats
	client     *clientStats // set by countRequests
	timeMicros int64
	isRefunded bool // if it is admitted
}

// countRequests updates the statistics that do not depend on the decisions. Its time is spent in cache misses,
// which the CPU overlaps only if each step has its own short loop. ids is zeroed scratch memory.
func countRequests(samples []claimSample, claims []engine.Claim, ids []clientID) {
	for i := range samples {
		ids[i].setKey(claims[i].Key)
	}
	for i := range samples {
		s := &samples[i]
		s.client = s.tier.clients.getSlot(ids[i].hash).client // only to load the slot
	}
	for i := range samples {
		s := &samples[i]
		s.client = s.tier.clients.findClient(&ids[i])
	}
	for i := range samples {
		samples[i].client.requestCount++
	}
	for i := range samples {
		if s := &samples[i]; s.tier.scaler != nil {
			s.client.estimator.addRequest(s.tier.scaler, s.timeMicros, int64(max(claims[i].Cost, 1)), s.isRefunded)
		}
	}
}

func (s *claimSample) addDecision(evaluation *engine.Evaluation, claimIndex int) {
	t, client, decision := s.tier, s.client, evaluation.DecisionOf(claimIndex)
	if evaluation.Decision.Allowed && decision.Delay > 0 {
		t.delayedCount++
		t.maxDelay = max(t.maxDelay, decision.Delay)
	}
	if decision.Allowed {
		return
	}
	if client.refusals == nil {
		client.refusals = &refusalStats{key: evaluation.Claims[claimIndex].Key.String(), firstMicros: s.timeMicros, firstIP: evaluation.ClientIP}
	}
	if client.refusals.count++; decision.Reason == engine.Banned {
		t.bannedCount++
	}
}
