package docs_test

import (
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
)

const modulePath = "github.com/ratelimit/ratelimit"

// layers lists the packages in the order in which a request passes through them, as in
// docs/architecture.md. A package imports none from an earlier layer. A name includes its
// subdirectories, unless they are listed themselves.
var layers = [][]string{
	{"cmd", "example", "test"},
	{"internal/daemon"},
	{"admin", "metrics", "otelratelimit"},
	{"internal/manage", "internal/stats"},
	{"config", "internal/rltest"},
	{"."},
	{"middleware"},
	{"internal/engine"},
	{"internal/store/regionstore"},
	{"internal/store/cachedstore"},
	{"internal/store/memstore", "internal/store/redisstore", "internal/rules", "internal/waitqueue"},
	{"algorithms", "headers", "keyfuncs", "lua", "internal"},
}

// findLayer returns the index in layers of a package of this module.
func findLayer(t *testing.T, importPath string) int {
	name := strings.TrimPrefix(strings.TrimPrefix(importPath, modulePath), "/")
	for name = path.Clean(name); ; name = path.Dir(name) {
		if index := slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, name) }); index >= 0 {
			return index
		}
		if !strings.Contains(name, "/") {
			t.Fatalf("%s is not in layers", importPath)
		}
	}
}

func runGoList(t *testing.T, args ...string) string {
	command := exec.Command("go", append([]string{"list"}, args...)...)
	command.Dir = "../.."
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%v: %v", command, err)
	}
	return string(output)
}

func TestImports_FollowLayers(t *testing.T) {
	engineLayer, checkedCount := findLayer(t, modulePath+"/internal/engine"), 0
	for line := range strings.Lines(runGoList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")) {
		paths := strings.Fields(line)
		importer, layer := paths[0], findLayer(t, paths[0])
		isBelowHTTP := layer >= engineLayer && layer < len(layers)-1
		for _, imported := range paths[1:] {
			isOwn := strings.HasPrefix(imported, modulePath)
			if isOwn && findLayer(t, imported) < layer || isBelowHTTP && imported == "net/http" {
				t.Errorf("%s must not import %s", importer, imported)
			}
			if isOwn {
				checkedCount++
			}
		}
	}
	if checkedCount == 0 {
		t.Errorf("found no import of %s", modulePath)
	}
}

func TestImports_CoreHasNoOptionalDependencies(t *testing.T) {
	packages := strings.Fields(runGoList(t, "-deps", ".", "./algorithms", "./headers", "./keyfuncs"))
	if !slices.Contains(packages, "github.com/redis/go-redis/v9") {
		t.Fatalf("go list printed %q", packages)
	}
	for _, forbidden := range []string{
		"prometheus", "go.opentelemetry.io", "grpc", "protobuf", "yaml", "fsnotify", "kong", "miniredis", "gopher-lua", "testing",
		"chi/v5/middleware", "net/http/pprof", "expvar", // these register debug handlers on http.DefaultServeMux
	} {
		if i := slices.IndexFunc(packages, func(path string) bool { return strings.Contains(path, forbidden) }); i >= 0 {
			t.Errorf("the core imports %s", packages[i])
		}
	}
}
