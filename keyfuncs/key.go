package keyfuncs

import (
	"crypto/sha256"
	"encoding/base64"
	"iter"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Key identifies the client that a request is counted against. Keys are
// comparable, and one from a constructor such as [UserKey] equals the one that a
// [Func] returns for the same client. The zero Key means absent.
type Key struct {
	kind kind
	id   string // escaped
	rest string // of a join, the further parts in their stored form
}

// kind is the first letter of a part's stored form.
type kind byte

const (
	kindIP          kind = 'a'
	kindPrefix      kind = 'p'
	kindID          kind = 'i'
	kindIDDigest    kind = 'I'
	kindGlobal      kind = 'g'
	kindRoute       kind = 'r'
	kindRouteDigest kind = 'R'
	kindSecret      kind = 's'
	kindUser        kind = 'u'
	kindUserDigest  kind = 'U'
)

const (
	maxIDLength  = 128 // bytes, once escaped; a longer id is stored as a digest
	digestBytes  = 12
	digestLength = digestBytes * 8 / 6

	unmatchedRoute = "unmatched"
	queryMethod    = "QUERY"
	otherMethod    = "OTHER"
)

// SecretKey returns the key of text that came from a client, such as an API
// key. It keeps only a digest. Empty text gives the zero Key.
func SecretKey(text string) Key {
	if text == "" {
		return Key{}
	}
	return Key{kind: kindSecret, id: computeDigest(text)}
}

// FieldKey returns the key of text that a person typed, such as an e-mail
// address: the [SecretKey] of the text after trimming, Unicode normalization
// (NFKC) and case folding. [JSONField], [JSONPointer] and [FormField] return it.
func FieldKey(text string) Key {
	return SecretKey(normalizeField(text))
}

// RouteKey returns the key that [Route] returns for a method and a pattern such
// as "/items/{id}". HEAD counts as GET, and all non-standard methods as one.
// The empty pattern stands for every request that matches no route.
func RouteKey(method, pattern string) Key {
	pattern = strings.TrimLeft(pattern, " ")
	if pattern == "" {
		return Key{kind: kindRoute, id: unmatchedRoute}
	}
	method = normalizeMethod(method)
	id := appendEscaped(make([]byte, 0, maxIDLength), method)
	id = appendEscaped(appendEscaped(id, " "), pattern)
	if len(id) > maxIDLength {
		return Key{kind: kindRouteDigest, id: computeDigest(method + " " + pattern)}
	}
	return Key{kind: kindRoute, id: string(id)}
}

func normalizeMethod(method string) string {
	switch method {
	case http.MethodHead, "": // net/http reads the empty method as GET
		return http.MethodGet
	case http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete,
		http.MethodOptions, http.MethodConnect, http.MethodTrace, queryMethod:
		return method
	}
	return otherMethod
}

// GlobalKey returns the one key that all requests share.
func GlobalKey() Key { return Key{kind: kindGlobal} }

// JoinKeys returns the key of a combination, such as a user on a route. Joins
// are flat, and the order of the parts matters, except that routes always go
// last. The result is zero if there are no keys or if any of them is zero.
func JoinKeys(keys ...Key) Key {
	var joined Key
	rest := make([]byte, 0, maxIDLength)
	for _, isRoutePass := range [...]bool{false, true} {
		for _, key := range keys {
			if key.IsZero() {
				return Key{}
			}
			for part := range key.Parts() {
				switch {
				case part.isRoute() != isRoutePass:
				case joined.IsZero():
					joined = part
				default:
					rest = append(append(append(rest, byte(part.kind)), part.id...), '|')
				}
			}
		}
	}
	joined.rest = string(rest)
	return joined
}

// IsZero reports whether k is absent.
func (k Key) IsZero() bool { return k.kind == 0 }

func (k Key) isRoute() bool { return k.kind == kindRoute || k.kind == kindRouteDigest }

// Parts yields the parts of a join, routes last. Any other key yields itself,
// and the zero Key nothing.
func (k Key) Parts() iter.Seq[Key] {
	return func(yield func(Key) bool) {
		part, rest := Key{kind: k.kind, id: k.id}, k.rest
		for !part.IsZero() && yield(part) && rest != "" {
			part.kind = kind(rest[0])
			part.id, rest, _ = strings.Cut(rest[1:], "|")
		}
	}
}

// Contains reports whether each part of part is a part of k, in any order. An
// [IPKey] or [PrefixKey] in part also matches any that overlaps it: a range
// finds its addresses, and an address finds the range that it is counted in.
// Every key contains the zero Key.
func (k Key) Contains(part Key) bool {
	for required := range part.Parts() {
		if !k.containsPart(required) {
			return false
		}
	}
	return true
}

func (k Key) containsPart(required Key) bool {
	requiredRange, isRange := required.Prefix()
	for part := range k.Parts() {
		if part == required {
			return true
		}
		if isRange {
			if partRange, ok := part.Prefix(); ok && partRange.Overlaps(requiredRange) {
				return true
			}
		}
	}
	return false
}

// AppendStored appends the form that k has inside a Redis key, such as "{u42}"
// or "{a203.0.113.7}sDIGEST|". The braces make the first part the hash tag.
// Each part is a letter and an id in which braces, bars, spaces and control
// characters are percent-encoded, so different keys have different forms. The
// zero Key appends nothing.
func (k Key) AppendStored(dst []byte) []byte {
	if k.IsZero() {
		return dst
	}
	dst = append(dst, '{', byte(k.kind))
	dst = append(dst, k.id...)
	dst = append(dst, '}')
	return append(dst, k.rest...)
}

// CutStored parses the result of [Key.AppendStored] at the start of text, and
// returns the text that follows it, such as a counter's name. It reports false
// if text does not start with the stored form of a key.
func CutStored(text string) (key Key, rest string, ok bool) {
	first, rest, found := strings.Cut(text, "}")
	if !found || !strings.HasPrefix(first, "{") {
		return Key{}, text, false
	}
	parts := make([]Key, 0, 4)
	for stored := first[1:]; ; {
		part, ok := parseStoredPart(stored)
		if !ok {
			return Key{}, text, false
		}
		parts = append(parts, part)
		// A part starts with a letter; the counter's name, which follows the key, with a digit.
		next, after, found := strings.Cut(rest, "|")
		if !found || next == "" || !unicode.IsLetter(rune(next[0])) {
			break
		}
		stored, rest = next, after
	}
	if key = JoinKeys(parts...); !strings.HasPrefix(text, string(key.AppendStored(make([]byte, 0, maxIDLength)))) {
		return Key{}, text, false
	}
	return key, rest, true
}

// parseStoredPart accepts only what a constructor can produce, which is what survives a round
// trip through the text form.
func parseStoredPart(stored string) (Key, bool) {
	if stored == "" {
		return Key{}, false
	}
	part := Key{kind: kind(stored[0]), id: stored[1:]}
	parsed, err := parsePart(part.formatPart())
	return part, err == nil && parsed == part
}

func computeDigest(text string) string {
	sum := sha256.Sum256(append(make([]byte, 0, 256), text...)) // on the stack for most texts
	var encoded [digestLength]byte
	base64.RawURLEncoding.Encode(encoded[:], sum[:digestBytes])
	return string(encoded[:])
}

// appendEscaped percent-encodes whatever could delimit a part or control a terminal.
func appendEscaped(dst []byte, text string) []byte {
	const hex = "0123456789ABCDEF"
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if needsEscape(r) {
			for _, c := range []byte(text[:size]) {
				dst = append(dst, '%', hex[c>>4], hex[c&15])
			}
		} else {
			dst = append(dst, text[:size]...)
		}
		text = text[size:]
	}
	return dst
}

func containsEscape(text string) bool {
	for i := range len(text) {
		if !isPlainASCII(rune(text[i])) {
			return strings.ContainsFunc(text[i:], needsEscape)
		}
	}
	return false
}

func isPlainASCII(r rune) bool { return r > ' ' && r < '{' && r != '%' || r == '~' }

func needsEscape(r rune) bool {
	if r < utf8.RuneSelf {
		return !isPlainASCII(r)
	}
	// Not unicode.IsPrint: a stored key must keep its spelling when Unicode assigns a new letter.
	return r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co, unicode.Z)
}
