// Package casefold returns one spelling for texts that differ only in letter case.
package casefold

import (
	"strings"
	"unicode"
)

// String returns one result for all the texts that an application may treat as equal, whether
// it converts to lowercase, converts to uppercase or folds case.
func String(text string) string {
	for i := range len(text) {
		if b := text[i]; b > unicode.MaxASCII || 'A' <= b && b <= 'Z' {
			return strings.Map(foldRune, text)
		}
	}
	return text
}

func foldRune(r rune) rune {
	r = toLower(r)
	if r <= unicode.MaxASCII {
		return r
	}
	smallest := r // some letters, such as U+0390 and U+1FD3, fold together and have no uppercase form
	for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
		smallest = min(smallest, toLower(other))
	}
	return smallest
}

func toLower(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }
