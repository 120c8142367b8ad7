package yamldoc

import (
	"fmt"
	"strings"
)

// Suggest returns the end of a message about an unknown word: the nearest known one, or all.
func Suggest(word string, known []string) string {
	if near := FindNearest(word, known); near != "" {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	if len(known) == 0 {
		return ""
	}
	return "; expected one of " + strings.Join(known, ", ")
}

// FindNearest returns the known word that word may be a typo of, or "".
func FindNearest(word string, known []string) string {
	best, fewestEdits := "", 0
	for _, candidate := range known {
		maxEdits := max(1, len(candidate)/3)
		if len(word) > len(candidate)+maxEdits {
			continue
		}
		edits := computeEditDistance(strings.ToLower(word), strings.ToLower(candidate))
		if edits <= maxEdits && (best == "" || edits < fewestEdits) {
			best, fewestEdits = candidate, edits
		}
	}
	return best
}

// computeEditDistance counts the insertions, deletions, substitutions and transpositions that turn a into b.
func computeEditDistance(a, b string) int {
	edits := make([][]int, len(a)+1)
	for i := range edits {
		edits[i] = make([]int, len(b)+1)
		for j := range edits[i] {
			switch {
			case i == 0 || j == 0:
				edits[i][j] = i + j
			case a[i-1] == b[j-1]:
				edits[i][j] = edits[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				edits[i][j] = 1 + min(edits[i-2][j-2], edits[i-1][j], edits[i][j-1])
			default:
				edits[i][j] = 1 + min(edits[i-1][j], edits[i][j-1], edits[i-1][j-1])
			}
		}
	}
	return edits[len(a)][len(b)]
}
