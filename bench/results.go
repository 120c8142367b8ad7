package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
)

// A result has Measurements or an Error: the measurements of an implementation that miscounted are invalid.
type result struct {
	Name         string
	Class        class
	Measurements measurements `json:",omitempty"`
	Error        string       `json:",omitempty"`
}

// A resultSet is the content of the -results file.
type resultSet struct {
	Environment string
	Rows        map[string][]result
}

// loadResults returns an empty set if path is empty or does not exist.
func loadResults(path string) (*resultSet, error) {
	set := &resultSet{Rows: map[string][]result{}}
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return set, nil
	}
	if err == nil {
		err = json.Unmarshal(content, set)
	}
	if err != nil {
		return nil, fmt.Errorf("-results %s: %w", path, err)
	}
	return set, nil
}

func (s *resultSet) save(path string) error {
	if path == "" {
		return nil
	}
	content, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o644)
}

// listTables returns the measured rows in the order of allRows.
func (s *resultSet) listTables() []table {
	var tables []table
	for _, r := range allRows {
		if results := s.Rows[r.name]; len(results) > 0 {
			tables = append(tables, table{r, results})
		}
	}
	return tables
}

var (
	cpuModelPattern     = regexp.MustCompile(`model name\s*: (.*)`)
	redisVersionPattern = regexp.MustCompile(`v=(\S+)`)
	peerModulePattern   = regexp.MustCompile(`^github\.com/((?:redis|ulule|go-redis|throttled|sethvargo)/[^/]+|go-chi/httprate)`)
)

func describeEnvironment(o *options) (string, error) {
	processor := runtime.GOARCH
	if cpuInfo, err := os.ReadFile("/proc/cpuinfo"); err == nil {
		if match := cpuModelPattern.FindSubmatch(cpuInfo); match != nil {
			processor = string(match[1])
		}
	}
	redisVersion, err := readRedisVersion(cmp.Or(os.Getenv("RATELIMIT_REDIS_SERVER"), "redis-server"))
	if err != nil {
		return "", err
	}
	parts := []string{fmt.Sprintf("%d cores (%s)", runtime.NumCPU(), processor), runtime.GOOS, runtime.Version(), "Redis " + redisVersion}
	if o.redis8Binary != "" {
		if redisVersion, err = readRedisVersion(o.redis8Binary); err != nil {
			return "", err
		}
		parts = append(parts, "Redis "+redisVersion+" in the Redis 8 row")
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if match := peerModulePattern.FindStringSubmatch(module.Path); match != nil {
				parts = append(parts, match[1]+" "+module.Version)
			}
		}
	}
	text := fmt.Sprintf("%s. Iterations of %v.", strings.Join(parts, ", "), o.duration)
	if o.maxClients > 0 {
		text += fmt.Sprintf(" Every row was capped at %d clients.", o.maxClients)
	}
	if o.timeout > 0 {
		text += fmt.Sprintf(" Options.Timeout was %v.", o.timeout)
	}
	return text, nil
}

func readRedisVersion(binary string) (string, error) {
	output, err := exec.Command(binary, "--version").Output()
	match := redisVersionPattern.FindSubmatch(output)
	if err != nil || match == nil {
		return "", errors.Join(fmt.Errorf("%s --version printed no version", binary), err)
	}
	return string(match[1]), nil
}
