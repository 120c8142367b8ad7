package keyfuncs

import (
	"net/http"
	"net/netip"
	"strings"

	"github.com/ratelimit/ratelimit/internal/keyspec"
	"github.com/ratelimit/ratelimit/internal/requestbody"
)

// A fieldName locates one value in each format of a request.
type fieldName struct {
	form       string   // in a query or a form
	jsonMember string   // at the top level of a JSON object; "" for none
	jsonPath   []string // the member names and array indexes of a nested value; nil for none
}

// A fieldScan collects the occurrences of one field in one format.
type fieldScan struct {
	fieldName

	count        int
	lastValue    string
	hasExactName bool // an occurrence has the name in the same letter case
	hasConflict  bool // the values differ, or parsers disagree about one
}

// matchesFormName ignores letter case, as form binders do.
func (s *fieldScan) matchesFormName(name string) bool { return strings.EqualFold(name, s.form) }

func (s *fieldScan) addValue(value string) {
	s.hasConflict = s.hasConflict || s.count > 0 && value != s.lastValue
	s.lastValue = value
	s.count++
}

// compareWith records a conflict with the same request in another format. A handler that accepts
// both formats could otherwise be made to use the value that is not counted.
func (s *fieldScan) compareWith(other *fieldScan) {
	s.hasConflict = s.hasConflict || other.count > 0 && (other.hasConflict || other.lastValue != s.lastValue)
}

// buildKey returns the key of a field that may occur only once.
func (s *fieldScan) buildKey(description string) (Key, error) {
	if s.count > 1 || s.hasConflict {
		return Key{}, newAmbiguityError(description, s.form)
	}
	return FieldKey(s.lastValue), nil
}

// A requestBody is a decoded body. encoded is its compressed form, or nil.
type requestBody struct{ decoded, encoded []byte }

// newFieldFunc returns a Func that calls findKey at most once for each request, however many
// policies read the field that label names.
func (m MaxBody) newFieldFunc(label string, name fieldName, findKey func(*http.Request, fieldName, requestBody) (Key, error)) Func {
	type cacheKey struct{ label, jsonMember, query, contentType string }
	type result struct {
		key Key
		err error
	}
	return attachSpec(keyspec.Spec{Kind: keyspec.Field, Label: label}, func(r *http.Request, _ netip.Addr) (Key, error) {
		buffer := requestbody.Attach(r)
		if buffer == nil {
			return findKey(r, name, requestBody{})
		}
		decoded, encoded, err := buffer.Decode(r, int64(m))
		if err != nil {
			return Key{}, wrapBodyError(err)
		}
		cached := buffer.Memoize(cacheKey{label, name.jsonMember, getRawQuery(r), r.Header.Get("Content-Type")}, func() result {
			key, err := findKey(r, name, requestBody{decoded, encoded})
			return result{key, err}
		})
		return cached.key, cached.err
	})
}

func getRawQuery(r *http.Request) string {
	if r.URL == nil {
		return ""
	}
	return r.URL.RawQuery
}
