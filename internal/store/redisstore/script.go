package redisstore

import (
	"fmt"
	"io/fs"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/lua"
)

// A script's source and hash are boxed once, as go-redis takes them.
type script struct{ source, hash any }

// A scriptID names the files of a script. It holds only the algorithms that a call uses,
// because Redis executes every definition in every call.
type scriptID struct {
	algorithms uint64 // one bit for each index in fileIndexes
	driver     driver
	// hasSchemeList is set if the algorithms are wrapped for lua/schemes.lua. A single scheme is faster without.
	hasSchemeList bool
}

// A driver is the file that ends a script.
type driver uint8

const (
	admitOne driver = iota
	admitIndependent
	admitGroups
)

var driverFiles = [...]string{admitOne: "admit_one", admitIndependent: "admit_independent", admitGroups: "admit_groups"}

// adjustmentsHeading starts the section of an algorithm's file that only admitGroups needs.
const adjustmentsHeading = "\n-- Adjustments\n"

// algorithmWrapper makes an algorithm's file an element of the list that lua/schemes.lua reads.
const algorithmWrapper = `function(windowMicros, parameter1, parameter2)
%s
return {
  load = load, charge = charge, applyLimit = applyLimit, findAdmissionTime = findAdmissionTime,
  isStale = isStale, adjust = adjust, renew = renew,
}
end,
`

// fileIndexes numbers the files of package lua by their name without the extension, which is Kind.Script.
var fileNames, fileIndexes = listFiles()

func listFiles() (names []string, indexes map[string]int) {
	paths, _ := fs.Glob(lua.Files, "*.lua") // the pattern is valid
	indexes = map[string]int{}
	for i, path := range paths {
		names = append(names, strings.TrimSuffix(path, ".lua"))
		indexes[names[i]] = i
	}
	return names, indexes
}

var scripts sync.Map // scriptID to *script

func getScript(id scriptID) *script {
	cached, found := scripts.Load(id)
	if !found {
		source := assembleScript(id)
		cached, _ = scripts.LoadOrStore(id, &script{source, redis.NewScript(source).Hash()})
	}
	return cached.(*script)
}

func assembleScript(id scriptID) string {
	var algorithms string
	for i, name := range fileNames {
		if id.algorithms&(1<<i) == 0 {
			continue
		}
		source := readFile(name)
		if id.driver != admitGroups {
			source, _, _ = strings.Cut(source, adjustmentsHeading)
		}
		if id.hasSchemeList {
			source = fmt.Sprintf(algorithmWrapper, source)
		}
		algorithms += source
	}
	if id.hasSchemeList {
		algorithms = "local algorithms = {\n" + algorithms + "}\n" + readFile("schemes")
	}
	if id.driver != admitOne {
		algorithms += readFile("batch")
	}
	return readFile("struct_fallback") + readFile("prelude") + readFile("record") + algorithms + readFile(driverFiles[id.driver])
}

func readFile(name string) string {
	source, err := lua.Files.ReadFile(name + ".lua")
	if err != nil {
		panic(err) // the files are embedded
	}
	return string(source)
}
