package accesslog_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/text/encoding/unicode"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func (o readResult) assertEqual(t *testing.T, name string, expected readResult) {
	t.Helper()
	if o.err != nil || o.Lines != expected.Lines || !slices.Equal(o.entries, expected.entries) {
		t.Errorf("%s: actual %d entries, %+v, %v; expected the %d of the clean log", name, len(o.entries), o.Summary, o.err, len(expected.entries))
	}
}

func TestRead_EncodingsAndWhitespace(t *testing.T) {
	head, tail := formatLines(0, 50, 1), formatCaddyLine(`"ts":1772366400`)+"\n"+readableLines["other scripts"].line+"\n"
	clean := head + tail
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, text := range map[string]string{
		"CRLF":                 strings.ReplaceAll(clean, "\n", "\r\n"),
		"blank lines":          "\n" + strings.ReplaceAll(clean, "\n", " \n\n \t\n"),
		"indented":             strings.ReplaceAll(clean, "\n", "\n    "),
		"no last line break":   strings.TrimSpace(clean),
		"byte-order marks":     "\ufeff" + head + "\ufeff" + tail,
		"UTF-16":               utf16,
		"gzip":                 compressText(clean),
		"two gzips":            compressText(head) + compressText(tail),
		"UTF-16 in gzip":       compressText(utf16),
		"truncated in writing": strings.Repeat("\x00", 5<<20) + clean,
	} {
		readText(t, text).assertEqual(t, name, readText(t, clean))
	}
}

func TestRead_TruncatedGzip(t *testing.T) {
	clean := formatLines(0, 3000, 1)
	compressed, allEntries := compressText(clean), readText(t, clean).entries
	for _, end := range []int{5, len(compressed) / 2, len(compressed) - 3} {
		actual := readText(t, compressed[:end])
		n := len(actual.entries)
		if !slices.Equal(actual.Truncated, []string{"standard input"}) || !slices.Equal(actual.entries, allEntries[:n]) || n < 2500*end/len(compressed) {
			t.Errorf("cut at %d of %d: %d entries, %+v", end, len(compressed), n, actual.Summary)
		}
	}
}

func TestRead_CorruptGzip(t *testing.T) {
	compressed := []byte(compressText(formatLines(0, 10, 1)))
	compressed[len(compressed)-6]++
	if actual := readLogs(t, 0, "", writeTempFile(t, "a.gz", string(compressed))); actual.err == nil || !strings.Contains(actual.err.Error(), "a.gz: gzip: invalid checksum") {
		t.Errorf("actual %v", actual.err)
	}
}

func TestRead_LongLines(t *testing.T) {
	actual := readText(t, formatLine(0, "/"+strings.Repeat("a", 1<<20))+formatLine(1, "/"+strings.Repeat("a", 9<<20))+formatLine(2, "/"))
	if first := actual.Unreadable.First; len(actual.entries) != 2 || actual.Lines != 3 || first.Number != 2 || first.Reason != "it is longer than 4 MiB" || len(first.Text) > 200 {
		t.Errorf("%d entries, %+v, %+v", len(actual.entries), actual.Summary, first)
	}
}

func TestRead_CountsSkippedLinesOfAllChunks(t *testing.T) {
	actual := readText(t, formatLines(0, 2000, 1)+strings.Repeat("\nhello\n"+formatLine(2000, "/%zz")+formatLine(2000, "/"), 3000))
	unreadable, invalid := actual.Unreadable, actual.Invalid
	if len(actual.entries) != 5000 || unreadable.Count != 3000 || unreadable.First.Number != 2002 || invalid.Count != 3000 || invalid.First.Number != 2003 {
		t.Errorf("%d entries, %+v, %v, %v", len(actual.entries), actual.Summary, unreadable.First, invalid.First)
	}
}

func TestRead_SortsLines(t *testing.T) {
	clean := formatLines(0, 9000, 1)
	lines, random := slices.Collect(strings.Lines(clean)), rand.New(rand.NewPCG(1, 1))
	for part := range slices.Chunk(lines, 90) {
		random.Shuffle(len(part), func(i, j int) { part[i], part[j] = part[j], part[i] })
	}
	readLogs(t, 100, strings.Join(lines, ""), accesslog.Stdin).assertEqual(t, "shuffled", readText(t, clean))
	slices.Reverse(lines)
	readText(t, strings.Join(lines, "")).assertEqual(t, "reversed", readText(t, clean))
}

