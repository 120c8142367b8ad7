package keyfuncs

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// JSONField keys a request by the [FieldKey] of a member of the JSON object in
// its body, whatever the Content-Type. A client can send any value.
//
// The name is that of a top-level member. One of the form "session[email]" or
// "/session/email" also finds that nested member.
//
// Names match in any letter case, as in encoding/json. A number or a boolean
// counts as its text, and null as absent. A member that occurs twice, or holds
// an object or an array, gets 400. So does one that has another value as a form
// field, unless the request declares application/json. The body is read as by
// [Body].
func JSONField(name string) Func { return DefaultMaxBody.JSONField(name) }

// JSONField is [JSONField] with this cap.
func (m MaxBody) JSONField(name string) Func {
	mustHaveName("JSONField", name)
	m.mustBePositive("JSONField")
	return m.newFieldFunc("json:"+name, parseFieldName(name), findJSONKey)
}

// JSONPointer is [JSONField] for the value at an RFC 6901 pointer, such as
// "/session/email" or "/users/0/id". It panics if pointer is empty or invalid.
func JSONPointer(pointer string) Func { return DefaultMaxBody.JSONPointer(pointer) }

// JSONPointer is [JSONPointer] with this cap.
func (m MaxBody) JSONPointer(pointer string) Func {
	m.mustBePositive("JSONPointer")
	if pointer == "" || !jsontext.Pointer(pointer).IsValid() {
		panic(fmt.Sprintf(`keyfuncs.JSONPointer: pointer %q is invalid: expected "/" before each name, and "~" only in "~0" or "~1"`, pointer))
	}
	name := parseFieldName(pointer)
	name.jsonMember = ""
	return m.newFieldFunc("json:"+pointer, name, findJSONKey)
}

var bracketedName = regexp.MustCompile(`^[^][]+(\[[^][]+])+$`)

// parseFieldName derives the nested path from a JSON pointer or from a form's bracket notation.
func parseFieldName(name string) fieldName {
	field := fieldName{form: name, jsonMember: name}
	if pointer := jsontext.Pointer(name); pointer.IsValid() {
		field.jsonPath = slices.Collect(pointer.Tokens())
		field.form = field.jsonPath[0]
		for _, token := range field.jsonPath[1:] {
			field.form += "[" + token + "]"
		}
	} else if bracketedName.MatchString(name) {
		field.jsonPath = strings.Split(strings.ReplaceAll(name, "]", ""), "[")
	}
	return field
}

func findJSONKey(r *http.Request, name fieldName, body requestBody) (Key, error) {
	scan := fieldScan{fieldName: name}
	if err := scan.scanJSON(r, body.decoded); err != nil {
		return Key{}, err
	}
	if scan.count > 0 && !declaresJSON(r) {
		asForm := fieldScan{fieldName: name}
		asForm.scanForm(r, body)
		scan.compareWith(&asForm)
	}
	return scan.buildKey("JSON field")
}

func declaresJSON(r *http.Request) bool {
	mediaType, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	return mediaType == "application/json"
}

var errNotUTF8 = &StatusError{Status: http.StatusUnsupportedMediaType, Err: errors.New("the JSON body must be encoded in UTF-8")}

// isOtherUTF reports whether body is JSON in UTF-16 or UTF-32, which Python and Jackson detect, or
// declares such a charset, which Express decodes. Its fields would be invisible to scanJSON.
func isOtherUTF(contentType string, body []byte) bool {
	if len(body) > 0 && strings.Contains(contentType, ";") {
		_, params, _ := mime.ParseMediaType(contentType)
		if charset := strings.ToLower(params["charset"]); strings.HasPrefix(charset, "utf-") && charset != "utf-8" {
			return true
		}
	}
	const nulOrSpace = "\x00 \t\r\n"
	body = bytes.TrimLeft(body, nulOrSpace+"\xfe\xff") // with the bytes of a byte-order mark
	return (bytes.HasPrefix(body, []byte("{\x00")) || bytes.HasPrefix(body, []byte("[\x00"))) &&
		bytes.HasPrefix(bytes.TrimLeft(body, nulOrSpace+"{["), []byte("\"\x00"))
}

