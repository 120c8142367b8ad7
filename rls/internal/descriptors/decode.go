package descriptors

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/yamldoc"
)

// A decoder adds one file to config.
type decoder struct {
	yamldoc.Decoder
	config       *Config
	fileByDomain map[string]string

	domainName  string
	domain      Domain
	onFailure   ratelimit.FailureMode
	hasCharging bool // the file has a charging field
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

// newOptionalField returns a field for which null means absent, as it does in the reference server.
func newOptionalField(name string, decode func(*yaml.Node)) yamldoc.Field {
	return yamldoc.Field{Name: name, Decode: func(n *yaml.Node) {
		if !isNull(n) {
			decode(n)
		}
	}}
}

func (d *decoder) newBoolField(name string, value *bool) yamldoc.Field {
	return newOptionalField(name, func(n *yaml.Node) { *value = d.DecodeBool(n) })
}

// decodeString returns a scalar as written: it is compared with requests byte for byte.
func (d *decoder) decodeString(n *yaml.Node) string {
	if n.Kind != yaml.ScalarNode {
		d.Fail(n, "expected one value, found %s", yamldoc.DescribeNode(n))
	} else if strings.Contains(n.Value, "\ufffd") {
		d.Fail(n, "%s is in another encoding; save the file as UTF-8", yamldoc.Quote(n.Value))
	}
	return n.Value
}

func (d *decoder) decodeNonEmptyString(n *yaml.Node) string {
	if n.Kind == yaml.ScalarNode && (isNull(n) || n.Value == "") {
		d.Fail(n, "it must not be empty")
	}
	return d.decodeString(n)
}

func (d *decoder) decodeFailureMode(n *yaml.Node) ratelimit.FailureMode {
	modes := []ratelimit.FailureMode{ratelimit.FailLocal, ratelimit.FailOpen, ratelimit.FailClosed}
	return modes[max(d.DecodeChoice(n, []string{"local", "open", "closed"}), 0)]
}

func (d *decoder) decodeDomain(root *yaml.Node) {
	d.DecodeMapping(root, []yamldoc.Field{
		{Name: "domain", IsRequired: true, Decode: func(n *yaml.Node) {
			d.domainName = d.decodeNonEmptyString(n)
			if otherFile, found := d.fileByDomain[d.domainName]; found {
				d.Fail(n, "%s is already defined in %s", yamldoc.Quote(d.domainName), otherFile)
			}
			d.fileByDomain[d.domainName] = d.FileName
		}},
		{Name: "charging", Decode: func(n *yaml.Node) {
			d.hasCharging, d.domain.IsAllOrNothing = true, d.DecodeChoice(n, []string{"always", "all-or-nothing"}) == 1
		}},
		{Name: "on_failure", Decode: func(n *yaml.Node) { d.onFailure = d.decodeFailureMode(n) }},
		newOptionalField("descriptors", func(n *yaml.Node) { d.decodeChildren(n, &d.domain.root, nil) }),
	})
	d.domain.RequestLimitPolicy = ratelimit.Policy{
		Name: formatPolicyName(d.domainName, nil, "#request-limit"), Limit: algorithms.Unlimited(), OnFailure: d.onFailure,
		Key: findNoKey,
	}
	d.config.Domains[d.domainName] = &d.domain
	d.config.Policies = append(d.config.Policies, d.domain.RequestLimitPolicy)
}

func (d *decoder) decodeChildren(list *yaml.Node, parent *node, parentPath []*node) {
	d.FieldPath = "" // the line identifies the item, and a nested path would only repeat "descriptors"
	parent.children, parent.patterns = map[childID]*node{}, map[string]patternIndex{}
	for _, item := range yamldoc.ListItems(list) {
		child := d.decodeNode(item, parentPath)
		id := childID{child.key, child.value}
		if parent.children[id] != nil && child.key != "" {
			d.Fail(item, "duplicate descriptor %s", yamldoc.Quote(formatSegment(child.key, child.value)))
		}
		parent.children[id] = child
		if child.patternParts != nil {
			patterns := parent.patterns[child.key]
			patterns.addNode(child)
			parent.patterns[child.key] = patterns
		}
	}
}

func (d *decoder) decodeNode(item *yaml.Node, parentPath []*node) *node {
	current := new(node)
	rule := &Rule{path: append(slices.Clip(parentPath), current)}
	var isShadow bool
	d.DecodeMapping(item, []yamldoc.Field{
		{Name: "key", IsRequired: true, Decode: func(n *yaml.Node) {
			if current.key = d.decodeNonEmptyString(n); strings.Contains(current.key, "*") {
				d.Fail(n, `a wildcard is supported only in "value"`)
			}
		}},
		newOptionalField("value", func(n *yaml.Node) {
			if current.value = d.decodeString(n); strings.Contains(current.value, "*") {
				current.patternParts = strings.Split(current.value, "*")
			}
		}),
		newOptionalField("share_threshold", func(n *yaml.Node) {
			if current.shareThreshold = d.DecodeBool(n); current.shareThreshold && current.patternParts == nil {
				d.Fail(n, `it requires a value with "*"`)
			}
		}),
		newOptionalField("quota_mode", func(n *yaml.Node) {
			if rule.IsQuotaMode = d.DecodeBool(n); rule.IsQuotaMode && d.domain.IsAllOrNothing {
				d.Fail(n, "it admits a request while one quota is exhausted, which contradicts charging: all_or_nothing")
			}
		}),
		d.newBoolField("shadow_mode", &isShadow),
		d.newBoolField("detailed_metric", &rule.detailedMetric),
		d.newBoolField("value_to_metric", &current.valueToMetric),
		newOptionalField("metadata", func(n *yaml.Node) { rule.Metadata = d.decodeMetadata(n) }),
		newOptionalField("rate_limit", func(n *yaml.Node) {
			rule.HasValueMetric = rule.detailedMetric || slices.ContainsFunc(rule.path, func(n *node) bool { return n.valueToMetric })
			d.decodeRateLimit(n, rule, isShadow)
			current.rule = rule
		}),
		newOptionalField("descriptors", func(n *yaml.Node) { d.decodeChildren(n, current, rule.path) }),
	})
	return current
}

func (d *decoder) decodeMetadata(n *yaml.Node) *structpb.Struct {
	entries, _ := d.DecodeEntries(n)
	metadata := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for _, entry := range entries {
		metadata.Fields[entry.Key.Value] = d.decodeMetadataValue(entry.Value)
	}
	return metadata
}

func (d *decoder) decodeMetadataValue(n *yaml.Node) *structpb.Value {
	switch n.Kind {
	case yaml.MappingNode:
		return structpb.NewStructValue(d.decodeMetadata(n))
	case yaml.SequenceNode:
		list := new(structpb.ListValue)
		for _, item := range n.Content {
			list.Values = append(list.Values, d.decodeMetadataValue(item))
		}
		return structpb.NewListValue(list)
	}
	var scalar any
	if n.Decode(&scalar) == nil {
		if value, err := structpb.NewValue(scalar); err == nil {
			return value
		}
	}
	return structpb.NewStringValue(n.Value) // such as a timestamp, for which Struct has no type
}
