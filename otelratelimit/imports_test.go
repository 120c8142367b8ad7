package otelratelimit_test

import (
	"os/exec"
	"strings"
	"testing"
)

func TestImports_ReportingPackagesOmitConfig(t *testing.T) {
	output, err := exec.Command("go", "list", "-deps", ".", "../admin", "../metrics").Output()
	if err != nil || !strings.Contains(string(output), "/internal/stats\n") {
		t.Fatalf("go list printed %q: %v", output, err)
	}
	for _, forbidden := range []string{"ratelimit/config\n", "go.yaml.in/yaml/v4"} {
		if strings.Contains(string(output), forbidden) {
			t.Errorf("admin, metrics or otelratelimit imports %s", forbidden)
		}
	}
}

// The tests that need the SDK are in e2e/otel.
func TestImports_OnlyOpenTelemetryAPI(t *testing.T) {
	output, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil || !strings.Contains(string(output), "go.opentelemetry.io/otel/trace\n") {
		t.Fatalf("go list printed %q: %v", output, err)
	}
	for _, forbidden := range []string{"go.opentelemetry.io/otel/sdk", "go.opentelemetry.io/contrib", "prometheus"} {
		if strings.Contains(string(output), forbidden) {
			t.Errorf("the package imports %s", forbidden)
		}
	}
}
