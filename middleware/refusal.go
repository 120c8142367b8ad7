package middleware

import (
	"errors"
	"net/http"

	"github.com/ratelimit/ratelimit/headers"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/problem"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

const problemTypes = "https://iana.org/assignments/http-problem-types#"

var problems = map[engine.Reason]problem.Details{
	engine.OverLimit:   {Type: problemTypes + "quota-exceeded", Detail: "The rate limit is used up."},
	engine.NeverFits:   {Type: problemTypes + "quota-exceeded", Detail: "The request costs more than the rate limit ever allows."},
	engine.Busy:        {Type: problemTypes + "quota-exceeded", Detail: "Too many requests are running at once."},
	engine.Banned:      {Type: problemTypes + "abnormal-usage-detected", Detail: "This client is banned."},
	engine.Overloaded:  {Type: problemTypes + "temporary-reduced-capacity", Detail: "The service is overloaded."},
	engine.Unavailable: {Type: problemTypes + "temporary-reduced-capacity", Detail: "The rate limit cannot be checked at the moment."},
}

func (s *requestState) writeRefusal(w http.ResponseWriter) {
	config, decision, header := s.enforcer.config, &s.decision, w.Header()
	details := problems[decision.Reason]
	details.Status = http.StatusServiceUnavailable
	headers.Remove(header) // those of an outer Enforcer
	if !decision.Reason.IsServerFault() {
		details.Status = http.StatusTooManyRequests
		s.writeHeaders(header)
	}
	if decision.RetryAfter > 0 {
		details.RetryAfter = headers.RetryAfter(header, decision.RetryAfter)
	}

	header.Set("Cache-Control", "no-store")
	switch {
	case isGRPC(&s.request):
		writeGRPCRefusal(w, &s.request, decision, details.Detail)
	case config.Refuse != nil:
		custom := &refusalWriter{ResponseWriter: w, status: details.Status}
		config.Refuse(custom, &s.request, decision)
		custom.writeDefaultStatus()
	case isConnectStream(&s.request) || isConnectUnary(&s.request):
		writeConnectRefusal(w, &s.request, decision, details)
	default:
		if config.Headers != headers.None {
			details.Violated = []string{decision.Policy}
		}
		details.Write(w)
	}
}

// A refusalWriter writes the refusal's status instead of the implicit 200, if Options.Refuse writes none.
type refusalWriter struct {
	http.ResponseWriter
	status      int
	wroteHeader bool
}

func (w *refusalWriter) writeDefaultStatus() {
	if !w.wroteHeader {
		w.WriteHeader(w.status)
	}
}

func (w *refusalWriter) WriteHeader(status int) {
	w.wroteHeader = true
	w.ResponseWriter.WriteHeader(status)
}

func (w *refusalWriter) Write(body []byte) (int, error) {
	w.writeDefaultStatus()
	return w.ResponseWriter.Write(body)
}

func (w *refusalWriter) FlushError() error {
	w.writeDefaultStatus()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *refusalWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// getErrorStatus returns the status for an error from one of a policy's functions.
func getErrorStatus(err error) int {
	if statusErr, ok := errors.AsType[*keyfuncs.StatusError](err); ok && statusErr.Status >= 400 && statusErr.Status <= 599 {
		return statusErr.Status
	}
	return http.StatusInternalServerError
}

// writeError includes the error's text only if the client caused it.
func writeError(w http.ResponseWriter, err error) {
	details := problem.Details{Status: getErrorStatus(err)}
	if statusErr, ok := errors.AsType[*keyfuncs.StatusError](err); ok && details.Status < http.StatusInternalServerError {
		details.Detail = statusErr.Error()
	}
	details.Write(w)
}
