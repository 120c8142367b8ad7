package main

import (
	"bytes"
	"fmt"
	"math"
	"os/exec"
	"strings"
	"time"
)

// runWrk cycles through ids over 256 connections. wrk runs only for whole seconds, so duration is rounded up.
func runWrk(url string, ids []string, duration time.Duration) (loadResult, error) {
	cmd := exec.Command("wrk", "-t1", "-c256", fmt.Sprintf("-d%.0f", math.Ceil(duration.Seconds())), "-s", "wrk.lua", url, "--", userHeader)
	cmd.Stdin = strings.NewReader(strings.Join(ids, "\n"))
	output, err := cmd.CombinedOutput()
	if err != nil {
		return loadResult{}, fmt.Errorf("wrk: %w: %s", err, output)
	}
	var r loadResult
	_, line, _ := bytes.Cut(output, []byte("result:"))
	if _, err := fmt.Sscan(string(line), &r.decisionCount, &r.errorCount, &r.elapsed, &r.p50Micros, &r.p99Micros); err != nil {
		return loadResult{}, fmt.Errorf("parse the output of wrk: %w: %s", err, output)
	}
	return r, nil
}
