// Package keyspec describes kinds of keys to the packages that configure and operate policies.
package keyspec

import (
	"fmt"
	"slices"
	"strings"
)

// DigestSuffix follows the kind in the text of a key whose ID is stored as a digest.
const DigestSuffix = "-digest"

const maxKindLength = 32

// reservedKinds are the prefixes of keyfuncs.ParseKey's built-in forms.
var reservedKinds = []string{"cidr", "digest", "email", "field", "global", "ip", "key", "route", "user"}

// ValidateKind checks the kind of a keyfuncs.ID. Digits are excluded so that a mistyped IPv6
// address, such as fe80::1::2, is an error and not an ID.
func ValidateKind(kind string) error {
	isInvalid := func(r rune) bool { return (r < 'a' || r > 'z') && r != '_' && r != '-' }
	if kind == "" || len(kind) > maxKindLength || kind[0] < 'a' || strings.ContainsFunc(kind, isInvalid) {
		return fmt.Errorf(`kind %q is invalid: expected a lowercase letter, then up to %d lowercase letters, "_" or "-"`, kind, maxKindLength-1)
	}
	if slices.Contains(reservedKinds, kind) || strings.HasSuffix(kind, DigestSuffix) {
		return fmt.Errorf("kind %q collides with a built-in kind: %s, or a name that ends in %q", kind, strings.Join(reservedKinds, ", "), DigestSuffix)
	}
	return nil
}
