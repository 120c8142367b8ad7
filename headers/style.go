package headers

import (
	"fmt"
	"slices"
	"strings"
)

// Style selects the headers that describe a limit.
type Style uint8

const (
	// XRateLimit writes X-RateLimit-Limit, X-RateLimit-Remaining and
	// X-RateLimit-Reset, the last in Unix seconds. It is the zero value.
	XRateLimit Style = iota
	// IETF writes the RateLimit and RateLimit-Policy fields of the IETF draft.
	IETF
	// Both writes the headers of XRateLimit and of IETF.
	Both
	// None writes nothing.
	None
)

var styleNames = []string{XRateLimit: "x-ratelimit", IETF: "ietf", Both: "both", None: "none"}

// String returns "x-ratelimit", "ietf", "both" or "none".
func (s Style) String() string {
	if s > None {
		return fmt.Sprintf("Style(%d)", uint8(s))
	}
	return styleNames[s]
}

// MarshalText returns the style's name, or an error if s is not a style.
func (s Style) MarshalText() ([]byte, error) {
	if s > None {
		return nil, fmt.Errorf("unknown header style %d", uint8(s))
	}
	return []byte(styleNames[s]), nil
}

// UnmarshalText reads a style's name in any letter case.
func (s *Style) UnmarshalText(text []byte) error {
	i := slices.Index(styleNames, strings.ToLower(strings.TrimSpace(string(text))))
	if i < 0 {
		return fmt.Errorf("unknown header style %q: expected one of %s", text, strings.Join(styleNames, ", "))
	}
	*s = Style(i)
	return nil
}
