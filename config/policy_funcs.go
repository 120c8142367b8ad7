package config

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/yamldoc"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func (b *policyBuilder) decodeTier(n *yaml.Node) {
	if b.Tiers == nil {
		b.Fail(n, `the policy has no "tiers" to choose from`)
	}
	switch t, ok := b.decodeTerm(n, "header:", "func:"); {
	case !ok:
	case t.form == "header:":
		readHeader := b.newProxyHeaderReader(t, t.argument)
		b.Tier = func(r *http.Request) (string, error) { return readHeader(r), nil }
	default:
		b.Tier = b.resolveFunc(t, "Tiers", b.funcs.Tiers)
	}
}

// isFuncReference distinguishes func:NAME from the numbers and patterns that a field also accepts.
func isFuncReference(n *yaml.Node) bool {
	return n.Kind == yaml.MappingNode || strings.HasPrefix(yamldoc.NormalizeWord(n.Value), "func")
}

func (b *policyBuilder) decodeCost(n *yaml.Node) {
	if !isFuncReference(n) && !strings.Contains(n.Value, ":") {
		cost := b.decodeInt(n, maxCount)
		b.Cost = func(*http.Request) (int, error) { return cost, nil }
		return
	}
	switch t, ok := b.decodeTerm(n, "header:", "func:"); {
	case !ok:
	case t.form == "header:":
		readHeader := b.newProxyHeaderReader(t, t.argument)
		b.Cost = func(r *http.Request) (int, error) {
			cost, err := strconv.Atoi(cmp.Or(readHeader(r), "1"))
			if err != nil {
				return 0, fmt.Errorf("the proxy's %s header is not a whole number", t.argument)
			}
			return cost, nil
		}
	default:
		b.Cost = b.resolveFunc(t, "Costs", b.funcs.Costs)
	}
}

func (b *policyBuilder) decodeSkip(n *yaml.Node) {
	var predicates []func(*http.Request) bool
	for _, item := range yamldoc.ListItems(n) {
		if predicate := b.decodeSkipPredicate(item); predicate != nil {
			predicates = append(predicates, predicate)
		}
	}
	b.Skip = matchAny(predicates)
}

func (b *policyBuilder) decodeSkipPredicate(n *yaml.Node) func(*http.Request) bool {
	if !isFuncReference(n) && strings.Contains(n.Value, "/") {
		p := b.decodePattern(n)
		if p == nil {
			return nil
		}
		if p.host != "" {
			b.Fail(n, "%s has a host, which any client can send", yamldoc.Quote(p.text))
		}
		b.addNeed(term{node: n, text: p.text}, NeedsRoute, "")
		return p.matchesStrictly
	}
	t, ok := b.decodeTerm(n, "preflight", "func:")
	if !ok {
		return nil
	}
	if t.form == "preflight" {
		b.addNeed(t, NeedsHeader, "Origin")
		b.addNeed(t, NeedsHeader, "Access-Control-Request-Method")
		return keyfuncs.Preflight
	}
	return b.resolvePredicate(t, "Skips", b.funcs.Skips)
}

func (b *policyBuilder) decodeRefundIf(n *yaml.Node) {
	var predicates []func(status int) bool
	for _, item := range yamldoc.ListItems(n) {
		if predicate := b.decodeRefundPredicate(item); predicate != nil {
			predicates = append(predicates, predicate)
		}
	}
	b.applyIfValid(n, func(p *ratelimit.Policy) { p.RefundIf = matchAny(predicates) })
}

var statusText = regexp.MustCompile(`^(?:([1-5])xx|([1-5]\d\d)(?: ?- ?([1-5]\d\d))?)$`)

func (b *policyBuilder) decodeRefundPredicate(n *yaml.Node) func(status int) bool {
	if isFuncReference(n) {
		t, ok := b.decodeTerm(n, "func:")
		if !ok {
			return nil
		}
		b.addNeed(t, NeedsStatus, "")
		return b.resolvePredicate(t, "Refunds", b.funcs.Refunds)
	}
	text, ok := b.DecodeText(n)
	if !ok {
		return nil
	}
	b.addNeed(term{node: n, text: text}, NeedsStatus, "")
	if parts := statusText.FindStringSubmatch(strings.ToLower(text)); parts != nil {
		low, high := parseStatusRange(parts[1], parts[2], parts[3])
		if low <= high {
			return func(status int) bool { return low <= status && status <= high }
		}
	}
	b.Fail(n, "expected a status such as 404, 5xx or 200-399, or func:NAME, found %s", yamldoc.Quote(text))
	return nil
}

func parseStatusRange(class, first, last string) (low, high int) {
	if class != "" {
		first, last = class+"00", class+"99"
	}
	low, _ = strconv.Atoi(first)
	high, err := strconv.Atoi(last)
	if err != nil {
		return low, low
	}
	return low, high
}

// matchAny returns nil if there are no predicates.
func matchAny[T *http.Request | int](predicates []func(T) bool) func(T) bool {
	if len(predicates) == 0 {
		return nil
	}
	return func(value T) bool {
		return slices.ContainsFunc(predicates, func(predicate func(T) bool) bool { return predicate(value) })
	}
}
