// Package httptoken validates header names. golang.org/x/net/http/httpguts would add a module, and
// its IDNA tables, to every program that imports the core.
package httptoken

import "strings"

// IsValid reports whether text is a token as RFC 9110 defines it.
func IsValid(text string) bool {
	isDelimiter := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }
	return text != "" && !strings.ContainsFunc(text, isDelimiter)
}
