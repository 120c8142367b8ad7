package keyfuncs_test

import (
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

const (
	formType      = "application/x-www-form-urlencoded"
	multipartType = "multipart/form-data; boundary=B"
)

func assertHandlerBody(t *testing.T, r *http.Request, expected string) {
	t.Helper()
	if actual, err := io.ReadAll(r.Body); err != nil || string(actual) != expected {
		t.Errorf("the handler read %d bytes and %v, expected the %d that were sent", len(actual), err, len(expected))
	}
}

// buildMultipartBody builds a body from alternating names and values.
func buildMultipartBody(fields ...string) string {
	var body strings.Builder
	for i := 0; i < len(fields); i += 2 {
		body.WriteString("--B\r\nContent-Disposition: form-data; name=" + fields[i] + "\r\n\r\n" + fields[i+1] + "\r\n")
	}
	return body.String() + "--B--\r\n"
}

func TestBody_Cap(t *testing.T) {
	for size, status := range map[int]int{0: 0, 1 << 20: 0, 1<<20 + 1: 413, 3 << 20: 413} {
		for _, declared := range []int64{int64(size), -1} {
			sent := strings.Repeat("0123456", size/7+1)[:size]
			source := strings.NewReader(sent)
			r := &http.Request{Body: io.NopCloser(source), ContentLength: declared}
			for range 2 {
				if actual, err := keyfuncs.Body(r); getStatus(err) != status || err == nil && string(actual) != sent {
					t.Errorf("%d bytes, declared %d: actual %d bytes, %v", size, declared, len(actual), err)
				}
			}
			if read := size - source.Len(); read > 1<<20+1 {
				t.Errorf("read %d bytes", read)
			}
			assertHandlerBody(t, r, sent)
		}
	}
}

func TestMaxBody_AppliesPerFunc(t *testing.T) {
	const sent = `{"email":"abc"}`
	r := newRequest("/", sent)
	r.ContentLength = -1
	assertKey(t, keyfuncs.MaxBody(4).JSONField("email"), r, absent, 413)
	assertKey(t, keyfuncs.MaxBody(math.MaxInt64).JSONField("email"), r, abc, 0)
	assertKey(t, keyfuncs.MaxBody(4).FormField("email"), r, absent, 413)
	assertHandlerBody(t, r, sent)
}

func TestBody_ReplaysReadError(t *testing.T) {
	readErr := errors.New("connection reset")
	r := &http.Request{Body: io.NopCloser(io.MultiReader(strings.NewReader("start"), iotest.ErrReader(readErr)))}
	if _, err := keyfuncs.Body(r); getStatus(err) != 400 || !errors.Is(err, readErr) {
		t.Errorf("Body: %v", err)
	}
	if actual, err := io.ReadAll(r.Body); string(actual) != "start" || !errors.Is(err, readErr) {
		t.Errorf("the handler read %q, %v", actual, err)
	}

	r = newRequest("/", "over an earlier cap")
	r.Body = http.MaxBytesReader(nil, r.Body, 4)
	assertKey(t, keyfuncs.JSONField("email"), r, absent, 413)
	assertKey(t, keyfuncs.JSONField("email"), &http.Request{}, absent, 0)
}

var jsonCases = []struct {
	body, value string
	status      int
}{
	{`{"key":" ABC "}`, "abc", 0},
	{`{"KEY":"abc"}`, "abc", 0},
	{`{"\u212a\u0065y":"\u0061bc"}`, "abc", 0}, // U+212A, the Kelvin sign, folds to k
	{"\uFEFF \r\n" + `{"key":"abc"}`, "abc", 0},
	{`{"a":{"key":"x"},"b":["key",1e999],"c":"key","key":"abc"}`, "abc", 0},
	{`{"key":"abc"} trailing`, "abc", 0},
	{`{"key":"abc"}{"key":"x"}`, "abc", 0},
	{`{"key":"abc",}`, "abc", 0},
	{`{"key":42}`, "42", 0},
	{`{"key":4.20e1}`, "42", 0},
	{`{"key":-0}`, "0", 0},
	{`{"key":9007199254740993}`, "9007199254740993", 0},
	{`{"key":true}`, "true", 0},
	{`{"key":null}`, "", 0},
	{`{"key":"ab`, "", 0},
	{`[{"key":"abc"}]`, "", 0},
	{`{}`, "", 0},
	{``, "", 0},
	{`{"key":"abc","key":"abc"}`, "", 400},
	{`{"key":"x","Key":"abc"}`, "", 400},
	{`{"key":"abc","key":null}`, "", 400},
	{`{"key":["abc"]}`, "", 400},
	{`{"key":{}}`, "", 400},
	{`{"a":NaN,"key":"abc"}`, "", 400},
	{`{"key":"x",/**/"key":"abc"}`, "", 400},
	{`{"key":"abc","a":NaN}`, "abc", 0},
	{`{ user(key: 1) }`, "", 0},
	{`{"key":1e999}`, "", 400},
}

func TestJSONField(t *testing.T) {
	for _, tc := range jsonCases {
		t.Run(tc.body, func(t *testing.T) {
			r := newRequest("/", tc.body, "Content-Type", "text/plain")
			assertKey(t, keyfuncs.JSONField("key"), r, keyfuncs.SecretKey(tc.value), tc.status)
			assertHandlerBody(t, r, tc.body)
		})
	}
}

var formCases = []struct {
	query, contentType, body, value string
	status                          int
}{
	{"", formType, "a=1&key=+%41bc", "abc", 0},
	{"", formType, "KEY=abc", "abc", 0},
	{"", "text/plain", "key=abc", "abc", 0},
	{"", multipartType, "key=abc", "abc", 0},
	{"key=abc", formType, "a=1", "abc", 0},
	{"", multipartType, buildMultipartBody("a", "&key=x", `"key"`, "ABC"), "abc", 0},
	{"", formType, "a=1", "", 0},
	{"", formType, "key=abc&Key=abc", "", 400},
	{"", formType, "key=abc;a=1", "", 400},
	{"key=", formType, "key=abc", "", 400},
	{"key=abc", "text/plain", "key=x", "", 400},
	{"key=x", multipartType, buildMultipartBody("key", "abc"), "", 400},
	{"", multipartType, buildMultipartBody("key", "abc", "KEY", "x"), "", 400},
	{"", multipartType, strings.TrimSuffix(buildMultipartBody("key", "abc"), "\r\n--B--\r\n"), "", 400},
}

func TestFormField(t *testing.T) {
	for _, tc := range formCases {
		t.Run(tc.query+" "+tc.body, func(t *testing.T) {
			r := newRequest("/?"+tc.query, tc.body, "Content-Type", tc.contentType)
			assertKey(t, keyfuncs.FormField("key"), r, keyfuncs.SecretKey(tc.value), tc.status)
			assertHandlerBody(t, r, tc.body)
		})
	}
}

func TestFields_JSONAndFormMustAgree(t *testing.T) {
	asJSON, asForm := keyfuncs.JSONField("key"), keyfuncs.FormField("key")
	const both = `{"key":"abc","next":"/?a&key=x&"}`
	for _, either := range []keyfuncs.Func{keyfuncs.First(asJSON, asForm), keyfuncs.First(asForm, asJSON)} {
		assertKey(t, either, newRequest("/", both, "Content-Type", formType), absent, 400)
		assertKey(t, either, newRequest("/?key=x", `{"key":"abc"}`, "Content-Type", formType), absent, 400)
		assertKey(t, either, newRequest("/", `{"key":"x"}`+"\r\n"+buildMultipartBody("key", "abc"), "Content-Type", multipartType), absent, 400)
		assertKey(t, either, newRequest("/?key=abc", `{"key":"abc"}`, "Content-Type", formType), abc, 0)
		assertKey(t, either, newRequest("/", "key=abc", "Content-Type", formType), abc, 0)
	}
	assertKey(t, asForm, newRequest("/", both, "Content-Type", "application/json"), absent, 400)
	assertKey(t, asForm, newRequest("/?key=x", `{"key":[],"key":"abc"}`), absent, 400)
	assertKey(t, asJSON, newRequest("/?key=x", both, "Content-Type", "application/json; charset=utf-8"), abc, 0)
}

func TestFormField_AfterParseForm(t *testing.T) {
	for contentType, body := range map[string]string{formType: "key=abc", multipartType: buildMultipartBody("key", "abc")} {
		for _, parse := range []func(*http.Request){
			func(r *http.Request) { _ = r.ParseForm() },
			func(r *http.Request) { r.FormValue("csrf") },
		} {
			r := newRequest("/", body, "Content-Type", contentType)
			parse(r)
			assertKey(t, keyfuncs.FormField("key"), r, abc, 0)

			r = newRequest("/?key=x", body, "Content-Type", contentType)
			parse(r)
			assertKey(t, keyfuncs.FormField("key"), r, absent, 400)
		}
	}
}

// A request that is admitted has the key of what encoding/json reads from it.
func FuzzJSONField(f *testing.F) {
	for _, tc := range jsonCases {
		f.Add(tc.body)
	}
	keyFunc := keyfuncs.JSONField("key")
	f.Fuzz(func(t *testing.T, body string) {
		r := newRequest("/", body)
		key, err := keyFunc(r, client)
		var read struct{ Key string }
		_ = json.NewDecoder(r.Body).Decode(&read) // a lenient handler uses the field even after an error
		if err == nil && read.Key != "" && key != keyfuncs.FieldKey(read.Key) {
			t.Errorf("the handler reads %q, but the key is %q", read.Key, key)
		}
	})
}

// A request that is admitted has the key of what net/http reads from it.
func FuzzFormField(f *testing.F) {
	for _, tc := range formCases {
		f.Add(tc.query, tc.contentType, tc.body)
	}
	keyFunc := keyfuncs.FormField("key")
	f.Fuzz(func(t *testing.T, query, contentType, body string) {
		r := newRequest("/", body, "Content-Type", contentType)
		r.URL.RawQuery = query
		key, err := keyFunc(r, client)
		if read := r.FormValue("key"); err == nil && read != "" && key != keyfuncs.FieldKey(read) {
			t.Errorf("the handler reads %q, but the key is %q", read, key)
		}
	})
}
