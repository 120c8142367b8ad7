package descriptors

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

const (
	// entryKind is the kind of each key part, as in "entry:remote_address=203.0.113.7".
	entryKind = "entry"
	// maxPolicyNameBytes is the limit of Policy.Name.
	maxPolicyNameBytes = 128
	maxLabelValueBytes = 128
)

// BuildKey returns the key of the counter for entries, which matched r. The rule is nil for a
// descriptor that matched none. If isPooled, share_threshold replaces a value with its pattern.
//
// Entries with a fixed value go last. The first part is the key's hash tag, so a constant there
// would assign every client to one Redis Cluster slot.
func (r *Rule) BuildKey(entries []*Entry, isPooled bool) keyfuncs.Key {
	parts, variableCount := make([]keyfuncs.Key, 0, 8), 0
	for i, entry := range entries {
		value, isFixed := entry.GetValue(), false
		if r != nil {
			n := r.path[i]
			isFixed = n.value != "" && n.patternParts == nil
			if n.shareThreshold && isPooled {
				value, isFixed = n.value, true
			}
		}
		part := keyfuncs.IDKey(entryKind, escapeDelimiters(entry.GetKey())+"="+value)
		if isFixed {
			parts = append(parts, part)
		} else {
			parts = slices.Insert(parts, variableCount, part)
			variableCount++
		}
	}
	switch len(parts) {
	case 0:
		return keyfuncs.GlobalKey()
	case 1:
		return parts[0]
	}
	return keyfuncs.JoinKeys(parts...)
}

// describeKey returns the Policy.Key from which the admin page learns the form of a key with
// entryCount parts. It is never called for a request.
func describeKey(entryCount int) keyfuncs.Func {
	part := keyfuncs.ID(entryKind, func(*http.Request) string { return "" })
	return keyfuncs.Join(slices.Repeat([]keyfuncs.Func{part}, entryCount)...)
}

// FormatMetricLabel returns entries, with the values that detailed_metric and value_to_metric select.
func (r *Rule) FormatMetricLabel(entries []*Entry) string {
	segments := make([]string, len(entries))
	for i, n := range r.path {
		value := n.value
		if (n.valueToMetric || r.detailedMetric) && !n.shareThreshold {
			value = entries[i].GetValue()
		}
		segments[i] = formatSegment(n.key, strings.ToValidUTF8(value[:min(len(value), maxLabelValueBytes)], "\ufffd"))
	}
	return strings.Join(segments, ",")
}

// formatPolicyName returns a name such as "shop:path=/login,remote_address", followed by suffix.
// Different paths have different names.
func formatPolicyName(domain string, path []*node, suffix string) string {
	segments := make([]string, len(path))
	for i, n := range path {
		segments[i] = formatSegment(n.key, n.value)
	}
	name := escapeDelimiters(domain) + ":" + strings.Join(segments, ",") + suffix
	if len(name) <= maxPolicyNameBytes {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	digest := fmt.Sprintf("#%x", sum[:12])
	return strings.ToValidUTF8(name[:maxPolicyNameBytes-len(digest)], "") + digest
}

func formatSegment(key, value string) string {
	if value == "" {
		return escapeDelimiters(key)
	}
	return escapeDelimiters(key) + "=" + escapeDelimiters(value)
}

func isDelimiter(r rune) bool {
	return r == '%' || r == ':' || r == ',' || r == '=' || r == '#' || unicode.IsControl(r)
}

// escapeDelimiters percent-encodes the characters that structure a policy name or a key.
func escapeDelimiters(text string) string {
	if !strings.ContainsFunc(text, isDelimiter) {
		return text
	}
	var escaped strings.Builder
	for _, r := range text {
		if isDelimiter(r) {
			fmt.Fprintf(&escaped, "%%%02X", r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

// findNoKey is the Policy.Key of a policy whose keys have any number of parts. It is never called.
func findNoKey(*http.Request, netip.Addr) (keyfuncs.Key, error) { return keyfuncs.Key{}, nil }
