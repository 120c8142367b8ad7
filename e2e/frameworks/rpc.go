package frameworks

import (
	"context"
	"net/http"
	"net/url"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// An rpcCall is one RPC. It is also the ResponseWriter that Admit writes to.
type rpcCall struct {
	procedure, peerAddr           string
	requestHeader, responseHeader http.Header
	message                       any // nil for a stream
	status                        int
}

func (c *rpcCall) Header() http.Header         { return c.responseHeader }
func (c *rpcCall) WriteHeader(status int)      { c.status = status }
func (c *rpcCall) Write(b []byte) (int, error) { return len(b), nil }

type rpcMessageKey struct{}

// run calls handle if the call is admitted. Otherwise it returns the refusal's code and retry delay.
func (c *rpcCall) run(ctx context.Context, enforcer *ratelimit.Enforcer, handle func(context.Context) codes.Code) (codes.Code, *errdetails.RetryInfo) {
	ctx = keyfuncs.WithRoute(context.WithValue(ctx, rpcMessageKey{}, c.message), c.procedure)
	r := &http.Request{Method: http.MethodPost, URL: &url.URL{Path: c.procedure}, RemoteAddr: c.peerAddr, Header: c.requestHeader, Body: http.NoBody}
	r.Header.Del("Content-Type") // Admit then treats the call as plain HTTP, and trusts the status given to finish
	r, finish, allowed := enforcer.Admit(c, r.WithContext(ctx))
	if !allowed {
		if decision, _ := ratelimit.FromContext(r.Context()); decision.RetryAfter > 0 {
			return toRPCCode(c.status), &errdetails.RetryInfo{RetryDelay: durationpb.New(decision.RetryAfter)}
		}
		return toRPCCode(c.status), nil
	}
	status := 0 // no refund after a panic, or after the deadline, which the client chooses
	defer func() { finish(status) }()
	if code := handle(r.Context()); ctx.Err() == nil {
		status = toHTTPStatus(code)
	}
	return codes.OK, nil
}

func toRPCCode(status int) codes.Code {
	switch {
	case status == http.StatusTooManyRequests:
		return codes.ResourceExhausted
	case status == http.StatusServiceUnavailable:
		return codes.Unavailable
	case status < http.StatusInternalServerError:
		return codes.InvalidArgument
	}
	return codes.Internal
}

// toHTTPStatus returns the status that RefundIf receives.
func toHTTPStatus(code codes.Code) int {
	switch code {
	case codes.OK:
		return http.StatusOK
	case codes.Unauthenticated:
		return http.StatusUnauthorized
	case codes.PermissionDenied:
		return http.StatusForbidden
	case codes.Unknown, codes.Internal, codes.Unavailable, codes.DataLoss:
		return http.StatusInternalServerError
	}
	return http.StatusBadRequest
}
