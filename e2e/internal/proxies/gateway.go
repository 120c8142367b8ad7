package proxies

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

func runGo(tb testing.TB, dir string, args ...string) string {
	tb.Helper()
	cmd := exec.Command("go", args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		tb.Fatalf("go %s: %v\n%s", args[0], err, output)
	}
	return strings.TrimSpace(string(output))
}

func getRepositoryRoot(tb testing.TB) string {
	tb.Helper()
	return filepath.Dir(filepath.Dir(runGo(tb, "", "env", "GOMOD")))
}

// GetDeployPath returns the path of a file in deploy/.
func GetDeployPath(tb testing.TB, name string) string {
	tb.Helper()
	return filepath.Join(getRepositoryRoot(tb), "deploy", name)
}

// A Binary is the path of the ratelimit program.
type Binary string

// Build compiles the ratelimit program. It takes seconds, so let subtests share the result.
func Build(tb testing.TB) Binary {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "ratelimit")
	runGo(tb, getRepositoryRoot(tb), "build", "-buildvcs=false", "-o", path, "./cmd/ratelimit")
	return Binary(path)
}

// A Gateway is a running "ratelimit serve".
type Gateway struct {
	*redistest.Process
	Addr string
}

// Serve runs a gateway with a policy file and further flags, such as "--redis", url.
func (b Binary) Serve(tb testing.TB, policyFile string, flags ...string) *Gateway {
	tb.Helper()
	args := append([]string{"serve", "--config", policyFile, "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"}, flags...)
	p := spawn(tb, tb.TempDir(), string(b), args...)
	return &Gateway{p.Process, p.waitForOutput(`listening on http://(\S+)\s`)[1]}
}
