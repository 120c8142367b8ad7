package middleware

import (
	"context"
	"net/http"
	"net/netip"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/engine"
)

// A Simulator gives a log replay the extraction of live traffic, for requests that have no body and
// receive no response. It reuses its memory, so it is not safe for concurrent use.
type Simulator struct {
	state   requestState
	scratch engine.Evaluation
}

// NewSimulator returns a Simulator of the policies that enforcing applies. It panics unless
// [Enforcer.Wrap] returned enforcing.
func NewSimulator(enforcing http.Handler) *Simulator {
	return &Simulator{state: requestState{enforcer: enforcing.(*handler).enforcer}}
}

// NewEvaluation returns an Evaluation with the options of live traffic, for the claims of one request at a time.
func (s *Simulator) NewEvaluation() *engine.Evaluation {
	return s.state.enforcer.config.Engine.NewEvaluation(engine.DecideOptions{MaxDelay: counter.NoMaxDelay, CountsViolations: true})
}

// AppendClaims appends the claims of r to claims. After an error, for which live traffic is stopped uncounted,
// it appends none.
func (s *Simulator) AppendClaims(claims []engine.Claim, r *http.Request) (_ []engine.Claim, clientIP netip.Addr, _ error) {
	state := &s.state
	state.request, state.selectedClientIP, state.extraction = *r, netip.Addr{}, extraction{}
	if err := state.enforcer.selectPolicies(state); err != nil || len(state.policies) == 0 {
		return claims, clientIP, err
	}
	if s.scratch.ClientIP = state.selectedClientIP; !s.scratch.ClientIP.IsValid() { // a replay needs no proxy detection
		s.scratch.ClientIP = state.findClientIP()
	}
	// Extracting into the spare capacity of claims leaves nothing for the final append to copy.
	s.scratch.Claims = claims[len(claims):]
	if _, err := extractClaims(context.Background(), state, &s.scratch); err != nil {
		return claims, clientIP, err
	}
	return append(claims, s.scratch.Claims...), s.scratch.ClientIP, nil
}
