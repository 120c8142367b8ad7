package descriptors

import (
	"slices"
	"strconv"
	"strings"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/yamldoc"
)

// decodeRateLimit completes rule from its rate_limit mapping.
func (d *decoder) decodeRateLimit(mapping *yaml.Node, rule *Rule, isShadow bool) {
	var unitNode, countNode, limitNode *yaml.Node
	isUnlimited, onFailure := false, d.onFailure
	d.DecodeMapping(mapping, []yamldoc.Field{
		newOptionalField("unit", func(n *yaml.Node) { unitNode = n }),
		newOptionalField("requests_per_unit", func(n *yaml.Node) { countNode = n }),
		d.newBoolField("unlimited", &isUnlimited),
		newOptionalField("name", func(n *yaml.Node) { rule.Name = d.decodeString(n) }),
		newOptionalField("replaces", func(n *yaml.Node) { d.decodeReplaces(n, rule) }),
		{Name: "limit", Decode: func(n *yaml.Node) { limitNode = n }},
		{Name: "on_failure", Decode: func(n *yaml.Node) { onFailure = d.decodeFailureMode(n) }},
	})

	var limits []algorithms.Limit
	switch {
	case limitNode != nil && (unitNode != nil || countNode != nil || isUnlimited):
		d.Fail(limitNode, "limit cannot be combined with unit, requests_per_unit or unlimited")
	case limitNode != nil:
		limits = d.decodeLimits(limitNode)
	case isUnlimited && unitNode != nil && unitNode.Value != "":
		d.Fail(unitNode, "unit cannot be combined with unlimited")
	case isUnlimited:
		limits = append(limits, algorithms.Unlimited())
	case unitNode != nil:
		limits, rule.HasUnit = append(limits, d.decodeFixedWindow(unitNode, countNode)), true
	case mapping.Kind == yaml.MappingNode:
		d.Fail(mapping, "it needs unit and requests_per_unit, or limit, or unlimited: true")
	}

	for _, limit := range limits {
		suffix := ""
		if len(limits) > 1 {
			suffix = "#" + getWindowText(limit)
		}
		rule.Policies = append(rule.Policies, ratelimit.Policy{
			Name: formatPolicyName(d.domainName, rule.path, suffix), Key: describeKey(len(rule.path)),
			Limit: limit, OnFailure: onFailure, Shadow: isShadow,
		})
	}
	d.config.Policies = append(d.config.Policies, rule.Policies...)
}

func (d *decoder) decodeReplaces(list *yaml.Node, rule *Rule) {
	for _, item := range yamldoc.ListItems(list) {
		d.DecodeMapping(item, []yamldoc.Field{{Name: "name", IsRequired: true, Decode: func(n *yaml.Node) {
			name := d.decodeNonEmptyString(n)
			if name != "" && name == rule.Name {
				d.Fail(n, "the rule %s replaces itself", yamldoc.Quote(name))
			}
			rule.Replaces = append(rule.Replaces, name)
		}}})
	}
}

// decodeFixedWindow reads a nil countNode as 0, as the reference server does.
func (d *decoder) decodeFixedWindow(unitNode, countNode *yaml.Node) algorithms.Limit {
	window := GetWindow(Unit(rlsv3.RateLimitResponse_RateLimit_Unit_value[strings.ToUpper(unitNode.Value)]))
	if window == 0 {
		d.Fail(unitNode, "unit is %s; expected second, minute, hour, day, week, month or year", yamldoc.DescribeNode(unitNode))
	}
	var count uint64
	if countNode != nil {
		var err error
		if count, err = strconv.ParseUint(countNode.Value, 0, 32); err != nil {
			d.Fail(countNode, "requests_per_unit is %s; expected an integer from 0 to 4294967295", yamldoc.DescribeNode(countNode))
		}
	}
	return algorithms.FixedWindow(int(count), window)
}

func (d *decoder) decodeLimits(list *yaml.Node) (limits []algorithms.Limit) {
	for _, item := range d.DecodeNonEmptyList(list) {
		text, ok := d.DecodeText(item)
		if !ok {
			continue
		}
		limit, err := algorithms.ParseLimit(text)
		if err != nil {
			d.Fail(item, "%v", err)
			continue
		}
		switch algorithm, _, _ := strings.Cut(limit.String(), " "); {
		case algorithm == "in-flight":
			d.Fail(item, "in-flight is not supported, because the protocol does not report the end of a request")
		case algorithm == "sliding-log" && !d.domain.IsAllOrNothing:
			d.Fail(item, "sliding-log would store an entry for each refused request; set the domain's charging to all_or_nothing")
		case !d.hasCharging && algorithm != "fixed-window" && algorithm != "calendar" && algorithm != "unlimited":
			d.Fail(item, "with %s, charging refused requests keeps a client that retries locked out; set the domain's "+
				"charging to all_or_nothing, or to always if costs are reported after the response", algorithm)
		case slices.ContainsFunc(limits, func(other algorithms.Limit) bool { return getWindowText(other) == getWindowText(limit) }):
			d.Fail(item, "%s has the same window as an earlier limit in the list", yamldoc.Quote(text))
		default:
			limits = append(limits, limit)
		}
	}
	return limits
}

// getWindowText returns "1h" for "token-bucket 100/1h burst 20".
func getWindowText(limit algorithms.Limit) string {
	_, afterSlash, _ := strings.Cut(limit.String(), "/")
	window, _, _ := strings.Cut(afterSlash, " ")
	return window
}
