package keyfuncs_test

import (
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

var (
	user  = keyfuncs.UserKey("42")
	items = keyfuncs.RouteKey("GET", "/items/{id}")
	// The SHA-256 of "abc" starts with ba7816bf8f01cfea414140de (FIPS 180).
	abc = keyfuncs.SecretKey("abc")
)

func formatStored(k keyfuncs.Key) string { return string(k.AppendStored(nil)) }

func TestKey_StoredAndTextForms(t *testing.T) {
	for _, tc := range []struct {
		key             keyfuncs.Key
		stored, printed string
	}{
		{absent, "", ""},
		{user, "{u42}", "user:42"},
		{keyfuncs.UserKey("203.0.113.7"), "{u203.0.113.7}", "user:203.0.113.7"},
		{keyfuncs.UserKey("Zoë+x@example.com"), "{uZoë+x@example.com}", "user:Zoë+x@example.com"},
		{keyfuncs.UserKey("}a| 5%"), "{u%7Da%7C%205%25}", "user:}a| 5%"},
		{keyfuncs.UserKey("\x1b[2J\xff\u202e"), "{u%1B[2J%FF%E2%80%AE}", `user:"\x1b[2J\xff\u202e"`},
		{keyfuncs.UserKey("a + global"), "{ua%20+%20global}", `user:"a + global"`},
		{parseIPKey("::ffff:203.0.113.7"), "{a203.0.113.7}", "ip:203.0.113.7"},
		{parseIPKey("2001:db8:1:2:ffff::9%eth0"), "{a2001:db8:1:2::}", "ip:2001:db8:1:2::/64"},
		{keyfuncs.IPKey(netip.Addr{}), "{aunknown}", "ip:unknown"},
		{abc, "{sungWv48Bz-pBQUDe}", "digest:ungWv48Bz-pBQUDe"},
		{items, "{rGET%20/items/%7Bid%7D}", "route:GET /items/{id}"},
		{keyfuncs.RouteKey("HEAD", "/"), "{rGET%20/}", "route:GET /"},
		{keyfuncs.RouteKey("BREW", "/"), "{rOTHER%20/}", "route:OTHER /"},
		{keyfuncs.RouteKey("PUT", ""), "{runmatched}", "route:unmatched"},
		{keyfuncs.RouteKey("QUERY", "/"), "{rQUERY%20/}", "route:QUERY /"},
		{keyfuncs.IDKey("org", "42"), "{iorg:42}", "org:42"},
		{keyfuncs.IDKey("org", "a:b|c"), "{iorg:a:b%7Cc}", "org:a:b|c"},
		{keyfuncs.IDKey("cafe", ":1"), "{icafe::1}", `cafe:":1"`},
		{keyfuncs.GlobalKey(), "{g}", "global"},
		{keyfuncs.JoinKeys(parseIPKey("203.0.113.7"), abc), "{a203.0.113.7}sungWv48Bz-pBQUDe|", "ip:203.0.113.7 + digest:ungWv48Bz-pBQUDe"},
		{keyfuncs.JoinKeys(items, user), "{u42}rGET%20/items/%7Bid%7D|", "user:42 + route:GET /items/{id}"},
	} {
		if formatStored(tc.key) != tc.stored || tc.key.String() != tc.printed {
			t.Errorf("actual %s and %s, expected %s and %s", formatStored(tc.key), tc.key, tc.stored, tc.printed)
		}
		assertRoundTrip(t, tc.key)
	}
}

func assertRoundTrip(t *testing.T, key keyfuncs.Key) {
	t.Helper()
	text, _ := key.MarshalText()
	back := keyfuncs.UserKey("earlier")
	if err := back.UnmarshalText(text); err != nil || back != key {
		t.Errorf("%q (%s) reads back as %s, %v", text, formatStored(key), formatStored(back), err)
	}
	const counterName = "60f:a|b}"
	if cut, rest, ok := keyfuncs.CutStored(formatStored(key) + counterName); ok == key.IsZero() || cut != key || rest != counterName {
		t.Errorf("CutStored(%q) returns %q, %q, %v", formatStored(key), cut, rest, ok)
	}
	if !utf8.Valid(text) || strings.ContainsFunc(string(text), func(r rune) bool { return !unicode.IsPrint(r) }) {
		t.Errorf("%q is not safe for a terminal", text)
	}
}

func TestKey_Zero(t *testing.T) {
	for i, key := range []keyfuncs.Key{
		keyfuncs.UserKey(""), keyfuncs.IDKey("org", ""), keyfuncs.SecretKey(""), keyfuncs.FieldKey(" \t"),
		keyfuncs.JoinKeys(), keyfuncs.JoinKeys(user, absent),
	} {
		if key != absent || !key.IsZero() || len(slices.Collect(key.Parts())) > 0 {
			t.Errorf("key %d is %q", i, key)
		}
	}
}

func TestJoinKeys_FlattensParts(t *testing.T) {
	join, u := keyfuncs.JoinKeys, keyfuncs.UserKey
	if join(user) != user || join(abc, join(items, user)) != join(join(abc, items), user) {
		t.Error("nesting changes a join")
	}
	if join(u("ab"), u("c")) == join(u("a"), u("bc")) || join(user, abc) == join(abc, user) {
		t.Error("different joins are equal")
	}
	actual := slices.Collect(join(items, user, keyfuncs.GlobalKey(), abc).Parts())
	if expected := []keyfuncs.Key{user, keyfuncs.GlobalKey(), abc, items}; !slices.Equal(actual, expected) {
		t.Errorf("parts %v, expected %v", actual, expected)
	}
}

func TestKey_LongIDIsDigested(t *testing.T) {
	long := "/" + strings.Repeat("x", 10_000)
	seen := map[string]bool{}
	for _, key := range []keyfuncs.Key{
		keyfuncs.UserKey(long), keyfuncs.UserKey(long + "y"), keyfuncs.UserKey("GET " + long),
		keyfuncs.UserKey(strings.Repeat("{", 100)), keyfuncs.SecretKey(long), keyfuncs.RouteKey("GET", long),
	} {
		if len(formatStored(key)) != 19 || seen[formatStored(key)] {
			t.Errorf("%s is too long or not unique", formatStored(key))
		}
		seen[formatStored(key)] = true
		assertRoundTrip(t, key)
	}
}

func TestFieldKey_FoldsEveryLetter(t *testing.T) {
	if keyfuncs.FieldKey("\u00a0 ABC\n") != abc {
		t.Error("FieldKey is not the SecretKey of the trimmed, lower-case text")
	}
	for r := range rune(0x20000) {
		for _, other := range []rune{unicode.SimpleFold(r), unicode.ToLower(r), unicode.ToUpper(r)} {
			if other != r && keyfuncs.FieldKey(string(r)) != keyfuncs.FieldKey(string(other)) {
				t.Errorf("%U and %U differ", r, other)
			}
		}
	}
}

func TestUserKey_IndependentOfUnicodeVersion(t *testing.T) {
	for id, expected := range map[string]string{
		"jos\u00e9":   "jos\u00e9",
		"a\U00050000": "a\U00050000", // unassigned
		"a\u0085":     "a%C2%85",
		"a\u00a0":     "a%C2%A0",
		"a\u202e":     "a%E2%80%AE",
		"a\ue000":     "a%EE%80%80",
	} {
		key := keyfuncs.UserKey(id)
		if formatStored(key) != "{u"+expected+"}" {
			t.Errorf("%+q is stored as %+q, expected %+q", id, formatStored(key), expected)
		}
		assertRoundTrip(t, key)
	}
}

func TestParseKey(t *testing.T) {
	bob := keyfuncs.FieldKey("bob+tag@example.com")
	for text, expected := range map[string]keyfuncs.Key{
		" 203.0.113.7\r\n":           parseIPKey("203.0.113.7"),
		"IP: 203.0.113.7:443":        parseIPKey("203.0.113.7"),
		"ip:203.0.113.7/32":          parseIPKey("203.0.113.7"),
		"2001:db8:1:2::1":            parseIPKey("2001:db8:1:2::"),
		"2001:db8:1:2::/64":          parseIPKey("2001:db8:1:2::"),
		"user:a%20b":                 keyfuncs.UserKey("a%20b"),
		"key:aB+c/d+==":              keyfuncs.SecretKey("aB+c/d+=="),
		`key:"a + b"`:                keyfuncs.SecretKey("a + b"),
		"email:Bob+Tag@Example.com":  bob,
		"field: Bob+Tag@Example.com": bob,
		"Org: 42":                    keyfuncs.IDKey("org", "42"),
		"user:a+org:42":              keyfuncs.UserKey("a+org:42"),
		"user:42 + org:42":           keyfuncs.JoinKeys(user, keyfuncs.IDKey("org", "42")),
		"10.1.2.3/8":                 parsePrefixKey("10.0.0.0/8"),
		"ip:2001:db8::/48":           parsePrefixKey("2001:db8::/48"),
		"ip:2001:db8::1/128":         parseIPKey("2001:db8::"),
		"route:head /items/{id}":     items,

		"203.0.113.7 + email:bob+tag@example.com": keyfuncs.JoinKeys(parseIPKey("203.0.113.7"), bob),
		"user:42+route:GET /items/{id}":           keyfuncs.JoinKeys(user, items),
	} {
		if actual, err := keyfuncs.ParseKey(text); err != nil || actual != expected {
			t.Errorf("%q: actual %q, %v; expected %q", text, actual, err, expected)
		}
	}
}

func TestParseKey_ErrorsOmitSecrets(t *testing.T) {
	for text, hint := range map[string]string{
		"":                    "user:ID",
		"hunter2":             "key:API-KEY",
		"hunter2@example.com": "email:ADDRESS",
		"203.0.113.777":       "0 to 255",
		"fe80::1::2":          "invalid IPv6",
		"org:":                "nothing follows the kind",
		"org-digest:hunter2":  "a digest is",
		"hunter2:x":           "key:API-KEY",
		"user:":               "nothing follows user",
		"key:hunter2 + ":      "part 2",
		`key:"hunter2`:        "quoted",
		"ip:hunter2":          "ip:203.0.113.7",
		"ip:10.0.0.0/33":      "CIDR range",
		"ip:2001:db8::/129":   "/48",
		"digest:hunter2":      "key:API-KEY",
		"route:/hunter2":      "route:GET",
		"route:GTE /things":   "route:GET",
	} {
		_, err := keyfuncs.ParseKey(text)
		if err == nil || !strings.Contains(err.Error(), hint) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: error %v, expected one with %q and no secret", text, err, hint)
		}
	}
}

