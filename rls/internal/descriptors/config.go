// Package descriptors reads the configuration format of envoyproxy/ratelimit, and maps the
// descriptors of a request to policies and keys.
package descriptors

import (
	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/ratelimit/ratelimit"
)

// An Entry is one key and value of a request's descriptor.
type Entry = commonv3.RateLimitDescriptor_Entry

// A Config is a set of valid files. It is immutable.
type Config struct {
	// Domains holds one domain per file, by name.
	Domains map[string]*Domain
	// Policies lists the policies of all domains.
	Policies []ratelimit.Policy
}

// A Domain is the content of one file.
type Domain struct {
	// IsAllOrNothing means that a refused request is charged to no descriptor.
	IsAllOrNothing bool
	// RequestLimitPolicy counts a descriptor that carries its own limit and matches no rule.
	RequestLimitPolicy ratelimit.Policy

	root node
}

// A Rule is a node's rate_limit, with the node's fields that affect it.
type Rule struct {
	// Policies has one policy per limit.
	Policies []ratelimit.Policy
	Name     string
	Replaces []string
	// HasUnit means that the limit was given by unit and requests_per_unit.
	HasUnit     bool
	IsQuotaMode bool
	Metadata    *structpb.Struct
	// HasValueMetric means that detailed_metric or value_to_metric applies.
	HasValueMetric bool

	detailedMetric bool
	path           []*node // one node per entry
}

// A node is one item of a descriptors list, or the root.
type node struct {
	key, value     string
	patternParts   []string // value split at each "*"; nil if it has none
	shareThreshold bool
	valueToMetric  bool
	rule           *Rule

	children map[childID]*node
	patterns map[string]patternIndex // by key
}

type childID struct{ key, value string }

// FindRule returns the rule at the depth of the last entry, or nil. It does not backtrack.
func (d *Domain) FindRule(entries []*Entry) *Rule {
	current := &d.root
	for _, entry := range entries {
		if current = current.findChild(entry.GetKey(), entry.GetValue()); current == nil {
			return nil
		}
	}
	return current.rule
}

// findChild prefers the exact value, then the first matching pattern, then the key without a value.
func (n *node) findChild(key, value string) *node {
	if value != "" {
		if child := n.children[childID{key, value}]; child != nil {
			return child
		}
	}
	patterns := n.patterns[key]
	if child := patterns.findFirst(value); child != nil {
		return child
	}
	return n.children[childID{key, ""}]
}
