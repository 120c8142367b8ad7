package keyfuncs

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/ratelimit/ratelimit/internal/requestbody"
)

// MaxBody is a cap, in bytes, on the bodies that its methods read. They are
// this package's functions of the same names with another cap, as in
// MaxBody(8 << 20).JSONField("email").
type MaxBody int64

// DefaultMaxBody is the cap of [Body], [JSONField], [JSONPointer] and [FormField].
const DefaultMaxBody MaxBody = 1 << 20

// Body returns the request's body, for a key, tier, limit or cost function, decompressed
// if its Content-Encoding is gzip or deflate. It replaces r.Body so that the
// handler still reads all the original bytes, even after an error. The body is
// read once: all callers share the result and must not modify it.
//
// The error is a [*StatusError]:
//
//   - 413 for a body over [DefaultMaxBody], before or after decompression;
//   - 415 for another Content-Encoding;
//   - 503 for a body over 32 KiB while the buffered bodies of all requests
//     occupy 128 MiB;
//   - 400 for a body that cannot be read or decompressed.
func Body(r *http.Request) ([]byte, error) { return DefaultMaxBody.Body(r) }

// Body is [Body] with this cap.
func (m MaxBody) Body(r *http.Request) ([]byte, error) {
	buffer := requestbody.Attach(r)
	if buffer == nil {
		return nil, nil
	}
	body, _, err := buffer.Decode(r, int64(m))
	return body, wrapBodyError(err)
}

func (m MaxBody) mustBePositive(caller string) {
	if m <= 0 {
		panic(fmt.Sprintf("keyfuncs.%s: MaxBody is %d, expected at least 1 byte", caller, m))
	}
}

// wrapBodyError adds the HTTP status to an error from reading a body.
func wrapBodyError(err error) error {
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return &StatusError{
			Status: http.StatusRequestEntityTooLarge,
			Err:    fmt.Errorf("the request body is larger than %d bytes", tooLarge.Limit),
		}
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, requestbody.ErrUnsupportedEncoding):
		return &StatusError{Status: http.StatusUnsupportedMediaType, Err: err}
	case errors.Is(err, requestbody.ErrBudgetExhausted):
		return &StatusError{Status: http.StatusServiceUnavailable, Err: err}
	}
	return newBadRequestError(fmt.Errorf("reading the request body: %w", err))
}
