package config_test

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/config"
	"github.com/ratelimit/ratelimit/internal/keyinfo"
)

func TestLoad_SampleWithoutFuncs(t *testing.T) {
	file, err := config.Load("testdata/sample.yaml", nil)
	if err != nil {
		t.Fatal(err)
	}
	login, api, address := file.Policies()[0], file.Policies()[1], file.Policies()[2]
	if login.Limit != algorithms.SlidingLog(5, 5*time.Minute) || login.OnFailure != ratelimit.FailClosed ||
		api.Limit != algorithms.TokenBucket(100, time.Hour) || api.Tiers["pro"] != algorithms.TokenBucket(1000, time.Hour) ||
		address.Limit != algorithms.SlidingWindow(300, time.Minute) {
		t.Errorf("read as\n%s", summarize(file))
	}
}

func TestLoad_MissingFile(t *testing.T) {
	if _, err := config.Load("testdata/none.yaml", nil); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("actual %v", err)
	}
}

func convertToJSON(t *testing.T, text, indent string) string {
	t.Helper()
	var tree any
	if err := yaml.Unmarshal([]byte(text), &tree); err != nil {
		t.Fatal(err)
	}
	data, err := json.MarshalIndent(tree, "", indent)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func encodeUTF16(text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = append(data, byte(unit), byte(unit>>8))
	}
	return string(data)
}

func TestParse_EncodingsAndLineEndings(t *testing.T) {
	for _, name := range []string{"sample.yaml", "pinned.yaml", "pinned-contracts.yaml"} {
		clean := readFixture(t, name)
		crlf := strings.ReplaceAll(clean, "\n", "\r\n")
		for form, text := range map[string]string{
			"CRLF":                       crlf,
			"CR":                         strings.ReplaceAll(clean, "\n", "\r"),
			"byte-order mark":            "\ufeff" + crlf,
			"UTF-16":                     encodeUTF16(crlf),
			"two byte-order marks":       "\ufeff\ufeff" + clean,
			"a header put before a mark": "# generated\n\ufeff" + clean,
			"UTF-16, no-break spaces":    encodeUTF16(strings.ReplaceAll(clean, " ", "\u00a0")),
			"a comment in Windows-1252":  "# caf\xe9 \x96 Jos\xe9\r\n" + crlf,
			"a version line":             "%YAML 1.2\n---\n" + clean,
			"indented":                   "  " + strings.ReplaceAll(clean, "\n", "\n  "),
			"no last newline":            strings.TrimSpace(clean),
			"trailing blanks":            strings.ReplaceAll(clean, "\n", " \t\n"),
			"no-break spaces":            strings.ReplaceAll(clean, " ", "\u00a0"),
			"document markers":           "---\n" + clean + "---\n",
			"JSON":                       convertToJSON(t, clean, "  "),
			"JSON with tabs":             "\ufeff" + convertToJSON(t, clean, "\t"),
			"JSON on one line":           strings.ReplaceAll(convertToJSON(t, clean, ""), "\n", ""),
			"JSON, slashes escaped":      strings.ReplaceAll(convertToJSON(t, clean, " "), "/", `\/`),
		} {
			t.Run(name+"/"+form, func(t *testing.T) {
				if actual, expected := summarize(mustParse(t, text)), summarize(mustParse(t, clean)); actual != expected {
					t.Errorf("actual\n%swant\n%s", actual, expected)
				}
			})
		}
	}
}

func TestParse_JSONEscapes(t *testing.T) {
	file := mustParse(t, `{"policies": [{"name": "\u00e9\ud83d\ude00 \\ud83d\\ude00", "limit": "1/s"}]}`)
	if actual, expected := file.Policies()[0].Name, `é😀 \ud83d\ude00`; actual != expected {
		t.Errorf("actual %q, expected %q", actual, expected)
	}
}

func TestParse_NameWithZeroWidthJoiner(t *testing.T) {
	const name = "👨\u200d🎨"
	if actual := mustParse(t, buildNamedFile(name)).Policies()[0].Name; actual != name {
		t.Errorf("actual %q", actual)
	}
}

