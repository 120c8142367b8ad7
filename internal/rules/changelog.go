package rules

import (
	"context"
	"strconv"
	"strings"
)

// The layout of the change log, which lua/rules.lua writes.
const (
	sequenceField = "#"
	logLength     = 4096
)

// A logEntry is one change. Its time distinguishes it from the change with the same sequence
// number in a hash that was lost and written again. The zero logEntry is a missing or malformed one.
type logEntry struct {
	sequence   int64
	timeMillis int64
	field      string
}

func getLogField(sequence int64) string {
	return sequenceField + strconv.FormatInt(sequence%logLength, 10)
}

func parseLogEntry(text string) logEntry {
	parts := strings.SplitN(text, ":", 3)
	if len(parts) != 3 {
		return logEntry{}
	}
	return logEntry{parseInt(parts[0]), parseInt(parts[1]), parts[2]}
}

// parseInt returns 0 for a missing or malformed number.
func parseInt(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// readLog returns the contents of the count slots that start at the slot of firstSequence.
func (h *hash) readLog(ctx context.Context, firstSequence, count int64) ([]logEntry, error) {
	fields := make([]string, count)
	for i := range count {
		fields[i] = getLogField(firstSequence + i)
	}
	values, err := h.getFields(ctx, h.backgroundTimeout(), fields...)
	entries := make([]logEntry, len(values))
	for i, value := range values {
		entries[i] = parseLogEntry(value)
	}
	return entries, err
}

// A logHead is the state of the change log relative to a reader's position.
type logHead struct {
	sequence     int64 // of the last change
	hasPosition  bool  // the reader's entry is still in the log
	isIndexStale bool
}

func (h *hash) readHead(ctx context.Context, position logEntry) (logHead, error) {
	values, err := h.getFields(ctx, h.backgroundTimeout(), sequenceField, getLogField(position.sequence), indexedSequenceField)
	if err != nil {
		return logHead{}, err
	}
	sequence := parseInt(values[0])
	return logHead{
		sequence:     sequence,
		hasPosition:  parseLogEntry(values[1]) == position && sequence >= position.sequence,
		isIndexStale: values[0] != values[2],
	}, nil
}