func FuzzParseKey(f *testing.F) {
	for _, seed := range []string{
		"ip:::1 + user:a", "email:a+b@c+route:GET /", `user:"\n" + global`, "digest:ungWv48Bz-pBQUDe",
		`a:"b`, `"`, "a +", "+ a", " ", "+ip:", "}|u{", "\xff", "\ufffd", "%41", ":1", "org:42", "10.0.0.0/8", "{a::}u1|60f:p",
	} {
		f.Add(seed)
	}
	const part = `[A-Za-z][^{}|\x00-\x20\x7f]*`
	storedForm := regexp.MustCompile(`^(\{` + part + `\}(` + part + `\|)*)?$`)
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := keyfuncs.ParseKey(text)
		if (err != nil) != parsed.IsZero() {
			t.Fatalf("actual key %q with error %v", parsed, err)
		}
		if cut, rest, ok := keyfuncs.CutStored(text); formatStored(cut)+rest != text || ok == cut.IsZero() {
			t.Errorf("CutStored returns %q, %q, %v", cut, rest, ok)
		}
		asUser, asID, asRoute := keyfuncs.UserKey(text), keyfuncs.IDKey("cafe", text), keyfuncs.RouteKey("GET", text)
		for _, key := range []keyfuncs.Key{parsed, asUser, asID, asRoute, keyfuncs.JoinKeys(asUser, asID, asUser, asRoute, asRoute)} {
			assertRoundTrip(t, key)
			if !storedForm.MatchString(formatStored(key)) {
				t.Errorf("malformed stored form %q", formatStored(key))
			}
			if keyfuncs.JoinKeys(slices.Collect(key.Parts())...) != key {
				t.Errorf("%q is not the join of its parts", key)
			}
		}
	})
}

