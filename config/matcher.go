package config

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/casefold"
	"github.com/ratelimit/ratelimit/internal/methodoverride"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A matcher finds all the patterns that match a request, whereas a ServeMux finds the best one.
// It has a trie of path segments for each host, so its cost is independent of the pattern count,
// except that wildcards with a prefix or suffix in one position are tried in turn.
type matcher struct {
	anyHost trieNode
	hosts   map[string]*trieNode
	methods []string // that some pattern names

	patternCount int
}

type trieNode struct {
	literals       map[string]*trieNode
	wildcards      []wildcardEdge
	exact, subtree patternsByMethod
}

// patternsByMethod has few elements, so a linear search is faster than a map.
type patternsByMethod []methodPatterns

type methodPatterns struct {
	method   string
	patterns []*pattern
}

// add omits p if the previous pattern of its method has the same policy.
func (list *patternsByMethod) add(p *pattern) {
	index := slices.IndexFunc(*list, func(other methodPatterns) bool { return other.method == p.method })
	if index < 0 {
		*list = append(*list, methodPatterns{p.method, []*pattern{p}})
	} else if same := &(*list)[index]; same.patterns[len(same.patterns)-1].policyIndex != p.policyIndex {
		same.patterns = append(same.patterns, p)
	}
}

func (list patternsByMethod) appendPatterns(dst []*pattern, methods []string) []*pattern {
	for i := range list {
		if slices.Contains(methods, list[i].method) {
			dst = append(dst, list[i].patterns...)
		}
	}
	return dst
}

// A wildcardEdge leads to the child for the segments that a case-folded wildcard matches.
type wildcardEdge struct {
	wildcard segment
	child    *trieNode
}

func (m *matcher) addPattern(p *pattern) {
	m.patternCount++
	n := &m.anyHost
	if p.host != "" {
		n = getOrAddChild(&m.hosts, p.host)
	}
	for _, s := range p.segments {
		if s.prefix, s.suffix = casefold.String(s.prefix), casefold.String(s.suffix); s.isWildcard {
			n = n.getOrAddWildcard(s)
		} else {
			n = getOrAddChild(&n.literals, s.prefix)
		}
	}
	if p.isSubtree {
		n.subtree.add(p)
	} else {
		n.exact.add(p)
	}
	if !slices.Contains(m.methods, p.method) {
		m.methods = append(m.methods, p.method)
	}
}

func getOrAddChild(children *map[string]*trieNode, name string) *trieNode {
	if *children == nil {
		*children = map[string]*trieNode{}
	}
	if (*children)[name] == nil {
		(*children)[name] = new(trieNode)
	}
	return (*children)[name]
}

func (n *trieNode) getOrAddWildcard(wildcard segment) *trieNode {
	for _, edge := range n.wildcards {
		if edge.wildcard == wildcard {
			return edge.child
		}
	}
	child := new(trieNode)
	n.wildcards = append(n.wildcards, wildcardEdge{wildcard, child})
	return child
}

// appendMethod appends method, and GET for HEAD, if a pattern names it and methods lacks it.
// "" stands for the patterns without a method.
func (m *matcher) appendMethod(methods []string, method string) []string {
	if method == http.MethodHead {
		methods = m.appendMethod(methods, http.MethodGet)
	}
	if slices.Contains(m.methods, method) && !slices.Contains(methods, method) {
		methods = append(methods, method)
	}
	return methods
}

// appendOwnMethods appends the methods whose patterns apply to r without its overrides.
func (m *matcher) appendOwnMethods(methods []string, r *http.Request) []string {
	return m.appendMethod(m.appendMethod(methods, ""), strings.ToUpper(cmp.Or(r.Method, http.MethodGet)))
}

func (m *matcher) appendOverrides(methods []string, r *http.Request) []string {
	for method := range methodoverride.All(r) {
		methods = m.appendMethod(methods, method)
	}
	return methods
}

// appendMatches appends the patterns that match one variant of a path. It ignores letter case,
// trailing slashes and an added extension.
func (m *matcher) appendMatches(dst []*pattern, methods []string, host, path string) []*pattern {
	roots := append(make([]*trieNode, 0, 2), &m.anyHost)
	if len(m.hosts) > 0 {
		roots = append(roots, m.hosts[normalizeHost(host)])
	}
	path = strings.TrimRight(path, "/")
	for _, root := range roots {
		dst = root.appendMatches(dst, methods, path)
		if stem, found := cutExtension(path); found {
			dst = root.appendMatches(dst, methods, strings.TrimRight(stem, "/"))
		}
	}
	return dst
}

func (n *trieNode) appendMatches(dst []*pattern, methods []string, path string) []*pattern {
	if n == nil {
		return dst
	}
	if dst = n.subtree.appendPatterns(dst, methods); path == "" {
		return n.exact.appendPatterns(dst, methods)
	}
	if n.literals == nil && n.wildcards == nil {
		return dst
	}
	first, rest := cutSegment(path)
	first = casefold.String(first)
	dst = n.literals[first].appendMatches(dst, methods, rest)
	for _, edge := range n.wildcards {
		if edge.wildcard.matches(first) {
			dst = edge.child.appendMatches(dst, methods, rest)
		}
	}
	return dst
}

// maxPolicies is the limit on Selection.Indexes.
const maxPolicies = 64

var errTooManyPolicies = &keyfuncs.StatusError{
	Status: http.StatusInternalServerError,
	Err:    fmt.Errorf("more than %d policies match, which is the maximum for one request", maxPolicies),
}

func (m *matcher) findPolicies(r *http.Request, buf []int) ([]int, error) {
	paths, err := appendPathVariants(make([]string, 0, 1), r.URL)
	if err != nil {
		return nil, err
	}
	methods := m.appendOverrides(m.appendOwnMethods(make([]string, 0, 4), r), r)
	indexes := buf[:0]
	for _, path := range paths {
		matches := m.appendMatches(make([]*pattern, 0, 16), methods, r.Host, path)
		indexes = slices.Grow(indexes, len(matches))
		for _, p := range matches {
			indexes = append(indexes, p.policyIndex)
		}
	}
	slices.Sort(indexes)
	if indexes = slices.Compact(indexes); len(indexes) > maxPolicies {
		return nil, errTooManyPolicies
	}
	return indexes, nil
}
