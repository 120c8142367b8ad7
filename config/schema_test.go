package config_test

import (
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

func validateAgainstSchema(t *testing.T, text string) error {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile("schema.json")
	if err != nil {
		t.Fatal(err)
	}
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(convertToJSON(t, text, "")))
	if err != nil {
		t.Fatal(err)
	}
	return schema.Validate(document)
}

// schemaPart has the members of a schema that these tests read.
type schemaPart struct {
	Properties, Definitions map[string]schemaPart
	AnyOf                   []schemaPart
	Enum                    []string
	Examples                []json.RawMessage
}

func readSchema(t *testing.T) (root schemaPart) {
	t.Helper()
	data, err := os.ReadFile("schema.json")
	if err == nil {
		err = json.Unmarshal(data, &root)
	}
	if err != nil {
		t.Fatal(err)
	}
	return root
}

func TestSchema_NamesMatchLoader(t *testing.T) {
	root := readSchema(t)
	policy, key := root.Definitions["policy"], root.Definitions["key"]
	fields := func(s schemaPart) []string { return slices.Collect(maps.Keys(s.Properties)) }
	keyForms := key.AnyOf[0].Enum
	for _, example := range key.AnyOf[1].Examples {
		keyForms = append(keyForms, string(example[1:slices.Index(example, ':')+1]))
	}
	const unknown = "zzzzzzzz" // the error lists every name that the loader accepts
	for text, expected := range map[string][]string{
		"policies: []\n" + unknown + ": 1":                                         fields(root),
		buildValidFile(unknown + ": 1"):                                            fields(policy),
		buildValidFile("ban: {after: 1, within: 1s, for: 1s, " + unknown + ": 1}"): fields(policy.Properties["ban"]),
		buildValidFile("algorithm: " + unknown):                                    policy.Properties["algorithm"].Enum,
		buildValidFile("on_failure: " + unknown):                                   policy.Properties["on_failure"].Enum,
		buildValidFile("key: " + unknown):                                          keyForms,
	} {
		_, list, _ := strings.Cut(collectErrors(t, text)[0].Message, "expected one of ")
		actual := strings.Split(list, ", ")
		slices.Sort(actual)
		if slices.Sort(expected); !slices.Equal(actual, expected) {
			t.Errorf("the loader knows %q, and the schema %q", actual, expected)
		}
	}
}

func TestSchema_FieldsArePinnedAndDocumented(t *testing.T) {
	root, pinned, page := readSchema(t), readFixture(t, "pinned.yaml")+readFixture(t, "pinned-contracts.yaml"), readFixture(t, "../../docs/policy-file.md")
	for _, part := range []schemaPart{root, root.Definitions["policy"]} {
		for field := range part.Properties {
			if !strings.Contains(pinned, field+": ") && !strings.Contains(pinned, field+":\n") {
				t.Errorf("the pinned files lack %s", field)
			}
			if !strings.Contains(page, "`"+field+"`") {
				t.Errorf("the docs lack %s", field)
			}
		}
	}
}

func TestSchema_AcceptsValidFiles(t *testing.T) {
	root := readSchema(t)
	files := []string{readFixture(t, "sample.yaml"), readFixture(t, "pinned.yaml"), readFixture(t, "pinned-contracts.yaml"), "policies: []"}
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readFixture(t, "../../docs/policy-file.md"), -1) {
		files = append(files, block[1])
	}
	for _, limit := range []string{"100/h", "100 / hour", "1,000 per day", "0/1s", "unlimited", "in-flight 5"} {
		files = append(files, buildPolicyFile("limit: "+limit))
	}
	for field, part := range map[string]schemaPart{
		"match": root.Definitions["pattern"], "key": root.Definitions["key"].AnyOf[1], "sync": root.Definitions["duration"],
		"refund_if": root.Definitions["status"].AnyOf[1], "exempt": root.Definitions["range"],
		"warn_at": root.Definitions["policy"].Properties["warn_at"],
	} {
		for _, example := range part.Examples {
			files = append(files, buildValidFile(field+": "+string(example))+"trusted_proxies: ::1")
		}
	}
	for field, part := range root.Properties {
		for _, example := range part.Examples {
			files = append(files, "policies: []\ntrusted_proxies: ::1\n"+field+": "+string(example))
		}
	}
	for _, text := range files {
		mustParse(t, text)
		if err := validateAgainstSchema(t, text); err != nil {
			t.Errorf("the schema refuses\n%s\n%v", text, err)
		}
	}
}

func TestSchema_RejectsStructuralErrors(t *testing.T) {
	for _, m := range schemaErrorCases {
		if validateAgainstSchema(t, m.text) == nil {
			t.Errorf("the schema accepts\n%s", m.text)
		}
	}
}
