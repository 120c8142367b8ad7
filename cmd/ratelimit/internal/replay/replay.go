// Package replay runs access logs through a policy file on the logs' own clock, and reports who would have
// been refused. Each line becomes an http.Request whose claims the middleware extracts
// (simulator.go), and which an in-memory limiter decides (evaluator.go).
package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/config"
	"github.com/ratelimit/ratelimit/internal/methodoverride"
)

// Options configure [Run].
type Options struct {
	// Formats are those of the logs. With none, the known formats are detected.
	Formats []*accesslog.Format
	// Top is the number of refused clients to list for each limit. 0 lists all.
	Top int
}

// forwardingHeaders are read by the middleware, which denies an exempt proxy's exemption to its clients.
var forwardingHeaders = []string{"X-Forwarded-For", "Forwarded", "X-Real-Ip"}

// Run reads logs to their end.
func Run(ctx context.Context, file *config.File, logs *accesslog.Logs, opts Options) (*Report, error) {
	s := newSimulator(file)
	headers := slices.Concat(forwardingHeaders, methodoverride.Headers[:], []string{file.ClientIPHeader()})
	for _, p := range s.policies {
		headers = p.appendNeededHeaders(headers)
	}
	slices.Sort(headers)

	summary, err := logs.Read(ctx, accesslog.Options{Formats: opts.Formats, Headers: slices.Compact(headers)}, s.addEntry)
	if err = errors.Join(err, s.close()); err != nil {
		return nil, err
	}
	if s.report.Requests == 0 {
		return nil, explainEmptyReplay(&summary)
	}
	return s.buildReport(summary, opts.Top), nil
}

func explainEmptyReplay(summary *accesslog.Summary) error {
	switch {
	case summary.Unreadable.First != nil: // its reason names the flag
		return fmt.Errorf("no line of %d could be replayed; %v", summary.Lines, summary.Unreadable.First)
	case summary.Invalid.First != nil:
		return fmt.Errorf("no line of %d could be replayed; %v; if the log has a custom layout, specify it with --log-format", summary.Lines, summary.Invalid.First)
	case len(summary.Truncated) > 0:
		return fmt.Errorf("%s is truncated before its first line", summary.Truncated[0])
	}
	return errors.New("the logs are empty")
}
