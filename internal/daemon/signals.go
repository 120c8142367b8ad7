package daemon

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// HandleSignals returns a context that SIGINT or SIGTERM cancels, and calls reload on each SIGHUP,
// until stop is called. A second SIGINT or SIGTERM terminates the process immediately.
func HandleSignals(parent context.Context, reload func()) (ctx context.Context, stop func()) {
	ctx, cancel := signal.NotifyContext(parent, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, cancel)

	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		for range hangups {
			reload()
		}
	}()
	return ctx, func() {
		cancel()
		signal.Stop(hangups)
		close(hangups)
	}
}
