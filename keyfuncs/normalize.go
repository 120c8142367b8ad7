package keyfuncs

import (
	"encoding/base64"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/ratelimit/ratelimit/internal/casefold"
)

const (
	// maxNormalizedLength bounds the input of NFKC, which can expand text elevenfold. No account
	// name is this long in any Unicode form.
	maxNormalizedLength = 4096
	// maxNormalizationPasses bounds the repetition that is needed because case folding can make
	// further characters compose, as in "J" with U+030C, which has a precomposed lowercase form only.
	maxNormalizationPasses = 4
)

// normalizeField returns one spelling for texts that differ in surrounding white space, letter
// case or Unicode form. Lowercase text in NFKC is its own result.
func normalizeField(text string) string {
	text = trimField(text)
	if len(text) > maxNormalizedLength {
		return casefold.String(text)
	}
	for range maxNormalizationPasses {
		previous := text
		text = trimField(removeDotAboveI(casefold.String(norm.NFKC.String(text))))
		if text == previous {
			break
		}
	}
	return text
}

var dottedI = regexp.MustCompile(`(i\p{Mn}*?)\x{0307}+`)

// removeDotAboveI unifies the two lowercase mappings of U+0130: the simple one is "i", and the
// full one is "i" with U+0307.
func removeDotAboveI(text string) string {
	if !strings.ContainsRune(text, '\u0307') {
		return text
	}
	return norm.NFC.String(dottedI.ReplaceAllString(norm.NFD.String(text), "$1"))
}

// trimField also removes ASCII control characters, as Java's and PHP's trim do.
func trimField(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return r < ' ' || unicode.IsSpace(r) })
}

// authSchemes are usual spellings of authorization schemes. Any other is capitalized like a header name.
var authSchemes = []string{
	"Bearer", "Basic", "Token", "ApiKey", "Digest", "OAuth", "JWT", "DPoP", "HMAC", "HMAC-SHA256", "AWS", "AWS4-HMAC-SHA256",
	"NTLM", "SSWS", "SharedKey", "SharedAccessSignature", "GenieKey", "Client-ID",
}

// normalizeAuthorization returns the usual spelling of "scheme credentials": the scheme is
// case-insensitive (RFC 9110), and any white space may follow it.
func normalizeAuthorization(value string) string {
	scheme, credentials := cutWord(value)
	if credentials = strings.TrimSpace(credentials); credentials == "" {
		return value // a key without a scheme is case-sensitive
	}
	if i := slices.IndexFunc(authSchemes, func(usual string) bool { return strings.EqualFold(scheme, usual) }); i >= 0 {
		scheme = authSchemes[i]
	} else {
		scheme = http.CanonicalHeaderKey(scheme)
	}
	switch scheme {
	case "Bearer":
		credentials, _ = cutWord(credentials) // as in [Bearer]
	case "Basic":
		// Decoders ignore the unused bits of the last character, and some accept missing padding.
		credentials, _ = cutWord(credentials)
		if decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(credentials, "=")); err == nil {
			credentials = base64.StdEncoding.EncodeToString(decoded)
		}
	}
	return scheme + " " + credentials
}