// scanJSON scans the first value in body, as a json.Decoder does. After a syntax error it keeps
// what it found, because a lenient handler may use that.
func (s *fieldScan) scanJSON(r *http.Request, body []byte) error {
	if isOtherUTF(r.Header.Get("Content-Type"), body) {
		return errNotUTF8
	}
	if body = bytes.TrimPrefix(body, []byte("\uFEFF")); !s.startsLikeJSON(body) {
		return nil
	}
	scanner := jsonScanner{
		scan:    s,
		decoder: jsontext.NewDecoder(bytes.NewBuffer(body), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)),
	}
	err := scanner.scanValue(s.jsonPath, s.jsonMember)
	if _, hasStatus := errors.AsType[*StatusError](err); hasStatus {
		return err
	}
	// A parser that accepts more, such as NaN or comments, would find the members after the error.
	if err != nil && bytes.ContainsRune(bytes.TrimLeft(body[scanner.decoder.InputOffset():], ":"+jsonSpace), ':') {
		return s.newSyntaxError()
	}
	return nil
}

const jsonSpace = " \t\r\n"

// startsLikeJSON reports whether body can contain the field for a parser that also accepts comments,
// single quotes and unquoted names.
func (s *fieldScan) startsLikeJSON(body []byte) bool {
	body = bytes.TrimLeft(body, jsonSpace)
	if members, isObject := bytes.CutPrefix(body, []byte("{")); isObject {
		// In GraphQL, such as "{ user(id: 1) }", a parenthesis or a brace comes first.
		index := bytes.IndexAny(members, `"':/({}`)
		return index >= 0 && strings.IndexByte(`"':/`, members[index]) >= 0
	}
	isComment := bytes.HasPrefix(body, []byte("/*")) || bytes.HasPrefix(body, []byte("//"))
	return isComment && bytes.ContainsRune(body, '{') || s.jsonPath != nil && bytes.HasPrefix(body, []byte("["))
}

func (s *fieldScan) newSyntaxError() error {
	return newBadRequestError(fmt.Errorf("JSON field %q cannot be read: the body is not valid JSON", s.form))
}

// A jsonScanner descends only into the values on the path to one field.
type jsonScanner struct {
	scan       *fieldScan
	decoder    *jsontext.Decoder
	nameBuffer []byte
}

// scanValue consumes the next value, and records what lies at path or under the name member in it.
func (j *jsonScanner) scanValue(path []string, member string) error {
	kind := j.decoder.PeekKind()
	if kind != '{' && kind != '[' {
		return j.skipValue()
	}
	if _, err := j.decoder.ReadToken(); err != nil {
		return err
	}
	for index := 0; j.decoder.PeekKind() != '}' && j.decoder.PeekKind() != ']'; index++ {
		name, err := j.readName(kind, index)
		switch isOnPath := len(path) > 0 && bytes.EqualFold(name, []byte(path[0])); {
		case err != nil:
		case isOnPath && len(path) == 1, member != "" && bytes.EqualFold(name, []byte(member)):
			err = j.recordValue()
		case isOnPath:
			err = j.scanValue(path[1:], "")
		default:
			err = j.skipValue()
		}
		if err != nil {
			return err
		}
	}
	_, err := j.decoder.ReadToken()
	return err
}

// readName returns the next member's name in an object, or index as text in an array.
func (j *jsonScanner) readName(container jsontext.Kind, index int) ([]byte, error) {
	if container == '[' {
		j.nameBuffer = strconv.AppendInt(j.nameBuffer[:0], int64(index), 10)
		return j.nameBuffer, nil
	}
	quoted, err := j.decoder.ReadValue()
	if err != nil {
		return nil, err
	}
	j.nameBuffer, _ = jsontext.AppendUnquote(j.nameBuffer[:0], quoted) // invalid UTF-8 becomes U+FFFD
	return j.nameBuffer, nil
}

func (j *jsonScanner) skipValue() error {
	_, err := j.decoder.ReadValue()
	return err
}

func (j *jsonScanner) recordValue() error {
	raw, err := j.decoder.ReadValue()
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF): // no parser reads a truncated value
		return err
	case err != nil:
		return j.scan.newSyntaxError()
	}
	text, ok := formatScalar(raw)
	if !ok {
		return newBadRequestError(fmt.Errorf("JSON field %q must be a string or a number", j.scan.form))
	}
	j.scan.addValue(text)
	return nil
}

// formatScalar returns one text for all the spellings of a valid JSON value.
func formatScalar(raw jsontext.Value) (text string, ok bool) {
	switch raw.Kind() {
	case '{', '[':
		return "", false
	case 'n':
		return "", true
	case '"':
		unquoted, _ := jsontext.AppendUnquote(nil, raw) // invalid UTF-8 becomes U+FFFD
		return string(unquoted), true
	case 't', 'f':
		return string(raw), true
	}
	number, err := strconv.ParseFloat(string(raw), 64)
	switch {
	case number == 0: // also -0
		return "0", true
	case bytes.ContainsAny(raw, ".eE"):
		return strconv.FormatFloat(number, 'f', -1, 64), err == nil
	default:
		return string(raw), true // a long integer keeps all its digits
	}
}
