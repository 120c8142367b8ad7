package keyfuncs

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/keyspec"
)

const (
	joinSeparator = " + "
	acceptedForms = `ip:ADDRESS, ip:CIDR, user:ID, KIND:ID, key:API-KEY, email:ADDRESS, field:TEXT, digest:DIGEST, ` +
		`route:METHOD PATTERN or global, or several of these joined by "` + joinSeparator + `"`
)

// formParsers maps the word before the colon to the parser of the text after it.
var formParsers = map[string]func(value string) (Key, error){
	"ip":           parseIPKey,
	"cidr":         parsePrefixKey,
	"user":         func(id string) (Key, error) { return UserKey(id), nil },
	"key":          func(text string) (Key, error) { return SecretKey(text), nil },
	"email":        func(text string) (Key, error) { return FieldKey(text), nil },
	"field":        func(text string) (Key, error) { return FieldKey(text), nil },
	"route":        parseRouteKey,
	"digest":       kindSecret.parseDigest,
	"user-digest":  kindUserDigest.parseDigest,
	"route-digest": kindRouteDigest.parseDigest,
}

// String returns k in the form that [ParseKey] accepts, or "" for the zero Key. The text is
// safe for logs and terminals: a secret shows as its digest, and an id with
// unprintable characters as a quoted Go string.
func (k Key) String() string {
	var parts []string
	for part := range k.Parts() {
		parts = append(parts, part.formatPart())
	}
	return strings.Join(parts, joinSeparator)
}

func (k Key) formatPart() string {
	switch k.kind {
	case kindIP:
		if strings.Contains(k.id, ":") {
			return "ip:" + k.id + "/" + strconv.Itoa(ipv6SubscriberBits)
		}
		return "ip:" + k.id
	case kindPrefix:
		if strings.HasSuffix(k.id, "/128") { // after "ip:" this is an address, which stands for its /64
			return "cidr:" + k.id
		}
		return "ip:" + k.id
	case kindID:
		name, id, _ := strings.Cut(k.id, ":")
		if clientip.Parse(k.id).IsValid() { // such as kind "cafe" with ID ":1"
			id, _ = url.PathUnescape(id)
			return name + ":" + strconv.Quote(id)
		}
		return name + ":" + formatID(id)
	case kindIDDigest:
		return strings.Replace(k.id, ":", keyspec.DigestSuffix+":", 1)
	case kindUser:
		return "user:" + formatID(k.id)
	case kindRoute:
		return "route:" + formatID(k.id)
	case kindSecret:
		return "digest:" + k.id
	case kindUserDigest:
		return "user-digest:" + k.id
	case kindRouteDigest:
		return "route-digest:" + k.id
	default:
		return "global"
	}
}

// formatID quotes an id unless it is printable and parses back unchanged.
func formatID(escaped string) string {
	id, _ := url.PathUnescape(escaped) // an invalid escape gives "", which does not parse back
	first, _, _ := cutPart(id + joinSeparator)
	unprintable := !utf8.ValidString(id) || strings.ContainsFunc(id, func(r rune) bool { return !strconv.IsPrint(r) })
	if unprintable || strings.HasPrefix(id, `"`) || strings.TrimSpace(first) != id {
		return strconv.Quote(id)
	}
	return id
}

// ParseKey parses a key as an operator writes it, or as [Key.String] prints it:
//
//	ip:203.0.113.7          also a bare address, an IPv6 /64, or ip:unknown
//	ip:203.0.113.0/24       PrefixKey; also a bare range, or cidr:2001:db8::1/128
//	user:42                 UserKey
//	org:42                  IDKey, for any kind that is not listed here
//	key:sk_live_4eC39       SecretKey
//	email:Bob@Example.com   FieldKey; field: means the same
//	digest:ungWv48Bz-pBQUDe what String prints for the two above
//	route:GET /items/{id}   RouteKey; also route:unmatched
//	global                  GlobalKey
//
// A plus sign joins parts when it stands between spaces or before a built-in
// prefix. A value may be a quoted Go string. Errors never repeat the text,
// which may hold a secret.
func ParseKey(text string) (Key, error) {
	var parts []Key
	for more := true; more; {
		var first string
		first, text, more = cutPart(text)
		part, err := parsePart(strings.TrimSpace(first))
		if err != nil {
			if more || len(parts) > 0 {
				return Key{}, fmt.Errorf("invalid key: part %d: %w", len(parts)+1, err)
			}
			return Key{}, fmt.Errorf("invalid key: %w", err)
		}
		parts = append(parts, part)
	}
	return JoinKeys(parts...), nil
}

// MarshalText returns the text of [Key.String].
func (k Key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText is [ParseKey], except that empty text gives the zero Key.
func (k *Key) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*k = Key{}
		return nil
	}
	parsed, err := ParseKey(string(text))
	if err == nil {
		*k = parsed
	}
	return err
}

// cutPart cuts text at the first plus sign that joins two parts.
func cutPart(text string) (first, rest string, found bool) {
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			if strings.HasSuffix(strings.TrimRight(text[:i], " "), ":") {
				quoted, err := strconv.QuotedPrefix(text[i:])
				if err != nil {
					return text, "", false
				}
				i += len(quoted) - 1
			}
		case '+':
			before, after := text[:i], text[i+1:]
			if strings.HasSuffix(before, " ") && strings.HasPrefix(after, " ") || startsWithForm(after) {
				return before, after, true
			}
		}
	}
	return text, "", false
}

