package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// expectCheck runs "check" on a file with the given text, and returns its standard output.
func expectCheck(t *testing.T, fileText, flags string, exitCode int, patterns ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "policies.yaml")
	if fileText != "" {
		if err := os.WriteFile(path, []byte(fileText), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var stdout, stderr strings.Builder
	code := run(t.Context(), append([]string{"check", path}, strings.Fields(flags)...), &streams{nil, &stdout, &stderr})
	output := stdout.String() + stderr.String()
	if code != exitCode {
		t.Errorf("check %s: exit code %d, expected %d; output:\n%s", flags, code, exitCode, output)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(output) {
			t.Errorf("check %s: no match for %q in:\n%s", flags, pattern, output)
		}
	}
	return stdout.String()
}

func decodeCheckResult(t *testing.T, output string) (result checkResult) {
	t.Helper()
	if err := json.Unmarshal([]byte(output), &result); err != nil {
		t.Fatalf("%v in %q", err, output)
	}
	return result
}

func TestCheck_ReportsErrorsWithLines(t *testing.T) {
	expectCheck(t, "", "", exitFailed, "policies.yaml")

	const invalid = "policies:\n  - name: a\n    limt: 5/5m\n  - name: b\n    limit: five/1m\n"
	expectCheck(t, invalid, "", exitFailed, `(?m)^\S+policies.yaml:3: .*limit`, `(?m)^\S+policies.yaml:5: .*five`)
	result := decodeCheckResult(t, expectCheck(t, invalid, "--json", exitFailed))
	if result.Valid || result.Errors[len(result.Errors)-1].Line != 5 {
		t.Errorf("got %+v", result)
	}
}

func TestCheck_RequirementsOfEachMode(t *testing.T) {
	deployed, err := os.ReadFile(deployedPolicies)
	if err != nil {
		t.Fatal(err)
	}
	expectCheck(t, string(deployed), "--for forward-auth", 0, "valid, with 3 policies")
	expectCheck(t, string(deployed), "--for questions", exitUsage, "forward-auth")

	const withFunction = "policies: [{name: a, key: user, limit: 5/5m}]"
	expectCheck(t, withFunction, "", 0, "must supply these functions: user")
	expectCheck(t, withFunction, "--for upstream", exitFailed, "user-header")
	const withBody = `policies: [{name: a, key: "json:email", limit: 5/5m}]`
	expectCheck(t, withBody, "--for upstream", 0)
	expectCheck(t, withBody, "--for forward-auth", exitFailed, "body", "trusted_proxies")
}

func TestCheck_WarnsOfQueueLongerThanProxyTimeout(t *testing.T) {
	for fields, expectedDelay := range map[string]string{
		"limit: leaky-bucket 1/1s queue 100":                                    "1m40s",
		"limit: leaky-bucket 10/1s, tiers: {pro: leaky-bucket 10/1s queue 200}": "20s",
		"limit: leaky-bucket 10/1s queue 100":                                   "",
		"limit: leaky-bucket 1/1s queue 100, shadow: true":                      "",
		"limit: 1/1h, tiers: {pro: unlimited}":                                  "",
	} {
		file := "trusted_proxies: [127.0.0.1]\npolicies: [{name: export, " + fields + "}]"
		warnings := decodeCheckResult(t, expectCheck(t, file, "--for forward-auth --json", 0)).Warnings
		if (len(warnings) > 0) != (expectedDelay != "") {
			t.Errorf("%s: warnings are %q", fields, warnings)
		}
		if expectedDelay != "" {
			expectCheck(t, file, "--for forward-auth", 0, `warning: policy "export" can delay a request by `+expectedDelay+`, .*15 to 30 s`)
		}
		if warnings := decodeCheckResult(t, expectCheck(t, file, "--for upstream --json", 0)).Warnings; len(warnings) > 0 {
			t.Errorf("%s: warnings with an upstream are %q", fields, warnings)
		}
	}
}

func TestCheck_PointsToProxyCountWhenAllPeersAreTrusted(t *testing.T) {
	expectCheck(t, "trusted_proxies: [0.0.0.0/0]\npolicies: []", "", 0, `warning: \S+policies.yaml:1: .*proxy_count`)
	if result := decodeCheckResult(t, expectCheck(t, "proxy_count: 2\npolicies: []", "--for forward-auth --json", 0)); len(result.Warnings) > 0 {
		t.Errorf("got %+v", result)
	}
}