func TestID(t *testing.T) {
	org := keyfuncs.IDKey("org", "42")
	assertKey(t, keyfuncs.ID("org", func(*http.Request) string { return "42" }), newRequest("/", ""), org, 0)
	if org == user || org == keyfuncs.IDKey("team", "42") || org == keyfuncs.UserKey("org:42") {
		t.Errorf("%s equals a key of another kind", org)
	}
	long := keyfuncs.IDKey("org", strings.Repeat("x", 129))
	if !strings.HasPrefix(long.String(), "org-digest:") || long == keyfuncs.IDKey("org", strings.Repeat("x", 130)) {
		t.Errorf("a long ID has the key %s", long)
	}
	assertRoundTrip(t, long)
}

func TestKey_Contains(t *testing.T) {
	key := keyfuncs.JoinKeys(parseIPKey("203.0.113.7"), user, items)
	for text, expected := range map[string]bool{
		"": true, "user:42": true, "user:42 + 203.0.113.7": true, "route:GET /items/{id}": true, "203.0.113.0/24": true,
		"user:4": false, "org:42": false, "user:42 + 203.0.113.8": false, "203.0.114.0/24": false, "::/0": false,
	} {
		var part keyfuncs.Key
		if err := part.UnmarshalText([]byte(text)); err != nil || key.Contains(part) != expected {
			t.Errorf("%q: expected %v, error %v", text, expected, err)
		}
	}
}

func TestCutStored_RejectsOtherKeys(t *testing.T) {
	for _, text := range []string{"", "u42", "{u42", "{}", "{#}roster", "{x1}60f:p", "{u%zz}", "{a10.0.0.999}", "{runmatched}u1|"} {
		if key, _, ok := keyfuncs.CutStored(text); ok {
			t.Errorf("%q is parsed as %s", text, key)
		}
	}
}
