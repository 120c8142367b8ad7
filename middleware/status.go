package middleware

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/felixge/httpsnoop"
)

// Values of a status other than an HTTP status code.
const (
	// statusUnknown means that the handler returned, and something else may write the status later.
	statusUnknown = 0
	// statusAborted means a refusal, a panic, a hijack, or a client that disconnected before the status.
	statusAborted = -1
)

// A statusRecorder records the first final status of a response.
type statusRecorder struct {
	ctx    context.Context
	status atomic.Int32
	writer http.ResponseWriter // what the handler receives
	// isWrapped is set if other middleware lies between writer and the server.
	isWrapped bool
}

// serveAndRecordStatus calls next, and returns the status that the client receives.
func (s *requestState) serveAndRecordStatus(next http.Handler, w http.ResponseWriter) int {
	recorder := &statusRecorder{ctx: s}
	_, recorder.isWrapped = w.(interface{ Unwrap() http.ResponseWriter })
	for outer := s.outer; outer != nil && recorder.isWrapped; outer = outer.outer {
		if outer.recorder != nil && outer.recorder.writer == w { // writer is a pointer, so this cannot panic
			recorder.isWrapped = outer.recorder.isWrapped
		}
	}
	recorder.writer, s.recorder = recorder.wrap(w), recorder
	next.ServeHTTP(recorder.writer, &s.request)

	switch {
	case recorder.status.Load() != statusUnknown:
	case errors.Is(s.Err(), context.DeadlineExceeded): // the status that timeout middleware writes
		return http.StatusGatewayTimeout
	case s.Err() != nil:
		return statusAborted
	case !recorder.isWrapped:
		return http.StatusOK
	}
	return int(recorder.status.Load())
}

// classifyReportedStatus converts the argument of an Enforcer's finish function.
func (s *requestState) classifyReportedStatus(status int) int {
	if status < http.StatusOK || hasDisconnected(s) {
		return statusAborted
	}
	return status
}

// hasDisconnected distinguishes the client's disconnect from the server's own deadline.
func hasDisconnected(ctx context.Context) bool { return errors.Is(ctx.Err(), context.Canceled) }

func (r *statusRecorder) record(status int) {
	isInformational := status < http.StatusOK && status != http.StatusSwitchingProtocols
	if isInformational || r.status.Load() != statusUnknown {
		return
	}
	if status == http.StatusSwitchingProtocols || hasDisconnected(r.ctx) {
		status = statusAborted
	}
	r.status.CompareAndSwap(statusUnknown, int32(status))
}

// wrap returns a writer with the same optional methods as w.
func (r *statusRecorder) wrap(w http.ResponseWriter) http.ResponseWriter {
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(status int) { r.record(status); next(status) }
		},
		Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(b []byte) (int, error) { r.record(http.StatusOK); return next(b) }
		},
		ReadFrom: func(next httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(source io.Reader) (int64, error) {
				n, err := next(source)
				if n > 0 { // an empty source sends no status
					r.record(http.StatusOK)
				}
				return n, err
			}
		},
		Flush: func(next httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() { r.record(http.StatusOK); next() }
		},
		Hijack: func(next httpsnoop.HijackFunc) httpsnoop.HijackFunc {
			return func() (net.Conn, *bufio.ReadWriter, error) {
				conn, buffered, err := next()
				if err == nil {
					r.status.Store(statusAborted)
				}
				return conn, buffered, err
			}
		},
	})
}
