package accesslog

import (
	"bytes"
	"encoding/hex"
	"slices"
	"strings"
)

// maxRetries bounds how many alternative ends of user names are tried in one line.
const maxRetries = 8

// A matcher splits lines into fields.
type matcher struct {
	fields        fieldSet
	keptHeaders   []string // canonical names
	escaping      escaping
	retryCount    int
	jsonDecoder   jsonDecoder
	failedSegment *segment // of the last mismatch; nil if a template's prefix differed
	// isPartialMatch is set once enough has matched that a mismatch suggests a truncated line.
	isPartialMatch bool
}

// matchLine fills m.fields. It returns the fields that follow those of f.
func (m *matcher) matchLine(f *Format, line []byte) (extra []byte, ok bool) {
	m.fields.reset()
	m.escaping, m.retryCount, m.failedSegment, m.isPartialMatch = f.escaping, 0, nil, false
	if f.members != nil {
		return nil, m.matchJSON(f.members, line)
	}
	if m.escaping == backslashEscaping && bytes.IndexByte(line, '\\') < 0 {
		m.escaping = noEscaping // one search replaces one in each field
	}
	extra, ok = m.matchTemplate(&f.text, line, false)
	for i := 0; ok && i < len(f.optionalFields) && hasPrefix(extra, f.optionalFields[i].prefix); i++ {
		extra, ok = m.matchTemplate(&f.optionalFields[i], extra, false)
	}
	return extra, ok && (len(extra) == 0 || isSpace(extra[0]))
}

// hasPrefix compares byte by byte, which for a delimiter is faster than a call to the runtime.
func hasPrefix(text []byte, prefix string) bool {
	if len(text) < len(prefix) {
		return false
	}
	for i := range len(prefix) {
		if text[i] != prefix[i] {
			return false
		}
	}
	return true
}

func isSpace(b byte) bool { return b == ' ' || b == '\t' }

// matchTemplate returns the text after t. If consumesAll is set, a final field extends to the end of text.
func (m *matcher) matchTemplate(t *template, text []byte, consumesAll bool) (rest []byte, ok bool) {
	if !hasPrefix(text, t.prefix) {
		return nil, false
	}
	return m.matchSegments(t.segments, text[len(t.prefix):], consumesAll)
}

func (m *matcher) matchSegments(segments []segment, text []byte, consumesAll bool) (rest []byte, ok bool) {
	for i := range segments {
		s := &segments[i]
		end := m.findEnd(s, text, consumesAll)
		if end < 0 || !hasPrefix(text[end:], s.literal) || s.shape == shapeNumber && !isNumber(text[:end]) {
			m.failedSegment = s
			return nil, false
		}
		if s.shape == shapeUserName && len(s.literal) > 0 {
			return m.matchFromUserName(segments[i:], text, end, consumesAll)
		}
		m.storeField(s, text[:end])
		text = text[end+len(s.literal):]
	}
	return text, true
}

// matchFromUserName tries successive ends for segments[0], because a client chooses its user name,
// and servers do not escape the spaces and brackets in it.
func (m *matcher) matchFromUserName(segments []segment, text []byte, end int, consumesAll bool) (rest []byte, ok bool) {
	s, headerCount, auditedCount := &segments[0], len(m.fields.headers), len(m.fields.audited)
	for values := m.fields.values; ; m.retryCount++ {
		// Servers escape a quote in a user name, except that Apache logs an empty name as "".
		if name := text[:end]; string(name) != `""` && m.findLiteral(name, `"`) >= 0 {
			return nil, false
		}
		m.storeField(s, text[:end])
		if rest, ok = m.matchSegments(segments[1:], text[end+len(s.literal):], consumesAll); ok {
			return rest, true
		}
		next := m.findLiteral(text[end+1:], s.literal)
		if next < 0 || m.retryCount >= maxRetries {
			return nil, false
		}
		end, m.fields.values = end+1+next, values
		m.fields.headers, m.fields.audited = m.fields.headers[:headerCount], m.fields.audited[:auditedCount]
	}
}

