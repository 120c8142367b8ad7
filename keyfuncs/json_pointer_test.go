package keyfuncs_test

import (
	"encoding/json"
	"testing"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

var pointerCases = []struct {
	pointer, body, value string
	status               int
}{
	{"/session/email", `{"email":"x","session":{"a":{"email":"x"},"email":" ABC"}}`, "abc", 0},
	{"/session/email", `{"SESSION":{"\u0045mail":"abc"}}`, "abc", 0},
	{"/session/email", `{"session":{"email":"abc"},"session":{}}`, "abc", 0},
	{"/session/email", `{"session":"abc"}`, "", 0},
	{"/session/email", `{"session":[{"email":"abc"}]}`, "", 0},
	{"/session/email", `{"/session/email":"abc"}`, "", 0},
	{"/session/email", `{"session":{"email":"x"},"Session":{"email":"abc"}}`, "", 400},
	{"/session/email", `{"session":{"email":["abc"]}}`, "", 400},
	{"/session/email", `{"session":{"a":NaN,"email":"abc"}}`, "", 400},
	{"/users/1/id", `{"users":[{"id":1},{"id":2.0}]}`, "2", 0},
	{"/0", `["abc"]`, "abc", 0},
	{"/a~1b/~0/", `{"a/b":{"~":{"":"abc"}}}`, "abc", 0},
}

func TestJSONPointer(t *testing.T) {
	for _, tc := range pointerCases {
		t.Run(tc.body, func(t *testing.T) {
			r := newRequest("/", tc.body)
			assertKey(t, keyfuncs.JSONPointer(tc.pointer), r, keyfuncs.SecretKey(tc.value), tc.status)
			assertHandlerBody(t, r, tc.body)
		})
	}
}

func TestJSONField_NestedNames(t *testing.T) {
	for _, name := range []string{"session[email]", "/session/email"} {
		keyFunc, literal := keyfuncs.JSONField(name), `"`+name+`":"abc"`
		assertKey(t, keyFunc, newRequest("/", `{"session":{"email":"abc"}}`), abc, 0)
		assertKey(t, keyFunc, newRequest("/", "{"+literal+"}"), abc, 0)
		assertKey(t, keyFunc, newRequest("/", `{"session":{"email":"abc"},`+literal+"}"), absent, 400)
		assertKey(t, keyFunc, newRequest("/?session[email]=x", `{"session":{"email":"abc"}}`), absent, 400)
	}
	assertKey(t, keyfuncs.FormField("session[email]"), newRequest("/?session[email]=x", `{"session":{"email":"abc"}}`), absent, 400)
	assertKey(t, keyfuncs.FormField("/a/b"), newRequest("/", "/a/b=abc"), abc, 0)
}

func TestFields_ParsedOncePerRequest(t *testing.T) {
	for body, newFunc := range map[string]func(string) keyfuncs.Func{`{"a":"abc","b":"xyz"}`: keyfuncs.JSONField, "a=abc&b=xyz": keyfuncs.FormField} {
		r := newRequest("/", body)
		assertKey(t, newFunc("a"), r, abc, 0)
		// A second parse would see this change to the shared bytes.
		shared, _ := keyfuncs.Body(r)
		for i := range shared {
			if shared[i] == 'c' {
				shared[i] = 'C' + 1
			}
		}
		assertKey(t, newFunc("a"), r, abc, 0)
		assertKey(t, newFunc("b"), r, keyfuncs.FieldKey("xyz"), 0)
	}
}

// A request that is admitted has the key of what encoding/json reads from it.
func FuzzJSONPointer(f *testing.F) {
	for _, tc := range pointerCases {
		f.Add(tc.body)
	}
	keyFunc := keyfuncs.JSONPointer("/session/email")
	f.Fuzz(func(t *testing.T, body string) {
		r := newRequest("/", body)
		key, err := keyFunc(r, client)
		var decoded struct{ Session struct{ Email string } }
		_ = json.NewDecoder(r.Body).Decode(&decoded) // a lenient handler uses the field even after an error
		if email := decoded.Session.Email; err == nil && email != "" && key != keyfuncs.FieldKey(email) {
			t.Errorf("the handler reads %q, but the key is %q", email, key)
		}
	})
}
