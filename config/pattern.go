package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit/internal/methodoverride"
	"github.com/ratelimit/ratelimit/internal/yamldoc"
)

// A pattern is a parsed ServeMux pattern.
type pattern struct {
	text              string
	method, host      string // "" for any
	path              string // as written
	segments          []segment
	isSubtree         bool // it also matches every path below its segments
	line, policyIndex int
}

// A segment is the literal prefix, or a wildcard between prefix and suffix. Both are decoded.
type segment struct {
	prefix, suffix string
	isWildcard     bool
}

func (s segment) matches(text string) bool {
	if !s.isWildcard {
		return text == s.prefix
	}
	rest, hasPrefix := strings.CutPrefix(text, s.prefix)
	return hasPrefix && strings.HasSuffix(rest, s.suffix)
}

const maxPatternLength = 1024

// spellCheckedMethods are the methods whose near misses are reported as typos.
var spellCheckedMethods = []string{
	http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch,
	http.MethodDelete, http.MethodOptions, http.MethodConnect, http.MethodTrace,
}

// The wildcards of other routers, which ServeMux would take as literals: <id> and <int:id> as in
// Flask and Django, also with text around them, and [id] as in Next.js.
var (
	foreignWildcard = regexp.MustCompile(`^([^<]*)<.+>([^>]*)$|^\[\w+]$`)
	foreignSubtree  = regexp.MustCompile(`^(<path:\w+>|<\w+(:path|\.\.)>|\[\.\.\.\w+]|\[\[\.\.\.\w+]])$`)
)

// decodePattern returns nil after an error.
func (l *loader) decodePattern(n *yaml.Node) *pattern {
	text, ok := l.DecodeText(n)
	if !ok {
		return nil
	}
	p, err := parsePattern(text)
	if err != nil {
		l.Fail(n, "%s: %v", yamldoc.Quote(text), err)
		return nil
	}
	if parts := strings.Split(p.path, "/"); slices.ContainsFunc(parts[:len(parts)-1], foreignSubtree.MatchString) {
		l.addWarning(n, "%s: a wildcard matches several segments only at the end of a pattern; here it matches one", yamldoc.Quote(text))
	}
	p.line = n.Line
	return p
}

// parsePattern also rejects patterns that ServeMux accepts but would never match as intended.
func parsePattern(text string) (*pattern, error) {
	if len(text) > maxPatternLength {
		return nil, fmt.Errorf("a pattern is at most %d bytes long", maxPatternLength)
	}
	p := &pattern{text: text}
	words := strings.Fields(text)
	target := words[len(words)-1]
	if len(words) == 2 {
		p.method = strings.ToUpper(words[0])
	}
	slashIndex := strings.IndexByte(target, '/')
	if len(words) > 2 || slashIndex < 0 || strings.ContainsAny(p.method, ",|/") {
		return nil, errors.New(`expected one method and one path, such as "POST /login", or a path such as "/api/"`)
	}
	p.host, p.path = normalizeHost(target[:slashIndex]), target[slashIndex:]
	if err := cmp.Or(checkMethod(p.method), checkHost(target[:slashIndex]), p.parseSegments()); err != nil {
		return nil, err
	}
	if message := recoverPanic(func() { http.NewServeMux().Handle(p.method+" "+target, http.NotFoundHandler()) }); message != "" {
		_, cause, _ := strings.Cut(message, `": `)
		if rest, found := strings.CutPrefix(cause, "at offset "); found {
			_, cause, _ = strings.Cut(rest, ": ")
		}
		return nil, errors.New(cmp.Or(cause, message))
	}
	return p, nil
}

func checkMethod(method string) error {
	switch nearest := yamldoc.FindNearest(method, spellCheckedMethods); {
	case method == "*" || method == "ANY" || method == "ALL":
		return errors.New("for every method, write the path alone")
	case nearest != "" && nearest != method:
		return fmt.Errorf("unknown method; did you mean %s?", nearest)
	}
	return nil
}

