//go:build !linux

package main

import (
	"os"
	"time"
)

func sleepPrecisely(d time.Duration) { time.Sleep(d) }

// readProcessCPUTime returns 0, which omits the metric.
func readProcessCPUTime() time.Duration { return 0 }

// getPeakMemory returns 0, which omits the metric.
func getPeakMemory(*os.ProcessState) (bytes float64) { return 0 }
