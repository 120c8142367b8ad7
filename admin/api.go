package admin

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"reflect"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/manage"
	"github.com/ratelimit/ratelimit/internal/problem"
)

const (
	maxBodyBytes = 16 << 10
	callTimeout  = 15 * time.Second
	// scanTimeout is the timeout of calls that may scan all counters.
	scanTimeout = 5 * time.Minute
)

// A request has been authorized.
type request struct {
	*http.Request
	response http.ResponseWriter
	who      string
}

type endpoint struct {
	method  string
	timeout time.Duration
	serve   func(*Handler, request) error
}

// Calls that name a client use POST, so that a secret never appears in a URL.
var endpoints = map[string]endpoint{
	"status":          {http.MethodGet, callTimeout, replyWith((*Handler).getStatus)},
	"policies":        {http.MethodGet, callTimeout, replyWith((*Handler).listPolicies)},
	"bans":            {http.MethodGet, callTimeout, newListHandler(manage.BanRule)},
	"overrides":       {http.MethodGet, callTimeout, newListHandler(manage.OverrideRule)},
	"lookup":          {http.MethodPost, callTimeout, replyWith((*Handler).lookUpClient)},
	"usage":           {http.MethodPost, scanTimeout, (*Handler).serveUsage},
	"reset":           {http.MethodPost, scanTimeout, newChangeHandler((*manage.Manager).Reset)},
	"ban":             {http.MethodPost, callTimeout, newChangeHandler((*manage.Manager).Ban)},
	"unban":           {http.MethodPost, callTimeout, newChangeHandler((*manage.Manager).Unban)},
	"override":        {http.MethodPost, callTimeout, newChangeHandler((*manage.Manager).Override)},
	"remove-override": {http.MethodPost, callTimeout, newChangeHandler((*manage.Manager).RemoveOverride)},
}

func (h *Handler) serveAPI(r request, e endpoint) {
	if !checkMethod(r.response, r.Method, e.method) {
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), e.timeout)
	defer cancel()
	r.Request = r.WithContext(ctx)
	r.Body = http.MaxBytesReader(r.response, r.Body, maxBodyBytes)
	if err := e.serve(h, r); err != nil {
		reply := newErrorReply(err)
		r.response.Header().Set("Content-Type", "application/problem+json")
		r.response.WriteHeader(reply.Status)
		writeJSONLine(r.response, reply)
	}
}

// checkMethod responds with 405 unless method is the expected one.
func checkMethod(w http.ResponseWriter, method, expected string) bool {
	if method == expected || method == http.MethodHead && expected == http.MethodGet {
		return true
	}
	w.Header().Set("Allow", expected)
	problem.Write(w, http.StatusMethodNotAllowed, "use "+expected)
	return false
}

// replyWith turns a function that returns a reply into one that writes it.
func replyWith[Reply any](getReply func(*Handler, request) (Reply, error)) func(*Handler, request) error {
	return func(h *Handler, r request) error {
		reply, err := getReply(h, r)
		if err == nil {
			r.response.Header().Set("Content-Type", "application/json")
			writeJSONLine(r.response, reply)
		}
		return err
	}
}

// A tier's name comes from a request, and an error's text from Redis, so either may be any bytes.
var allowInvalidUTF8 = jsontext.AllowInvalidUTF8(true)

func writeJSONLine[Reply any](w io.Writer, reply Reply) {
	// It fails only if the client has disconnected.
	_ = json.MarshalEncode(jsontext.NewEncoder(w, allowInvalidUTF8, jsontext.EscapeForHTML(true)), reply, json.Deterministic(true))
}

var errMediaType = errors.New("send the body with Content-Type: application/json")

// decodeBody rejects unknown members: a misspelled "for" would otherwise ban permanently.
func decodeBody[Body any](r request) (body Body, err error) {
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != "application/json" {
		return body, errMediaType
	}
	content, err := io.ReadAll(r.Body)
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(content, []byte("\ufeff")), &body, json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(true))
	}
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok {
		return body, describeMemberError(semantic)
	}
	if err != nil {
		return body, fmt.Errorf("the body: %w", err)
	}
	return body, nil
}

// describeMemberError replaces a message that names Go types.
func describeMemberError(err *json.SemanticError) error {
	member, cause := err.JSONPointer.LastToken(), err.Err
	switch {
	case err.JSONPointer == "":
		return errors.New("the body: it must be a JSON object")
	case errors.Is(cause, json.ErrUnknownName):
		cause = errors.New("this endpoint has no such member")
	case err.GoType.Kind() == reflect.Bool:
		cause = errors.New("it must be true or false")
	case err.GoType.Kind() == reflect.Int:
		cause = errors.New("it must be an integer")
	case cause == nil:
		cause = errors.New("it must be a string")
	}
	return &manage.FieldError{Field: member, Err: cause}
}

// An errorReply is an RFC 9457 problem with two extension members.
type errorReply struct {
	problem.Details
	// Field is the member of the request that is invalid.
	Field string `json:"field,omitempty"`
	// Unconfirmed is set if the change may have been applied.
	Unconfirmed bool `json:"unconfirmed,omitzero"`
}

func newErrorReply(err error) errorReply {
	reply := errorReply{Unconfirmed: manage.IsUnconfirmed(err)}
	reply.Status, reply.Detail = http.StatusBadRequest, strings.TrimPrefix(err.Error(), "ratelimit: ")
	fieldError, isFieldError := errors.AsType[*manage.FieldError](err)
	switch {
	case isFieldError:
		reply.Field = fieldError.Field
	case errors.As(err, new(*http.MaxBytesError)):
		reply.Status = http.StatusRequestEntityTooLarge
	case errors.Is(err, errMediaType):
		reply.Status = http.StatusUnsupportedMediaType
	case errors.Is(err, manage.ErrForceRequired):
		reply.Status, reply.Detail = http.StatusConflict, reply.Detail+` To proceed, set "force": true.`
	case reply.Unconfirmed, errors.Is(err, ratelimit.ErrUnavailable), errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		reply.Status = http.StatusServiceUnavailable
	}
	reply.Title = http.StatusText(reply.Status)
	return reply
}
