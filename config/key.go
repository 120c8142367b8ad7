package config

import (
	"cmp"
	"encoding/json/jsontext"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/keyspec"
	"github.com/ratelimit/ratelimit/internal/yamldoc"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

var keyForms = []string{
	"ip", "ip-prefix:", "user", "user-header:", "id:", "id-header:", "route", "global",
	"bearer", "header:", "query:", "json:", "form:", "func:",
}

// forwardingHeaders name the client's IP address, in canonical form.
var forwardingHeaders = []string{clientip.XForwardedFor, clientip.Forwarded, "X-Real-Ip", "Cf-Connecting-Ip", "True-Client-Ip"}

// decodeKeyList decodes one key, or a list of keys that it passes to combine.
func (b *policyBuilder) decodeKeyList(n *yaml.Node, combine func(...keyfuncs.Func) keyfuncs.Func) keyfuncs.Func {
	var parts []keyfuncs.Func
	for _, item := range b.DecodeNonEmptyList(n) {
		if part := b.decodeKeyPart(item); part != nil {
			parts = append(parts, part)
		}
	}
	switch len(parts) {
	case 0:
		return nil
	case 1:
		return parts[0]
	}
	return combine(parts...)
}

// decodeKeyPart returns nil after an error, as do the build methods below.
func (b *policyBuilder) decodeKeyPart(n *yaml.Node) keyfuncs.Func {
	if n.Kind == yaml.SequenceNode {
		return b.decodeKeyList(n, keyfuncs.Join)
	}
	if n.Kind == yaml.MappingNode && len(n.Content) == 2 && n.Content[0].Value == "first" {
		return b.decodeKeyList(n.Content[1], keyfuncs.First)
	}
	t, ok := b.decodeTerm(n, keyForms...)
	if !ok {
		return nil
	}
	switch t.form {
	case "ip":
		b.addNeed(t, NeedsAddress, "")
		return keyfuncs.IP()
	case "ip-prefix:":
		return b.buildPrefixKey(t)
	case "user":
		return b.buildUserKey(t)
	case "user-header:":
		return keyfuncs.User(b.newProxyHeaderReader(t, t.argument))
	case "id:", "id-header:":
		return b.buildIDKey(t)
	case "route":
		b.addNeed(t, NeedsRoute, "")
		b.routeMatcher = cmp.Or(b.routeMatcher, new(matcher))
		return newRouteKeyFunc(b.routeMatcher)
	case "global":
		return keyfuncs.Global()
	case "bearer":
		b.addNeed(t, NeedsHeader, "Authorization")
		return keyfuncs.Bearer()
	case "header:":
		return b.buildHeaderKey(t)
	case "query:":
		b.addNeed(t, NeedsQuery, t.argument)
		return keyfuncs.Query(t.argument)
	case "json:":
		return b.buildJSONKey(t)
	case "form:":
		b.addNeed(t, NeedsBody, t.argument)
		return b.maxBody.FormField(t.argument)
	}
	if f, found := b.lookUpFunc(t, "Keys", b.funcs.Keys); found {
		return f
	}
	return newMissingKeyFunc(t.argument, keyspec.Spec{Label: "func:" + t.argument})
}

func (b *policyBuilder) buildPrefixKey(t term) (f keyfuncs.Func) {
	ipv4Text, ipv6Text, _ := strings.Cut(t.argument, "/")
	ipv4Bits, ipv4Err := strconv.Atoi(strings.TrimSpace(ipv4Text))
	ipv6Bits, ipv6Err := strconv.Atoi(strings.TrimSpace(ipv6Text))
	if ipv4Err != nil || ipv6Err != nil {
		b.Fail(t.node, `expected an IPv4 and an IPv6 prefix length, as in "ip-prefix:24/48", found %s`, yamldoc.Quote(t.text))
		return nil
	}
	b.addNeed(t, NeedsAddress, "")
	b.tryBuild(t.node, func() { f = keyfuncs.IPPrefix(ipv4Bits, ipv6Bits) })
	return f
}

func (b *policyBuilder) buildUserKey(t term) keyfuncs.Func {
	b.addNeed(t, NeedsFunc, "user")
	if b.funcs.User != nil {
		return keyfuncs.User(b.funcs.User)
	}
	if !b.funcs.AllowMissing {
		b.Fail(t.node, `"user" needs the program to supply config.Funcs.User; for an ID that a proxy sends, write "user-header:NAME"`)
	}
	return newMissingKeyFunc("user", keyspec.Spec{Kind: keyspec.ID, Label: "user", IDKind: "user"})
}

func (b *policyBuilder) buildIDKey(t term) keyfuncs.Func {
	kind, headerName, hasHeader := strings.Cut(t.argument, ":")
	kind, headerName = strings.TrimSpace(kind), strings.TrimSpace(headerName)
	if hasHeader != (t.form == "id-header:") {
		b.Fail(t.node, `expected "id:KIND" or "id-header:KIND:HEADER", as in "id-header:org:X-Org-ID", found %s`, yamldoc.Quote(t.text))
		return nil
	}
	if err := keyspec.ValidateKind(kind); err != nil {
		b.Fail(t.node, "%v", err)
		return nil
	}
	if hasHeader {
		return keyfuncs.ID(kind, b.newProxyHeaderReader(t, headerName))
	}
	if getID, found := b.lookUpFunc(t, "IDs", b.funcs.IDs); found {
		return keyfuncs.ID(kind, getID)
	}
	return newMissingKeyFunc(kind, keyspec.Spec{Kind: keyspec.ID, Label: "id:" + kind, IDKind: kind})
}

func (b *policyBuilder) buildHeaderKey(t term) keyfuncs.Func {
	name, ok := b.parseHeaderName(t.node, t.argument)
	if !ok {
		return nil
	}
	if slices.Contains(forwardingHeaders, name) {
		b.addWarning(t.node, `any client can send a new %s with each request; to count by IP address, write "ip" and set trusted_proxies`, t.argument)
	}
	b.addNeed(t, NeedsHeader, name)
	return keyfuncs.Header(name)
}

func (b *policyBuilder) buildJSONKey(t term) keyfuncs.Func {
	if !strings.HasPrefix(t.argument, "/") && strings.Count(t.argument, ".") != strings.Count(t.argument, `\.`) {
		b.Fail(t.node, `%s: for a nested member write %s; if a top-level member has a dot in its name, write \.`,
			yamldoc.Quote(t.text), yamldoc.Quote("json:/"+strings.ReplaceAll(t.argument, ".", "/")))
	}
	name := strings.ReplaceAll(t.argument, `\.`, ".")
	if strings.HasPrefix(name, "/") && !jsontext.Pointer(name).IsValid() {
		b.addWarning(t.node, `%s is not a JSON pointer, so it names a top-level member; write "~" as "~0"`, yamldoc.Quote(name))
	}
	b.addNeed(t, NeedsBody, name)
	return b.maxBody.JSONField(name)
}

// newMissingKeyFunc returns the stub of a function that the program does not supply. spec lets
// the command line describe the key all the same.
func newMissingKeyFunc(name string, spec keyspec.Spec) keyfuncs.Func {
	return keyspec.Attach(spec, keyfuncs.Func(func(*http.Request, netip.Addr) (keyfuncs.Key, error) {
		return keyfuncs.Key{}, newMissingFuncError(name)
	}))
}
