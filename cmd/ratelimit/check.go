package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/gateway"
	"github.com/ratelimit/ratelimit/config"
)

type checkCmd struct {
	File string `arg:"" help:"The policy file."`
	For  string `enum:"program,upstream,forward-auth" default:"program" help:"What will load it: a Go program, a gateway with --upstream, or a gateway that serves a proxy's auth requests (program, upstream or forward-auth)."`
	JSON bool   `help:"Write JSON."`
}

func (*checkCmd) Help() string {
	return `It needs no Redis. Each error is printed with its line, and the exit code is then 1. Warnings do not change the exit code.

Examples:

  ratelimit check policies.yaml
  ratelimit check policies.yaml --for forward-auth --json`
}

type checkResult struct {
	Valid     bool         `json:"valid"`
	Policies  []string     `json:"policies"`
	Functions []string     `json:"functions"` // that the program must supply
	Errors    []checkError `json:"errors"`
	Warnings  []string     `json:"warnings"`
}

type checkError struct {
	File    string `json:"file"`
	Line    int    `json:"line"`
	Message string `json:"message"`
}

func (c *checkCmd) Run(std *streams) error {
	var warnings []string
	file, err := config.Load(c.File, &config.Funcs{AllowMissing: c.For == "program"})
	if err == nil && c.For == "forward-auth" {
		warnings, err = gateway.CheckForwardAuth(c.File, file)
	}
	fileErrors, wasParsed := errors.AsType[config.Errors](err)
	if err != nil && (!wasParsed || !c.JSON) {
		return err
	}

	result := checkResult{
		Valid: err == nil, Policies: []string{}, Functions: []string{}, Errors: []checkError{}, Warnings: append([]string{}, warnings...),
	}
	for _, fileError := range fileErrors {
		result.Errors = append(result.Errors, checkError(fileError))
	}
	if result.Valid {
		result.describeFile(file)
	}
	if c.JSON {
		return errors.Join(err, writeJSON(std.out, result))
	}
	for _, warning := range result.Warnings {
		fmt.Fprintln(std.err, "warning:", escapeLine(warning))
	}
	if len(result.Functions) > 0 {
		printNote(std, "the program must supply these functions: %s", strings.Join(result.Functions, ", "))
	}
	noun := "policies"
	if len(result.Policies) == 1 {
		noun = "policy"
	}
	_, err = fmt.Fprintf(std.out, "%s is valid, with %d %s.\n", escapeLine(c.File), len(result.Policies), noun)
	return err
}

func (r *checkResult) describeFile(file *config.File) {
	for _, warning := range file.Warnings() {
		r.Warnings = append(r.Warnings, warning.Error())
	}
	for _, policy := range file.Policies() {
		r.Policies = append(r.Policies, policy.Name)
		for _, need := range file.Needs(policy.Name) {
			if need.Source == config.NeedsFunc {
				r.Functions = append(r.Functions, need.Name)
			}
		}
	}
	slices.Sort(r.Functions)
	r.Functions = slices.Compact(r.Functions)
}
