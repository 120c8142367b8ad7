package descriptors

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/internal/reload"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func parseTexts(texts ...string) (*Config, error) {
	var files []reload.File
	for i, text := range texts {
		files = append(files, reload.File{Name: fmt.Sprintf("%c.yaml", 'a'+i), Data: []byte(text)})
	}
	return Parse(files)
}

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	config, err := parseTexts(text)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func TestParse_ErrorsNameFileLineAndCause(t *testing.T) {
	const header = "domain: d\ndescriptors:\n"
	const atomicHeader = "{domain: d, charging: all_or_nothing,\ndescriptors: [\n"
	for text, expected := range map[string]string{
		"":                                `1: the file is empty`,
		"descriptors: []":                 `1: the field "domain" is missing`,
		"domain: ''":                      `1: domain: it must not be empty`,
		"domain: d\ndescriptor: []":       `2: unknown field "descriptor"; did you mean "descriptors"`,
		"domain: d\ncharging: some":       `2: charging: unknown value "some"`,
		"domain: d\n\tdescriptors: []":    `2: not valid YAML`,
		"domain: d\n---\ndomain: e":       `3: a second document`,
		header + "- value: v":             `3: the field "key" is missing`,
		header + "- key:":                 `3: key: it must not be empty`,
		header + "- key: a*":              `3: key: a wildcard is supported only in "value"`,
		header + "- a":                    `3: expected .* found "a"`,
		header + "- key: a\n- key: a":     `4: duplicate descriptor "a"`,
		header + "- {key: a, value: [b]}": `3: value: expected one value, found a list`,
		header + "- {key: a, value: b, share_threshold: true}":                                   `3: share_threshold: it requires a value with "\*"`,
		header + "- {key: a, rate_limit: {requests_per_unit: 1}}":                                `3: rate_limit: it needs unit`,
		header + "- {key: a, rate_limit: {unit: fortnight}}":                                     `3: rate_limit: unit is "fortnight"`,
		header + "- {key: a, rate_limit: {unit: unknown}}":                                       `3: rate_limit: unit is "unknown"`,
		header + "- {key: a, rate_limit: {unit: day, requests_per_unit: -1}}":                    `3: rate_limit: requests_per_unit is "-1"`,
		header + "- {key: a, rate_limit: {unit: day, unlimited: true}}":                          `3: rate_limit: unit cannot be combined with unlimited`,
		header + "- {key: a, rate_limit: {unit: day, shadow_mode: true}}":                        `3: rate_limit: unknown field "shadow_mode"`,
		header + "- {key: a, rate_limit: {unit: day, name: n, replaces: [name: n]}}":             `3: .*"n" replaces itself`,
		header + "- {key: a, rate_limit: {unit: day, replaces: [name: '']}}":                     `3: .*must not be empty`,
		header + "- {key: a, rate_limit: {unit: day, limit: fixed-window 1/1h}}":                 `3: rate_limit: limit cannot be combined`,
		header + "- {key: a, rate_limit: {limit: fixed-window many/1h}}":                         `3: rate_limit: .*many`,
		header + "- {key: a, rate_limit: {limit: in-flight 3}}":                                  `3: rate_limit: in-flight is not supported`,
		header + "- {key: a, rate_limit: {limit: token-bucket 1/1h}}":                            `3: .*set the domain's charging`,
		"charging: always\n" + header + "- {key: a, rate_limit: {limit: sliding-log 1/1h}}":      `4: .*charging to all_or_nothing`,
		atomicHeader + "{key: a, quota_mode: true}]}":                                            `3: quota_mode: .*all_or_nothing`,
		atomicHeader + "{key: a, rate_limit: {limit: [sliding-log 1/1h, token-bucket 2/60m]}}]}": `3: .*same window`,
	} {
		if _, err := parseTexts(text); err == nil || !regexp.MustCompile(`^a\.yaml:`+expected).MatchString(err.Error()) {
			t.Errorf("%q: got %v, expected a.yaml:%s", text, err, expected)
		}
	}
	const expected = `b.yaml:1: domain: "d" is already defined in a.yaml`
	if _, err := parseTexts("domain: d", "domain: d"); err == nil || err.Error() != expected {
		t.Errorf("got %v, expected %s", err, expected)
	}
}

func TestParse_AcceptsFilesAsPeopleSaveThem(t *testing.T) {
	config := mustParse(t, "\ufeff---\r\ndomain: d\r\ndescriptors:\r\n"+
		"- {key: port, value: 080, rate_limit: &limit {unit: MiNuTe, requests_per_unit: 1_000}}\r\n"+
		"- {key: flag, value: true, rate_limit: {<<: *limit, name: n}, descriptors: }\r\n"+
		"- {key: bare, value: , rate_limit: {unit: day}, metadata: {since: 2026-01-01}}\r\n"+
		"- {key: none, rate_limit: }\r\n")
	var got []string
	for _, policy := range config.Policies {
		got = append(got, policy.Name+" "+policy.Limit.String())
	}
	expected := []string{"d:port=080 fixed-window 1000/1m", "d:flag=true fixed-window 1000/1m", "d:bare fixed-window 0/1d", "d:#request-limit unlimited"}
	if !slices.Equal(got, expected) {
		t.Errorf("got %q, expected %q", got, expected)
	}
}

