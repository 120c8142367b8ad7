package accesslog

import (
	"bytes"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/clientip"
)

// An audit finds an IP address in a field that should have none. Many custom layouts differ from a standard
// one only by where they put X-Forwarded-For, and would be misread with the proxy as their only client.
// Only detected formats are audited.
type audit uint8

const (
	noAudit         audit = iota
	auditAnyToken         // any token is an address
	auditWholeValue       // every token is an address; for fields that a client controls
)

type auditedField struct {
	audit audit
	value []byte
}

// isAmbiguous reports whether a line has an address, other than its peer, that its format does not account for.
func isAmbiguous(f *Format, fields *fieldSet, extra, peer []byte) bool {
	chain, hasChain := fields.findHeader(forwardedFor)
	_, lastHop := splitChain(chain)
	if hasChain && len(f.optionalFields) > 0 && isServerAddress(parseAddressToken(lastHop)) {
		return true // the optional field is $upstream_addr
	}
	isPeer := func(addr netip.Addr) bool { return addr == clientip.Parse(string(peer)) }
	// Once X-Forwarded-For is found, its own hops and the server's private addresses may also follow it.
	isExpectedInExtra := func(addr netip.Addr) bool {
		return isPeer(addr) || clientip.Parse(string(lastHop)).IsValid() && (addr.IsPrivate() || addr.IsLoopback() || bytes.Contains(chain, []byte(addr.String())))
	}
	return !f.isExtensible && hasForeignAddress(auditedField{auditAnyToken, extra}, isExpectedInExtra) ||
		slices.ContainsFunc(fields.audited, func(field auditedField) bool { return hasForeignAddress(field, isPeer) })
}

var isTokenSeparator = newByteSet(" \t\"',;=|(){}<>")

func hasForeignAddress(field auditedField, isExpected func(netip.Addr) bool) (found bool) {
	if field.audit == auditWholeValue && bytes.IndexByte(field.value, '/') >= 0 { // as in most referrers and user agents
		return false
	}
	for rest := field.value; len(rest) > 0; {
		end := 0
		for end < len(rest) && !isTokenSeparator[rest[end]] {
			end++
		}
		token := rest[:end]
		if rest = rest[min(end+1, len(rest)):]; isBlank(token) {
			continue
		}
		switch addr, port := parseAddressToken(token); {
		case !addr.IsValid() && field.audit == auditWholeValue:
			return false
		case !addr.IsValid(), isServerAddress(addr, port):
		case !isExpected(addr):
			found = true
		}
	}
	return found
}

// isServerAddress recognizes an upstream or a virtual host.
func isServerAddress(addr netip.Addr, port uint16) bool {
	return port == 80 || port == 443 || port != 0 && (addr.IsPrivate() || addr.IsLoopback())
}

// parseAddressToken accepts brackets, a port, and a label as in "xff:192.0.2.1".
func parseAddressToken(token []byte) (addr netip.Addr, port uint16) {
	if bytes.IndexByte(token, '/') >= 0 || bytes.Count(token, []byte(".")) != 3 && bytes.Count(token, []byte(":")) < 2 {
		return addr, 0
	}
	_, unlabeled, _ := strings.Cut(string(token), ":")
	for _, text := range [...]string{string(token), strings.Trim(string(token), "[]"), strings.Trim(unlabeled, "[]")} {
		if addrPort, err := netip.ParseAddrPort(text); err == nil {
			return addrPort.Addr().Unmap(), addrPort.Port()
		}
		if addr, err := netip.ParseAddr(text); err == nil {
			return addr.Unmap(), 0
		}
	}
	return addr, 0
}
