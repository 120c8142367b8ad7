package keyfuncs

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/httptoken"
	"github.com/ratelimit/ratelimit/internal/keyspec"
)

// Func returns the key of a request. The client argument is the result of
// Options.ClientIP. A Func returns the zero Key when the request has no
// such value, and the middleware then counts the request by its IP address.
type Func func(r *http.Request, client netip.Addr) (Key, error)

// Global gives every request the same key.
func Global() Func {
	return attachSpec(keyspec.Spec{Kind: keyspec.Global, Label: "global"}, func(*http.Request, netip.Addr) (Key, error) {
		return GlobalKey(), nil
	})
}

// Join keys a request by the combination of several keys; see [JoinKeys]. The
// client's IP address replaces an absent part.
func Join(funcs ...Func) Func {
	funcs = mustCloneFuncs("Join", funcs)
	return attachSpec(keyspec.Spec{Kind: keyspec.Join, Parts: getSpecs(funcs)}, func(r *http.Request, client netip.Addr) (Key, error) {
		parts := make([]Key, 0, 4)
		for _, findKey := range funcs {
			part, err := findKey(r, client)
			if err != nil {
				return Key{}, err
			}
			if part.IsZero() {
				part = newIPKey(client, r.RemoteAddr)
			}
			parts = append(parts, part)
		}
		return JoinKeys(parts...), nil
	})
}

// First keys a request by the first key that is present. A client chooses which
// values it sends, so list them in the order in which the handler prefers them.
func First(funcs ...Func) Func {
	funcs = mustCloneFuncs("First", funcs)
	return attachSpec(keyspec.Spec{Kind: keyspec.First, Parts: getSpecs(funcs)}, func(r *http.Request, client netip.Addr) (Key, error) {
		for _, findKey := range funcs {
			if key, err := findKey(r, client); err != nil || !key.IsZero() {
				return key, err
			}
		}
		return Key{}, nil
	})
}

// Preflight reports whether r is a CORS preflight: an OPTIONS request with an
// Origin, an Access-Control-Request-Method and no body. It is meant for
// Policy.Skip. Any client can send such a request, so skip them only where a
// CORS handler answers them, or the route takes no OPTIONS.
func Preflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.ContentLength == 0 &&
		r.Header.Get("Origin") != "" && r.Header.Get("Access-Control-Request-Method") != ""
}

// attachSpec lets the operator's tools describe findKey.
func attachSpec(spec keyspec.Spec, findKey Func) Func { return keyspec.Attach(spec, findKey) }

func getSpecs(funcs []Func) []keyspec.Spec {
	specs := make([]keyspec.Spec, len(funcs))
	for i, f := range funcs {
		specs[i] = keyspec.Get(f)
	}
	return specs
}

func mustCloneFuncs(caller string, funcs []Func) []Func {
	if len(funcs) == 0 || slices.ContainsFunc(funcs, func(f Func) bool { return f == nil }) {
		panic("keyfuncs." + caller + ": expected one or more key functions, none of them nil")
	}
	return slices.Clone(funcs)
}

func mustHaveName(caller, name string) {
	if name == "" {
		panic("keyfuncs." + caller + ": the name is empty")
	}
}

func mustParseHeaderName(caller, name string) string {
	mustHaveName(caller, name)
	if !httptoken.IsValid(name) {
		panic(fmt.Sprintf("keyfuncs.%s: %q is not a header name", caller, name))
	}
	if strings.EqualFold(name, "Host") {
		panic("keyfuncs." + caller + ": net/http keeps Host in Request.Host, not among the headers")
	}
	return http.CanonicalHeaderKey(name)
}
