package yamldoc

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// replacementCharacter replaces bytes that are not UTF-8. They are allowed in a comment.
const replacementCharacter = "\ufffd"

var (
	// The parser drops a character from later lines if it meets a second byte-order mark.
	whitespaceNormalizer = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\u00a0", " ")
	// The parser reads YAML 1.2, but rejects a file that declares that version.
	versionLine = regexp.MustCompile(`(?m)^%YAML +1\.2\b`)
	// surrogatePair also matches an escaped backslash, so as not to start in the middle of one.
	surrogatePair = regexp.MustCompile(`\\\\|\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}`)
)

// normalizeEncoding converts what the YAML parser rejects or misreads, and preserves line numbers:
// encodings, line endings, no-break spaces copied from a web page, and JSON's surrogate pairs.
func normalizeEncoding(data []byte) []byte {
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // it replaces what it cannot decode
	data = []byte(whitespaceNormalizer.Replace(string(bytes.ToValidUTF8(data, []byte(replacementCharacter)))))
	if !json.Valid(data) {
		return versionLine.ReplaceAllLiteral(data, nil)
	}
	return surrogatePair.ReplaceAllFunc(data, func(escape []byte) []byte {
		var text string
		if json.Unmarshal([]byte(`"`+string(escape)+`"`), &text) != nil || text == `\` {
			return escape
		}
		return []byte(text)
	})
}
