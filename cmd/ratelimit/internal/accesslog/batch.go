package accesslog

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
)

var errTooLong = fmt.Errorf("it is longer than %d MiB", maxLineBytes>>20)

// A batch is the result of parsing one chunk. It does not depend on any other chunk.
type batch struct {
	fileName string
	readErr  error // set in a file's last batch, usually to io.EOF

	// The remaining fields are valid once parsing is done.
	parsing             sync.WaitGroup
	records             []record // ordered by time
	lineCount           int
	unreadable, invalid Skipped
	ambiguous           Skipped // a subset of unreadable
	loggedHeaders       headerSets
}

func (b *batch) parseChunk(c *chunk, p *parser) {
	b.records, b.lineCount, b.loggedHeaders = make([]record, 0, len(c.lines)), len(c.lines), make(headerSets, len(p.formats))
	for _, span := range c.lines {
		line := c.text[span.start:span.end:span.end]
		r, err := record{lineNumber: span.number}, errTooLong
		if !span.isTooLong {
			err = p.parseLine(line, &r)
		}
		if err == nil {
			b.addRecord(r, p.fields.headers)
			continue
		}
		countIn := func(skipped *Skipped) {
			if skipped.Count++; skipped.First == nil {
				skipped.First = &Line{File: b.fileName, Number: span.number, Reason: err.Error(), Text: redactLine(line, p.getSecretPattern())}
			}
		}
		switch {
		case errors.Is(err, errRequest):
			countIn(&b.invalid)
		case errors.Is(err, errAmbiguous):
			countIn(&b.ambiguous)
			fallthrough
		default:
			countIn(&b.unreadable)
		}
	}
	slices.SortStableFunc(b.records, func(x, y record) int { return cmp.Compare(x.timeMicros, y.timeMicros) })
}

func (b *batch) addRecord(r record, headers []headerField) {
	b.records = append(b.records, r)
	for _, header := range headers {
		if string(header.value) != Redacted {
			b.loggedHeaders.add(int(r.formatIndex), header.name)
		}
	}
}

// headerSets holds, by format index, the names of the headers that lines have shown with a value.
type headerSets [][]string

func (s headerSets) add(formatIndex int, names ...string) {
	for _, name := range names {
		if !slices.Contains(s[formatIndex], name) {
			s[formatIndex] = append(s[formatIndex], name)
		}
	}
}
