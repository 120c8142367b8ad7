package replay

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/config"
)

// A policy is one of the file's policies with its statistics.
type policy struct {
	ratelimit.Policy
	needs       []need
	tiers       map[string]*tierStats
	defaultTier *tierStats // for the requests under Policy.Limit; it is also tiers[""]
}

// A need is an input of a policy that a log may lack.
type need struct {
	config.Need
	unmetCount int // requests
}

var gapReasons = map[config.Source]string{
	config.NeedsHeader: "the log does not show this header, or redacts it",
	config.NeedsQuery:  "the log redacts this parameter",
	config.NeedsHost:   "the log does not show the host",
	config.NeedsBody:   "a log does not contain the request's body",
	config.NeedsFunc:   "only the program has this function",
	config.NeedsEnd:    "it limits requests in flight, which a replay does not track",
}

func newPolicy(source ratelimit.Policy, needs []config.Need) *policy {
	p := &policy{Policy: source, defaultTier: newTierStats(source.Limit)}
	p.tiers = map[string]*tierStats{"": p.defaultTier}
	for name, limit := range p.Tiers {
		p.tiers[name] = newTierStats(limit)
	}
	for _, n := range needs {
		if gapReasons[n.Source] != "" {
			p.needs = append(p.needs, need{Need: n})
		}
	}
	return p
}

func (p *policy) findTier(name string) *tierStats {
	if name == "" {
		return p.defaultTier
	}
	return cmp.Or(p.tiers[name], p.defaultTier)
}

func (p *policy) appendNeededHeaders(names []string) []string {
	for _, n := range p.needs {
		if n.Source == config.NeedsHeader {
			names = append(names, n.Name)
		}
	}
	return names
}

// statusClientClosed is what nginx and Traefik log for a client that disconnected before the response.
const statusClientClosed = 499

// isRefunded is false after a disconnect or an upgrade, as in live traffic.
func (p *policy) isRefunded(loggedStatus int) bool {
	return p.RefundIf != nil && loggedStatus >= http.StatusOK && loggedStatus != statusClientClosed && p.RefundIf(loggedStatus)
}

// countUnmetNeed reports whether entry lacks an input of p, and counts it against the first such need.
func (p *policy) countUnmetNeed(entry *accesslog.Entry, isFromTrustedProxy bool) bool {
	for i := range p.needs {
		if n := &p.needs[i]; !n.isMetBy(entry, isFromTrustedProxy) {
			n.unmetCount++
			return true
		}
	}
	return false
}

func (n *need) isMetBy(entry *accesslog.Entry, isFromTrustedProxy bool) bool {
	switch n.Source {
	case config.NeedsHeader:
		if n.Field == "skip" && entry.Method != http.MethodOptions {
			return true // it is not a preflight request, whatever its headers
		}
		// An edge server logs the header that the client sent, not the one that it sets itself.
		return entry.IsHeaderKnown(n.Name) && (isFromTrustedProxy || !n.IsProxyOnly)
	case config.NeedsQuery:
		return !strings.Contains(entry.URL.RawQuery, accesslog.Redacted) || entry.URL.Query().Get(n.Name) != accesslog.Redacted
	case config.NeedsHost:
		return entry.Host != ""
	}
	return false
}

func (n *need) isNeverMet() bool {
	return n.Source == config.NeedsBody || n.Source == config.NeedsFunc || n.Source == config.NeedsEnd
}
