package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9/logging"
)

func TestMain(m *testing.M) {
	logging.Disable()
	// The commands must never reach a Redis that the developer's shell names.
	for _, name := range []string{"REDIS_URL", "REDIS_CA", "REDIS_CERT", "REDIS_KEY", "PREFIX", "REGIONS", "CONFIG", "ADMIN_PASSWORD"} {
		_ = os.Unsetenv("RATELIMIT_" + name)
	}
	m.Run()
}

type commandResult struct {
	t        *testing.T
	args     []string
	code     int
	out, err string
}

func runWithInput(t *testing.T, input string, args ...string) commandResult {
	var out, stderr strings.Builder
	code := run(t.Context(), args, &streams{strings.NewReader(input), &out, &stderr})
	return commandResult{t, args, code, out.String(), stderr.String()}
}

func runCommand(t *testing.T, args ...string) commandResult { return runWithInput(t, "", args...) }

// expect checks the exit code, and that each pattern is found in the output.
func (o commandResult) expect(code int, patterns ...string) commandResult {
	o.t.Helper()
	output, isMatch := o.out+o.err, o.code == code
	for _, pattern := range patterns {
		isMatch = isMatch && regexp.MustCompile(pattern).MatchString(output)
	}
	if !isMatch {
		o.t.Errorf("%q: got exit code %d and\n%s\nexpected %d and %q", o.args, o.code, output, code, patterns)
	}
	return o
}

func (o commandResult) expectAbsent(text string) commandResult {
	o.t.Helper()
	if strings.Contains(o.out+o.err, text) {
		o.t.Errorf("%q wrote %q:\n%s%s", o.args, text, o.out, o.err)
	}
	return o
}

func decodeOutput[T any](o commandResult) (value T) {
	o.t.Helper()
	if err := json.Unmarshal([]byte(o.out), &value); err != nil {
		o.t.Fatalf("%q: %v in\n%s%s", o.args, err, o.out, o.err)
	}
	return value
}

func writeTempFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

const deployedPolicies = "../../deploy/policies.yaml"

func TestRun_HelpAndUsageErrors(t *testing.T) {
	runCommand(t).expect(0, "lookup", "Exit codes")
	for _, name := range []string{"check", "lookup", "usage", "reset", "ban", "unban", "override set", "override remove", "list", "serve"} {
		runCommand(t, append(strings.Fields(name), "--help")...).expect(0, `Examples?:\s+ratelimit `+name)
	}
	runCommand(t, "help").expect(0, "Exit codes")
	runCommand(t, "help", "override", "set").expect(0, "--all-policies", `(?m)^ +user:42, org:42 +a user`)
	runCommand(t, "--version").expect(0, `^(\(devel\)|v\d\S+)\n$`)
	runCommand(t, "lokup").expect(exitUsage, `did you mean "lookup"`)
	runCommand(t, "ban").expect(exitUsage, "client")
	runCommand(t, "list").expect(exitUsage, "RATELIMIT_REDIS_URL")

	serve := []string{"serve", "--config", "../../deploy/policies.yaml", "--admin", "127.0.0.1:0"}
	runCommand(t, append(serve, "--listen", "8080")...).expect(exitUsage, "not an address")
	runCommand(t, append(serve, "--listen", "127.0.0.1:0", "--upstream", "127.0.0.1")...).expect(exitUsage, "--upstream")
	runCommand(t, append(serve, "--listen", "127.0.0.1:0", "--timeout", "50us")...).expect(exitUsage, "at least 1ms")
}
