// Package clientip parses the IP addresses in a request's connection and forwarding headers, and
// detects proxies that the configuration mistakes for clients.
package clientip

import (
	"iter"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Header names, in net/http's canonical form.
const (
	XForwardedFor = "X-Forwarded-For"
	Forwarded     = "Forwarded"
	xRealIP       = "X-Real-Ip"
)

// nat64Prefix is the well-known prefix of RFC 6052. A translator writes the embedded IPv4 address;
// in other embedded forms, such as 6to4 and Teredo, the client chooses those bits.
var nat64Prefix = netip.MustParsePrefix("64:ff9b::/96")

// Identity returns the address that addr is counted and banned as: IPv4 for an IPv4-mapped or
// NAT64 address, and without a zone. It must not be used for trust or exemption, where a NAT64
// address would gain the privileges of an internal IPv4 range.
func Identity(addr netip.Addr) netip.Addr {
	if addr = addr.Unmap().WithZone(""); nat64Prefix.Contains(addr) {
		bytes := addr.As16()
		return netip.AddrFrom4([4]byte(bytes[12:]))
	}
	return addr
}

// Peer returns the remote address of r's connection. It is invalid on a Unix socket.
func Peer(r *http.Request) netip.Addr { return Parse(r.RemoteAddr) }

// Parse parses an IP address with optional brackets, port and zone. The result has no zone and is
// not IPv4-mapped. It is invalid if text is not an address.
func Parse(text string) netip.Addr {
	if strings.HasPrefix(text, "[") || strings.Count(text, ":") == 1 {
		text = trimPort(text)
	}
	if len(text) > 2 && text[0] == '[' && text[len(text)-1] == ']' {
		text = text[1 : len(text)-1]
	}
	addr, err := netip.ParseAddr(text)
	if err != nil {
		addr, _ = netip.ParseAddr(trimPort(text)) // IPv6 with a port and no brackets
	}
	return addr.Unmap().WithZone("")
}

// trimPort removes a trailing ":port" from text.
func trimPort(text string) string {
	if host, port, found := strings.CutLast(text, ":"); found {
		if _, err := strconv.ParseUint(port, 10, 16); err == nil {
			return host
		}
	}
	return text
}

// Hops yields the addresses in the header with the canonical name, from the last, which the
// nearest proxy wrote, to the first. An entry that names no client, such as "unknown" or 0.0.0.0,
// yields the invalid address.
func Hops(header http.Header, name string) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		for _, line := range slices.Backward(header[name]) {
			for line != "" {
				var entry string
				if line, entry = cutLast(line, ',', name == Forwarded); entry != "" && !yield(parseHop(name, entry)) {
					return
				}
			}
		}
	}
}

// lastHop returns the first result of [Hops], or the invalid address.
func lastHop(header http.Header, name string) netip.Addr {
	for hop := range Hops(header, name) {
		return hop
	}
	return netip.Addr{}
}

func parseHop(headerName, entry string) netip.Addr {
	switch headerName {
	case Forwarded:
		entry = getForwardedNode(entry)
	case "Cloudfront-Viewer-Address":
		// CloudFront always adds a port and never brackets, so "2001:db8::1:443" is not one address.
		entry = trimPort(entry)
	}
	if addr := Parse(entry); !addr.IsUnspecified() {
		return addr
	}
	return netip.Addr{}
}

// getForwardedNode returns the "for" parameter of one element of RFC 7239, without quotes or an
// obfuscated port. It returns "" if the parameter is missing or repeated.
func getForwardedNode(element string) string {
	node, nodeCount := "", 0
	for element != "" {
		var pair string
		element, pair = cutLast(element, ';', true)
		if name, value, _ := strings.Cut(pair, "="); strings.EqualFold(name, "for") {
			node = value
			nodeCount++
		}
	}
	if nodeCount != 1 {
		return ""
	}
	if len(node) >= 2 && node[0] == '"' && node[len(node)-1] == '"' {
		node = strings.ReplaceAll(node[1:len(node)-1], `\`, "")
	}
	node, _, _ = strings.Cut(node, ":_")
	return node
}

// cutLast splits list at its last separator, outside quoted strings if hasQuotes. It scans from
// the right, so that an unbalanced quote from a client cannot hide what a proxy has appended.
func cutLast(list string, separator byte, hasQuotes bool) (before, last string) {
	isQuoted := false
	for i := len(list) - 1; i >= 0; i-- {
		switch {
		case hasQuotes && list[i] == '"':
			// Inside a string, a quote is either the opening one, after "=", or escaped.
			isQuoted = !isQuoted || i > 0 && list[i-1] == '\\'
		case list[i] == separator && !isQuoted:
			return list[:i], strings.TrimSpace(list[i+1:])
		}
	}
	return "", strings.TrimSpace(list)
}
