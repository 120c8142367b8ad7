package faults

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

const pagePath = "../../docs/failure.md"

var isRecording = flag.Bool("record", false, "rewrite the tables of docs/failure.md")

func formatMilliseconds(d time.Duration) string {
	return fmt.Sprintf("%d ms", d.Round(time.Millisecond).Milliseconds())
}

// readSection splits the page around the text between <!-- name --> and <!-- /name -->.
func readSection(t *testing.T, name string) (before, inside, after string) {
	text, err := os.ReadFile(pagePath)
	requireNoError(t, err)
	opening, ending := "<!-- "+name+" -->\n", "<!-- /"+name+" -->"
	before, rest, _ := strings.Cut(string(text), opening)
	inside, after, found := strings.Cut(rest, ending)
	if !found {
		t.Fatalf("%s has no section %q", pagePath, name)
	}
	return before + opening, inside, ending + after
}

// recordTable writes a table to the page, if -record is set and every check has passed.
func recordTable(t *testing.T, name string, rows [][]string) {
	if !*isRecording || t.Failed() {
		return
	}
	var table strings.Builder
	for _, row := range slices.Insert(rows, 1, slices.Repeat([]string{"---"}, len(rows[0]))) {
		fmt.Fprintf(&table, "| %s |\n", strings.Join(row, " | "))
	}
	version := redistest.Start(t).Client().InfoMap(t.Context(), "server").Item("Server", "redis_version")
	fmt.Fprintf(&table, "\nRedis %s on loopback; %s, %s/%s, %d cores.\n", version, runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	before, _, after := readSection(t, name)
	requireNoError(t, os.WriteFile(pagePath, []byte(before+table.String()+after), 0o644))
}
