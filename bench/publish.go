package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// blockPattern matches a generated block of a Markdown page. Its name is a view followed by the rows to show:
//
//	<!-- bench: rates one eight keys -->
//	<!-- /bench -->
var blockPattern = regexp.MustCompile(`(?s)(<!-- bench: ([^>]*) -->\n).*?(<!-- /bench -->)`)

// publishResults rewrites the chart, and the generated blocks in the README and in docs/.
func publishResults(repositoryDirectory string, results *resultSet) error {
	pages, err := filepath.Glob(filepath.Join(repositoryDirectory, "docs", "*.md"))
	errs := []error{err, writeChart(filepath.Join(repositoryDirectory, "docs", "performance.svg"), results.listTables())}
	for _, path := range append(pages, filepath.Join(repositoryDirectory, "README.md")) {
		if err := updatePage(path, results); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", path, err))
		}
	}
	return errors.Join(errs...)
}

func updatePage(path string, results *resultSet) error {
	content, err := os.ReadFile(path)
	if err != nil || !blockPattern.Match(content) {
		return err
	}
	updated, renderErr := replaceBlocks(string(content), results)
	return errors.Join(renderErr, os.WriteFile(path, []byte(updated), 0o644))
}

// replaceBlocks leaves a block unchanged if it cannot be rendered.
func replaceBlocks(page string, results *resultSet) (string, error) {
	var errs []error
	page = blockPattern.ReplaceAllStringFunc(page, func(block string) string {
		match := blockPattern.FindStringSubmatch(block)
		view, rowNames, _ := strings.Cut(match[2], " ")
		text, err := renderView(view, strings.Fields(rowNames), results)
		if err != nil {
			errs = append(errs, fmt.Errorf("block %q: %w", match[2], err))
			return block
		}
		return match[1] + "\n" + text + "\n" + match[3]
	})
	return page, errors.Join(errs...)
}

func renderView(view string, rowNames []string, results *resultSet) (string, error) {
	var tables []table
	for _, name := range rowNames {
		index := slices.IndexFunc(allRows, func(r row) bool { return r.name == name })
		if index < 0 || len(results.Rows[name]) == 0 {
			return "", fmt.Errorf("row %q has no results", name)
		}
		tables = append(tables, table{allRows[index], results.Rows[name]})
	}
	switch view {
	case "environment":
		return results.Environment + "\n", nil
	case "targets":
		return formatTargets(results.listTables()), nil
	case "rates":
		return formatRates(tables, allAlgorithms...), nil
	case "token-bucket-rates":
		return formatRates(tables, tokenBucket), nil
	case "details":
		var sections []string
		for _, t := range tables {
			sections = append(sections, t.title+":\n\n"+formatMarkdown(t.listCells()))
		}
		return strings.Join(sections, "\n"), nil
	}
	return "", fmt.Errorf("unknown view %q", view)
}

var algorithmTitles = map[algorithm]string{
	fixedWindow: "fixed window", slidingWindow: "sliding window", tokenBucket: "token bucket", leakyBucket: "leaky bucket", slidingLog: "sliding log",
}

// formatRates has one line per table, with the rate of each algorithm and its ratio to the best peer.
func formatRates(tables []table, algorithms ...algorithm) string {
	heading := []string{"decisions/s"}
	for _, a := range algorithms {
		heading = append(heading, algorithmTitles[a])
	}
	lines := [][]string{append(heading, bestPeer, "ulule")}
	for _, t := range tables {
		best, hasPeer := findResult(t.results, bestPeer)
		formatRate := func(name string) string {
			r, found := findResult(t.results, name)
			switch {
			case !found:
				return "no result"
			case name == bestPeer:
				return formatNumber(r.Measurements[rate]) + ", " + r.Name
			case r.Class == classOurs && hasPeer:
				return formatNumber(r.Measurements[rate]) + ", " + formatRatio(r.Measurements[rate]/best.Measurements[rate])
			}
			return formatNumber(r.Measurements[rate])
		}
		line := []string{t.title}
		for _, a := range algorithms {
			line = append(line, formatRate(a.getImplementationName()))
		}
		lines = append(lines, append(line, formatRate(bestPeer), formatRate("ulule")))
	}
	return formatMarkdown(lines)
}
