// Package yamldoc decodes YAML and JSON configuration files as people save them, within limits on
// size and nesting, and collects every error with its line.
package yamldoc

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// An Error is one error in a file.
type Error struct {
	File    string
	Line    int // from 1
	Message string
}

// Error returns "file:line: message".
func (e Error) Error() string { return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message) }

const maxErrors = 1000

// A Decoder decodes the nodes of one file. It records each error and continues, to find the rest.
type Decoder struct {
	FileName string
	// FieldPath is the field being decoded, such as "ban.after". It prefixes each message.
	FieldPath string

	errors []Error
}

// Fail records an error at the line of node.
func (d *Decoder) Fail(node *yaml.Node, format string, args ...any) {
	d.FailAt(node.Line, format, args...)
}

// FailAt records an error at line.
func (d *Decoder) FailAt(line int, format string, args ...any) {
	if !d.HasMaxErrors() {
		d.errors = append(d.errors, d.NewError(line, format, args...))
	}
}

// NewError returns the error that FailAt would record.
func (d *Decoder) NewError(line int, format string, args ...any) Error {
	message := fmt.Sprintf(format, args...)
	if d.FieldPath != "" {
		message = d.FieldPath + ": " + message
	}
	return Error{File: d.FileName, Line: max(line, 1), Message: sanitizeMessage(message)}
}

// HasMaxErrors reports whether further errors are discarded, so that decoding can stop.
func (d *Decoder) HasMaxErrors() bool { return len(d.errors) >= maxErrors }

// Errors returns the recorded errors by line, without the duplicates that an anchor causes.
func (d *Decoder) Errors() []Error {
	slices.SortFunc(d.errors, func(a, b Error) int { return cmp.Or(a.Line-b.Line, cmp.Compare(a.Message, b.Message)) })
	d.errors = slices.Compact(d.errors)
	return d.errors
}

// Quote quotes and truncates the file's text for a message.
func Quote(text string) string { return strconv.Quote(truncate(text, 80)) }

func truncate(text string, maxBytes int) string {
	if len(text) <= maxBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxBytes], "") + "…"
}

// sanitizeMessage reduces a message that contains the file's text to one printable line.
func sanitizeMessage(message string) string {
	return strings.Map(func(r rune) rune {
		if !strconv.IsPrint(r) {
			return ' '
		}
		return r
	}, truncate(message, 500))
}
