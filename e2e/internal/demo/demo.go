// Package demo runs the example program on loopback, for as long as a test lasts.
package demo

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// A Demo is the running example.
type Demo struct {
	API, Admin string // URLs, without a trailing slash
}

// Start builds the example and runs it with synthetic traffic against a Redis.
func Start(tb testing.TB, redisAddr string) Demo {
	tb.Helper()
	program := filepath.Join(tb.TempDir(), "example")
	build := exec.Command("go", "build", "-C", "../..", "-buildvcs=false", "-o", program, "./example")
	if output, err := build.CombinedOutput(); err != nil {
		tb.Fatalf("building the example: %v\n%s", err, output)
	}
	urls := Run(tb, 2, regexp.MustCompile(`http://127\.0\.0\.1:\d+`),
		program, "-listen", "127.0.0.1:0", "-admin", "127.0.0.1:0", "-redis", "redis://"+redisAddr, "-timeout", "1s", "-traffic")
	return Demo{API: urls[0], Admin: urls[1]}
}

// Run starts a program, and returns the first n matches of pattern in its output, one per line.
func Run(tb testing.TB, n int, pattern *regexp.Regexp, program string, args ...string) (found []string) {
	tb.Helper()
	output, input, err := os.Pipe()
	if err != nil {
		tb.Fatal(err)
	}
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = input, input
	process, err := redistest.Spawn(cmd)
	input.Close()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		process.Kill()
		output.Close()
	})
	if err := output.SetReadDeadline(time.Now().Add(time.Minute)); err != nil {
		tb.Fatal(err)
	}
	for lines := bufio.NewScanner(output); len(found) < n; {
		if !lines.Scan() {
			tb.Fatalf("%s did not print %v: %v", program, pattern, lines.Err())
		}
		tb.Log(lines.Text())
		if match := pattern.FindString(lines.Text()); match != "" {
			found = append(found, match)
		}
	}
	_ = output.SetReadDeadline(time.Time{}) // the same call succeeded above
	go func() { _, _ = io.Copy(io.Discard, output) }()
	return found
}
