package gateway

import (
	"net/http/httputil"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/config"
)

// headerRules list the request headers that one policy file depends on.
type headerRules struct {
	file           *config.File
	readByPolicies headerNames
	proxyOnly      headerNames // accepted only from a trusted proxy, in addition to X-Forwarded-For
}

type headerNames []string

func (names headerNames) contains(name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return len(other) == len(name) && strings.EqualFold(other, name) })
}

// A headerRulesCache holds the headerRules of the active policy file.
type headerRulesCache struct {
	watcher *config.Watcher
	latest  atomic.Pointer[headerRules]
}

func (c *headerRulesCache) load() *headerRules {
	file := c.watcher.File()
	if rules := c.latest.Load(); rules != nil && rules.file == file {
		return rules
	}
	rules := &headerRules{file: file}
	if name := file.ClientIPHeader(); name != "X-Forwarded-For" {
		rules.proxyOnly = headerNames{name}
	}
	for _, policy := range file.Policies() {
		for _, need := range file.Needs(policy.Name) {
			if need.Source == config.NeedsHeader && !rules.readByPolicies.contains(need.Name) {
				rules.readByPolicies = append(rules.readByPolicies, need.Name)
			}
			if need.IsProxyOnly && !rules.proxyOnly.contains(need.Name) {
				rules.proxyOnly = append(rules.proxyOnly, need.Name)
			}
		}
	}
	c.latest.Store(rules)
	return rules
}

// forwardingHeaders are the headers, apart from X-Forwarded-*, from which services read the
// client IP or the original path.
var forwardingHeaders = headerNames{
	"Forwarded", "X-Real-IP", "X-Client-IP", "Client-IP", "True-Client-IP", "X-Cluster-Client-IP",
	"CF-Connecting-IP", "Fastly-Client-IP", "Fly-Client-IP", "CloudFront-Viewer-Address", "X-Envoy-External-Address",
	"X-Original-Forwarded-For", "X-Original-Method", "X-Original-URI", "X-Original-URL", "X-Rewrite-URL",
}

// sanitizeHeaders removes from the upstream request each header that the gateway itself does not trust.
func (h *headerRules) sanitizeHeaders(r *httputil.ProxyRequest) {
	in, out, isFromProxy := r.In.Header, r.Out.Header, h.file.Trusts(r.In)
	for name := range out {
		// CGI-style servers read X_User as X-User. Proxies and policies do not.
		dashed := strings.ReplaceAll(strings.ReplaceAll(name, "_", "-"), ".", "-")
		isAlias := dashed != name && !h.readByPolicies.contains(name)
		if !isFromProxy && h.requiresTrust(name) || isAlias && (h.requiresTrust(dashed) || h.readByPolicies.contains(dashed)) {
			delete(out, name)
		}
	}
	if !isFromProxy {
		r.SetXForwarded()
		return
	}
	out["X-Forwarded-For"] = in["X-Forwarded-For"]
	r.SetXForwarded()
	for _, name := range [...]string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := in[name]; values != nil {
			out[name] = values
		}
	}
}

func (h *headerRules) requiresTrust(name string) bool {
	const prefix = "X-Forwarded-"
	return len(name) > len(prefix) && strings.EqualFold(name[:len(prefix)], prefix) ||
		forwardingHeaders.contains(name) || h.proxyOnly.contains(name)
}
