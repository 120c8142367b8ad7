package keyfuncs_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"golang.org/x/text/unicode/norm"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

func TestFieldKey_UsualSpellingKeepsStoredKey(t *testing.T) {
	for usual, variants := range map[string][]string{
		"ren\u00e9@example.com": {"rene\u0301@example.com", "RENE\u0301@example.com", "\uff52en\u00c9\uff20example.com", "ren\u00e9@example.com\x00"},
		"office":                {"o\ufb03ce", "\U0001d428ffice"},
		"ismail":                {"\u0130smail", "I\u0307smail", "i\u0307smail"},
		"\u01f0":                {"J\u030c"},
		"\ud55c":                {"\u1112\u1161\u11ab"},
		"stra\u00dfe":           {"STRA\u1e9eE"},
	} {
		for _, text := range append(variants, usual) {
			if keyfuncs.FieldKey(text) != keyfuncs.SecretKey(usual) {
				t.Errorf("%+q does not have the key of %+q", text, usual)
			}
		}
	}
	if keyfuncs.FieldKey("ren\u00e9") == keyfuncs.FieldKey("rene") {
		t.Error("an accent is ignored")
	}
}

// sampleLetters has letters with special case mappings, compatibility forms and combining marks.
var sampleLetters = []rune("aEiIjJkS@. 1éÅñİıßẞǰΐσςΣµЙйёＡｚ①ﬁǅ한ｶﾞガ\u212a\u212b\u0301\u0307\u0308\u030c\u0323\u00a0")

func generateText(random *rand.Rand) string {
	letters := make([]rune, 1+random.IntN(8))
	for i := range letters {
		letters[i] = sampleLetters[random.IntN(len(sampleLetters))]
	}
	return string(letters)
}

func TestFieldKey_PropertyOneKeyPerIdentity(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		text := generateText(random)
		key := keyfuncs.FieldKey(text)
		for name, transform := range map[string]func(string) string{
			"NFC": norm.NFC.String, "NFD": norm.NFD.String, "NFKC": norm.NFKC.String, "NFKD": norm.NFKD.String,
			"lowercase": strings.ToLower, "uppercase": strings.ToUpper,
			"padding": func(text string) string { return "\t " + text + "\u3000\n" },
		} {
			if keyfuncs.FieldKey(transform(text)) != key {
				t.Fatalf("%s changes the key of %+q", name, text)
			}
		}
		if keyfuncs.FieldKey("a"+text) == keyfuncs.FieldKey("b"+text) || keyfuncs.FieldKey(text+"0") == key {
			t.Fatalf("different texts around %+q share a key", text)
		}
	}
}

func FuzzFieldKey(f *testing.F) {
	f.Add("Ren\u00e9@example.com")
	f.Add(string(sampleLetters))
	f.Fuzz(func(t *testing.T, text string) {
		// Over 30 combining marks in a row make norm insert U+034F, at a position that depends on the form.
		if len(text) > 300 || strings.ContainsRune(norm.NFKD.String(text), '\u034f') || !strings.EqualFold(text, strings.ToValidUTF8(text, "")) {
			return
		}
		for _, form := range []norm.Form{norm.NFC, norm.NFD, norm.NFKC, norm.NFKD} {
			if keyfuncs.FieldKey(form.String(text)) != keyfuncs.FieldKey(text) {
				t.Errorf("form %d changes the key of %+q", form, text)
			}
		}
	})
}

func TestHeader_AuthorizationSchemeSpellings(t *testing.T) {
	for usual, variants := range map[string][]string{
		"ApiKey k":        {"apikey k", "APIKEY \t k"},
		"Bearer K":        {"bearer K", "Bearer K ignored"},
		"Token k":         {"token k"},
		"Basic YTpiYw==":  {"BASIC YTpiYw", "Basic YTpiYx=="},
		"Api-Key k":       {"API-KEY k", "api-key k"},
		`Digest a=1, b=2`: {`digest  a=1, b=2`},
		"sk_Live":         nil,
	} {
		for _, value := range append(variants, usual) {
			assertKey(t, keyfuncs.Header("authorization"), newRequest("/", "", "Authorization", value), keyfuncs.SecretKey(usual), 0)
		}
	}
	assertKey(t, keyfuncs.Header("X-Key"), newRequest("/", "", "X-Key", "apikey  k"), keyfuncs.SecretKey("apikey  k"), 0)
}

func TestHeader_PropertySchemeIsCaseInsensitive(t *testing.T) {
	random, keyFunc := rand.New(rand.NewPCG(3, 4)), keyfuncs.Header("Authorization")
	getKey := func(value string) keyfuncs.Key {
		key, _ := keyFunc(newRequest("/", "", "Authorization", value), client)
		return key
	}
	for _, scheme := range []string{"Bearer", "Basic", "ApiKey", "AWS4-HMAC-SHA256", "My_own.Scheme-x"} {
		for range 100 {
			variant := strings.Map(func(r rune) rune {
				return rune([]func(string) string{strings.ToLower, strings.ToUpper}[random.IntN(2)](string(r))[0])
			}, scheme) + strings.Repeat(" ", 1+random.IntN(3))
			if getKey(variant+"abcd") != getKey(scheme+" abcd") || getKey(variant+"abcd") == getKey(scheme+" abcD") {
				t.Fatalf("%q differs from %q, or folds the credentials", variant, scheme)
			}
		}
	}
}
