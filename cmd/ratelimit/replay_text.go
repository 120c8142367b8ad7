package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
)

// A replayPrinter formats a report as text. All of it passes through printLine, which escapes it for a terminal.
type replayPrinter struct{ table *tabwriter.Writer }

func (t replayPrinter) printLine(cells ...string) {
	for i, cell := range cells {
		cells[i] = escapeLine(cell)
	}
	fmt.Fprintln(t.table, strings.Join(cells, "\t"))
}

func (t replayPrinter) printf(format string, args ...any) { t.printLine(fmt.Sprintf(format, args...)) }

func writeReplay(w io.Writer, r *replay.Report) error {
	var text strings.Builder
	t := replayPrinter{tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)}
	t.printf("Replayed %s from %s to %s UTC.", formatNounCount(r.Requests, "request"), r.From.Format(time.DateTime), r.To.Format(time.DateTime))
	t.printf("%s would have been refused.", formatShare(r.Refused, r.Requests))
	for _, p := range r.Policies {
		t.printLine()
		t.printPolicy(p)
	}
	t.printNotes(r)
	t.table.Flush()
	_, err := io.WriteString(w, text.String())
	return err
}

func (t replayPrinter) printPolicy(p replay.Policy) {
	name := p.Name
	if p.Shadow {
		name += " (shadow)"
	}
	switch {
	case !p.Replayed:
		t.printf("%s: not replayed", name)
	case p.Requests == 0:
		t.printf("%s: it applies to no request", name)
	}
	for i, l := range p.Limits {
		if i > 0 {
			t.printLine()
		}
		if l.Tier == "" {
			t.printf("%s: %s", name, l.Limit)
		} else {
			t.printf("%s, tier %s: %s", name, l.Tier, l.Limit)
		}
		t.printLimit(l)
	}
	for _, gap := range p.Gaps {
		t.printf("  %s %q, line %d: %s (%s excluded)", gap.Field, gap.Text, gap.Line, gap.Reason, formatNounCount(gap.Requests, "request"))
	}
	if p.TierUnknown && p.Requests > 0 {
		t.printLine(`  Tiers are not in the log, and the file has no "tier": this limit applied to all clients.`)
	}
}

func (t replayPrinter) printLimit(l replay.Limit) {
	t.printLine("  Requests refused", formatShare(l.Refused, l.Requests))
	if l.Banned > 0 {
		t.printLine("  During a ban", formatThousands(l.Banned))
	}
	if l.Delayed > 0 {
		t.printLine("  Requests delayed", fmt.Sprintf("%s, for up to %.3f s", formatThousands(l.Delayed), l.MaxDelaySeconds))
	}
	t.printLine("  Clients refused", formatShare(l.RefusedClients, l.Clients))
	if l.Limit != algorithms.Unlimited() {
		t.printLine("  Minimum limit for 99% of clients", formatLimitRate(l.MinLimit99))
		t.printLine("  Minimum limit for 99.9%", formatLimitRate(l.MinLimit999))
		t.printLine("  Minimum limit for all", formatLimitRate(l.MinLimitAll))
	}
	if l.RefusedClients == 0 {
		return
	}
	t.printLine()
	t.printLine("  CLIENT", "REFUSED", "REQUESTS", "MINIMUM LIMIT", "FIRST REFUSED")
	for _, c := range l.MostRefused {
		first := c.FirstRefused.Format(time.DateTime)
		if c.Address.IsValid() && !strings.HasPrefix(c.Key, "ip:") {
			first += " from " + c.Address.String()
		}
		t.printLine("  "+c.Key, formatThousands(c.Refused), formatThousands(c.Requests), formatLimitRate(c.MinLimit), first)
	}
	if more := l.RefusedClients - len(l.MostRefused); more > 0 {
		t.printf("  and %s more; --top 0 lists all", formatThousands(more))
	}
}

func (t replayPrinter) printNotes(r *replay.Report) {
	t.printSkipped("could not be read", r.Unreadable)
	t.printSkipped("contained no valid request", r.Invalid)
	t.printSkipped("came too far out of order", r.Late)
	for _, name := range r.Truncated {
		t.printLine()
		t.printf("%s is truncated, and was read up to its end.", name)
	}
	t.printNote(r.Rejected, "would have received an error before being counted, as for a key with two values.")
	t.printNote(r.CountedAsProxy, "came from trusted_proxies with no client named in the log, and counted under the proxy's IP address.\n"+
		"Log the header that names the client.")
	t.printNote(r.FromUntrustedProxy, "named a client, but counted under the private IP address of the sender.\n"+
		"If that is your proxy, list it in trusted_proxies.")
}

func (t replayPrinter) printNote(requests int, text string) {
	if requests > 0 {
		for line := range strings.SplitSeq("\n"+formatNounCount(requests, "request")+" "+text, "\n") {
			t.printLine(line)
		}
	}
}

func (t replayPrinter) printSkipped(reason string, s accesslog.Skipped) {
	if s.Count == 0 {
		return
	}
	t.printLine()
	t.printf("%s %s. The first is line %d of %s: %s.", formatNounCount(s.Count, "line"), reason, s.First.Number, s.First.File, s.First.Reason)
	if s.First.Text != "" {
		t.printLine("  " + s.First.Text)
	}
}

// formatLimitRate omits the algorithm, which is in the heading.
func formatLimitRate(limit algorithms.Limit) string {
	text := limit.String()
	return text[strings.IndexByte(text, ' ')+1:]
}

func formatThousands(n int) string { return humanize.Comma(int64(n)) }

func formatNounCount(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return formatThousands(n) + " " + noun
}

func formatShare(part, total int) string {
	percent := fmt.Sprintf("%.2f%%", 100*float64(part)/float64(total))
	if part > 0 && percent == "0.00%" {
		percent = "under 0.01%"
	}
	return fmt.Sprintf("%s of %s (%s)", formatThousands(part), formatThousands(total), percent)
}
