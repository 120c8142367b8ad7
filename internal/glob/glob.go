// Package glob builds the patterns of Redis's SCAN and HSCAN.
package glob

import "strings"

var escaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// Escape returns a pattern that matches only text.
func Escape(text string) string { return escaper.Replace(text) }