func TestParse_PolicyNamesAreValidAndDistinct(t *testing.T) {
	long := strings.Repeat("é", 100)
	config := mustParse(t, fmt.Sprintf(`{domain: "d:", descriptors: [
		{key: a, value: "b,c", rate_limit: &limit {unit: day}}, {key: a, value: b, descriptors: [{key: c, rate_limit: *limit}]},
		{key: "a=b", rate_limit: *limit}, {key: a, value: "\n", rate_limit: *limit},
		{key: a, value: %s1, rate_limit: *limit}, {key: a, value: %[1]s2, rate_limit: *limit}]}`, long))
	names := map[string]bool{}
	for _, policy := range config.Policies {
		if err := policy.Validate(); err != nil || names[policy.Name] {
			t.Errorf("%q is invalid or repeated: %v", policy.Name, err)
		}
		names[policy.Name] = true
	}
}

func randomText(random *rand.Rand, alphabet string, maxLength int) string {
	text := make([]byte, random.IntN(maxLength+1))
	for i := range text {
		text[i] = alphabet[random.IntN(len(alphabet))]
	}
	return string(text)
}

func TestPatternIndex_FindsFirstInFileOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var index patternIndex
		var patterns []string
		var expected *node
		value := randomText(random, "ab", 6)
		for range random.IntN(8) {
			pattern := randomText(random, "ab", 4) + "*" + randomText(random, "ab*", 3)
			n := &node{value: pattern, patternParts: strings.Split(pattern, "*")}
			index.addNode(n)
			if patterns = append(patterns, pattern); expected == nil && matchesPattern(n.patternParts, value) {
				expected = n
			}
		}
		if actual := index.findFirst(value); actual != expected {
			t.Fatalf("%q on %q: got %+v, expected %+v", patterns, value, actual, expected)
		}
	}
}

func TestMatchesPattern_AgreesWithRegexp(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		pattern, value := randomText(random, "ab*", 3)+"*"+randomText(random, "ab*", 3), randomText(random, "ab", 6)
		expected := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$").MatchString(value)
		if got := matchesPattern(strings.Split(pattern, "*"), value); got != expected {
			t.Fatalf("%q on %q: got %t", pattern, value, got)
		}
	}
}

func TestBuildKey_IsInjective(t *testing.T) {
	random, entriesByKey := rand.New(rand.NewPCG(3, 4)), map[keyfuncs.Key]string{}
	for range 20_000 {
		var entries []*Entry
		var text string
		for range random.IntN(3) {
			entry := &Entry{Key: randomText(random, "a_=%|", 2), Value: randomText(random, "a_=|\xff", 2)}
			entries, text = append(entries, entry), text+fmt.Sprintf("%q%q", entry.Key, entry.Value)
		}
		key := (*Rule)(nil).BuildKey(entries, false)
		if other, found := entriesByKey[key]; found && other != text {
			t.Fatalf("%s and %s have the key %v", text, other, key)
		}
		entriesByKey[key] = text
	}
}

func TestBuildKey_PutsVariableEntriesFirst(t *testing.T) {
	config := mustParse(t, "{domain: d, descriptors: [{key: route, value: api, descriptors: [{key: user, rate_limit: {unit: day}}]}]}")
	entries := []*Entry{{Key: "route", Value: "api"}, {Key: "user", Value: "42"}}
	const expected = "entry:user=42 + entry:route=api"
	if got := config.Domains["d"].FindRule(entries).BuildKey(entries, true).String(); got != expected {
		t.Errorf("got %s, expected %s", got, expected)
	}
}

func TestReadFiles_ConfigMapLayout(t *testing.T) {
	root := t.TempDir()
	if _, err := ReadFiles(root); err == nil {
		t.Error("an empty directory was accepted")
	}
	for _, name := range []string{"..2026/a.yaml", "nested/no-extension", "b.yaml~", ".b.yaml.swp"} {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	if err := errors.Join(os.Symlink("..2026", filepath.Join(root, "..data")), os.Symlink("..data/a.yaml", filepath.Join(root, "a.yaml"))); err != nil {
		t.Fatal(err)
	}
	files, err := ReadFiles(root)
	if err != nil || len(files) != 2 || filepath.Base(files[0].Name) != "a.yaml" || filepath.Base(files[1].Name) != "no-extension" {
		t.Errorf("got %v, %v", files, err)
	}

	if err := os.Symlink(".", filepath.Join(root, "cycle")); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadFiles(root); err == nil {
		t.Error("a cycle of symbolic links was accepted")
	}
}

func FuzzParse(f *testing.F) {
	f.Add("domain: d\ndescriptors:\n- {key: a, value: b*, share_threshold: true, metadata: {a: [1]}, rate_limit: {unit: day, requests_per_unit: 1}}")
	f.Add("domain: d\ncharging: always\ndescriptors:\n- {key: a, descriptors: [{key: b, rate_limit: {limit: [token-bucket 1/s, calendar 5/day]}}]}")
	f.Fuzz(func(t *testing.T, text string) {
		config, err := parseTexts(text)
		if err != nil {
			return
		}
		for _, policy := range config.Policies {
			if err := policy.Validate(); err != nil {
				t.Fatal(err)
			}
		}
	})
}
