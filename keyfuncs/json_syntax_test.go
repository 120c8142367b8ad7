package keyfuncs_test

import (
	"testing"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A lenient parser reads the field from each of these bodies, so none may be counted by IP address.
func TestJSONField_RefusesLenientSyntax(t *testing.T) {
	for pointer, bodies := range map[string][]string{
		"/key": {
			`/**/{"key":"abc"}`,
			" // comment\n" + `{"key":"abc"}`,
			`{/* ( */"key":"abc"}`,
			`{'key':'abc'}`,
			`{ key : "abc"}`,
			`{"\q":1,"key":"abc"}`,
			`{"key"/**/:"abc"}`,
			`{"key":/**/"abc"}`,
			`{"key":'abc'}`,
			`{"key":abc}`,
			"{\"key\":\"abc\n\"}",
		},
		"/session/key": {`/**/{"session":{"key":"abc"}}`, `{"session":{"key":'abc'}}`},
		"/1/key":       {`[NaN,{"key":"abc"}]`},
	} {
		for _, body := range bodies {
			t.Run(body, func(t *testing.T) {
				assertKey(t, keyfuncs.JSONPointer(pointer), newRequest("/", body), absent, 400)
			})
		}
	}
}

func TestJSONField_IsAbsentFromOtherFormats(t *testing.T) {
	for _, body := range []string{`{ user { posts(first: 1) } }`, `query { key: id }`, "key: abc", "//host:80/path", `[key: abc]`} {
		t.Run(body, func(t *testing.T) {
			assertKey(t, keyfuncs.JSONField("key"), newRequest("/", body), absent, 0)
		})
	}
}
