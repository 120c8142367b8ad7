package admin

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

// An Authorizer admits a request by returning the operator's name, which is logged with each change.
// An error refuses the request with 403, and its text is shown to the caller.
type Authorizer func(*http.Request) (who string, err error)

// Loopback admits requests from this machine, which includes an SSH tunnel and kubectl
// port-forward. The connection must use a loopback address, and the Host header must be localhost
// or a loopback address, which prevents DNS rebinding.
//
// It refuses requests with proxy headers. A local relay that adds none, such as a TCP forwarder or
// a service mesh's sidecar, makes its clients appear local: behind one, use [Password].
func Loopback() Authorizer {
	return func(r *http.Request) (string, error) {
		switch {
		case !keyfuncs.Peer(r).IsLoopback() || !hasLoopbackListener(r):
			return "", errors.New("this page accepts only loopback connections")
		case !isLoopbackHost(r.Host):
			return "", errors.New("open this page as localhost or 127.0.0.1")
		case isProxied(r):
			return "", errors.New("this page accepts only loopback connections without a proxy")
		}
		return "loopback", nil
	}
}

// hasLoopbackListener is reliable even if earlier middleware has rewritten RemoteAddr.
func hasLoopbackListener(r *http.Request) bool {
	local, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return !isTCP || local.IP.IsLoopback()
}

func isLoopbackHost(hostAndPort string) bool {
	host := (&url.URL{Host: hostAndPort}).Hostname()
	addr, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}

var proxyHeaders = []string{"Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip", "True-Client-Ip"}

// isProxied includes HTTP/1.0: nginx's default proxy_pass uses it, and adds no header.
func isProxied(r *http.Request) bool {
	return !r.ProtoAtLeast(1, 1) || slices.ContainsFunc(proxyHeaders, func(name string) bool { return r.Header[name] != nil })
}

const minPasswordLength = 16

var errPassword = errors.New("the password is missing or wrong")

// Password admits requests that carry secret as a bearer token or as the password of HTTP Basic
// authentication. The Basic user name is logged and not checked. Across a network, use TLS.
//
// Whitespace around secret is trimmed, and at least 16 characters must remain. Each peer IP address
// may send ten wrong passwords a minute; past that, all its attempts are refused with 429. The
// clients of a proxy share its IP address.
func Password(secret string) (Authorizer, error) {
	secret = strings.TrimSpace(secret)
	if n := utf8.RuneCountInString(secret); n < minPasswordLength {
		return nil, fmt.Errorf("admin: the password has %d characters, and needs at least %d", n, minPasswordLength)
	}
	expected, logins := hashPassword(secret), newLoginLimiter()
	matches := func(actual digest) bool { return subtle.ConstantTimeCompare(actual[:], expected[:]) == 1 }
	return func(r *http.Request) (string, error) {
		name, given, _ := r.BasicAuth()
		if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
			given = token
		}
		switch attempt := hashPassword(given); {
		case given == "": // a browser's first request has no credentials
			return "", errPassword
		case !logins.allowAttempt(r, attempt, matches(attempt)):
			return "", errTooManyLogins
		case !matches(attempt):
			return "", errPassword
		case name == "" || matches(hashPassword(name)): // a password pasted as the name must not be logged
			return "token", nil
		}
		return fmt.Sprintf("%.64s", name), nil
	}, nil
}
