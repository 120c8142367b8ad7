package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const modulePath = "github.com/ratelimit/ratelimit"

// binaries are the paths of the programs built from one checkout of the library.
type binaries struct {
	bench   string
	command string // cmd/ratelimit; empty unless a row needs it
}

func buildBinaries(outputDirectory, baselineDirectory string, rows []row) (current, baseline binaries, err error) {
	if current.bench, err = os.Executable(); err != nil {
		return current, baseline, err
	}
	needsCommand := slices.ContainsFunc(rows, func(r row) bool { return r.needsCommand })
	if needsCommand {
		current.command = filepath.Join(outputDirectory, "ratelimit")
		if err := buildCommand("..", current.command); err != nil {
			return current, baseline, err
		}
	}
	if baselineDirectory == "" {
		return current, baseline, nil
	}
	baseline.bench = filepath.Join(outputDirectory, "bench-baseline")
	if err = buildBaselineBench(baselineDirectory, baseline.bench); err == nil && needsCommand {
		baseline.command = filepath.Join(outputDirectory, "ratelimit-baseline")
		err = buildCommand(baselineDirectory, baseline.command)
	}
	if err != nil {
		err = fmt.Errorf("-baseline %s: %w", baselineDirectory, err)
	}
	return current, baseline, err
}

func buildCommand(checkoutDirectory, outputPath string) error {
	return runGo("-C", checkoutDirectory, "build", "-buildvcs=false", "-o", outputPath, "./cmd/ratelimit")
}

// buildBaselineBench compiles this program against another checkout, so that both versions run the same workload
// code. The baseline build tag excludes the feature rows, whose API that checkout may lack.
func buildBaselineBench(checkoutDirectory, outputPath string) error {
	checkoutDirectory, err := filepath.Abs(checkoutDirectory)
	if err != nil {
		return err
	}
	for _, extension := range []string{".mod", ".sum"} {
		content, err := os.ReadFile("go" + extension)
		if err != nil {
			return err
		}
		if err := os.WriteFile(outputPath+extension, content, 0o600); err != nil {
			return err
		}
	}
	modFile := outputPath + ".mod"
	if err := runGo("mod", "edit", "-replace", modulePath+"="+checkoutDirectory, modFile); err != nil {
		return err
	}
	return runGo("build", "-buildvcs=false", "-mod=mod", "-modfile", modFile, "-tags", "baseline", "-o", outputPath, ".")
}

func runGo(args ...string) error {
	if output, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, output)
	}
	return nil
}
