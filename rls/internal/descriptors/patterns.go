package descriptors

import (
	"slices"
	"strings"
)

// A patternIndex holds the sibling nodes that have one key and a value with "*". A lookup tries
// only the patterns whose text before the first "*" is a prefix of the value.
type patternIndex struct {
	nodes           []*node          // in file order
	indexesByPrefix map[string][]int // into nodes, ascending
	prefixLengths   []int            // distinct
}

func (x *patternIndex) addNode(n *node) {
	prefix := n.patternParts[0]
	if x.indexesByPrefix == nil {
		x.indexesByPrefix = map[string][]int{}
	}
	x.indexesByPrefix[prefix] = append(x.indexesByPrefix[prefix], len(x.nodes))
	x.nodes = append(x.nodes, n)
	if !slices.Contains(x.prefixLengths, len(prefix)) {
		x.prefixLengths = append(x.prefixLengths, len(prefix))
	}
}

// findFirst returns the first node in file order whose pattern matches value, or nil.
func (x *patternIndex) findFirst(value string) (first *node) {
	firstIndex := len(x.nodes)
	for _, length := range x.prefixLengths {
		if length > len(value) {
			continue
		}
		for _, index := range x.indexesByPrefix[value[:length]] {
			if index < firstIndex && matchesPattern(x.nodes[index].patternParts, value) {
				first, firstIndex = x.nodes[index], index
				break
			}
		}
	}
	return first
}

// matchesPattern reports whether value consists of parts in order, with any text between them.
func matchesPattern(parts []string, value string) bool {
	rest, found := strings.CutPrefix(value, parts[0])
	for _, part := range parts[1 : len(parts)-1] {
		if found {
			_, rest, found = strings.Cut(rest, part)
		}
	}
	return found && strings.HasSuffix(rest, parts[len(parts)-1])
}
