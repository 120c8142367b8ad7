package clientip

import (
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
)

var forwardingHeaders = [...]string{XForwardedFor, Forwarded, xRealIP}

// IsRelayed reports whether client, the result of Options.ClientIP, is a proxy that forwards r for
// another address. The proxy's exemption must not extend to that request. The headers are read
// from any peer, because they can only remove an exemption.
func IsRelayed(r *http.Request, client netip.Addr) bool {
	if client != Peer(r) {
		return false
	}
	for _, name := range forwardingHeaders {
		// An entry that is not an address, such as for=_hidden, is somebody else too.
		if values := r.Header[name]; len(values) > 0 && values[len(values)-1] != "" && lastHop(r.Header, name) != client {
			return true
		}
	}
	return false
}

const (
	// minForwardedClients is the number of distinct addresses that a proxy must forward for.
	minForwardedClients = 10
	maxTrackedProxies   = 1024
	// resetInterval is the number of observations after which the tracked proxies are discarded,
	// so that a table full of forged entries does not disable the detector.
	resetInterval = 1 << 16
	// maxInspectedHops bounds the work that a long header causes.
	maxInspectedHops = 16
)

// A ProxyDetector logs one error when the address that requests are counted by belongs to a proxy,
// so that many clients share a counter. Forged headers can cause that one line and no more.
// The zero value is ready to use.
type ProxyDetector struct {
	hasLogged atomic.Bool

	mutex            sync.Mutex
	clientsByProxy   map[netip.Addr][]netip.Addr
	observationCount int
}

// Observe checks a request that is counted as client. isConfigured reports whether
// Options.ClientIP or a policy file's trusted proxies chose that address.
func (d *ProxyDetector) Observe(logger *slog.Logger, r *http.Request, client netip.Addr, isConfigured bool) {
	if d.hasLogged.Load() {
		return
	}
	origin := findOrigin(r.Header, client)
	if !origin.IsValid() {
		return
	}
	var isProxy bool
	switch {
	case isInternal(client) && !isConfigured:
		isProxy = true
	case isInternal(origin) && !isInternal(client):
		// An office's outbound proxy names its private clients, and is correctly counted as one.
	default:
		isProxy = d.recordOrigin(client, origin)
	}
	if isProxy && !d.hasLogged.Swap(true) {
		logger.Error("ratelimit: requests come through a proxy that is not trusted, so all its clients share one IP address; "+
			"if the proxy is yours, set Options.ClientIP to keyfuncs.BehindProxies with the range of every proxy, "+
			"or to keyfuncs.BehindProxyCount (trusted_proxies or proxy_count in a policy file)", "proxy", client)
	}
}

// findOrigin returns the address that client claims to forward for: the first hop, since those
// after it may be further proxies. It is invalid if there is none, or if that hop is client.
func findOrigin(header http.Header, client netip.Addr) netip.Addr {
	var origin netip.Addr
	for _, name := range forwardingHeaders {
		hopCount := 0
		for hop := range Hops(header, name) {
			if origin, hopCount = hop, hopCount+1; hopCount == maxInspectedHops {
				break
			}
		}
		if hopCount > 0 {
			break
		}
	}
	if origin == client {
		return netip.Addr{}
	}
	return origin
}

// recordOrigin reports whether proxy has forwarded for minForwardedClients addresses.
func (d *ProxyDetector) recordOrigin(proxy, origin netip.Addr) bool {
	if !d.mutex.TryLock() { // a sample is enough, and requests never wait
		return false
	}
	defer d.mutex.Unlock()
	if d.observationCount%resetInterval == 0 {
		d.clientsByProxy = map[netip.Addr][]netip.Addr{}
	}
	d.observationCount++
	origins, isTracked := d.clientsByProxy[proxy]
	if (isTracked || len(d.clientsByProxy) < maxTrackedProxies) && !slices.Contains(origins, origin) {
		origins = append(origins, origin)
		d.clientsByProxy[proxy] = origins
	}
	return len(origins) >= minForwardedClients
}

var carrierGradeNAT = netip.MustParsePrefix("100.64.0.0/10")

// isInternal reports whether addr is a Unix socket's or is not routed on the internet.
func isInternal(addr netip.Addr) bool {
	return !addr.IsValid() || addr.IsPrivate() || addr.IsLoopback() || addr.IsLinkLocalUnicast() || carrierGradeNAT.Contains(addr)
}
