// Package accesslog reads access logs as one stream of requests, ordered by time.
//
// Every layout is a [Format], compiled from a template in nginx's log_format syntax: Apache's syntax is
// translated to it (syntax.go), and the known formats are written in it (known.go). A file is read in chunks
// (source.go), which are parsed in parallel (batch.go). A line is unwrapped (unwrap.go), split into fields
// (text.go, json.go), converted to a record (convert.go), and merged with those of the other files (merge.go).
package accesslog

import (
	"encoding/binary"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

const (
	// UnixPeer is the Peer of a request that came over a Unix socket.
	UnixPeer = "@"
	// Redacted is what Caddy and Traefik log in place of a secret.
	Redacted = "REDACTED"
)

// An Entry is one request. Its strings are as the client sent them, and are not safe to print.
type Entry struct {
	// TimeMicros is the Unix time of the request's start or, if the log lacks that, of its end.
	TimeMicros int64
	// Peer is the IP address of the connection, possibly with a port, or [UnixPeer].
	Peer   string
	PeerIP netip.Addr // invalid for UnixPeer
	Method string
	Host   string // empty if the log has none
	URL    *url.URL
	// Headers are those of [Options.Headers] that the line contains.
	Headers []Header
	// Status is 0 if the client got no response.
	Status int

	plainURL      url.URL
	loggedHeaders []string // the headers that this file has shown so far in this format
}

// A Header is one value of a request header, under its canonical name.
type Header struct{ Name, Value string }

// IsHeaderKnown reports whether Headers reflects the request's header of this name, present or absent.
// Servers log only the configured headers, so an absence counts only if other lines of the file contain the header.
func (e *Entry) IsHeaderKnown(name string) bool {
	return slices.Contains(e.loggedHeaders, name) && !slices.Contains(e.Headers, Header{name, Redacted})
}

// A record is an Entry in the reorder buffer. It has a single pointer, which keeps garbage collection cheap.
type record struct {
	timeMicros int64
	lineNumber int
	// packed holds length-prefixed strings: the peer, method, host and target, then each header's name and value.
	packed        string
	peerIP        [16]byte
	status        int16
	formatIndex   int16
	isPlainTarget bool
}

func appendPacked[T string | []byte](packed []byte, value T) []byte {
	return append(binary.LittleEndian.AppendUint32(packed, uint32(len(value))), value...)
}

const arenaBlockBytes = 16 << 10

// A stringArena allocates many strings as one object, which the garbage collector marks once.
type stringArena struct{ block strings.Builder }

func (a *stringArena) newString(text []byte) string {
	if a.block.Cap()-a.block.Len() < len(text) {
		a.block.Reset()
		a.block.Grow(max(len(text), arenaBlockBytes))
	}
	a.block.Write(text)
	return a.block.String()[a.block.Len()-len(text):]
}

func cutPacked(packed string) (value, rest string) {
	end := 4 + binary.LittleEndian.Uint32([]byte(packed[:4]))
	return packed[4:end], packed[end:]
}

// unpack overwrites e with r.
func (e *Entry) unpack(r *record, loggedHeaders []string) {
	e.TimeMicros, e.Status, e.Headers, e.loggedHeaders = r.timeMicros, int(r.status), e.Headers[:0], loggedHeaders
	var target, rest string
	if e.Peer, rest = cutPacked(r.packed); e.Peer == UnixPeer {
		e.PeerIP = netip.Addr{}
	} else {
		e.PeerIP = netip.AddrFrom16(r.peerIP).Unmap()
	}
	e.Method, rest = cutPacked(rest)
	e.Host, rest = cutPacked(rest)
	for target, rest = cutPacked(rest); rest != ""; {
		var header Header
		header.Name, rest = cutPacked(rest)
		header.Value, rest = cutPacked(rest)
		e.Headers = append(e.Headers, header)
	}
	if r.isPlainTarget {
		e.plainURL.Path, e.plainURL.RawQuery, _ = strings.Cut(target, "?")
		e.URL = &e.plainURL
	} else if e.URL, _ = url.ParseRequestURI(target); e.URL.Host != "" { // the parser has validated target
		e.Host = e.URL.Host
	}
}
