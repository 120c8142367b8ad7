package accesslog

import (
	"bytes"
	"net/http"
	"net/url"
	"slices"

	"github.com/ratelimit/ratelimit/internal/clientip"
)

// getFirst returns the value of the first of roles that is not blank, or nil.
func (f *fieldSet) getFirst(roles ...role) []byte {
	for _, r := range roles {
		if !isBlank(f.values[r]) {
			return f.values[r]
		}
	}
	return nil
}

func (f *fieldSet) hasRequest() bool {
	hasTime := f.getFirst(roleTime, rolePreciseEndTime, roleStartTime) != nil || f.timeParts[0] != nil
	return hasTime && f.values[roleStatus] != nil && (f.values[roleRequestLine] != nil || f.values[roleMethod] != nil)
}

// resolvePeer returns the address of the connection. If the line has only a chain of addresses, that is the
// chain's last hop, and the others become X-Forwarded-For.
func (p *parser) resolvePeer(f *Format) (peer []byte) {
	fields := &p.fields
	chain, hasChain := fields.findHeader(forwardedFor)
	client := fields.getFirst(roleResolvedClient)
	peer = fields.getFirst(roleProxyProtocolPeer, rolePeer, roleFallbackPeer)
	if withPort := fields.getFirst(rolePeerWithPort); peer == nil && withPort != nil {
		peer, _, _ = bytes.CutLast(withPort, []byte(":"))
		peer = bytes.Trim(peer, "[]")
	}
	switch {
	case peer != nil:
		if client != nil && !hasChain && !bytes.Equal(client, peer) && clientip.Parse(string(client)) != clientip.Parse(string(peer)) {
			fields.setForwardedFor(client) // the server read it from a header that the line lacks
		}
	case f.members != nil && fields.values[rolePeer] != nil && len(fields.values[rolePeer]) == 0: // Caddy and Traefik
		peer = []byte(UnixPeer)
	case client != nil:
		peer = client
	default:
		peer = chain
		fields.setForwardedFor(nil)
	}
	earlierHops, peer := splitChain(peer)
	if earlierHops != nil {
		fields.setForwardedFor(earlierHops)
	}
	if string(peer) == "unix:" || string(peer) == "unix" {
		return []byte(UnixPeer)
	}
	return peer
}

func (f *fieldSet) setForwardedFor(chain []byte) {
	f.headers = slices.DeleteFunc(f.headers, func(h headerField) bool { return h.name == forwardedFor })
	if chain != nil {
		f.headers = append(f.headers, headerField{forwardedFor, chain})
	}
}

func splitChain(chain []byte) (earlierHops, lastHop []byte) {
	if bytes.IndexByte(chain, ',') < 0 {
		return nil, chain
	}
	earlierHops, lastHop, _ = bytes.CutLast(chain, []byte(","))
	return earlierHops, bytes.TrimSpace(lastHop)
}

func (p *parser) convertFields(f *Format, peer []byte, r *record) error {
	status, ok := parseStatus(p.fields.values[roleStatus])
	if !ok {
		return errStatus
	}
	if r.timeMicros, ok = p.parseRequestTime(f); !ok {
		return errTime
	}
	method, target, ok := p.getRequest(status)
	if !ok || len(method) == 0 || slices.ContainsFunc(method, isNotVisible) {
		return errRequest
	}
	if r.isPlainTarget = isPlainTarget(target); !r.isPlainTarget {
		if parsed, err := url.ParseRequestURI(string(target)); err != nil || parsed.Opaque != "" { // as net/http does
			return errRequest
		}
	}

	packed := p.packed[:0]
	for _, value := range [...][]byte{peer, method, p.fields.getFirst(roleHost, roleFallbackHost), target} {
		packed = appendPacked(packed, value)
	}
	for _, header := range p.fields.headers {
		packed = appendPacked(appendPacked(packed, header.name), header.value)
	}
	p.packed, r.packed, r.status = packed, p.arena.newString(packed), int16(status)
	peerText, _ := cutPacked(r.packed) // unlike string(peer), it needs no allocation
	peerIP := clientip.Parse(peerText)
	if r.peerIP = peerIP.As16(); !peerIP.IsValid() && peerText != UnixPeer {
		return errPeer
	}
	return nil
}

// parseStatus returns 0 for the values that servers log if they sent no response.
func parseStatus(text []byte) (status int, ok bool) {
	if string(text) == "-" || string(text) == "-1" || string(text) == "0" {
		return 0, true
	}
	if len(text) != 3 || !isNumber(text) {
		return 0, false
	}
	return int(text[0]-'0')*100 + int(text[1]-'0')*10 + int(text[2]-'0'), true
}

func (p *parser) getRequest(status int) (method, target []byte, ok bool) {
	fields, space := &p.fields, []byte(" ")
	if line := fields.values[roleRequestLine]; line != nil {
		method, line, _ = bytes.Cut(line, space)
		target, protocol, _ := bytes.Cut(bytes.TrimLeft(line, " "), space)
		protocol = bytes.TrimLeft(protocol, " ")
		isHTTP09 := len(protocol) == 0 && status != http.StatusBadRequest
		return method, p.unescape(target), hasPrefix(protocol, "HTTP/") || isHTTP09
	}
	target, query := fields.getFirst(roleTarget), bytes.TrimPrefix(fields.getFirst(roleQuery), []byte("?"))
	if target == nil {
		path, appendedQuery, hasQuery := bytes.Cut(fields.values[roleDecodedPath], []byte("?"))
		if target = []byte((&url.URL{Path: string(path)}).EscapedPath()); hasQuery {
			query = appendedQuery
		}
	}
	if len(query) > 0 && bytes.IndexByte(target, '?') < 0 {
		target = slices.Concat(target, []byte("?"), query)
	}
	return fields.getFirst(roleMethod), target, true
}

func newByteSet(members string) (set [256]bool) {
	for _, b := range []byte(members) {
		set[b] = true
	}
	return set
}

var isPlainInPath = newByteSet("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/-._~$&+,:;=@")

// isPlainTarget reports whether cutting target at its question mark gives the result of url.ParseRequestURI.
func isPlainTarget(target []byte) bool {
	path, query, hasQuery := bytes.Cut(target, []byte("?"))
	return hasPrefix(path, "/") && hasQuery == (len(query) > 0) &&
		!slices.ContainsFunc(path, func(b byte) bool { return !isPlainInPath[b] }) && !slices.ContainsFunc(query, isNotVisible)
}

func isNotVisible(b byte) bool { return b <= ' ' || b > '~' }