// findEnd returns the length of the field s at the start of text, or -1.
func (m *matcher) findEnd(s *segment, text []byte, consumesAll bool) int {
	isLast := len(s.literal) == 0
	switch {
	case s.endsAtPath:
		return bytes.IndexByte(text, '/')
	case isLast && (consumesAll || s.role == roleHeader && s.shape == shapeText):
		return len(text)
	case isLast:
		return findSpace(s, text)
	case s.literal[0] == ' ' && s.shape != shapeUserName:
		return findSpace(s, text)
	case s.shape < shapeText && s.literal[0] != '"':
		end := bytes.IndexByte(text, s.literal[0])
		if s.spaceCount > 0 && bytes.Count(text[:max(end, 0)], []byte(" ")) > s.spaceCount {
			return -1 // the field would start inside the preceding user name
		}
		return end
	}
	return m.findLiteral(text, s.literal)
}

// findSpace returns the index of the first white space that is not part of the field s, or len(text).
func findSpace(s *segment, text []byte) int {
	spaceCount := s.spaceCount
	for i := 0; i < len(text); i++ {
		switch {
		case !isSpace(text[i]):
		case spaceCount > 0:
			spaceCount--
		case s.shape == shapeList && i > 0 && text[i-1] == ',':
		case s.shape == shapeList && hasPrefix(text[i:], " : "): // nginx's separator between upstream groups
			i += 2
		default:
			return i
		}
	}
	return len(text)
}

// findLiteral returns the index of the first occurrence of literal that does not start with an escaped quote, or -1.
func (m *matcher) findLiteral(text []byte, literal string) int {
	for start := 0; ; start++ {
		offset := bytes.IndexByte(text[start:], literal[0]) // faster than bytes.Index, since the first is usually it
		if offset < 0 {
			return -1
		}
		start += offset
		isEscaped := m.escaping == backslashEscaping && literal[0] == '"' && (start-len(bytes.TrimRight(text[:start], `\`)))%2 == 1
		if !isEscaped && hasPrefix(text[start:], literal) {
			return start
		}
	}
}

func isNumber(text []byte) bool {
	return string(text) == "-" || len(text) > 0 && !slices.ContainsFunc(text, func(b byte) bool { return b < '0' || b > '9' })
}

func (m *matcher) storeField(s *segment, value []byte) {
	f := &m.fields
	if s.audit != noAudit && !isBlank(value) {
		f.audited = append(f.audited, auditedField{s.audit, value})
	}
	switch s.role {
	case roleIgnored:
	case roleHeader:
		m.storeHeader(s.header, value)
	case roleTimePart:
		f.timeParts[s.timePartIndex] = value
	case roleRequestLine: // it is split before it is unescaped
		f.values[s.role], m.isPartialMatch = value, true
	default:
		if isBlank(f.values[s.role]) {
			f.values[s.role] = m.unescape(value)
		}
	}
}

func (m *matcher) storeHeader(name string, value []byte) {
	if !isBlank(value) && slices.Contains(m.keptHeaders, name) {
		m.fields.headers = append(m.fields.headers, headerField{name, m.unescape(value)})
	}
}

// An escaping is how a server encodes the special bytes of a field.
type escaping uint8

const (
	backslashEscaping escaping = iota // nginx's \xHH, and Apache's \" \\ \t and the like
	percentEscaping                   // %HH, applied on top of the URL's own encoding
	noEscaping
)

// unescape keeps an invalid escape sequence as it is.
func (m *matcher) unescape(text []byte) []byte {
	const escapeLetters, escapedBytes = `"\bnrtv`, "\"\\\b\n\r\t\v"
	hexPrefix := `\x`
	if m.escaping == percentEscaping {
		hexPrefix = "%"
	}
	if m.escaping == noEscaping || bytes.IndexByte(text, hexPrefix[0]) < 0 {
		return text
	}
	buffer, start := m.fields.buffer, len(m.fields.buffer)
	for len(text) > 0 {
		var decoded [1]byte
		if end := len(hexPrefix) + 2; hasPrefix(text, hexPrefix) && len(text) >= end {
			if _, err := hex.Decode(decoded[:], text[len(hexPrefix):end]); err == nil {
				buffer, text = append(buffer, decoded[0]), text[end:]
				continue
			}
		}
		if m.escaping == backslashEscaping && text[0] == '\\' && len(text) > 1 {
			if index := strings.IndexByte(escapeLetters, text[1]); index >= 0 {
				buffer, text = append(buffer, escapedBytes[index]), text[2:]
				continue
			}
		}
		buffer, text = append(buffer, text[0]), text[1:]
	}
	m.fields.buffer = buffer
	return buffer[start:len(buffer):len(buffer)]
}
