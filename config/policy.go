package config

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/yamldoc"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A policyBuilder decodes one policy. The policy is valid after every field, so that an error
// from Policy.Validate belongs to the field being decoded.
type policyBuilder struct {
	*loader
	ratelimit.Policy
	limitDefaults
	unusedResetDay *yaml.Node // the reset_day field, until a monthly limit uses it
	patterns       []*pattern
	routeMatcher   *matcher // of this policy's patterns, if its key contains the route
	needs          []Need
}

var failureModeNames = []string{ratelimit.FailLocal: "local", ratelimit.FailOpen: "open", ratelimit.FailClosed: "closed"}

const limitOptionHint = `it is part of the limit, as in "limit: 100/1h burst 20"`

func (l *loader) decodePolicy(n *yaml.Node) *policyBuilder {
	b := &policyBuilder{loader: l, Name: "unnamed", Limit: algorithms.Unlimited()}
	b.patterns = []*pattern{{text: "/", path: "/", isSubtree: true, line: n.Line}}
	l.DecodeMapping(n, []yamldoc.Field{
		{Name: "name", Decode: b.decodeName, IsRequired: true},
		{Name: "match", Decode: b.decodeMatch},
		{Name: "key", Decode: func(n *yaml.Node) { b.Key = b.decodeKeyList(n, keyfuncs.Join) }},
		{Name: "algorithm", Decode: b.decodeAlgorithm},
		{Name: "reset_day", Decode: b.decodeResetDay},
		{Name: "limit", Decode: b.decodePolicyLimit, IsRequired: true},
		{Name: "limit_from", Decode: b.decodeLimitFrom},
		{Name: "cost", Decode: b.decodeCost},
		{Name: "skip", Decode: b.decodeSkip},
		{Name: "on_failure", Decode: b.decodeOnFailure},
		{Name: "refund_if", Decode: b.decodeRefundIf},
		{Name: "warn_at", Decode: b.decodeWarnAt},
		{Name: "header_suffix", Decode: b.decodeHeaderSuffix},
		{Name: "ban", Decode: b.decodeBan},
		{Name: "shed", Decode: func(n *yaml.Node) { b.Shed = b.DecodeBool(n) }},
		{Name: "shadow", Decode: func(n *yaml.Node) { b.Shadow = b.DecodeBool(n) }},
		{Name: "sync", Decode: b.decodeSync},
		{Name: "tiers", Decode: b.decodeTiers},
		{Name: "tier", Decode: b.decodeTier},
		{Name: "exempt", Decode: b.decodeExempt},
		{Name: "burst", Hint: limitOptionHint},
		{Name: "queue", Hint: limitOptionHint},
		{Name: "lease", Hint: limitOptionHint},
		{Name: "window", Hint: limitOptionHint},
	})
	if b.unusedResetDay != nil {
		b.Fail(b.unusedResetDay, `reset_day: the policy has no monthly quota, such as "limit: calendar 1000/month"`)
	}
	if b.Key == nil {
		b.needs = append(b.needs, Need{Source: NeedsAddress, Field: "key", Text: "ip", Line: n.Line})
	}
	return b
}

// fieldNameReplacer converts the Go names in an error from Policy.Validate to the file's.
var fieldNameReplacer = strings.NewReplacer("RefundIf", "refund_if", "FailClosed", `"on_failure: closed"`,
	"Sync", "sync", "Ban", "ban", "After", "after", "Within", "within", "For", "for", "Max", "max")

// applyIfValid applies change to the policy, or records an error at n if the result is invalid.
func (b *policyBuilder) applyIfValid(n *yaml.Node, change func(*ratelimit.Policy)) {
	changed := b.Policy
	change(&changed)
	if err := changed.Validate(); err != nil {
		b.Fail(n, "%s", fieldNameReplacer.Replace(cmp.Or(errors.Unwrap(err), err).Error()))
		return
	}
	b.Policy = changed
}

func (b *policyBuilder) decodeName(n *yaml.Node) {
	name, ok := b.DecodeText(n)
	if !ok {
		return
	}
	if firstLine, isDuplicate := b.linesByName[name]; isDuplicate {
		b.Fail(n, "the policy on line %d is also called %s; to share a counter, list all the routes in one policy", firstLine, yamldoc.Quote(name))
		return
	}
	b.linesByName[name] = n.Line
	b.applyIfValid(n, func(p *ratelimit.Policy) { p.Name = name })
}

func (b *policyBuilder) decodeMatch(n *yaml.Node) {
	b.patterns = nil
	for _, item := range b.DecodeNonEmptyList(n) {
		p := b.decodePattern(item)
		if p == nil {
			continue
		}
		b.patterns = append(b.patterns, p)
		if p.host != "" {
			b.addNeed(term{node: item, text: p.text}, NeedsHost, p.host)
		}
	}
}

func (b *policyBuilder) decodeOnFailure(n *yaml.Node) {
	b.OnFailure = ratelimit.FailureMode(max(b.DecodeChoice(n, failureModeNames), 0))
}

func (b *policyBuilder) decodeWarnAt(n *yaml.Node) {
	text, ok := b.DecodeText(n)
	number, isPercent := strings.CutSuffix(text, "%")
	fraction, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if isPercent {
		fraction /= 100
	}
	if err == nil {
		b.applyIfValid(n, func(p *ratelimit.Policy) { p.WarnAt = fraction })
	} else if ok {
		b.Fail(n, "expected a fraction such as 0.8 or 80%%, found %s", yamldoc.Quote(text))
	}
}

func (b *policyBuilder) decodeHeaderSuffix(n *yaml.Node) {
	suffix, ok := b.DecodeText(n)
	if !ok {
		return
	}
	if firstLine, isDuplicate := b.linesBySuffix[strings.ToLower(suffix)]; isDuplicate {
		b.Fail(n, "%s is also used on line %d", yamldoc.Quote(suffix), firstLine)
		return
	}
	b.linesBySuffix[strings.ToLower(suffix)] = n.Line
	b.applyIfValid(n, func(p *ratelimit.Policy) { p.HeaderSuffix = suffix })
}

func (b *policyBuilder) decodeBan(n *yaml.Node) {
	var ban algorithms.Escalation
	b.DecodeMapping(n, []yamldoc.Field{
		{Name: "after", Decode: func(n *yaml.Node) { ban.After = b.decodeInt(n, maxCount) }, IsRequired: true},
		{Name: "within", Decode: func(n *yaml.Node) { ban.Within = b.decodeDuration(n) }, IsRequired: true},
		{Name: "for", Decode: func(n *yaml.Node) { ban.For = b.decodeDuration(n) }, IsRequired: true},
		{Name: "max", Decode: func(n *yaml.Node) { ban.Max = b.decodeDuration(n) }},
	})
	if ban.After != 0 && ban.Within != 0 && ban.For != 0 {
		b.applyIfValid(n, func(p *ratelimit.Policy) { p.Ban = ban })
	}
}

func (b *policyBuilder) decodeSync(n *yaml.Node) {
	b.applyIfValid(n, func(p *ratelimit.Policy) { p.Sync = b.decodeDuration(n) })
}

func (b *policyBuilder) decodeExempt(n *yaml.Node) {
	for _, item := range yamldoc.ListItems(n) {
		if exempt, ok := b.decodeRange(item); ok {
			b.Exempt = append(b.Exempt, exempt.String())
			b.addNeed(term{node: item, text: item.Value}, NeedsAddress, "")
		}
	}
}
