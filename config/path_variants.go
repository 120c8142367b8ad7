package config

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

// Servers disagree about the meaning of a path such as "/a//../b;c", and the server behind the
// middleware is unknown. So a request is matched under every variant that a common server derives.

// pathRewrites are the steps that a server may apply to an escaped path, in this order.
var pathRewrites = []func(string) string{
	func(path string) string { before, _, _ := strings.Cut(path, "#"); return before },
	dropParameters,
	strings.NewReplacer("%2e", ".", "%2E", ".").Replace,
	strings.NewReplacer("%2f", "/", "%2F", "/", "%3b", ";", "%3B", ";").Replace,
	strings.NewReplacer(`\`, "/", "%5c", "/", "%5C", "/").Replace,
	dropAuthority,
	dropParameters,
	mergeSlashes,
	resolveDots,
	mergeSlashes,
	dropEscapedExtension,
}

// maxVariantBytes bounds the work that one non-canonical path can cause.
const maxVariantBytes = 128 << 10

var errTooManyVariants = &keyfuncs.StatusError{
	Status: http.StatusRequestURITooLong,
	Err:    errors.New("the path is too long for the number of its variants"),
}

// isCanonical reports whether u.Path is the only variant of u.
func isCanonical(u *url.URL) bool {
	path := u.Path
	for i := range len(path) {
		switch path[i] {
		case ';', '\\':
			return false
		case '/':
			if next, rest := cutSegment(path[i:]); next == "." || next == ".." || next == "" && rest != "" {
				return false
			}
		}
	}
	return u.RawPath == "" && strings.HasPrefix(path, "/")
}

// appendPathVariants appends the decoded paths that a server may derive from u.
func appendPathVariants(dst []string, u *url.URL) ([]string, error) {
	if isCanonical(u) {
		return append(dst, u.Path), nil
	}
	// A router that prefers RawPath does so even where it no longer agrees with Path.
	escaped := cmp.Or(u.Opaque, u.EscapedPath())
	paths := slices.Compact([]string{addLeadingSlash(escaped), addLeadingSlash(cmp.Or(u.RawPath, escaped))})
	remainingBytes := maxVariantBytes
	for _, rewrite := range pathRewrites {
		for _, path := range paths {
			if remainingBytes < len(path) {
				return dst, errTooManyVariants
			}
			if rewritten := rewrite(path); !slices.Contains(paths, rewritten) {
				paths = append(paths, rewritten)
				remainingBytes -= len(path)
			}
		}
	}
	for _, path := range paths {
		segments := strings.Split(path, "/")
		for i, s := range segments {
			segments[i] = decodeSegment(s)
		}
		dst = append(dst, strings.Join(segments, "/"))
	}
	return dst, nil
}

func addLeadingSlash(path string) string { return "/" + strings.TrimPrefix(path, "/") }

// decodeSegment keeps an escaped slash escaped, so that it does not separate segments.
func decodeSegment(escaped string) string {
	decoded, err := url.PathUnescape(escaped)
	if err != nil {
		return escaped
	}
	return strings.ReplaceAll(decoded, "/", "%2F")
}

var pathParameters = regexp.MustCompile(`;[^/]*`)

// dropParameters removes ";jsessionid=1", as servlet containers do.
func dropParameters(path string) string {
	if !strings.Contains(path, ";") {
		return path
	}
	return pathParameters.ReplaceAllLiteralString(path, "")
}

// dropAuthority removes the host of "//host/path", as a server does that resolves it as a URL.
func dropAuthority(path string) string {
	if !strings.HasPrefix(path, "//") {
		return path
	}
	_, rest := cutSegment(addLeadingSlash(strings.TrimLeft(path, "/")))
	return addLeadingSlash(rest)
}

func mergeSlashes(path string) string {
	for strings.Contains(path, "//") {
		path = strings.ReplaceAll(path, "//", "/")
	}
	return path
}

// resolveDots follows RFC 3986, in which an empty segment is one that ".." can remove.
func resolveDots(path string) string {
	if !strings.Contains(path, "/.") {
		return path
	}
	var kept []string
	for s := range strings.SplitSeq(path[1:], "/") {
		switch s {
		case ".":
		case "..":
			kept = kept[:max(len(kept)-1, 0)]
		default:
			kept = append(kept, s)
		}
	}
	return "/" + strings.Join(kept, "/")
}

// cutSegment cuts "/a/b" into "a" and "/b".
func cutSegment(path string) (first, rest string) {
	path = strings.TrimPrefix(path, "/")
	if slash := strings.IndexByte(path, '/'); slash >= 0 {
		return path[:slash], path[slash:]
	}
	return path, ""
}

// cutExtension cuts "/login.json" to "/login", as frameworks do that read it as a format.
func cutExtension(path string) (stem string, found bool) {
	stem, extension, found := strings.CutLast(path, ".")
	if strings.Contains(extension, "/") {
		return path, false
	}
	return stem, found
}

// dropEscapedExtension cuts "/login.a%2Eb", whose last dot moves when it is decoded.
// A final slash does not hide the extension, since a server may have stripped it.
func dropEscapedExtension(path string) string {
	if stem, _ := cutExtension(strings.TrimRight(path, "/")); strings.Contains(strings.ToUpper(path[len(stem):]), "%2E") {
		return stem
	}
	return path
}

func normalizeHost(host string) string {
	host, _, _ = strings.Cut(host, ":")
	return strings.ToLower(strings.TrimSuffix(host, "."))
}
