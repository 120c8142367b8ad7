package config

import (
	"strings"

	"github.com/ratelimit/ratelimit/internal/yamldoc"
)

// An Error is one error in a policy file.
type Error struct {
	File    string
	Line    int // from 1
	Message string
}

// Error returns "file:line: message".
func (e Error) Error() string { return yamldoc.Error(e).Error() }

// Errors are the errors in a policy file, ordered by line. There are at most 1,000.
type Errors []Error

// Error returns one line for each error.
func (e Errors) Error() string {
	lines := make([]string, len(e))
	for i, err := range e {
		lines[i] = err.Error()
	}
	return strings.Join(lines, "\n")
}