func TestParse_EquivalentSpellings(t *testing.T) {
	for _, same := range [][]string{
		{"limit: 100/1h", "limit: 100/h", "limit: 100 / hour", "limit: 100/60m", "limit: 100 per hour", "limit: token-bucket 100/h"},
		{"limit: 1000/24h", "limit: 1000/day", "limit: 1,000/1d"},
		{"limit: 1/s|algorithm: sliding-log|tiers: {a: 2/s}", "limit: 1/s|algorithm: Sliding_Log|tiers: {a: 2/s}", "limit: sliding-log 1/s|tiers: {a: 2/s}"},
		{"limit: 1/s|key: header:X-Key", "limit: 1/s|key: [header: x-key]", `limit: 1/s|key: ["Header: X-KEY"]`},
		{"limit: 1/s", "limit: 1/s|key: IP", "limit: 1/s|shadow: no|on_failure: Local|x-owner: payments"},
		{"limit: 1/s|shadow: true", "limit: 1/s|shadow: Yes", `limit: 1/s|shadow: "true"`},
		{"limit: 1/s|warn_at: 0.8", "limit: 1/s|warn_at: 80%"},
		{"limit: calendar 5/month UTC reset-day 15", "limit: calendar 5/month|reset_day: 15", "limit: calendar 5/month UTC reset-day 15|reset_day: 2"},
		{"limit: 2/s", "<<: [{limit: 2/s}, {limit: 3/s}]", "limit: 2/s|<<: {limit: 3/s}"},
	} {
		read := func(lines string) string {
			return summarize(mustParse(t, buildPolicyFile(strings.Split(lines, "|")...)))
		}
		for _, lines := range same[1:] {
			if actual, expected := read(lines), read(same[0]); actual != expected {
				t.Errorf("%s gives\n%sand %s gives\n%s", lines, actual, same[0], expected)
			}
		}
	}
}

func TestNeeds(t *testing.T) {
	file := mustParse(t, readFixture(t, "pinned.yaml"))
	for policy, expected := range map[string][]config.Need{
		"reports": {
			{Source: config.NeedsHeader, Name: "X-User", IsProxyOnly: true, Field: "key", Text: "user-header:X-User", Line: 44},
			{Source: config.NeedsHeader, Name: "X-Cost", IsProxyOnly: true, Field: "cost", Text: "header:X-Cost", Line: 47},
		},
		"signup":    {{Source: config.NeedsBody, Name: "email", Field: "key", Text: "form:email", Line: 62}},
		"export":    {{Source: config.NeedsEnd, Field: "limit", Text: "in-flight 3 lease 30s", Line: 70}},
		"candidate": {{Source: config.NeedsAddress, Field: "key", Text: "ip", Line: 80}},
	} {
		if actual := file.Needs(policy); !slices.Equal(actual, expected) {
			t.Errorf("%s needs\n%+v, expected\n%+v", policy, actual, expected)
		}
	}
	for policy, sources := range map[string][]config.Source{
		"login": {config.NeedsAddress, config.NeedsBody, config.NeedsStatus, config.NeedsFunc},
		"api":   {config.NeedsHost, config.NeedsHeader, config.NeedsQuery},
		"items": {config.NeedsFunc, config.NeedsRoute},
	} {
		for _, source := range sources {
			if !slices.ContainsFunc(file.Needs(policy), func(n config.Need) bool { return n.Source == source }) {
				t.Errorf("%s lacks source %d", policy, source)
			}
		}
	}
}

func TestAllowMissing_StubsAdmitNothing(t *testing.T) {
	file, err := config.Load("testdata/pinned.yaml", &config.Funcs{AllowMissing: true})
	if err != nil {
		t.Fatal(err)
	}
	r, policies := newRequest("GET /search"), file.Policies()
	login, api, items, search := policies[0], policies[1], policies[2], policies[4]
	_, userErr := items.Key(r, netip.Addr{})
	_, keyErr := search.Key(r, netip.Addr{})
	_, tierErr := search.Tier(r)
	_, costErr := search.Cost(r)
	if slices.Contains([]error{userErr, keyErr, tierErr, costErr}, nil) || api.Skip(r) || login.RefundIf(418) {
		t.Error("a missing function returned a result")
	}
	assertStatus(t, file.Enforce(newFrozenLimiter(t))(okHandler), r, 500)
}

func TestFile_IsImmutable(t *testing.T) {
	file := mustParse(t, readFixture(t, "pinned.yaml"))
	before := summarize(file)
	api := &file.Policies()[1]
	clear(api.Tiers)
	api.Exempt[0], api.Name, file.Needs("api")[0].Name = "0.0.0.0/0", "other", "other"
	if summarize(file) != before {
		t.Error("the file changed")
	}
}

func TestAllowMissing_KeysAreDescribed(t *testing.T) {
	file, err := config.Parse("f", []byte(buildValidFile("key: [route, user, id:org, ip-prefix:24/48]")), &config.Funcs{AllowMissing: true})
	assertNoError(t, err)
	keyFunc := file.Policies()[0].Key
	if actual := keyinfo.Describe(keyFunc); actual != "route + user + id:org + ip-prefix:24/48" || !keyinfo.IsKnown(keyFunc) {
		t.Errorf("actual %q, known: %v", actual, keyinfo.IsKnown(keyFunc))
	}
}
