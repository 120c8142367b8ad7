package accesslog

import (
	"errors"
	"fmt"
	"io"
)

const (
	// A file is rejected if more than maxAmbiguousPercent of its lines are ambiguous. Fewer are skipped, since
	// a client can cause them, as with an IP address for a user name.
	maxAmbiguousPercent = 1
	// minLinesToReject lets a long file be rejected before its end.
	minLinesToReject = 100_000
)

// An input is the merger's state for one file.
type input struct {
	name    string
	batches <-chan *batch
	rank    int // orders records with equal times

	// These cover the batches received so far.
	lineCount     int
	ambiguous     Skipped
	loggedHeaders headerSets
	// watermarkMicros is the median time of the last batch, which a few wrong times do not affect.
	watermarkMicros int64
}

// addBatch returns an error if the file cannot be replayed.
func (in *input) addBatch(b *batch) error {
	in.lineCount += b.lineCount
	in.ambiguous.add(b.ambiguous)
	for formatIndex, names := range b.loggedHeaders {
		in.loggedHeaders.add(formatIndex, names...)
	}
	if count := len(b.records); count > 0 {
		in.watermarkMicros = b.records[count/2].timeMicros
	}
	switch isLast := b.readErr != nil; {
	case isLast && !errors.Is(b.readErr, io.EOF) && !errors.Is(b.readErr, io.ErrUnexpectedEOF):
		return fmt.Errorf("%s: %w", in.name, b.readErr)
	case (isLast || in.lineCount >= minLinesToReject) && 100*in.ambiguous.Count > maxAmbiguousPercent*in.lineCount:
		return errors.New(in.ambiguous.First.String())
	}
	return nil
}
