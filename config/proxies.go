package config

import (
	"net/http"
	"net/netip"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/yamldoc"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

const maxProxyCount = 32

// proxyConfig holds trusted_proxies, proxy_count and client_ip_header.
type proxyConfig struct {
	entries      []string // the ranges as text, and keyfuncs.UnixSocket
	peers        clientip.PeerSet
	count        int
	header       string
	findClientIP func(*http.Request) netip.Addr
}

func (p *proxyConfig) isConfigured() bool { return len(p.entries) > 0 || p.count > 0 }

func (p *proxyConfig) trustsPeer(r *http.Request) bool {
	if len(p.entries) == 0 {
		return p.count > 0
	}
	return p.peers.Contains(r, keyfuncs.Peer(r))
}

func (l *loader) decodeProxyCount(n *yaml.Node) {
	p := &l.file.proxies
	if p.count = l.decodeInt(n, maxProxyCount); p.count == 0 {
		return
	}
	findByCount := keyfuncs.BehindProxyCount(p.count)
	p.findClientIP = func(r *http.Request) netip.Addr {
		if p.trustsPeer(r) {
			return findByCount(r)
		}
		return keyfuncs.Peer(r)
	}
}

func (l *loader) decodeTrustedProxies(n *yaml.Node) {
	p := &l.file.proxies
	var ranges []netip.Prefix
	for _, item := range yamldoc.ListItems(n) {
		if item.Value == keyfuncs.UnixSocket {
			p.entries, p.peers.HasUnixSocket = append(p.entries, keyfuncs.UnixSocket), true
		} else if trusted, ok := l.decodeRange(item); ok {
			p.entries, ranges = append(p.entries, trusted.String()), append(ranges, trusted)
			if trusted.Bits() == 0 && p.count == 0 {
				l.addWarning(item, "%v is read as one trusted hop, and any peer can name a client; "+
					"if the proxies' ranges are unknown, set proxy_count to their number", trusted)
			}
		}
	}
	if p.peers.Ranges = clientip.NewRangeSet(ranges); p.count == 0 {
		p.findClientIP = keyfuncs.BehindProxies(p.entries...)
	}
}

func (l *loader) decodeRange(n *yaml.Node) (netip.Prefix, bool) {
	text, ok := l.DecodeText(n)
	if !ok {
		return netip.Prefix{}, false
	}
	ranges, err := keyfuncs.ParseRanges(text)
	if err != nil {
		l.Fail(n, "%v", err)
		return netip.Prefix{}, false
	}
	return ranges[0], true
}

func (l *loader) decodeClientIPHeader(n *yaml.Node) {
	p := &l.file.proxies
	name, ok := l.DecodeText(n)
	if !ok {
		return
	}
	if p.count > 0 {
		if !strings.EqualFold(name, clientip.XForwardedFor) {
			l.Fail(n, "proxy_count applies to X-Forwarded-For only; for %s, remove it and list trusted_proxies", yamldoc.Quote(name))
		}
		return
	}
	if name, ok = l.parseProxyHeaderName(n, name); ok && name != clientip.XForwardedFor {
		p.header, p.findClientIP = name, keyfuncs.FromHeader(name, p.entries...)
	}
}

func (l *loader) parseHeaderName(n *yaml.Node, name string) (canonical string, ok bool) {
	return http.CanonicalHeaderKey(name), l.tryBuild(n, func() { keyfuncs.Header(name) })
}

// parseProxyHeaderName checks the name of a header that only a trusted proxy may set.
func (l *loader) parseProxyHeaderName(n *yaml.Node, name string) (canonical string, ok bool) {
	canonical, ok = l.parseHeaderName(n, name)
	if ok && len(l.file.proxies.entries) == 0 {
		l.Fail(n, "%s is read only from trusted_proxies, and the file lists none", canonical)
		return canonical, false
	}
	return canonical, ok
}

// newProxyHeaderReader returns a function that returns the header's value if a trusted proxy sent
// it, and "" otherwise.
func (b *policyBuilder) newProxyHeaderReader(t term, name string) func(*http.Request) string {
	name, _ = b.parseProxyHeaderName(t.node, name)
	b.addNeed(t, NeedsHeader, name)
	b.needs[len(b.needs)-1].IsProxyOnly = true
	proxies := &b.file.proxies
	return func(r *http.Request) string {
		values := r.Header[name]
		if len(values) == 0 || !proxies.trustsPeer(r) {
			return ""
		}
		return strings.TrimSpace(values[len(values)-1]) // a proxy that adds its own value appends it
	}
}
