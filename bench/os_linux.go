package main

import (
	"os"
	"syscall"
	"time"
)

// sleepPrecisely sleeps for at most d. On Linux, time.Sleep can overrun by a millisecond.
func sleepPrecisely(d time.Duration) {
	timespec := syscall.NsecToTimespec(int64(d))
	_ = syscall.Nanosleep(&timespec, nil) // after EINTR the caller sleeps again
}

func readProcessCPUTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for invalid arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func getPeakMemory(state *os.ProcessState) (bytes float64) {
	return float64(state.SysUsage().(*syscall.Rusage).Maxrss) * 1024
}
