// Package methodoverride finds the methods that a POST asks a server to treat it as.
package methodoverride

import (
	"iter"
	"net/http"
	"net/url"
	"strings"
)

// Headers are the override headers, in net/http's canonical form.
var Headers = [...]string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"}

// queryParameter is the override parameter in the query.
const queryParameter = "_method"

// All yields every override of r in uppercase, because servers differ in which one they use.
func All(r *http.Request) iter.Seq[string] {
	return func(yield func(string) bool) {
		if !strings.EqualFold(r.Method, http.MethodPost) {
			return
		}
		for _, name := range Headers {
			for _, line := range r.Header[name] {
				if !yieldMethods(line, yield) {
					return
				}
			}
		}
		for pair := range strings.FieldsFuncSeq(r.URL.RawQuery, func(r rune) bool { return r == '&' || r == ';' }) {
			rawName, rawValue, _ := strings.Cut(pair, "=")
			if name, _ := url.QueryUnescape(rawName); strings.EqualFold(strings.TrimSuffix(name, "[]"), queryParameter) {
				if value, _ := url.QueryUnescape(rawValue); !yieldMethods(value, yield) {
					return
				}
			}
		}
	}
}

// IsPresent reports whether r has an override.
func IsPresent(r *http.Request) bool {
	for range All(r) {
		return true
	}
	return false
}

func yieldMethods(list string, yield func(string) bool) bool {
	for method := range strings.SplitSeq(list, ",") {
		if method = strings.TrimSpace(method); method != "" && !yield(strings.ToUpper(method)) {
			return false
		}
	}
	return true
}
