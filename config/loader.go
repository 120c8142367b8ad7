package config

import (
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit/internal/yamldoc"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

const maxWarnings = 100

// A loader builds a File from YAML nodes.
type loader struct {
	yamldoc.Decoder
	funcs   Funcs
	file    *File
	maxBody keyfuncs.MaxBody

	// The lines of the values that must be unique in the file.
	linesByName, linesBySuffix map[string]int
}

func (l *loader) decodeRoot(n *yaml.Node) {
	l.maxBody, l.linesByName, l.linesBySuffix = keyfuncs.DefaultMaxBody, map[string]int{}, map[string]int{}
	l.DecodeMapping(n, []yamldoc.Field{
		{Name: "$schema", Decode: func(n *yaml.Node) { l.DecodeText(n) }},
		{Name: "proxy_count", Decode: l.decodeProxyCount},
		{Name: "trusted_proxies", Decode: l.decodeTrustedProxies},
		{Name: "client_ip_header", Decode: l.decodeClientIPHeader},
		{Name: "max_body", Decode: l.decodeMaxBody},
		{Name: "policies", Decode: l.decodePolicies, IsRequired: true},
	})
}

func (l *loader) addWarning(n *yaml.Node, format string, args ...any) {
	if len(l.file.warnings) < maxWarnings {
		l.file.warnings = append(l.file.warnings, Error(l.NewError(n.Line, format, args...)))
	}
}

var (
	sizeText  = regexp.MustCompile(`^(\d{1,10}) ?([a-z]*)$`)
	sizeUnits = map[string]int64{"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "kib": 1 << 10, "mib": 1 << 20}
)

func (l *loader) decodeMaxBody(n *yaml.Node) {
	text, ok := l.DecodeText(n)
	var size int64
	if parts := sizeText.FindStringSubmatch(strings.ToLower(text)); parts != nil {
		count, _ := strconv.ParseInt(parts[1], 10, 64)
		size = count * sizeUnits[parts[2]]
	}
	if size > 0 {
		l.maxBody = keyfuncs.MaxBody(size)
	} else if ok {
		l.Fail(n, "expected a size such as 65536, 64KiB or 8MiB, found %s", yamldoc.Quote(text))
	}
}

func (l *loader) decodePolicies(n *yaml.Node) {
	if n.Kind != yaml.SequenceNode {
		l.Fail(n, `expected a list in which each policy starts with "- name:", found %s`, yamldoc.DescribeNode(n))
		return
	}
	l.FieldPath = ""
	var patterns []*pattern
	for _, item := range n.Content {
		if l.HasMaxErrors() {
			return
		}
		b := l.decodePolicy(item)
		for _, p := range b.patterns {
			p.policyIndex = len(l.file.policies)
			l.file.matcher.addPattern(p)
			if b.routeMatcher != nil {
				b.routeMatcher.addPattern(p)
			}
		}
		patterns = append(patterns, b.patterns...)
		l.file.policies = append(l.file.policies, b.Policy)
		l.file.needs[b.Name] = b.needs
	}
	if len(l.file.policies) > maxPolicies {
		l.checkPolicyCount(patterns)
	}
}

// checkPolicyCount matches one sample request for each pattern. If too many policies apply only
// where wildcards intersect, or to a variant of a path, that request is refused when it arrives.
func (l *loader) checkPolicyCount(patterns []*pattern) {
	var indexes []int
	var err error
	for _, p := range patterns {
		if indexes, err = l.file.Match(p.buildSampleRequest(), indexes); err != nil {
			l.FailAt(p.line, "match: a request for %s: %v", yamldoc.Quote(p.text), err)
			return
		}
	}
}
