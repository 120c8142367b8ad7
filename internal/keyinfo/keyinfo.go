// Package keyinfo tells an operator what a policy counts by, and whether it can produce a given
// key. It never calls a function that the program wrote. A nil function stands for keyfuncs.IP.
package keyinfo

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/keyspec"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// maxShapes bounds the combinations of nested Join and First. A function with more is unknown.
const maxShapes = 1024

// A shape lists the functions that produce the parts of one key.
type shape []keyspec.Spec

var ipSpec = keyspec.Get(keyfuncs.IP())

// Describe returns f as a policy file spells it, such as "ip + json:email" or
// "first of (bearer, header:X-Api-Key)".
func Describe(f keyfuncs.Func) string { return describeSpec(getSpec(f)) }

// IsKnown reports whether f consists of built-in functions only.
func IsKnown(f keyfuncs.Func) bool { return listShapes(getSpec(f)) != nil }

// CanProduce reports whether a request can be counted under exactly key, including the IP address
// that replaces an absent part. It is true unless [IsKnown].
func CanProduce(f keyfuncs.Func, key keyfuncs.Key) bool {
	shapes, parts := listShapes(getSpec(f)), slices.Collect(key.Parts())
	return shapes == nil || slices.ContainsFunc(shapes, func(s shape) bool { return slices.EqualFunc(s, parts, canProducePart) })
}

// CanContain reports whether a key of f can contain part, as in [keyfuncs.Key.Contains]. It is
// true unless [IsKnown].
func CanContain(f keyfuncs.Func, part keyfuncs.Key) bool {
	shapes := listShapes(getSpec(f))
	return shapes == nil || slices.ContainsFunc(shapes, func(s shape) bool { return s.canContain(part) })
}

// Classify returns text that is equal only for keys that [CanProduce] and [CanContain] treat alike.
func Classify(key keyfuncs.Key) (class string) {
	for part := range key.Parts() {
		class += getKindName(part) + " "
		if prefix, isRange := part.Prefix(); isRange {
			class += fmt.Sprintf("%d/%d ", prefix.Bits(), prefix.Addr().BitLen())
		}
	}
	return class
}

// getKindName returns "user" for both "user:42" and "user-digest:…".
func getKindName(part keyfuncs.Key) string {
	name, _, _ := strings.Cut(part.String(), ":")
	return strings.TrimSuffix(name, keyspec.DigestSuffix)
}

func (s shape) canContain(key keyfuncs.Key) bool {
	for part := range key.Parts() {
		_, isRange := part.Prefix()
		if !slices.ContainsFunc(s, func(spec keyspec.Spec) bool {
			return canProducePart(spec, part) || isRange && (spec.Kind == keyspec.IP || spec.Kind == keyspec.IPPrefix)
		}) {
			return false
		}
	}
	return true
}

func getSpec(f keyfuncs.Func) keyspec.Spec {
	if f == nil {
		return ipSpec
	}
	return keyspec.Get(f)
}

func describeSpec(spec keyspec.Spec) string {
	labels := make([]string, len(spec.Parts))
	for i, part := range spec.Parts {
		labels[i] = describeSpec(part)
	}
	switch spec.Kind {
	case keyspec.Join:
		return strings.Join(labels, " + ")
	case keyspec.First:
		return "first of (" + strings.Join(labels, ", ") + ")"
	}
	return spec.Label
}

// listShapes returns the shapes of spec's keys with routes last, or nil if they are unknown.
// They include those in which the client's IP address replaces an absent key.
func listShapes(spec keyspec.Spec) []shape {
	shapes := listPresentShapes(spec)
	if shapes != nil && canBeAbsent(spec) {
		shapes = append(shapes, shape{ipSpec})
	}
	return shapes
}

func listPresentShapes(spec keyspec.Spec) []shape {
	var shapes []shape
	switch spec.Kind {
	case keyspec.Custom:
	case keyspec.First:
		for _, part := range spec.Parts {
			partShapes := listPresentShapes(part)
			if shapes = append(shapes, partShapes...); partShapes == nil || len(shapes) > maxShapes {
				return nil
			}
			if !canBeAbsent(part) {
				break
			}
		}
	case keyspec.Join:
		shapes = []shape{nil}
		for _, part := range spec.Parts {
			shapes = joinShapes(shapes, listShapes(part))
		}
	default:
		shapes = []shape{{spec}}
	}
	return shapes
}

func joinShapes(heads, tails []shape) []shape {
	if len(heads)*len(tails) > maxShapes {
		return nil
	}
	var joined []shape
	for _, head := range heads {
		for _, tail := range tails {
			firstRoute := slices.IndexFunc(head, func(spec keyspec.Spec) bool { return spec.Kind == keyspec.Route })
			if firstRoute < 0 {
				firstRoute = len(head)
			}
			// Routes are interchangeable here, and those of tail are already last.
			joined = append(joined, slices.Concat(head[:firstRoute], tail, head[firstRoute:]))
		}
	}
	return joined
}

func canBeAbsent(spec keyspec.Spec) bool {
	if spec.Kind == keyspec.First {
		return !slices.ContainsFunc(spec.Parts, func(part keyspec.Spec) bool { return !canBeAbsent(part) })
	}
	return spec.Kind == keyspec.Secret || spec.Kind == keyspec.Field || spec.Kind == keyspec.ID
}

func canProducePart(spec keyspec.Spec, part keyfuncs.Key) bool {
	name := getKindName(part)
	switch spec.Kind {
	case keyspec.IP, keyspec.IPPrefix:
		prefix, isRange := part.Prefix()
		if !isRange {
			return name == "ip" // ip:unknown
		}
		return prefix.Addr().Is4() && prefix.Bits() == spec.IPv4Bits || prefix.Addr().Is6() && prefix.Bits() == spec.IPv6Bits
	case keyspec.Secret, keyspec.Field:
		return name == "digest"
	case keyspec.ID:
		return name == spec.IDKind
	case keyspec.Route:
		return name == "route"
	}
	return name == "global"
}