func TestRead_SortIsStable(t *testing.T) {
	var older, newer string
	var expected []string
	for i := range 200 {
		if expected = append(expected, fmt.Sprintf("00:00:09 192.0.2.1 GET /%d 200", i)); i < 100 {
			older += formatLine(9, fmt.Sprint("/", i))
		} else {
			newer += formatLine(9, fmt.Sprint("/", i))
		}
	}
	actual := readLogs(t, 0, "", writeTempFile(t, "a", newer), writeTempFile(t, "b", formatLines(0, 9, 1)+older))
	if !slices.Equal(actual.entries[9:], expected) {
		t.Errorf("actual %q", actual.entries)
	}
}

func TestRead_MergesFiles(t *testing.T) {
	expected := readText(t, formatLines(0, 12000, 1))
	readLogs(t, 100, formatLines(4000, 4000, 1),
		writeTempFile(t, "log", formatLines(8000, 4000, 1)), accesslog.Stdin, writeTempFile(t, "empty", ""), writeTempFile(t, "log.2.gz", compressText(formatLines(0, 4000, 1))),
	).assertEqual(t, "rotated", expected)
	readLogs(t, 100, "",
		writeTempFile(t, "a", formatLines(1, 6000, 2)), writeTempFile(t, "b", formatLines(6000, 3000, 2)), writeTempFile(t, "b.1", formatLines(0, 3000, 2)),
	).assertEqual(t, "two servers", expected)

	busy, quiet := formatLines(0, 12000, 1), formatLines(0, 120, 100)
	actual := readLogs(t, 10, "", writeTempFile(t, "quiet", quiet), writeTempFile(t, "busy", busy))
	actual.assertEqual(t, "a busy and a quiet server", readText(t, busy+quiet))
}

func TestRead_ReportsLateLine(t *testing.T) {
	actual := readLogs(t, 100, formatLines(1, 5000, 1)+formatLine(0, "/download")+formatLines(5001, 10, 1), accesslog.Stdin)
	if actual.err != nil || len(actual.entries) != 5010 || actual.Late.Count != 1 || actual.Late.First.Number != 5001 {
		t.Errorf("%d entries, %+v, %v", len(actual.entries), actual.Summary, actual.err)
	}
}

func TestRead_FutureTimesMakeNoLineLate(t *testing.T) {
	var text strings.Builder
	for i := range 300 {
		text.WriteString(formatLine(1e9, "/wrong") + formatLines(30*i, 30, 1))
	}
	readLogs(t, 100, text.String(), accesslog.Stdin).assertEqual(t, "wrong times", readText(t, text.String()))
}

func TestRead_RejectsConcatenationInWrongOrder(t *testing.T) {
	actual := readLogs(t, 100, formatLines(10_000, 6000, 1)+formatLines(0, 6000, 1), accesslog.Stdin)
	if actual.err == nil || !strings.Contains(actual.err.Error(), "pass each as a separate file") {
		t.Errorf("actual %v", actual.err)
	}
}

func TestOpen_InvalidPaths(t *testing.T) {
	log := writeTempFile(t, "log", "")
	dir := filepath.Dir(log)
	for expected, paths := range map[string][]string{
		"missing":        {log, filepath.Join(dir, "missing")},
		"is a directory": {dir},
		"the same file":  {log, dir + "/./log"},
		"given twice":    {"-", "-"},
	} {
		if actual := readLogs(t, 0, "", paths...); actual.err == nil || !strings.Contains(actual.err.Error(), expected) {
			t.Errorf("%q: actual %v, expected %q", paths, actual.err, expected)
		}
	}
}

func TestProgress(t *testing.T) {
	text := compressText(formatLines(0, 100, 1))
	logs, err := accesslog.Open([]string{writeTempFile(t, "a", text), writeTempFile(t, "b", text)}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer logs.Close()
	_, err = logs.Read(t.Context(), accesslog.Options{}, func(*accesslog.Entry) {})
	if done, total := logs.Progress(); err != nil || done != total || total != int64(2*len(text)) {
		t.Errorf("%d of %d bytes, %v", done, total, err)
	}
}

func TestRead_CancelWhileInputBlocks(t *testing.T) {
	blocked, w := io.Pipe()
	defer w.Close()
	logs, _ := accesslog.Open([]string{accesslog.Stdin}, blocked)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := logs.Read(ctx, accesslog.Options{}, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("actual %v", err)
	}
}
