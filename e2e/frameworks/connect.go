package frameworks

import (
	"context"
	"errors"
	"maps"
	"net/http"

	"connectrpc.com/connect"
	"google.golang.org/grpc/codes"

	"github.com/ratelimit/ratelimit"
)

type connectInterceptor struct{ enforcer *ratelimit.Enforcer }

func (i connectInterceptor) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (response connect.AnyResponse, err error) {
		info, _ := connect.CallInfoForHandlerContext(ctx)
		err = i.intercept(ctx, info, request.Any(), func(ctx context.Context) (err error) {
			response, err = next(ctx, request)
			return err
		})
		return response, err
	}
}

func (i connectInterceptor) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		return i.intercept(ctx, conn, nil, func(ctx context.Context) error { return next(ctx, conn) })
	}
}

func (connectInterceptor) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}

type connectCallInfo interface {
	Spec() connect.Spec
	Peer() connect.Peer
	RequestHeader() http.Header
	ResponseHeader() http.Header
}

func (i connectInterceptor) intercept(ctx context.Context, info connectCallInfo, message any, next func(context.Context) error) (err error) {
	call := rpcCall{
		procedure: info.Spec().Procedure, peerAddr: info.Peer().Addr, message: message,
		requestHeader: info.RequestHeader().Clone(), responseHeader: http.Header{},
	}
	code, retryInfo := call.run(ctx, i.enforcer, func(ctx context.Context) codes.Code {
		maps.Copy(info.ResponseHeader(), call.responseHeader)
		if err = next(ctx); err != nil {
			return codes.Code(connect.CodeOf(err)) // both protocols use the same numbers
		}
		return codes.OK
	})
	if code == codes.OK {
		return err
	}
	refusal := connect.NewError(connect.Code(code), errors.New(http.StatusText(call.status)))
	if retryInfo != nil {
		detail, _ := connect.NewErrorDetail(retryInfo) // a RetryInfo always marshals
		refusal.AddDetail(detail)
	}
	return refusal
}
