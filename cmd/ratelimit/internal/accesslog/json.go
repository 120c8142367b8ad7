package accesslog

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// A memberTree maps the members of a JSON object to templates. Lines may have them in any order.
type memberTree struct {
	template *template // for a value that is not an object
	children []member  // nil for such a value; they are few, so a search is faster than a map
	// If hasHeaders is set, a member named headerPrefix followed by a header's name holds that header.
	hasHeaders   bool
	headerPrefix string
}

type member struct {
	name string
	tree *memberTree
}

// unquotedPattern matches a JSON string, or captures a variable outside of one, as in "status":$status.
var unquotedPattern = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|(` + variablePattern.String() + `)`)

func (f *Format) compileJSON(text string) (*memberTree, error) {
	text = unquotedPattern.ReplaceAllStringFunc(text, func(match string) string {
		if match[0] == '$' {
			return `"` + match + `"`
		}
		return match
	})
	var object jsontext.Value
	if err := json.Unmarshal([]byte(text), &object); err != nil {
		return nil, fmt.Errorf("the JSON mapping is invalid: %w", err)
	}
	return f.compileMember(object, 0)
}

const maxMappingDepth = 16

func (f *Format) compileMember(value jsontext.Value, depth int) (*memberTree, error) {
	tree := &memberTree{}
	switch {
	case depth > maxMappingDepth:
		return nil, fmt.Errorf("the JSON mapping is nested deeper than %d levels", maxMappingDepth)
	case value.Kind() == '"':
		text, _ := jsontext.AppendUnquote(nil, value) // compileJSON has validated it
		t, err := f.compileTemplate(string(text))
		tree.template = &t
		return tree, err
	case value.Kind() != '{':
		return tree, nil
	}
	var members map[string]jsontext.Value
	if err := json.Unmarshal(value, &members); err != nil {
		return nil, err
	}
	tree.children = []member{}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if prefix, found := strings.CutSuffix(name, anyHeader); found && string(members[name]) == `"$http_*"` {
			tree.hasHeaders, tree.headerPrefix = true, prefix
			continue
		}
		child, err := f.compileMember(members[name], depth+1)
		if err != nil {
			return nil, fmt.Errorf("member %q: %w", name, err)
		}
		tree.children = append(tree.children, member{name, child})
	}
	return tree, nil
}

type jsonDecoder struct {
	jsontext.Decoder
	line  []byte
	input bytes.Buffer
}

// skipValue is faster than SkipValue, which reads an object token by token.
func (d *jsonDecoder) skipValue() error {
	_, err := d.ReadValue()
	return err
}

// jsonOptions accept what servers write: they copy a request's bytes, and may repeat a header.
var jsonOptions = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

var errValueMismatch = errors.New("a value does not match its template")

func (m *matcher) matchJSON(tree *memberTree, line []byte) bool {
	if line[0] != '{' {
		return false
	}
	d := &m.jsonDecoder
	d.line, d.input = line, *bytes.NewBuffer(line) // the decoder reads a bytes.Buffer in place
	d.Reset(&d.input, jsonOptions)
	m.escaping = noEscaping
	err := m.matchValue(tree)
	if errors.Is(err, errValueMismatch) {
		m.fields.reset() // the line is valid JSON that lacks the fields
		return true
	}
	m.isPartialMatch = true
	return err == nil && int(d.InputOffset()) == len(line)
}

func (m *matcher) matchValue(tree *memberTree) error {
	d := &m.jsonDecoder
	switch {
	case tree.children != nil && d.PeekKind() == '{':
		return m.forEachElement(func() error { return m.matchMember(tree) })
	case tree.template == nil:
		return d.skipValue()
	}
	return m.readValues(func(value []byte) error {
		if _, ok := m.matchTemplate(tree.template, value, true); !ok {
			return errValueMismatch
		}
		return nil
	})
}

func (m *matcher) matchMember(tree *memberTree) error {
	name, err := m.readScalar()
	if err != nil {
		return err
	}
	for _, child := range tree.children {
		if child.name == string(name) {
			return m.matchValue(child.tree)
		}
	}
	if tree.hasHeaders && hasPrefix(name, tree.headerPrefix) {
		for _, header := range m.keptHeaders {
			if isHeaderName(name[len(tree.headerPrefix):], header) {
				return m.readHeader(header)
			}
		}
	}
	return m.jsonDecoder.skipValue()
}

// isHeaderName ignores letter case, and accepts "_" for "-".
func isHeaderName(name []byte, header string) bool {
	return len(name) == len(header) && strings.EqualFold(strings.ReplaceAll(string(name), "_", "-"), header)
}

func (m *matcher) readHeader(header string) error {
	isArray, valueCount := m.jsonDecoder.PeekKind() == '[', 0
	err := m.readValues(func(value []byte) error {
		m.storeHeader(header, value)
		valueCount++
		return nil
	})
	if isArray && valueCount == 0 { // older versions of Caddy log a secret as an empty array
		m.storeHeader(header, []byte(Redacted))
	}
	return err
}

// readValues calls use with the next value or, if that is an array, with each element. It skips null.
func (m *matcher) readValues(use func([]byte) error) error {
	readOne := func() error {
		value, err := m.readScalar()
		if err != nil || value == nil {
			return err
		}
		return use(value)
	}
	if m.jsonDecoder.PeekKind() == '[' {
		return m.forEachElement(readOne)
	}
	return readOne()
}

// forEachElement calls read until the object or array that starts at the next token is consumed.
func (m *matcher) forEachElement(read func() error) error {
	d := &m.jsonDecoder
	_, err := d.ReadToken()
	for err == nil {
		if kind := d.PeekKind(); kind == '}' || kind == ']' {
			_, err = d.ReadToken()
			break
		}
		err = read()
	}
	return err
}

// readScalar returns a string's content or a number's text, and nil for any other value.
func (m *matcher) readScalar() ([]byte, error) {
	d := &m.jsonDecoder
	value, err := d.ReadValue()
	if err != nil || value.Kind() != '"' && value.Kind() != '0' {
		return nil, err
	}
	end := int(d.InputOffset())
	switch text := d.line[end-len(value) : end]; { // value itself is valid only until the decoder's next call
	case text[0] != '"':
		return text, nil
	case bytes.IndexByte(text, '\\') < 0:
		return text[1 : len(text)-1], nil
	}
	start := len(m.fields.buffer)
	m.fields.buffer, _ = jsontext.AppendUnquote(m.fields.buffer, value) // its only error is invalid UTF-8, which it replaces
	return slices.Clip(m.fields.buffer[start:]), nil
}
