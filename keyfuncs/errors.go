package keyfuncs

import (
	"fmt"
	"net/http"
)

// StatusError is an error that carries the HTTP status to answer with. Return
// one from a key, tier, limit or cost function to stop a request with a status other
// than 500.
type StatusError struct {
	Status int
	Err    error
}

// Error returns the text of Err, or that of the status if Err is nil.
func (e *StatusError) Error() string {
	if e.Err == nil {
		return http.StatusText(e.Status)
	}
	return e.Err.Error()
}

// Unwrap returns Err.
func (e *StatusError) Unwrap() error { return e.Err }

func newBadRequestError(err error) error {
	return &StatusError{Status: http.StatusBadRequest, Err: err}
}

// newAmbiguityError reports a value that a handler could read in two ways.
func newAmbiguityError(description, name string) error {
	return newBadRequestError(fmt.Errorf("%s %q can be read in more than one way", description, name))
}
