package headers

import (
	"fmt"
	"net/http"
	"strconv"
)

// maxInteger is the largest integer of a structured field (RFC 9651).
const maxInteger = 999_999_999_999_999

func writeIETF(h http.Header, quotas []Quota) {
	b := make([]byte, 0, 384)
	for i, q := range quotas {
		b = appendItem(b, i, q.Policy)
		b = appendParameter(b, ";q=", int64(q.Limit))
		if q.Concurrent {
			b = append(b, `;qu="concurrent-requests"`...)
		} else if q.Window > 0 {
			b = appendParameter(b, ";w=", ceilSeconds(q.Window))
		}
	}
	policyEnd := len(b)

	// Draft 12 renames r and t to a and w. A client ignores the pair that it
	// does not know.
	for i, q := range quotas {
		b = appendItem(b, i, q.Policy)
		b = appendState(b, ";r=", ";t=", q)
		b = appendState(b, ";a=", ";w=", q)
	}

	text := string(b)
	values := []string{text[:policyEnd], text[policyEnd:]}
	h[policyField] = values[0:1:1]
	h[stateField] = values[1:2:2]
}

// appendItem starts the list member at index.
func appendItem(b []byte, index int, policy string) []byte {
	if index > 0 {
		b = append(b, ", "...)
	}
	return appendString(b, policy)
}

func appendState(b []byte, remaining, reset string, q Quota) []byte {
	b = appendParameter(b, remaining, int64(q.Remaining))
	if q.Concurrent && q.ResetAfter <= 0 {
		return b // the end of a running request is unknown
	}
	return appendParameter(b, reset, ceilSeconds(q.ResetAfter))
}

func appendParameter(b []byte, name string, n int64) []byte {
	return strconv.AppendInt(append(b, name...), min(max(n, 0), maxInteger), 10)
}

// appendString appends s as a structured-field string. That type holds only
// printable ASCII, so other bytes are percent-encoded.
func appendString(b []byte, s string) []byte {
	b = append(b, '"')
	for i := range len(s) {
		switch c := s[i]; {
		case c == '"' || c == '\\':
			b = append(b, '\\', c)
		case c < ' ' || c > '~' || c == '%':
			b = fmt.Appendf(b, "%%%02X", c)
		default:
			b = append(b, c)
		}
	}
	return append(b, '"')
}
