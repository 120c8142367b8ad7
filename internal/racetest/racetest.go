// Package racetest is for tests that count allocations.
package racetest

import (
	"runtime/debug"
	"slices"
	"testing"
)

// SkipIfRacing skips a test under the race detector. Put "Alloc" in the test's name: CI runs those again without it.
func SkipIfRacing(t *testing.T) {
	t.Helper()
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector allocates, and empties pools")
	}
}
