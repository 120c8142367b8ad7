package keyfuncs_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

func compressText[W io.WriteCloser](newWriter func(io.Writer) W, text string) string {
	var buffer bytes.Buffer
	writer := newWriter(&buffer)
	_, _ = io.WriteString(writer, text)
	writer.Close()
	return buffer.String()
}

func TestJSONField_ContentEncoding(t *testing.T) {
	const body = `{"key":"abc"}`
	gzipped := compressText(gzip.NewWriter, body)
	for name, tc := range map[string]struct {
		encoding, body string
		expected       keyfuncs.Key
		status         int
	}{
		"gzip":             {"gzip", gzipped, abc, 0},
		"x-gzip":           {"identity, X-GZIP", gzipped, abc, 0},
		"deflate":          {"deflate", compressText(zlib.NewWriter, body), abc, 0},
		"identity":         {"identity", body, abc, 0},
		"already decoded":  {"gzip", body, abc, 0},
		"empty":            {"gzip", "", absent, 0},
		"brotli":           {"br", body, absent, 415},
		"two encodings":    {"gzip, gzip", compressText(gzip.NewWriter, gzipped), absent, 415},
		"truncated":        {"gzip", gzipped[:len(gzipped)-1], absent, 400},
		"second stream":    {"gzip", gzipped + gzipped, absent, 400},
		"not zlib":         {"deflate", body, absent, 400},
		"expands to cap":   {"gzip", compressText(gzip.NewWriter, body+strings.Repeat(" ", 1<<20-len(body))), abc, 0},
		"expands over cap": {"gzip", compressText(gzip.NewWriter, body+strings.Repeat(" ", 1<<20-len(body)+1)), absent, 413},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRequest("/", tc.body, "Content-Encoding", tc.encoding)
			for range 2 {
				assertKey(t, keyfuncs.JSONField("key"), r, tc.expected, tc.status)
			}
			assertHandlerBody(t, r, tc.body)
		})
	}
}

func TestBody_DecodesWithinEachCap(t *testing.T) {
	body := strings.Repeat("a", 10_000)
	r := newRequest("/", compressText(gzip.NewWriter, body), "Content-Encoding", "gzip")
	for _, maxBody := range []keyfuncs.MaxBody{1000, 10_000, 9999, 20_000} {
		actual, err := maxBody.Body(r)
		if fits := maxBody >= 10_000; fits && string(actual) != body || !fits && getStatus(err) != 413 {
			t.Errorf("MaxBody(%d): %d bytes, %v", maxBody, len(actual), err)
		}
	}
}

func TestBody_DecompressionStopsAtCap(t *testing.T) {
	r := newRequest("/", compressText(gzip.NewWriter, strings.Repeat("0", 16<<20)), "Content-Encoding", "gzip")
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := keyfuncs.Body(r)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; getStatus(err) != 413 || allocated > 4<<20 {
		t.Errorf("allocated %d bytes, error %v", allocated, err)
	}
}

func TestFormField_CompressedBody(t *testing.T) {
	newStoringWriter := func(w io.Writer) *gzip.Writer {
		writer, _ := gzip.NewWriterLevel(w, gzip.NoCompression)
		return writer
	}
	for _, body := range []string{"key=abc&a=1", "a=1&key=abc", "a=1&key=abc&b=2"} {
		for _, newWriter := range []func(io.Writer) *gzip.Writer{gzip.NewWriter, newStoringWriter} {
			assertKey(t, keyfuncs.FormField("key"), newRequest("/", compressText(newWriter, body), "Content-Encoding", "gzip"), abc, 0)
		}
	}

	// net/http ignores Content-Encoding, and finds the value in the gzip comment.
	newCommentingWriter := func(w io.Writer) *gzip.Writer {
		writer := gzip.NewWriter(w)
		writer.Comment = "&key=victim&"
		return writer
	}
	for _, body := range []string{"key=abc", "a=1"} {
		r := newRequest("/", compressText(newCommentingWriter, body), "Content-Encoding", "gzip", "Content-Type", formType)
		assertKey(t, keyfuncs.FormField("key"), r, absent, 400)
		if actual := r.FormValue("key"); actual != "victim" {
			t.Errorf("the handler reads %q", actual)
		}
	}
}

func TestJSONField_RefusesOtherUTF(t *testing.T) {
	for _, charset := range []encoding.Encoding{
		unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM), utf32.UTF32(utf32.BigEndian, utf32.UseBOM),
	} {
		body, _ := charset.NewEncoder().String(" {\n\"key\":\"abc\"}")
		assertKey(t, keyfuncs.JSONField("key"), newRequest("/", body), absent, 415)
	}
	assertKey(t, keyfuncs.JSONField("key"), newRequest("/", `{"key":"+AGE-bc"}`, "Content-Type", "application/json; charset=UTF-7"), absent, 415)
	const grpcFrame = "\x00\x00\x00\x00\x7b\x0a\x03abc"
	assertKey(t, keyfuncs.JSONField("key"), newRequest("/", grpcFrame), absent, 0)
}

// A body that is admitted decodes to what compress/gzip reads from it.
func FuzzContentEncoding(f *testing.F) {
	f.Add("gzip", compressText(gzip.NewWriter, "abc"))
	f.Add("deflate, identity", compressText(zlib.NewWriter, "abc"))
	f.Fuzz(func(t *testing.T, encoding, body string) {
		r := newRequest("/", body, "Content-Encoding", encoding)
		actual, err := keyfuncs.MaxBody(4096).Body(r)
		if len(actual) > 4096 || getStatus(err) == 500 {
			t.Errorf("%d bytes, error %v", len(actual), err)
		}
		if reader, headerErr := gzip.NewReader(strings.NewReader(body)); err == nil && headerErr == nil && encoding == "gzip" {
			if expected, _ := io.ReadAll(reader); !bytes.Equal(actual, expected) {
				t.Errorf("actual %q, expected %q", actual, expected)
			}
		}
		assertHandlerBody(t, r, body)
	})
}
