package faults

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ratelimit/ratelimit/e2e/internal/proxies"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// releasedCommit is the oldest release whose instances may share a Redis with the current code.
const releasedCommit = "a398251"

// buildReleasedGateway builds releasedCommit from this repository's history.
func buildReleasedGateway(t *testing.T) proxies.Binary {
	sourceDirectory := t.TempDir()
	archivePath, binaryPath := filepath.Join(sourceDirectory, "source.tar"), filepath.Join(sourceDirectory, "ratelimit")
	if output, err := exec.Command("git", "-C", "../..", "archive", "--output", archivePath, releasedCommit).CombinedOutput(); err != nil {
		t.Fatalf("this test needs a clone whose history includes %s (git fetch --unshallow): %v\n%s", releasedCommit, err, output)
	}
	for _, args := range [][]string{
		{"tar", "-xf", archivePath},
		{"go", "build", "-trimpath", "-buildvcs=false", "-o", binaryPath, "./cmd/ratelimit"},
	} {
		command := exec.Command(args[0], args[1:]...)
		command.Dir = sourceDirectory
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", args[0], err, output)
		}
	}
	return proxies.Binary(binaryPath)
}

func TestRollingDeploy_AdmitsExactlyTheLimit(t *testing.T) {
	const limit = 200
	// No unit expires during the test, except in the leaky bucket, which has no queue and so admits one.
	limits := map[string]string{
		"fixed-window": "fixed-window 200/8784h", "sliding-log": "sliding-log 200/8784h", "sliding-window": "sliding-window 200/8784h",
		"token-bucket": "token-bucket 200/8784h", "leaky-bucket": "leaky-bucket 200/8784h", "calendar": "calendar 200/month UTC",
	}
	var policies strings.Builder
	policies.WriteString("policies:\n")
	for name, text := range limits {
		fmt.Fprintf(&policies, "  - {name: %s, match: /%[1]s, key: 'header:X-Client', limit: %s, on_failure: closed}\n", name, text)
	}
	policyPath := filepath.Join(t.TempDir(), "policies.yaml")
	requireNoError(t, os.WriteFile(policyPath, []byte(policies.String()), 0o600))

	upstream := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer upstream.Close()
	flags := []string{"--redis", "redis://" + redistest.Start(t).Addr, "--upstream", upstream.URL, "--timeout", longTimeout.String()}
	gateways := [...]*proxies.Gateway{buildReleasedGateway(t).Serve(t, policyPath, flags...), proxies.Build(t).Serve(t, policyPath, flags...)}

	for name := range limits {
		expectedCount := int64(limit)
		if name == "leaky-bucket" {
			expectedCount = 1
		}
		for firstIndex, client := range []string{"released-first", "current-first"} {
			t.Run(name+"/"+client, func(t *testing.T) {
				var admittedCount atomic.Int64
				sendRequest := func(index int) {
					if isAdmitted(t, "http://"+gateways[(firstIndex+index)%2].Addr+"/"+name, client) {
						admittedCount.Add(1)
					}
				}
				sendRequest(0) // creates the counter
				runConcurrently(16, 3*limit, sendRequest)
				if admittedCount.Load() != expectedCount {
					t.Errorf("admitted %d requests, expected %d", admittedCount.Load(), expectedCount)
				}
			})
		}
	}
}

func isAdmitted(t *testing.T, url, client string) bool {
	request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	request.RequestURI = ""
	request.Header.Set("X-Client", client)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Error(err)
		return false
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK && response.StatusCode != http.StatusTooManyRequests {
		t.Errorf("status = %d, body = %s; expected 200 or 429", response.StatusCode, body)
	}
	return response.StatusCode == http.StatusOK
}
