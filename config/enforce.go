package config

import (
	"net/http"

	"github.com/ratelimit/ratelimit"
)

// Enforce returns middleware that charges a request to all the policies that match it, or to none.
// The file's trusted_proxies or proxy_count replace Options.ClientIP, also for nested middleware.
func (f *File) Enforce(rl *ratelimit.Limiter) func(http.Handler) http.Handler {
	return rl.EnforceSelected(f.policies, f.selectPolicies)
}

func (f *File) selectPolicies(r *http.Request) (selection ratelimit.Selection, err error) {
	if f.proxies.isConfigured() {
		selection.ClientIP = f.ClientIP(r)
	}
	selection.Indexes, err = f.Match(r, nil)
	return selection, err
}
