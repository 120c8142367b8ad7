package keyfuncs

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/clientip"
)

// UnixSocket stands, in a list of trusted proxies, for any peer that connects
// over a Unix socket.
const UnixSocket = "unix"

// Peer returns the remote IP address of the connection, which a client
// cannot forge. It is invalid if there is none, as on a Unix socket.
func Peer(r *http.Request) netip.Addr {
	return clientip.Peer(r)
}

// BehindProxies returns a value for Options.ClientIP that reads X-Forwarded-For
// as far as trusted proxies wrote it. It starts at the peer and moves left, and
// the first address that is not trusted is the client. If the entries run out,
// or one is not an address, the client is the last proxy.
//
// Only a host inside the trusted ranges can forge the result. Each range is one
// that [ParseRanges] accepts, or [UnixSocket]; BehindProxies panics on any other.
// With no ranges it trusts nobody. A range of every address, 0.0.0.0/0 or ::/0,
// trusts the peer alone: otherwise each client could choose its address.
func BehindProxies(trustedCIDRs ...string) func(*http.Request) netip.Addr {
	trusted := mustParseProxies("BehindProxies", trustedCIDRs)
	return func(r *http.Request) netip.Addr { return trusted.findClient(r, clientip.XForwardedFor) }
}

// BehindProxyCount returns a value for Options.ClientIP for a service behind
// exactly n proxies that each append to X-Forwarded-For, and whose ranges are
// unknown. The client is the nth entry from the right. If there are fewer
// entries, or one is not an address, the client is the peer.
//
// A client that can bypass one of the proxies can choose its address.
// BehindProxyCount panics if n is less than 1.
func BehindProxyCount(n int) func(*http.Request) netip.Addr {
	if n < 1 {
		panic(fmt.Sprintf("keyfuncs.BehindProxyCount: n is %d, expected at least 1", n))
	}
	return func(r *http.Request) netip.Addr {
		hopCount := 0
		for hop := range clientip.Hops(r.Header, clientip.XForwardedFor) {
			if !hop.IsValid() {
				break
			}
			if hopCount++; hopCount == n {
				return hop
			}
		}
		return Peer(r)
	}
}

// FromHeader returns a value for Options.ClientIP that reads the header in which
// a CDN or proxy names the client, such as CF-Connecting-IP, X-Real-IP or
// CloudFront-Viewer-Address. If the peer is not trusted, or the header contains
// no address, the client is the peer. Of several values the last is used.
// Forwarded (RFC 7239) is a list, and is read as [BehindProxies] reads
// X-Forwarded-For.
//
// The proxy must set the header on every request: a client can forge one that
// is passed through. The ranges are as for [BehindProxies], and FromHeader
// panics if there are none.
func FromHeader(name string, trustedCIDRs ...string) func(*http.Request) netip.Addr {
	if len(trustedCIDRs) == 0 {
		panic("keyfuncs.FromHeader: no trusted ranges, so the header would never be read")
	}
	name = mustParseHeaderName("FromHeader", name)
	trusted := mustParseProxies("FromHeader", trustedCIDRs)
	if name != clientip.Forwarded {
		trusted.hopRanges = clientip.RangeSet{}
	}
	return func(r *http.Request) netip.Addr { return trusted.findClient(r, name) }
}

// FromContext returns a value for Options.ClientIP that uses the address that
// earlier middleware stored in the context, or else the [Peer]. For chi's ClientIPFrom…
// middlewares, pass middleware.GetClientIPAddr. The result is as hard to forge
// as that middleware's settings make it.
func FromContext(get func(context.Context) netip.Addr) func(*http.Request) netip.Addr {
	// The caller passes chi's function in because importing its package would
	// put pprof and expvar on every program's http.DefaultServeMux.
	if get == nil {
		panic("keyfuncs.FromContext: the function is nil")
	}
	return func(r *http.Request) netip.Addr {
		if client := get(r.Context()); client.IsValid() {
			return client.Unmap().WithZone("")
		}
		return Peer(r)
	}
}

// ParseRanges parses CIDR ranges and single addresses. IPv4-mapped ones become
// IPv4, so the results can be matched against the client's IP address.
func ParseRanges(cidrs ...string) ([]netip.Prefix, error) {
	ranges := make([]netip.Prefix, len(cidrs))
	for i, cidr := range cidrs {
		text := strings.TrimSpace(cidr)
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			addr, err := netip.ParseAddr(text)
			if err != nil {
				return nil, fmt.Errorf("%q is neither an IP address nor a CIDR range such as 10.0.0.0/8", cidr)
			}
			prefix = netip.PrefixFrom(addr, addr.BitLen())
		}
		if prefix.Addr().Is4In6() {
			if prefix.Bits() < embeddedIPv4Bits {
				return nil, fmt.Errorf("%q is IPv4-mapped, so it needs a length of %d or more; or write it as IPv4", cidr, embeddedIPv4Bits)
			}
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-embeddedIPv4Bits)
		}
		ranges[i] = prefix.Masked()
	}
	return ranges, nil
}

// trustedProxies are the hosts whose forwarding headers are read.
type trustedProxies struct {
	peers     clientip.PeerSet
	hopRanges clientip.RangeSet // matched against the header's entries
}

func mustParseProxies(caller string, cidrs []string) trustedProxies {
	ipCIDRs := slices.DeleteFunc(slices.Clone(cidrs), func(cidr string) bool { return cidr == UnixSocket })
	ranges, err := ParseRanges(ipCIDRs...)
	if err != nil {
		panic("keyfuncs." + caller + ": " + err.Error())
	}
	return trustedProxies{
		peers:     clientip.PeerSet{Ranges: clientip.NewRangeSet(ranges), HasUnixSocket: len(ipCIDRs) < len(cidrs)},
		hopRanges: clientip.NewRangeSet(slices.DeleteFunc(slices.Clone(ranges), func(prefix netip.Prefix) bool { return prefix.Bits() == 0 })),
	}
}

func (p *trustedProxies) findClient(r *http.Request, headerName string) netip.Addr {
	client := Peer(r)
	if !p.peers.Contains(r, client) {
		return client
	}
	for hop := range clientip.Hops(r.Header, headerName) {
		if !hop.IsValid() {
			break
		}
		if client = hop; !p.hopRanges.Contains(hop) {
			break
		}
	}
	return client
}
