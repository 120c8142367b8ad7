package accesslog_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
)

var keptHeaders = []string{"Authorization", "User-Agent", "X-Api-Key", "X-Forwarded-For"}

// describeEntry formats all fields of e. It marks a header that is not known with "?".
func describeEntry(e *accesslog.Entry) string {
	text := fmt.Sprintf("%s %s %s %s%s", time.UnixMicro(e.TimeMicros).UTC().Format("15:04:05.999999"), e.Peer, e.Method, e.Host, e.URL.Path)
	if e.URL.RawQuery != "" {
		text += "?" + e.URL.RawQuery
	}
	text += fmt.Sprint(" ", e.Status)
	for _, h := range e.Headers {
		if e.IsHeaderKnown(h.Name) {
			text += fmt.Sprintf(" [%s: %s]", h.Name, h.Value)
		} else {
			text += fmt.Sprintf(" [%s?]", h.Name)
		}
	}
	return text
}

type readResult struct {
	accesslog.Summary
	entries []string
	err     error
}

func readLogs(t *testing.T, window int, stdin string, paths ...string) readResult {
	t.Helper()
	return readWithOptions(t, accesslog.Options{Headers: keptHeaders, ReorderWindow: window}, stdin, paths...)
}

func readWithOptions(t *testing.T, opts accesslog.Options, stdin string, paths ...string) (o readResult) {
	t.Helper()
	logs, err := accesslog.Open(paths, strings.NewReader(stdin))
	if err != nil {
		return readResult{err: err}
	}
	defer logs.Close()
	o.Summary, o.err = logs.Read(t.Context(), opts, func(e *accesslog.Entry) {
		o.entries = append(o.entries, describeEntry(e))
	})
	return o
}

func readText(t *testing.T, text string) readResult {
	t.Helper()
	o := readLogs(t, 0, text, accesslog.Stdin)
	if o.err != nil {
		t.Fatal(o.err)
	}
	return o
}

func writeTempFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func compressText(text string) string {
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	fmt.Fprint(w, text)
	w.Close()
	return compressed.String()
}

// formatLine returns a request for path at the given second after midnight.
func formatLine(second int, path string) string {
	at := time.Date(2026, 3, 1, 0, 0, second, 0, time.UTC)
	return fmt.Sprintf("192.0.2.1 - - [%s] \"GET %s HTTP/1.1\" 200 5\n", at.Format("02/Jan/2006:15:04:05 -0700"), path)
}

func formatLines(first, count, step int) string {
	var text strings.Builder
	for i := range count {
		text.WriteString(formatLine(first+i*step, fmt.Sprint("/", first+i*step)))
	}
	return text.String()
}