func startsWithForm(text string) bool {
	text = strings.TrimLeft(text, " ")
	name, _, found := strings.Cut(text[:min(len(text), len("route-digest:"))], ":")
	return found && formParsers[strings.ToLower(name)] != nil
}

func parsePart(text string) (Key, error) {
	if strings.EqualFold(text, "global") {
		return GlobalKey(), nil
	}
	name, value, hasColon := strings.Cut(text, ":")
	name = strings.ToLower(name)
	parse, known := formParsers[name]
	if !known {
		if key, err := parseIPKey(text); err == nil && text != unknownIP {
			return key, nil
		}
		if parse = getIDParser(name); parse == nil || !hasColon {
			return Key{}, diagnoseUnknownForm(text)
		}
		name = "the kind" // for errors: an unknown prefix may be part of a secret
	}
	if value = strings.TrimSpace(value); strings.HasPrefix(value, `"`) {
		var err error
		if value, err = strconv.Unquote(value); err != nil {
			return Key{}, fmt.Errorf("the quoted text after %s: is not a valid Go string", name)
		}
	}
	key, err := parse(value)
	if err == nil && key.IsZero() {
		return Key{}, fmt.Errorf("nothing follows %s: expected a value after the colon", name)
	}
	return key, err
}

var (
	ipv4Like = regexp.MustCompile(`^\d+(\.\d*){1,4}(/\d*)?$`)
	ipv6Like = regexp.MustCompile(`^\[?[[:xdigit:]]{0,4}(:[[:xdigit:].]*){2,}]?(/\d*)?$`)
)

// diagnoseUnknownForm returns the error for text that has no valid prefix, by what it resembles.
func diagnoseUnknownForm(text string) error {
	switch {
	case text == "":
		return errors.New("the text is empty; expected " + acceptedForms)
	case ipv4Like.MatchString(text) || ipv6Like.MatchString(text):
		return diagnoseIP(text)
	case strings.Contains(text, ":"):
		return errors.New("the text before the colon is not a kind of key; expected " + acceptedForms)
	case strings.Contains(text, "@"):
		return errors.New("the kind is missing; for an e-mail address write email:ADDRESS, or user:ID if it is a user ID")
	}
	return errors.New("the kind is missing; write user:ID for a user, key:API-KEY for an API key, or KIND:ID, as in org:42")
}

// diagnoseIP returns the error for text that is neither an IP address nor a CIDR range.
func diagnoseIP(text string) error {
	addrText, _, _ := strings.Cut(text, "/")
	if addr, err := netip.ParseAddr(addrText); err == nil {
		return fmt.Errorf("invalid CIDR range: expected a prefix length of 0 to %d, as in ip:203.0.113.0/24 or ip:2001:db8::/48", addr.BitLen())
	}
	switch {
	case ipv4Like.MatchString(text):
		return errors.New("invalid IPv4 address: expected four numbers from 0 to 255 without leading zeros, as in ip:203.0.113.7")
	case ipv6Like.MatchString(text):
		return errors.New(`invalid IPv6 address: expected eight groups of up to four hex digits, or one "::", as in ip:2001:db8::1`)
	}
	return errors.New("expected an IP address or a CIDR range, as in ip:203.0.113.7 or ip:2001:db8::/48")
}

// getIDParser returns the parser of the text after "name:", or nil if name is not a kind of ID.
func getIDParser(name string) func(value string) (Key, error) {
	idKind, isDigest := strings.CutSuffix(name, keyspec.DigestSuffix)
	switch {
	case keyspec.ValidateKind(idKind) != nil:
		return nil
	case isDigest:
		return func(value string) (Key, error) {
			key, err := kindIDDigest.parseDigest(value)
			key.id = idKind + ":" + key.id
			return key, err
		}
	}
	return func(id string) (Key, error) { return newIDKey(idKind, id), nil }
}

func parseIPKey(value string) (Key, error) {
	if addr := clientip.Parse(value); addr.IsValid() || value == unknownIP {
		return IPKey(addr), nil
	}
	if prefix, err := netip.ParsePrefix(value); err == nil && prefix.IsSingleIP() {
		return IPKey(prefix.Addr()), nil
	}
	return parsePrefixKey(value)
}

func parsePrefixKey(value string) (Key, error) {
	prefix, err := netip.ParsePrefix(value)
	if err != nil {
		return Key{}, diagnoseIP(value)
	}
	if prefix.Addr().Is4In6() && prefix.Bits() < embeddedIPv4Bits {
		return Key{}, errors.New("expected an IPv4-mapped range to be written as IPv4, as in ip:203.0.113.0/24")
	}
	return PrefixKey(prefix), nil
}

func parseRouteKey(value string) (Key, error) {
	if value == unmatchedRoute {
		return RouteKey("", ""), nil
	}
	method, pattern, _ := strings.Cut(value, " ")
	method, pattern = strings.ToUpper(method), strings.TrimLeft(pattern, " ")
	if pattern == "" || method != http.MethodHead && method != normalizeMethod(method) {
		return Key{}, errors.New("expected a standard method or OTHER and then a pattern, as in route:GET /items/{id}, or route:unmatched")
	}
	return RouteKey(method, pattern), nil
}

func (k kind) parseDigest(value string) (Key, error) {
	sum, err := base64.RawURLEncoding.DecodeString(value)
	if err != nil || len(value) != digestLength || len(sum) != digestBytes {
		return Key{}, fmt.Errorf("a digest is %d letters, digits, - or _; for the secret itself write key:API-KEY or email:ADDRESS", digestLength)
	}
	return Key{kind: k, id: value}, nil
}
