// Ratelimit checks policy files, inspects and changes the state of clients in Redis, enforces
// a policy file in front of any HTTP service, and replays access logs against one.
//
// Run "ratelimit --help" for the commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	_ "time/tzdata" // calendar limits name time zones, and small images have none

	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9/logging"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/usageerr"
)

type commands struct {
	Version kong.VersionFlag `help:"Print the version."`

	Check    checkCmd    `cmd:"" help:"Check a policy file."`
	Lookup   lookupCmd   `cmd:"" help:"Show a client's counters, bans and overrides."`
	Usage    usageCmd    `cmd:"" help:"List the clients that are near a policy's limit."`
	Reset    resetCmd    `cmd:"" help:"Erase a client's usage."`
	Ban      banCmd      `cmd:"" help:"Refuse all requests of a client."`
	Unban    unbanCmd    `cmd:"" help:"Remove a client's ban."`
	Override overrideCmd `cmd:"" help:"Set or remove a client's own limit or tier."`
	List     listCmd     `cmd:"" help:"List the active bans and overrides."`
	Serve    serveCmd    `cmd:"" help:"Enforce a policy file for any HTTP service."`
	Replay   replayCmd   `cmd:"" help:"Show which clients a policy file would have refused, from access logs."`
}

const description = `Rate limits that hold across a fleet, through Redis.

Exit codes: 0 success, 1 failure, 2 invalid usage, 3 Redis timeout or error, 4 nothing to remove.`

const (
	exitFailed       = 1
	exitUsage        = 2
	exitUnavailable  = 3
	exitRuleNotFound = 4
)

// streams replaces the standard streams, so that tests run commands in process.
type streams struct {
	in       io.Reader
	out, err io.Writer
}

func main() {
	logging.Disable() // go-redis would repeat, for each retry, the errors that it returns
	os.Exit(run(context.Background(), os.Args[1:], &streams{os.Stdin, os.Stdout, os.Stderr}))
}

// getVersion returns the version of the module that the command was built from.
func getVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// run returns the exit code.
func run(ctx context.Context, args []string, std *streams) int {
	if len(args) == 0 {
		args = []string{"--help"}
	} else if args[0] == "help" {
		args = append(slices.Clone(args[1:]), "--help")
	}
	hasExited := false // after --help or --version
	parser := kong.Must(&commands{},
		kong.Name("ratelimit"), kong.Description(description), kong.Vars{"version": getVersion()},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 110}),
		kong.Writers(std.out, std.err), kong.Exit(func(int) { hasExited = true }),
		kong.BindTo(ctx, (*context.Context)(nil)), kong.Bind(std),
	)
	command, err := parser.Parse(args)
	if hasExited {
		return 0
	}
	if err != nil {
		printError(std.err, fmt.Errorf("%w; see --help", err))
		return exitUsage
	}
	if err = command.Run(); err == nil {
		return 0
	}
	printError(std.err, err)
	switch {
	case usageerr.Is(err):
		return exitUsage
	case errors.Is(err, ratelimit.ErrUnavailable), errors.Is(err, ratelimit.ErrUnconfirmed):
		return exitUnavailable
	case errors.Is(err, errRuleNotFound):
		return exitRuleNotFound
	}
	return exitFailed
}
