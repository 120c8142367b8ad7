package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
	"github.com/ratelimit/ratelimit/config"
	"github.com/ratelimit/ratelimit/internal/usageerr"
)

type replayCmd struct {
	Config    string   `short:"c" required:"" env:"RATELIMIT_CONFIG" placeholder:"FILE" help:"The policy file."`
	LogFormat []string `sep:"none" placeholder:"FORMAT" help:"The format of the logs: nginx's log_format, Apache's LogFormat, a JSON mapping, or a name. Repeat it for mixed logs."`
	Top       uint16   `default:"10" placeholder:"N" help:"List the N most refused clients of each limit (default 10); 0 lists all."`
	JSON      bool     `help:"Print JSON."`
	Logs      []string `arg:"" optional:"" name:"log" help:"Access logs, plain or gzipped, in any order. With none, or as -, standard input."`
}

func (*replayCmd) Help() string {
	return `It needs no Redis, and changes nothing. Without --log-format it reads only standard formats, and fails on any other.

Format names: ` + strings.Join(accesslog.ListFormatNames(), ", ") + `.

Examples:

  ratelimit replay --config policies.yaml /var/log/nginx/access.log*
  ssh web1 cat /var/log/caddy/access.log | ratelimit replay --config policies.yaml --json
  ratelimit replay --config policies.yaml --log-format '%{X-Forwarded-For}i %h %l %u %t "%r" %>s %b' access.log`
}

func (c *replayCmd) Run(ctx context.Context, std *streams) error {
	opts := replay.Options{Top: int(c.Top)}
	for _, text := range c.LogFormat {
		format, err := accesslog.ParseFormat(text)
		if err != nil {
			return usageerr.Errorf("--log-format: %w", err)
		}
		opts.Formats = append(opts.Formats, format)
	}
	file, err := config.Load(c.Config, &config.Funcs{AllowMissing: true})
	if err != nil {
		return err
	}
	if len(c.Logs) == 0 && isTerminal(std.in) {
		return errors.New("name the logs to replay, or pipe one in; see --help")
	}
	if len(c.Logs) == 0 {
		c.Logs = []string{accesslog.Stdin}
	}
	logs, err := accesslog.Open(c.Logs, std.in)
	if err != nil {
		return err
	}
	defer logs.Close()

	stopProgress := startProgress(std.err, func() string { return describeProgress(logs.Progress()) })
	report, err := replay.Run(ctx, file, logs, opts)
	stopProgress()
	switch {
	case err != nil:
		return err
	case c.JSON:
		return writeJSON(std.out, report)
	}
	return writeReplay(std.out, report)
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func describeProgress(readBytes, totalBytes int64) string {
	if totalBytes == 0 {
		return fmt.Sprintf("Replaying: %.1f MB", float64(readBytes)/1e6)
	}
	return fmt.Sprintf("Replaying: %d%% of %.1f MB", min(100*readBytes/totalBytes, 100), float64(totalBytes)/1e6)
}
