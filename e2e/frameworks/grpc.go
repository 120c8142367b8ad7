package frameworks

import (
	"context"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
)

type grpcInterceptor struct{ enforcer *ratelimit.Enforcer }

func (i grpcInterceptor) interceptUnary(ctx context.Context, message any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (response any, err error) {
	err = i.intercept(ctx, info.FullMethod, message, func(ctx context.Context) (err error) {
		response, err = next(ctx, message)
		return err
	})
	return response, err
}

func (i grpcInterceptor) interceptStream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	return i.intercept(stream.Context(), info.FullMethod, nil, func(ctx context.Context) error {
		return next(server, contextStream{stream, ctx})
	})
}

type contextStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s contextStream) Context() context.Context { return s.ctx }

func (i grpcInterceptor) intercept(ctx context.Context, method string, message any, next func(context.Context) error) (err error) {
	call := rpcCall{procedure: method, message: message, requestHeader: http.Header{}, responseHeader: http.Header{}}
	if client, ok := peer.FromContext(ctx); ok {
		call.peerAddr = client.Addr.String()
	}
	incoming, _ := metadata.FromIncomingContext(ctx)
	for name, values := range incoming {
		call.requestHeader[http.CanonicalHeaderKey(name)] = values
	}
	code, retryInfo := call.run(ctx, i.enforcer, func(ctx context.Context) codes.Code {
		outgoing := metadata.MD{}
		for name, values := range call.responseHeader {
			outgoing.Set(name, values...)
		}
		_ = grpc.SetHeader(ctx, outgoing) // fails only if the stream has ended
		err = next(ctx)
		return status.Code(err)
	})
	if code == codes.OK {
		return err
	}
	refusal := status.New(code, http.StatusText(call.status))
	if retryInfo != nil {
		refusal, _ = refusal.WithDetails(retryInfo) // fails only for codes.OK
	}
	return refusal.Err()
}
