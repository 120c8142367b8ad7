package main

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// A table is a row with its results.
type table struct {
	row
	results []result
}

// formatDetails returns the measurements, targets and failures of the row.
func (t table) formatDetails() string {
	text := formatMarkdown(t.listCells())
	if targets := t.listTargetCells(); len(targets) > 0 {
		text += "\n" + formatMarkdown(slices.Insert(targets, 0, targetHeading))
	}
	for _, err := range t.listFailures() {
		text += fmt.Sprintf("\n**FAILED** %v\n", err)
	}
	return text
}

// findReference returns what the row's rates are compared with: its best peer, or else the first of its variants.
func (t table) findReference() (result, bool) {
	if !slices.Contains(t.columns, rate) {
		return result{}, false
	}
	if best, found := findResult(t.results, bestPeer); found || len(t.results) < 2 {
		return best, found
	}
	return findResult(t.results, t.results[0].Name)
}

// listCells returns a heading and one line per implementation.
func (t table) listCells() [][]string {
	columns := t.columns
	if slices.ContainsFunc(t.results, func(r result) bool { return r.Measurements[errorRate] > 0 }) {
		columns = slices.Concat(columns, []metric{errorRate})
	}
	heading := []string{""}
	for _, m := range columns {
		heading = append(heading, string(m))
	}
	reference, hasReference := t.findReference()
	if hasReference {
		heading = append(heading, "× "+reference.Name)
	}
	lines := [][]string{heading}
	for _, r := range t.results {
		line := make([]string, len(heading))
		line[0] = r.Name
		for i, m := range columns {
			if value, measured := r.Measurements[m]; measured {
				line[1+i] = formatNumber(value)
			}
		}
		if r.Error != "" {
			line[1] = "failed"
		} else if hasReference {
			line[len(line)-1] = formatRatio(r.Measurements[rate] / reference.Measurements[rate])
		}
		lines = append(lines, line)
	}
	return lines
}

var targetHeading = []string{"workload", "target", "met", "missed"}

// listTargetCells returns one line under targetHeading for each target that could be evaluated.
func (t table) listTargetCells() [][]string {
	var lines [][]string
	for _, target := range t.targets {
		byMet := map[bool][]string{}
		for _, o := range target.evaluate(t.results) {
			byMet[o.met] = append(byMet[o.met], strings.TrimPrefix(o.name, "ours/")+" "+o.value)
		}
		if len(byMet) > 0 {
			lines = append(lines, []string{t.title, target.String(), strings.Join(byMet[true], ", "), strings.Join(byMet[false], ", ")})
		}
	}
	return lines
}

func (t table) listFailures() []error {
	var errs []error
	for _, r := range t.results {
		if r.Error != "" {
			errs = append(errs, fmt.Errorf("%s, %s: %s", t.name, r.Name, r.Error))
		}
	}
	return errs
}

func formatTargets(tables []table) string {
	lines := [][]string{targetHeading}
	for _, t := range tables {
		lines = append(lines, t.listTargetCells()...)
	}
	return formatMarkdown(lines)
}

// formatMarkdown pads the cells, so that the table is also readable in a terminal.
func formatMarkdown(lines [][]string) string {
	widths, separator := make([]int, len(lines[0])), make([]string, len(lines[0]))
	for i := range widths {
		widths[i] = 3
		for _, line := range lines {
			widths[i] = max(widths[i], utf8.RuneCountInString(line[i]))
		}
		separator[i] = strings.Repeat("-", widths[i])
	}
	var text strings.Builder
	for _, line := range slices.Concat(lines[:1], [][]string{separator}, lines[1:]) {
		for i, cell := range line {
			fmt.Fprintf(&text, "| %-*s ", widths[i], cell)
		}
		text.WriteString("|\n")
	}
	return text.String()
}
