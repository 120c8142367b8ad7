package keyfuncs

import (
	"bytes"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/internal/keyspec"
)

// FormField keys a request by the [FieldKey] of a form field, in the query or
// in a URL-encoded or multipart body. A client can send any value.
//
// Names match in any letter case. A field that occurs twice, or in both the
// query and the body, gets 400, and so does one that has another value when the
// body is parsed as JSON. The body is read as by [Body], whatever the
// Content-Type, unless earlier middleware has already parsed the field from it.
func FormField(name string) Func { return DefaultMaxBody.FormField(name) }

// FormField is [FormField] with this cap.
func (m MaxBody) FormField(name string) Func {
	mustHaveName("FormField", name)
	m.mustBePositive("FormField")
	field := parseFieldName(name)
	field.form = name
	findInBody := m.newFieldFunc("form:"+name, field, findFormKey)
	return attachSpec(keyspec.Get(findInBody), func(r *http.Request, client netip.Addr) (Key, error) {
		scan := fieldScan{fieldName: field}
		if scan.scanParsedForm(r.PostForm); scan.count == 0 {
			return findInBody(r, client)
		}
		scan.scanURLEncoded(r.URL.RawQuery)
		return scan.buildKey("form field")
	})
}

func findFormKey(r *http.Request, name fieldName, body requestBody) (Key, error) {
	scan := fieldScan{fieldName: name}
	if scan.scanForm(r, body); scan.count > 0 {
		asJSON := fieldScan{fieldName: name}
		if err := asJSON.scanJSON(r, body.decoded); err != nil {
			return Key{}, err
		}
		scan.compareWith(&asJSON)
	}
	return scan.buildKey("form field")
}

func (s *fieldScan) scanForm(r *http.Request, body requestBody) {
	contentType := r.Header.Get("Content-Type")
	s.scanFormBody(contentType, body.decoded)
	s.scanURLEncoded(getRawQuery(r))
	if body.encoded != nil {
		s.checkEncodedForm(contentType, body.encoded)
	}
}

func (s *fieldScan) scanFormBody(contentType string, body []byte) {
	if s.scanMultipart(contentType, body); s.count == 0 {
		s.scanURLEncoded(string(body))
	}
}

// checkEncodedForm records a conflict if the compressed bytes contain another value of the field,
// as in a gzip comment. A handler that ignores Content-Encoding would use that one.
func (s *fieldScan) checkEncodedForm(contentType string, encoded []byte) {
	raw := fieldScan{fieldName: s.fieldName}
	raw.scanFormBody(contentType, encoded)
	// A short body is stored uncompressed, and its last value then runs into the binary trailer.
	value := trimField(raw.lastValue)
	isBinary := !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl)
	if raw.count > 1 || raw.count == 1 && !isBinary && value != trimField(s.lastValue) {
		s.hasConflict = true
		s.count = max(s.count, 1)
	}
}

func (s *fieldScan) scanParsedForm(form url.Values) {
	for name, values := range form {
		if s.matchesFormName(name) {
			for _, value := range values {
				s.addValue(value)
			}
		}
	}
}

// scanMultipart stops at a malformed part but keeps what it found, because a
// handler that streams the parts would have used that.
func (s *fieldScan) scanMultipart(contentType string, body []byte) {
	if !strings.Contains(contentType, ";") {
		return // no boundary
	}
	mediaType, params, _ := mime.ParseMediaType(contentType)
	if !strings.HasPrefix(mediaType, "multipart/") {
		return
	}
	parts := multipart.NewReader(bytes.NewReader(body), params["boundary"])
	for {
		part, err := parts.NextPart()
		if err != nil {
			return
		}
		if s.matchesFormName(part.FormName()) {
			value, err := io.ReadAll(part)
			s.addValue(string(value))
			s.hasConflict = s.hasConflict || err != nil
		}
	}
}

// scanURLEncoded does not use url.ParseQuery, which drops a pair that contains a
// semicolon or an invalid escape. Other parsers keep such a pair, each in its
// own way, so it is a conflict if it affects the field.
func (s *fieldScan) scanURLEncoded(text string) {
	for pair := range strings.SplitSeq(text, "&") {
		for piece := range strings.SplitSeq(pair, ";") {
			rawName, rawValue, _ := strings.Cut(piece, "=")
			if name, err := url.QueryUnescape(rawName); err == nil && s.matchesFormName(name) {
				value, err := url.QueryUnescape(rawValue)
				if err != nil {
					value = rawValue
				}
				s.addValue(value)
				s.hasExactName = s.hasExactName || name == s.form
				s.hasConflict = s.hasConflict || err != nil || len(piece) < len(pair)
			}
		}
	}
}
