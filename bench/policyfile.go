//go:build !baseline

package main

import (
	"fmt"
	"strings"

	"github.com/ratelimit/ratelimit/config"
)

var policyFileVariants = []implementation{
	newVariant("no-file", nil),
	newVariant("10-policies", usePolicyFile(10)),
	newVariant("1000-policies", usePolicyFile(1_000)),
}

// generatePolicyFile returns one policy that matches wrk's requests, and policyCount-1 for neighbouring paths.
func generatePolicyFile(policyCount int, key string, q quota) []byte {
	if policyCount == 0 {
		return []byte("policies: []")
	}
	var text strings.Builder
	text.WriteString("policies:\n")
	for i := range policyCount {
		name, pattern := fmt.Sprint("route", i), fmt.Sprintf("/api/v1/things%d/{id}", i)
		if i == policyCount/2 {
			name, pattern = policyNames[0], "/api/v1/items/{id}"
		}
		fmt.Fprintf(&text, "- {name: %s, match: [%q], key: [%q], algorithm: token-bucket, limit: %d/%v}\n",
			name, "GET "+pattern, key, q.limit, q.window)
	}
	return []byte(text.String())
}

func usePolicyFile(policyCount int) func(*ourLimiter) error {
	return func(l *ourLimiter) error {
		file, err := config.Parse("bench.yaml", generatePolicyFile(policyCount, "user", l.config.quota), &config.Funcs{User: getUserID})
		if err == nil {
			l.middleware = file.Enforce(l.rl)
		}
		return err
	}
}
