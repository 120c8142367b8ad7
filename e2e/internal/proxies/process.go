package proxies

import (
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

const timeout = 30 * time.Second

type process struct {
	*redistest.Process
	tb     testing.TB
	output string
}

// spawn runs a program whose home is dir, and which inherits no settings from the environment.
func spawn(tb testing.TB, dir, program string, args ...string) *process {
	tb.Helper()
	output, err := os.Create(filepath.Join(dir, "output"))
	if err != nil {
		tb.Fatal(err)
	}
	defer output.Close()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, []string{"HOME=" + dir}, output, output
	child, err := redistest.Spawn(cmd)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		child.Kill()
		if text, _ := os.ReadFile(output.Name()); tb.Failed() {
			tb.Logf("%s wrote:\n%s", filepath.Base(program), text[max(len(text)-2000, 0):])
		}
	})
	return &process{child, tb, output.Name()}
}

// waitForOutput returns the pattern's submatches.
func (p *process) waitForOutput(pattern string) (found []string) {
	p.tb.Helper()
	compiled := regexp.MustCompile(pattern)
	waitUntil(p.tb, pattern, func() bool {
		text, _ := os.ReadFile(p.output)
		found = compiled.FindStringSubmatch(string(text))
		return found != nil
	})
	return found
}

func waitUntil(tb testing.TB, description string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(timeout); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("timed out waiting for %s", description)
		}
	}
}

// findFreeAddress picks a port below those of redistest and of outgoing connections.
func findFreeAddress(tb testing.TB) (address string) {
	tb.Helper()
	waitUntil(tb, "a free port", func() bool {
		address = "127.0.0.1:" + strconv.Itoa(10_100+rand.IntN(1900))
		listener, err := net.Listen("tcp", address)
		return err == nil && listener.Close() == nil
	})
	return address
}
