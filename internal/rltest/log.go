package rltest

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
)

// The messages that a limiter logs when an outage starts and ends.
const (
	OutageStartMessage = "Redis is failing"
	OutageEndMessage   = "Redis is back"
)

// A Log records a limiter's log. The zero value is ready, and safe for concurrent use.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

// NewLogger returns a logger that writes to l in slog's text format.
func (l *Log) NewLogger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *Log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// FindLines returns the lines that contain substring.
func (l *Log) FindLines(substring string) (lines []string) {
	for line := range strings.Lines(l.String()) {
		if strings.Contains(line, substring) {
			lines = append(lines, line)
		}
	}
	return lines
}

// WaitForRecovery waits until at least one outage is logged, and each logged outage has ended.
func (l *Log) WaitForRecovery(t *testing.T) {
	t.Helper()
	WaitUntil(t, "the outage ends", func() bool {
		endCount := len(l.FindLines(OutageEndMessage))
		return endCount > 0 && endCount == len(l.FindLines(OutageStartMessage))
	})
}
