// Command bench measures ratelimit beside other Go rate limiters and prints Markdown tables.
//
//	go run .                                     # every row
//	go run . -rows '^keys$' -only 'token|ulule'  # one row, some implementations
//	go run . -baseline ../../other-checkout      # another version of the library beside this one
//	go run . -publish ..                         # also rewrite the tables and the chart in the docs
//
// It runs in its own source directory, needs redis-server and wrk on the PATH, and starts every server that it
// uses on loopback. Each implementation has its own process, so that none pays for another's heap.
// rows.go and rows_features.go list the workloads and targets. The exit status is 1 if an implementation
// failed or miscounted; a missed target is only reported.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"time"
)

type options struct {
	rows, only, baselineOnly regexp.Regexp
	rounds, maxClients       int
	duration, timeout        time.Duration

	baselineDirectory, redis8Binary           string
	cpuProfile, resultsFile, publishDirectory string
}

func main() {
	var err error
	if isChild() {
		err = runChild()
	} else {
		err = runBenchmark(os.Args[1:], os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string) (*options, error) {
	var o options
	matchAll := regexp.MustCompile("")
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.TextVar(&o.rows, "rows", matchAll, "run the rows whose names match `regexp`")
	flags.TextVar(&o.only, "only", matchAll, "run the implementations whose names match `regexp`")
	flags.IntVar(&o.rounds, "rounds", 0, "iterations per implementation (default: by row)")
	flags.DurationVar(&o.duration, "duration", 200*time.Millisecond, "length of an iteration; wrk rounds it up to whole seconds")
	flags.DurationVar(&o.timeout, "timeout", 0, "our Options.Timeout, for a machine too busy for the default")
	flags.IntVar(&o.maxClients, "max-clients", 0, "cap the number of keys and rules in each row, for a quick run")
	flags.StringVar(&o.baselineDirectory, "baseline", "", "also run the main rows for the checkout of the library in `directory`")
	flags.TextVar(&o.baselineOnly, "baseline-only", regexp.MustCompile("token|log|combined"), "run the baseline for the implementations that match `regexp`")
	flags.StringVar(&o.redis8Binary, "redis8", "", "`path` of a redis-server 8.8 or later; without it the redis8 row is skipped")
	flags.StringVar(&o.cpuProfile, "cpuprofile", "", "write a CPU profile to `file`; with several implementations, one each beside it")
	flags.StringVar(&o.resultsFile, "results", "", "store the results in `file`, keeping those of rows that are not run")
	flags.StringVar(&o.publishDirectory, "publish", "", "rewrite the generated tables and the chart of the repository in `directory`")
	flags.Usage = func() {
		flags.PrintDefaults()
		fmt.Fprintln(flags.Output(), "rows:")
		for _, r := range allRows {
			fmt.Fprintf(flags.Output(), "  %-15s %s\n", r.name, r.title)
		}
	}
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	switch {
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q: select rows with -rows", flags.Arg(0))
	case o.rounds < 0 || o.maxClients < 0 || o.duration <= 0 || o.timeout < 0:
		return nil, errors.New("-rounds, -max-clients, -duration and -timeout must be positive")
	}
	return &o, nil
}

func runBenchmark(args []string, out io.Writer) error {
	o, err := parseFlags(args)
	if err != nil {
		return err
	}
	selected := o.selectRows()
	if len(selected) == 0 {
		return errors.New("-rows and -only match nothing; -help lists the rows, and the redis8 row needs -redis8")
	}
	results, err := loadResults(o.resultsFile)
	if err != nil {
		return err
	}
	if results.Environment, err = describeEnvironment(o); err != nil {
		return err
	}
	buildDirectory, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(buildDirectory)
	current, baseline, err := buildBinaries(buildDirectory, o.baselineDirectory, selected)
	if err != nil {
		return err
	}

	fmt.Fprintln(out, results.Environment)
	s := &scheduler{options: o, current: current, baseline: baseline, singleTrial: len(selected) == 1 && len(selected[0].implementations) == 1}
	var failures []error
	for _, r := range selected {
		startTime := time.Now()
		t := table{row: r, results: s.runRow(r)}
		fmt.Fprintf(out, "\n## %s: %s (%v)\n\n%s", r.name, r.title, time.Since(startTime).Round(time.Second), t.formatDetails())
		results.Rows[r.name] = t.results
		failures = append(failures, t.listFailures()...)
		if err := results.save(o.resultsFile); err != nil {
			return err
		}
	}
	if len(selected) > 1 {
		fmt.Fprintf(out, "\n## Targets\n\n%s", formatTargets(results.listTables()))
	}
	if o.publishDirectory != "" {
		failures = append(failures, publishResults(o.publishDirectory, results))
	}
	return errors.Join(failures...)
}

// selectRows applies -rows and -only, and pairs each selected algorithm with its baseline.
func (o *options) selectRows() []row {
	var selected []row
	for _, r := range allRows {
		var implementations []implementation
		for _, impl := range r.implementations {
			if !o.only.MatchString(impl.name) {
				continue
			}
			implementations = append(implementations, impl)
			if o.baselineDirectory != "" && isMainRow(r.name) && impl.class == classOurs && o.baselineOnly.MatchString(impl.name) {
				impl.class = classBaseline
				implementations = append(implementations, impl)
			}
		}
		if o.rows.MatchString(r.name) && len(implementations) > 0 && (!r.needsRedis8 || o.redis8Binary != "") {
			r.implementations = implementations
			selected = append(selected, r)
		}
	}
	return selected
}

func filterSlice[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) })
}
