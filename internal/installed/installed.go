// Package installed finds the programs that tests need.
package installed

import (
	"os"
	"os/exec"
	"testing"
)

// Program returns the path of a program on the PATH. Without it the test is skipped, unless
// RATELIMIT_REQUIRE_REDIS=1 makes that a failure.
func Program(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("RATELIMIT_REQUIRE_REDIS") != "1" {
		tb.Skipf("this test needs %s: %v", name, err)
	}
	if err != nil {
		tb.Fatal(err)
	}
	return path
}