func checkHost(host string) error {
	switch {
	case host == "" || strings.EqualFold(host, "localhost"):
	case strings.ContainsAny(host, ":*"):
		return errors.New("a host is written with no scheme, port or wildcard")
	case !strings.Contains(host, "."):
		return fmt.Errorf(`a path starts with "/"; if %s is a host, end it with a dot`, yamldoc.Quote(host))
	}
	return nil
}

func (p *pattern) parseSegments() error {
	parts := strings.Split(p.path[1:], "/")
	for i, part := range parts {
		switch isLast := i == len(parts)-1; {
		case isLast && part == "{$}":
		case isLast && (part == "" || part[0] == '{' && strings.HasSuffix(part, "...}") || foreignSubtree.MatchString(part)):
			p.isSubtree = true
		case part == "" || part == "." || part == "..":
			return errors.New(`the path has "//", "/./" or "/../" in it`)
		case strings.Contains(part, "*"):
			return errors.New(`"*" is not a wildcard here: "/api/" matches every path below it, and "{name}" one segment`)
		case part[0] == ':':
			return errors.New(`a wildcard is written "{name}"`)
		case strings.HasSuffix(part, ",") || strings.ContainsAny(part, `"\`):
			return errors.New(`the path has a stray comma, quote or backslash; a list is written as ["/a", "/b"]`)
		case strings.ContainsAny(part, "?#"):
			return errors.New("a pattern has no query or fragment")
		default:
			p.segments = append(p.segments, parseSegment(part))
		}
	}
	return nil
}

func parseSegment(text string) segment {
	if text[0] == '{' || foreignSubtree.MatchString(text) {
		return segment{isWildcard: true}
	}
	if affixes := foreignWildcard.FindStringSubmatch(text); affixes != nil {
		return segment{prefix: decodeSegment(affixes[1]), suffix: decodeSegment(affixes[2]), isWildcard: true}
	}
	return segment{prefix: decodeSegment(text)}
}

// buildSampleRequest returns a request that p matches.
func (p *pattern) buildSampleRequest() *http.Request {
	var path strings.Builder
	for _, s := range p.segments {
		path.WriteString("/" + s.prefix)
		if s.isWildcard {
			path.WriteString("{}" + s.suffix) // no literal segment contains braces
		}
	}
	return &http.Request{Method: p.method, Host: p.host, URL: &url.URL{Path: path.String()}}
}

// matchesStrictly reports whether every server would route r to p. It implements skip, where an
// ambiguous request must be counted.
func (p *pattern) matchesStrictly(r *http.Request) bool {
	isSameMethod := r.Method == p.method || r.Method == http.MethodHead && p.method == http.MethodGet
	if p.method != "" && (!isSameMethod || methodoverride.IsPresent(r)) || !isCanonical(r.URL) {
		return false
	}
	rest := r.URL.Path
	for _, s := range p.segments {
		var text string
		if text, rest = cutSegment(rest); text == "" || !s.matches(text) {
			return false
		}
	}
	switch {
	case p.isSubtree:
		return rest != ""
	case strings.HasSuffix(p.path, "{$}"):
		return rest == "/"
	}
	return rest == ""
}

// compareSpecificity orders patterns that match one path. A pattern with a host is more specific.
// Then, from the left, a literal is more specific than a wildcard, and a wildcard than a subtree.
func compareSpecificity(a, b *pattern) int {
	return cmp.Or(
		compareBools(a.host != "", b.host != ""),
		slices.CompareFunc(a.segments, b.segments, func(a, b segment) int {
			return cmp.Or(compareBools(!a.isWildcard, !b.isWildcard), compareBools(a.hasAffix(), b.hasAffix()))
		}),
		compareBools(!a.isSubtree, !b.isSubtree),
		cmp.Compare(a.path, b.path),
	)
}

func (s segment) hasAffix() bool { return s.isWildcard && (s.prefix != "" || s.suffix != "") }

// compareBools orders false before true.
func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}
