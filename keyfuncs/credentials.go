package keyfuncs

import (
	"net/http"
	"net/netip"
	"strings"

	"github.com/ratelimit/ratelimit/internal/keyspec"
)

// Header keys a request by the [SecretKey] of a header, such as an API key. A
// client can send any value. Two different values get 400.
//
// In Authorization and Proxy-Authorization the scheme takes its usual spelling,
// so "apikey k" has the key of "ApiKey k".
func Header(name string) Func {
	name = mustParseHeaderName("Header", name)
	hasScheme := name == "Authorization" || name == "Proxy-Authorization"
	return attachSpec(keyspec.Spec{Kind: keyspec.Secret, Label: "header:" + name}, func(r *http.Request, _ netip.Addr) (Key, error) {
		value, err := getSingleHeader(r, name)
		if hasScheme {
			value = normalizeAuthorization(value)
		}
		return SecretKey(value), err
	})
}

// Bearer keys a request by the [SecretKey] of the token in "Authorization:
// Bearer TOKEN". A client can send any value. Two different Authorization
// headers get 400.
func Bearer() Func {
	return attachSpec(keyspec.Spec{Kind: keyspec.Secret, Label: "bearer"}, func(r *http.Request, _ netip.Addr) (Key, error) {
		value, err := getSingleHeader(r, "Authorization")
		scheme, rest := cutWord(value)
		if !strings.EqualFold(scheme, "Bearer") {
			return Key{}, err
		}
		token, _ := cutWord(rest) // lenient handlers ignore further words, so these must not change the key
		return SecretKey(token), nil
	})
}

// Query keys a request by the [SecretKey] of a query parameter. A client can
// send any value. Two different values, under the name in any letter case, get 400.
func Query(name string) Func {
	mustHaveName("Query", name)
	return attachSpec(keyspec.Spec{Kind: keyspec.Secret, Label: "query:" + name}, func(r *http.Request, _ netip.Addr) (Key, error) {
		scan := fieldScan{form: name}
		scan.scanURLEncoded(r.URL.RawQuery)
		if scan.hasConflict {
			return Key{}, newAmbiguityError("query parameter", name)
		}
		if !scan.hasExactName {
			return Key{}, nil
		}
		return SecretKey(scan.lastValue), nil
	})
}

func getSingleHeader(r *http.Request, name string) (string, error) {
	values := r.Header[name]
	if len(values) == 0 {
		return "", nil
	}
	for _, value := range values[1:] {
		if value != values[0] {
			return "", newAmbiguityError("header", name)
		}
	}
	return strings.TrimSpace(values[0]), nil
}

func cutWord(text string) (word, rest string) {
	for word := range strings.FieldsSeq(text) {
		_, rest, _ = strings.Cut(text, word)
		return word, rest
	}
	return "", ""
}
