// Package config loads policies from a YAML or JSON file, and enforces them with one middleware.
//
// [Watch] reloads a file when it changes, and [Load] reads it once. Policies select requests with
// the patterns of [net/http.ServeMux]. Every policy that matches a request applies, all or
// nothing. The program supplies what only it knows, such as the user, in [Funcs].
//
// The format is described in docs/policy-file.md, and for editors in schema.json.
package config

import (
	"cmp"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"slices"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/yamldoc"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A File is a valid policy file. It is immutable.
type File struct {
	policies []ratelimit.Policy
	needs    map[string][]Need
	matcher  matcher
	proxies  proxyConfig
	warnings Errors
}

// Load reads the file at path. funcs may be nil. If the content is invalid, the error is [Errors].
func Load(path string, funcs *Funcs) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, yamldoc.MaxBytes+1))
	if err != nil {
		return nil, err
	}
	return Parse(path, data, funcs)
}

// Parse is [Load] for a file's content. name appears in the errors.
func Parse(name string, data []byte, funcs *Funcs) (*File, error) {
	l := &loader{
		FileName: name,
		funcs:    *cmp.Or(funcs, &Funcs{}),
		file:     &File{needs: map[string][]Need{}, proxies: proxyConfig{header: clientip.XForwardedFor, findClientIP: keyfuncs.Peer}},
	}
	if root := l.Parse(data, `to enforce nothing, write "policies: []"`); root != nil {
		l.decodeRoot(root)
	}
	var errs Errors
	for _, err := range l.Errors() {
		errs = append(errs, Error(err))
	}
	if len(errs) > 0 {
		return nil, errs
	}
	return l.file, nil
}

// Policies returns the policies in the file's order. Their functions work on any request,
// also outside the file's middleware.
func (f *File) Policies() []ratelimit.Policy {
	policies := slices.Clone(f.policies)
	for i, p := range policies {
		policies[i].Tiers, policies[i].Exempt = maps.Clone(p.Tiers), slices.Clone(p.Exempt)
	}
	return policies
}

// Warnings returns the settings that are valid but probably do not do what their author expects.
func (f *File) Warnings() Errors { return slices.Clone(f.warnings) }

// Needs returns the inputs of the named policy, other than the method and path that it matches.
func (f *File) Needs(policy string) []Need { return slices.Clone(f.needs[policy]) }

// Match returns the ascending indexes in [File.Policies] of the policies that match r. It
// overwrites buf, which may be nil. A policy that matches may still skip or exempt the request.
//
// The error is a *keyfuncs.StatusError, and the request must be refused: more than 64 policies
// match, or the path has too many variants for its length.
func (f *File) Match(r *http.Request, buf []int) ([]int, error) {
	return f.matcher.findPolicies(r, buf)
}

// TrustedProxies returns the file's trusted_proxies, as keyfuncs.BehindProxies accepts them.
func (f *File) TrustedProxies() []string { return slices.Clone(f.proxies.entries) }

// ProxyCount returns the file's proxy_count, or 0.
func (f *File) ProxyCount() int { return f.proxies.count }

// Trusts reports whether the peer of r is one of the file's trusted_proxies. A file that has only
// proxy_count trusts every peer.
func (f *File) Trusts(r *http.Request) bool { return f.proxies.trustsPeer(r) }

// ClientIP returns the client's IP address as the file's proxies report it, or else the peer's.
func (f *File) ClientIP(r *http.Request) netip.Addr { return f.proxies.findClientIP(r) }

// ClientIPHeader returns the header that [File.ClientIP] reads, in canonical form.
func (f *File) ClientIPHeader() string { return f.proxies.header }
