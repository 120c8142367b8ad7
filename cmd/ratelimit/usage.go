package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/manage"
	"github.com/ratelimit/ratelimit/internal/usageerr"
)

type usageCmd struct {
	Client string `arg:"" optional:"" help:"List only the counters that contain this client, such as 203.0.113.0/24."`
	operatorFlags
	limitFlag
	Threshold string `placeholder:"N" help:"List only the counters at or above a share of their limit, such as 80%, or a number of units."`
	Tier      string `placeholder:"NAME" help:"Compare every client with this tier, or default. Without it, with the smallest tier that admits its usage."`
	Top       uint32 `placeholder:"N" help:"List only the first N counters."`
	CSV       bool   `help:"Write CSV."`
}

func (*usageCmd) Help() string {
	return `It scans the counters of one policy, and lists them by descending share of their limit. --policy is required if the file has several.

Examples:

  ratelimit usage --config policies.yaml --policy api --threshold 80%
  ratelimit usage --config policies.yaml --policy monthly --csv > usage.csv`
}

func (c *usageCmd) Run(ctx context.Context, std *streams) error {
	if c.CSV && c.JSON {
		return usageerr.Errorf("--csv and --json cannot be used together")
	}
	target, err := (&clientFlags{c.Client, c.operatorFlags}).readTarget(std)
	if err != nil {
		return err
	}
	policies, err := c.requirePolicies(&c.operatorFlags)
	if err != nil {
		return err
	}
	report, err := runOperation(&c.operatorFlags, std, policies, func(m *manage.Manager) (manage.UsageReport, error) {
		return m.Usage(ctx, manage.UsageRequest{Target: target, Threshold: c.Threshold, Tier: c.Tier, Size: int(c.Top)})
	})
	switch {
	case err != nil:
		return err
	case c.JSON:
		return writeJSON(std.out, report)
	case c.CSV:
		return writeUsageCSV(std.out, report)
	}

	t := newTable(std.out, "CLIENT", "USED", "LIMIT", "SHARE", "ASSUMED TIER", "RESET IN")
	for _, row := range report.Rows {
		limit, share := "", ""
		if row.Limit > 0 {
			limit, share = strconv.Itoa(row.Limit), fmt.Sprintf("%.1f%%", 100*row.Share)
		}
		t.addRow(row.Key.String(), strconv.Itoa(row.Used), limit, share, row.AssumedTier, formatSeconds(row.ResetAfter))
	}
	err = t.flush()
	printNote(std, "counters of policy %s: %d scanned, %d at or above the threshold, %d listed", report.Policy, report.ScannedCount, report.MatchCount, len(report.Rows))
	hasTiers := func(p ratelimit.Policy) bool { return p.Name == report.Policy && len(p.Tiers) > 0 }
	if c.Tier == "" && slices.ContainsFunc(policies, hasTiers) {
		printNote(std, "each client is compared with the smallest tier that admits its usage; select one with --tier")
	}
	return err
}

// writeUsageCSV does not use encoding/csv, which leaves a semicolon unquoted. A spreadsheet that
// splits at semicolons would start a new cell there, which a client's ID could fill with a formula.
// For the same reason the client is the first column: only there does the quote start a cell.
func writeUsageCSV(w io.Writer, report manage.UsageReport) error {
	out := bufio.NewWriter(w)
	fmt.Fprint(out, "client,policy,used,limit,share,assumed_tier,reset_after_seconds\n")
	for _, row := range report.Rows {
		limitAndShare := ","
		if row.Limit > 0 {
			limitAndShare = fmt.Sprintf("%d,%.4f", row.Limit, row.Share)
		}
		fmt.Fprintf(out, "%s,%s,%d,%s,%s,%.0f\n",
			quoteCSV(row.Key.String()), quoteCSV(report.Policy), row.Used, limitAndShare, quoteCSV(row.AssumedTier), math.Ceil(row.ResetAfter))
	}
	return out.Flush()
}

// quoteCSV prefixes an apostrophe to text that a spreadsheet would evaluate as a formula.
func quoteCSV(text string) string {
	if strings.IndexAny(strings.TrimSpace(text), "=+-@") == 0 {
		text = "'" + text
	}
	return `"` + strings.ReplaceAll(escapeLine(text), `"`, `""`) + `"`
}
