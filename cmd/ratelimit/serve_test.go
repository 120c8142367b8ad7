package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"
)

func TestServe_PrintsAddressesAndAppliesFlags(t *testing.T) {
	service := httptest.NewServer(http.NotFoundHandler())
	defer service.Close()
	args := []string{"serve", "--config", deployedPolicies, "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--upstream", service.URL}
	for _, flag := range []string{"--timeout", "--idle-timeout"} {
		if code := run(t.Context(), append(args, flag, "0s"), &streams{nil, io.Discard, io.Discard}); code != exitUsage {
			t.Errorf("%s 0s: exit code %d, expected %d", flag, code, exitUsage)
		}
	}

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stdoutReader, stdout := io.Pipe()
	var stderr strings.Builder
	exitCode := make(chan int, 1)
	go func() {
		defer stdout.Close()
		exitCode <- run(ctx, append(args, "--headers", "ietf", "--grace", "0s"), &streams{nil, stdout, &stderr})
	}()
	lines := bufio.NewScanner(stdoutReader)
	for _, expected := range []struct{ path, header, value string }{
		{"/api/", "RateLimit-Policy", `"api";q=100;w=3600, "address";q=3000;w=60`},
		{"/healthz", "Content-Length", "3"},
	} {
		lines.Scan()
		response, err := http.Get(regexp.MustCompile(`http://\S+`).FindString(lines.Text()) + expected.path)
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		if got := response.Header.Get(expected.header); got != expected.value {
			t.Errorf("%s: %s is %q, expected %q", expected.path, expected.header, got, expected.value)
		}
	}
	stop()
	if code := <-exitCode; code != 0 || !strings.Contains(stderr.String(), "in memory") {
		t.Errorf("got exit code %d and\n%s", code, &stderr)
	}
}

func TestServe_DefaultIdleTimeoutExceedsLoadBalancers(t *testing.T) {
	var cmd serveCmd
	if _, err := kong.Must(&cmd).Parse([]string{"--config", "policies.yaml", "--listen", "127.0.0.1:0"}); err != nil {
		t.Fatal(err)
	}
	for name, idleTimeout := range map[string]time.Duration{"Google Cloud": 600 * time.Second, "Envoy": time.Hour} {
		if cmd.IdleTimeout <= idleTimeout {
			t.Errorf("--idle-timeout is %v, and %s keeps a connection for %v", cmd.IdleTimeout, name, idleTimeout)
		}
	}
}
