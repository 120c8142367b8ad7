package main

import (
	"fmt"
	"io"
	"sync"
	"time"
)

const progressInterval = 200 * time.Millisecond

// startProgress keeps one line of a terminal updated with describe, until stop erases it. It writes
// nothing if w is not a terminal, or if stop is called within progressInterval.
func startProgress(w io.Writer, describe func() string) (stop func()) {
	if !isTerminal(w) {
		return func() {}
	}
	const eraseLine = "\r\x1b[K"
	done := make(chan struct{})
	var writer sync.WaitGroup
	writer.Go(func() {
		for ticks, suffix := time.Tick(progressInterval), ""; ; suffix = eraseLine {
			select {
			case <-ticks:
				fmt.Fprint(w, eraseLine, describe())
			case <-done:
				fmt.Fprint(w, suffix)
				return
			}
		}
	})
	return func() {
		close(done)
		writer.Wait()
	}
}
