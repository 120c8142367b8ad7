package gateway

import (
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/config"
	"github.com/ratelimit/ratelimit/internal/counter"
)

// proxyTimeout is the shortest time that a configuration in deploy/ waits for an auth response.
const proxyTimeout = 15 * time.Second

// missingFromAuthRequest describes what a forward-auth request does not contain.
var missingFromAuthRequest = map[config.Source]string{
	config.NeedsBody:   "the request's body",
	config.NeedsStatus: "the response's status",
	config.NeedsEnd:    "the end of the response",
}

// CheckForwardAuth returns [config.Errors] if file cannot be enforced in forward-auth mode, and
// a warning for each policy that can delay a request beyond a proxy's timeout.
func CheckForwardAuth(path string, file *config.File) (warnings []string, err error) {
	var errs config.Errors
	if len(file.TrustedProxies()) == 0 && file.ProxyCount() == 0 {
		errs = append(errs, config.Error{File: path, Line: 1,
			Message: "a gateway without --upstream serves only proxies, and the file has neither trusted_proxies nor proxy_count"})
	}
	for _, policy := range file.Policies() {
		for _, need := range file.Needs(policy.Name) {
			if part, isMissing := missingFromAuthRequest[need.Source]; isMissing {
				errs = append(errs, config.Error{File: path, Line: need.Line, Message: fmt.Sprintf(
					"%s: %q in policy %s needs %s, which a gateway receives only with --upstream", need.Field, need.Text, policy.Name, part)})
			}
		}
		if delay := getMaxPolicyDelay(&policy); delay >= proxyTimeout {
			warnings = append(warnings, fmt.Sprintf(
				"policy %q can delay a request by %v, but proxies time out after 15 to 30 s (Envoy, Traefik) and return 5xx; shorten its queue",
				policy.Name, delay))
		}
	}
	if len(errs) > 0 {
		return nil, errs
	}
	return warnings, nil
}

func getMaxPolicyDelay(policy *ratelimit.Policy) time.Duration {
	delay := getMaxDelay(policy.Limit)
	for _, limit := range policy.Tiers {
		delay = max(delay, getMaxDelay(limit))
	}
	if policy.Shadow {
		return 0
	}
	return delay
}

// getMaxDelay returns how long a full leaky-bucket queue takes to drain, or 0 for other algorithms.
func getMaxDelay(limit algorithms.Limit) time.Duration {
	spec := counter.Spec(limit)
	if !spec.Kind().Queues || spec.Capacity() == 0 {
		return 0
	}
	return spec.DurationToAdmit(spec.Capacity() - 1) // the capacity includes the request that is being released
}
