package main

import (
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_authz/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ratelimit/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	managerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// validateMessage decodes value into message, and applies the schema's constraints, also inside each typed_config.
func validateMessage(value any, message proto.Message) error {
	data, err := json.Marshal(value)
	if err = errors.Join(err, protojson.Unmarshal(data, message)); err != nil {
		return err
	}
	return protorange.Range(message.ProtoReflect(), func(path protopath.Values) error {
		if nested, isMessage := path.Index(-1).Value.Interface().(protoreflect.Message); isMessage {
			if validator, ok := nested.Interface().(interface{ Validate() error }); ok {
				return validator.Validate()
			}
		}
		return nil
	})
}

func validateBootstrap(text string) error {
	var value any
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		return err
	}
	return validateMessage(value, new(bootstrapv3.Bootstrap))
}

func TestDeploy_EnvoyFilesMatchSchemas(t *testing.T) {
	for _, path := range []string{"../deploy/envoy.yaml", "../deploy/rls/envoy.yaml"} {
		text := readFile(t, path)
		if err := validateBootstrap(text); err != nil {
			t.Errorf("%s: %v", path, err)
		}
		// The validation must find an unknown field and a violated constraint inside a typed_config.
		for _, replacement := range []string{"stat_prefx: front", `stat_prefix: ""`} {
			if validateBootstrap(strings.Replace(text, "stat_prefix: front", replacement, 1)) == nil {
				t.Errorf("%s is valid with %s", path, replacement)
			}
		}
	}
}

func TestDeploy_IstioPatchesMatchEnvoySchemas(t *testing.T) {
	var filter struct {
		Spec struct {
			ConfigPatches []struct {
				ApplyTo string `yaml:"applyTo"`
				Patch   struct{ Value any }
			} `yaml:"configPatches"`
		}
	}
	if err := yaml.Unmarshal([]byte(readFile(t, "../deploy/rls/istio.yaml")), &filter); err != nil || len(filter.Spec.ConfigPatches) != 2 {
		t.Fatalf("got %+v, %v", filter, err)
	}
	for _, patch := range filter.Spec.ConfigPatches {
		message := map[string]proto.Message{
			"HTTP_FILTER": new(managerv3.HttpFilter), "VIRTUAL_HOST": new(routev3.VirtualHost),
		}[patch.ApplyTo]
		value := patch.Patch.Value.(map[string]any)
		if patch.ApplyTo == "VIRTUAL_HOST" { // Istio merges the patch into a virtual host that has these
			value["name"], value["domains"] = "service", []string{"*"}
		}
		if err := validateMessage(value, message); err != nil {
			t.Errorf("%s: %v", patch.ApplyTo, err)
		}
	}
}

func TestDeploy_LimitsMatchEnvoyDescriptors(t *testing.T) {
	f := startFleet(t, readFile(t, "../deploy/rls/config/shop.yaml"))
	f.expect("remote_address=203.0.113.7; header_match=login remote_address=203.0.113.7", "OK: OK 599/600, OK 4/5")
}

// Each YAML block in the docs is an excerpt of a file that the tests above validate.
func TestDocs_YAMLBlocksComeFromDeployFiles(t *testing.T) {
	normalize := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	var deployed string
	for _, name := range []string{"envoy.yaml", "istio.yaml", "config/shop.yaml"} {
		deployed += normalize(readFile(t, "../deploy/rls/"+name))
	}
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readFile(t, "../docs/envoy.md"), -1)
	if len(blocks) == 0 {
		t.Fatal("docs/envoy.md has no YAML block")
	}
	for _, block := range blocks {
		if !strings.Contains(deployed, normalize(block[1])) {
			t.Errorf("deploy/rls does not contain:\n%s", block[1])
		}
	}
}
