package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/ratelimit/ratelimit/config"
)

// escapeUnprintable replaces each character that a terminal would not show as itself.
func escapeUnprintable(text string, encodeRune func(rune) string) string {
	var b strings.Builder
	b.Grow(len(text))
	for _, r := range text { // a byte that is not UTF-8 comes as U+FFFD
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(encodeRune(r))
		}
	}
	return b.String()
}

// escapeLine returns text as one line without terminal control sequences.
func escapeLine(text string) string {
	return escapeUnprintable(text, func(r rune) string { return strings.Trim(strconv.QuoteRune(r), "'") })
}

// writeJSON also escapes what encoding/json passes through, such as C1 controls.
func writeJSON(w io.Writer, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(w, escapeUnprintable(string(text), func(r rune) string {
		if r == '\n' {
			return "\n"
		}
		var units []byte
		for _, unit := range utf16.AppendRune(nil, r) {
			units = fmt.Appendf(units, `\u%04x`, unit)
		}
		return string(units)
	}))
	return err
}

// urlPassword matches a password in a URL, which kong quotes if the URL is an unexpected argument.
var urlPassword = regexp.MustCompile(`(://).*(@)|(password=)[^&\s]*`)

func printNote(std *streams, format string, args ...any) {
	fmt.Fprintln(std.err, "note:", escapeLine(fmt.Sprintf(format, args...)))
}

// printError prints a policy file's errors as "file:line: message", which editors can jump to.
func printError(w io.Writer, err error) {
	if fileErrors, isFileError := errors.AsType[config.Errors](err); isFileError {
		for _, fileError := range fileErrors {
			fmt.Fprintln(w, escapeLine(fileError.Error()))
		}
		return
	}
	text := urlPassword.ReplaceAllString(escapeLine(err.Error()), "${1}${3}xxxxx${2}")
	fmt.Fprintln(w, "ratelimit:", strings.TrimPrefix(text, "ratelimit: "))
}
