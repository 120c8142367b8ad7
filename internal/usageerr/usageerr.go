// Package usageerr marks the errors of invalid command-line arguments that a flag parser cannot detect.
package usageerr

import (
	"errors"
	"fmt"
)

type usageError struct{ error }

// Errorf is [fmt.Errorf] for an error that [Is] reports.
func Errorf(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Is reports whether err wraps a result of [Errorf].
func Is(err error) bool { return errors.As(err, new(usageError)) }
