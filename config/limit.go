package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/yamldoc"
)

var algorithmNames = []string{"token-bucket", "fixed-window", "sliding-window", "sliding-log", "leaky-bucket", "calendar", "in-flight"}

// invalidAlgorithm suppresses the errors that would follow from a reported one.
const invalidAlgorithm = "?"

// limitDefaults are the policy's fields that complete the text of each of its limits.
type limitDefaults struct {
	algorithm string
	resetDay  int
}

// completeText prefixes text with the algorithm, unless it names its own.
func (d limitDefaults) completeText(text string) string {
	if findAlgorithmName(text) != "" || strings.EqualFold(text, "unlimited") {
		return text
	}
	return cmp.Or(d.algorithm, algorithmNames[0]) + " " + text
}

func (d limitDefaults) parseLimit(text string) (algorithms.Limit, error) {
	limit, err := algorithms.ParseLimit(d.completeText(text))
	if err == nil && d.resetDay != 0 && isMonthly(limit) && !strings.Contains(yamldoc.NormalizeWord(text), "reset-day") {
		limit = limit.WithResetDay(d.resetDay)
	}
	return limit, cmp.Or(errors.Unwrap(err), err)
}

func isMonthly(limit algorithms.Limit) bool { return strings.Contains(limit.String(), "/month ") }

// getZoneName returns the time zone of a calendar quota, or "" for another limit.
func getZoneName(limit algorithms.Limit) string {
	if words := strings.Fields(limit.String()); len(words) > 2 && words[0] == "calendar" {
		return words[2]
	}
	return ""
}

// findAlgorithmName returns the algorithm at the start of a limit's text, or "".
func findAlgorithmName(text string) string {
	first, _, _ := strings.Cut(yamldoc.NormalizeWord(strings.TrimSpace(text)), " ")
	if slices.Contains(algorithmNames, first) {
		return first
	}
	return ""
}

func (b *policyBuilder) decodeAlgorithm(n *yaml.Node) {
	b.algorithm = invalidAlgorithm
	if index := b.DecodeChoice(n, algorithmNames); index >= 0 {
		b.algorithm = algorithmNames[index]
	}
}

func (b *policyBuilder) decodeResetDay(n *yaml.Node) {
	if b.resetDay = b.decodeInt(n, 31); b.resetDay != 0 {
		b.unusedResetDay = n
	}
}

func (b *policyBuilder) decodePolicyLimit(n *yaml.Node) {
	named := findAlgorithmName(n.Value)
	if b.algorithm = cmp.Or(b.algorithm, named, algorithmNames[0]); named != "" && named != b.algorithm {
		b.Fail(n, `the limit names %s, which conflicts with the field "algorithm"`, named)
	}
	if limit, ok := b.decodeLimit(n); ok {
		b.applyIfValid(n, func(p *ratelimit.Policy) { p.Limit = limit })
	}
}

func (b *policyBuilder) decodeLimit(n *yaml.Node) (algorithms.Limit, bool) {
	text, ok := b.DecodeText(n)
	limit, err := b.parseLimit(text)
	if err != nil || isMonthly(limit) {
		b.unusedResetDay = nil
	}
	switch {
	case !ok || strings.HasPrefix(b.completeText(text), invalidAlgorithm):
		return limit, false
	case err != nil:
		b.Fail(n, "%s: %v", yamldoc.Quote(text), err)
		return limit, false
	case findAlgorithmName(limit.String()) == "in-flight":
		b.addNeed(term{node: n, text: b.completeText(text)}, NeedsEnd, "")
	}
	return limit, true
}

func (b *policyBuilder) decodeTiers(n *yaml.Node) {
	entries, _ := b.DecodeEntries(n)
	tiers := map[string]algorithms.Limit{}
	for _, entry := range entries {
		name, hasName := b.DecodeText(entry.Key)
		if limit, ok := b.decodeLimit(entry.Value); ok && hasName {
			b.applyIfValid(entry.Value, func(p *ratelimit.Policy) { p.Tiers = map[string]algorithms.Limit{name: limit} })
			tiers[name] = limit
			// Inheriting the zone would move the stored quotas of existing files to other counters.
			if zone := getZoneName(b.Limit); zone != "" && zone != "UTC" && getZoneName(limit) == "UTC" && !strings.Contains(entry.Value.Value, "UTC") {
				b.addWarning(entry.Value, "%s resets in UTC, but the policy's limit in %s; write the time zone after each quota", yamldoc.Quote(name), zone)
			}
		}
	}
	b.Tiers, b.Tier = tiers, b.funcs.Tier
}

func (b *policyBuilder) decodeLimitFrom(n *yaml.Node) {
	switch t, ok := b.decodeTerm(n, "header:", "func:"); {
	case !ok:
	case t.form == "header:":
		b.LimitFunc = newHeaderLimitFunc(t.argument, b.newProxyHeaderReader(t, t.argument), b.limitDefaults)
	default:
		b.LimitFunc = b.resolveFunc(t, "Limits", b.funcs.Limits)
	}
}

func newHeaderLimitFunc(name string, readHeader func(*http.Request) string, defaults limitDefaults) func(*http.Request) (algorithms.Limit, error) {
	return func(r *http.Request) (algorithms.Limit, error) {
		text := readHeader(r)
		if text == "" {
			return algorithms.Limit{}, nil
		}
		limit, err := defaults.parseLimit(text)
		if err != nil {
			return limit, fmt.Errorf("the proxy's %s header: %w", name, err)
		}
		return limit, nil
	}
}
