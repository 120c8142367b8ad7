package redistest

import (
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"
)

var limiterFrame = regexp.MustCompile(`ratelimit/internal/(store/\w+|rules|engine)\.`)

// Goroutines maps ids to stacks.
type Goroutines map[string]string

// LimiterGoroutines returns those that are in a limiter's code, or were started by it. Unlike a
// count of all, it can be checked while the Redis client is still open.
func LimiterGoroutines() Goroutines {
	found, dump := Goroutines{}, make([]byte, 8<<20)
	for stack := range strings.SplitSeq(string(dump[:runtime.Stack(dump, true)]), "\n\n") {
		if id, _, _ := strings.Cut(stack, "["); limiterFrame.MatchString(stack) {
			found[id] = stack
		}
	}
	return found
}

// CheckNoMore fails the test if limiters have goroutines other than g. No other test may be running.
func (g Goroutines) CheckNoMore(tb testing.TB) {
	tb.Helper()
	var remaining []string
	for range 20 { // one that has signaled its end may not have exited yet
		remaining = nil
		for id, stack := range LimiterGoroutines() {
			if g[id] == "" {
				remaining = append(remaining, stack)
			}
		}
		if remaining == nil {
			return
		}
		time.Sleep(25 * time.Millisecond)
	}
	tb.Errorf("%d goroutines remain:\n%s", len(remaining), strings.Join(remaining, "\n\n"))
}
