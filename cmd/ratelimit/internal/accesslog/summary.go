package accesslog

import (
	"fmt"
	"regexp"
	"strings"
)

// A Summary counts the lines that were read, without blank ones.
type Summary struct {
	Lines int `json:"lines"`
	// Unreadable lines match no format.
	Unreadable Skipped `json:"unreadable"`
	// Invalid lines record something that was not an HTTP request.
	Invalid Skipped `json:"invalid"`
	// Late lines are too far out of order to be sorted.
	Late Skipped `json:"late"`
	// Truncated names the gzip files that end early. They were read up to their end.
	Truncated []string `json:"cutShort,omitempty"`
}

// Skipped counts the lines that were skipped for one kind of reason.
type Skipped struct {
	Count int   `json:"count"`
	First *Line `json:"first,omitempty"`
}

// A Line identifies a skipped line.
type Line struct {
	File   string `json:"file"`
	Number int    `json:"line"`
	Reason string `json:"reason"`
	// Text is the start of the line, without possible secrets. It is not safe to print.
	Text string `json:"text,omitempty"`
}

// String returns the line's position, reason and quoted text.
func (l *Line) String() string {
	return fmt.Sprintf("%s, line %d: %s: %q", l.File, l.Number, l.Reason, l.Text)
}

func (s *Skipped) add(more Skipped) {
	if s.Count += more.Count; s.First == nil {
		s.First = more.First
	}
}

const maxExcerptLength = 160

// secretPattern matches a query, a long token, and everything from where a line's headers begin.
const secretPattern = `\?[^ "]+|[\w+=-]{20,}|(?is:"headers"|"request_|authorization|bearer|cookie%s).*`

func compileSecretPattern(headers []string) *regexp.Regexp {
	var headerPatterns strings.Builder
	for _, header := range headers {
		headerPatterns.WriteString("|" + strings.ReplaceAll(regexp.QuoteMeta(header), "-", "[-_]"))
	}
	return regexp.MustCompile(strings.Replace(secretPattern, "%s", headerPatterns.String(), 1))
}

func redactLine(line []byte, secrets *regexp.Regexp) string {
	text := secrets.ReplaceAllLiteralString(string(line[:min(len(line), 8*maxExcerptLength)]), "…")
	if runes := []rune(text); len(runes) > maxExcerptLength {
		return string(runes[:maxExcerptLength]) + "…"
	}
	return text
}
