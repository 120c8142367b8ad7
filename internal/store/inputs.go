package store

import "strings"

// Matches reports whether f selects key.
func (f KeyFilter) Matches(key string) bool {
	rest, hasPrefix := strings.CutPrefix(key, f.Prefix)
	middle, hasSuffix := strings.CutSuffix(rest, f.Suffix)
	return hasPrefix && hasSuffix && strings.Contains(middle, f.Substring)
}

// AppendDryRuns appends to dryRuns a copy of each op with DryRun set.
func AppendDryRuns(dryRuns, ops []Op) []Op {
	for _, op := range ops {
		op.DryRun = true
		dryRuns = append(dryRuns, op)
	}
	return dryRuns
}
