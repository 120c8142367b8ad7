// Package requestbody buffers a request's body for key, tier and cost functions, within a
// process-wide memory budget, and replays it to the handler.
package requestbody

import (
	"context"
	"io"
	"math"
	"net/http"
	"runtime"
	"slices"
)

// A Buffer replaces a request's body. Its reader receives the buffered bytes, and then whatever
// the original body returns next: more bytes, io.EOF or an error.
type Buffer struct {
	source       io.ReadCloser
	raw, decoded content
	memo         map[any]any

	allocatedBytes int64
	reservation    *reservation // nil while allocatedBytes is at most smallBytes
}

// content is the prefix of a stream that has been read so far.
type content struct {
	bytes []byte
	err   error // io.EOF once bytes is the whole stream
}

func (c *content) isComplete() bool {
	return c.err == io.EOF //nolint:errorlint // a wrapped io.EOF is a failure, as in io.ReadAll
}

func (c *content) getResult(maxBytes int64) ([]byte, error) {
	switch {
	case int64(len(c.bytes)) > maxBytes:
		return nil, &http.MaxBytesError{Limit: maxBytes}
	case !c.isComplete():
		return nil, c.err
	}
	return slices.Clip(c.bytes), nil
}

// Attach returns the Buffer that is r.Body, and installs one if necessary. It returns nil for a
// request without a body.
func Attach(r *http.Request) *Buffer {
	if r.Body == nil || r.Body == http.NoBody {
		return nil
	}
	buffer, ok := r.Body.(*Buffer)
	if !ok {
		buffer = &Buffer{source: r.Body}
		r.Body = buffer
	}
	return buffer
}

// IsBuffered reports whether body is a [Buffer].
func IsBuffered(body io.ReadCloser) bool {
	_, ok := body.(*Buffer)
	return ok
}

// Release returns r's share of the budget, if r.Body is a [Buffer]. Without this call the share
// is returned when the handler has read the buffered bytes, or the request's context is canceled.
func Release(r *http.Request) {
	if buffer, ok := r.Body.(*Buffer); ok {
		buffer.release()
	}
}

// ReadAll returns the whole body of r, whose Buffer is b. The error is a [*http.MaxBytesError] if
// the body is longer than maxBytes, [ErrBudgetExhausted], or the error of the original body.
func (b *Buffer) ReadAll(r *http.Request, maxBytes int64) ([]byte, error) {
	if r.ContentLength > maxBytes {
		return nil, &http.MaxBytesError{Limit: maxBytes}
	}
	if err := b.fill(r.Context(), &b.raw, b.source, r.ContentLength, maxBytes); err != nil {
		return nil, err
	}
	return b.raw.getResult(maxBytes)
}

// Memoize returns the result of compute, which it calls only the first time for each key.
func (b *Buffer) Memoize[K comparable, V any](key K, compute func() V) V {
	value, ok := b.memo[key].(V)
	if !ok {
		if b.memo == nil {
			b.memo = map[any]any{}
		}
		value = compute()
		b.memo[key] = value
	}
	return value
}

// fill appends from source to c until the stream ends or exceeds maxBytes. Memory grows with the
// bytes that arrive: declaredBytes, which a client chooses, only prevents overshooting.
// The only error is [ErrBudgetExhausted]; that of source is kept in c.
func (b *Buffer) fill(ctx context.Context, c *content, source io.Reader, declaredBytes, maxBytes int64) error {
	maxBytes = min(maxBytes, math.MaxInt-1)
	for c.err == nil && int64(len(c.bytes)) <= maxBytes {
		if length := int64(len(c.bytes)); len(c.bytes) == cap(c.bytes) {
			capacity := min(max(2*length-1, 4<<10+1), maxBytes+1) // a power of two, and one byte to read io.EOF
			if declaredBytes > 0 && declaredBytes >= length {
				capacity = min(capacity, declaredBytes+1)
			}
			if err := b.reserve(ctx, capacity-length); err != nil {
				return err
			}
			c.bytes = append(make([]byte, 0, capacity), c.bytes...)
		}
		var byteCount int
		byteCount, c.err = source.Read(c.bytes[len(c.bytes):cap(c.bytes)])
		c.bytes = c.bytes[:len(c.bytes)+byteCount]
	}
	return nil
}

// reserve accounts for byteCount more bytes of memory.
func (b *Buffer) reserve(ctx context.Context, byteCount int64) error {
	if excess := b.allocatedBytes + byteCount - (smallBytes + 1); excess > 0 {
		if b.reservation == nil {
			b.reservation = new(reservation)
			context.AfterFunc(ctx, b.reservation.release)
			// The context may be canceled already, or never.
			runtime.AddCleanup(b, (*reservation).release, b.reservation)
		}
		if err := b.reservation.grow(excess); err != nil {
			return err
		}
	}
	b.allocatedBytes += byteCount
	return nil
}

func (b *Buffer) release() {
	if b.reservation != nil {
		b.reservation.release()
	}
}

// Read implements io.Reader. It frees the buffer as soon as the handler has consumed it, so that
// a long-running response holds no share of the budget.
func (b *Buffer) Read(p []byte) (int, error) {
	if len(b.raw.bytes) == 0 {
		if b.raw.err != nil {
			return 0, b.raw.err
		}
		return b.source.Read(p)
	}
	byteCount := copy(p, b.raw.bytes)
	if b.raw.bytes = b.raw.bytes[byteCount:]; len(b.raw.bytes) == 0 {
		b.raw.bytes, b.decoded, b.allocatedBytes = nil, content{}, 0
		b.release()
	}
	return byteCount, nil
}

// Close closes the original body.
func (b *Buffer) Close() error { return b.source.Close() }
