package frameworks

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

// newConnectMux serves the same procedures as registerShop.
func newConnectMux(options ...connect.HandlerOption) http.Handler {
	mux := http.NewServeMux()
	for _, route := range routes {
		handle := func(ctx context.Context, message *shopMessage) (*emptypb.Empty, error) {
			if err := handleRequest(ctx, route, message.GetPassword()); err != nil {
				return nil, connect.NewError(connect.CodeUnauthenticated, err)
			}
			return new(emptypb.Empty), nil
		}
		handleStream := func(ctx context.Context, message *shopMessage, stream *connect.ServerStream[emptypb.Empty]) error {
			reply, err := handle(ctx, message)
			if err != nil {
				return err
			}
			return stream.Send(reply)
		}
		mux.Handle("/shop.Unary/"+route, connect.NewUnaryHandlerSimple("/shop.Unary/"+route, handle, options...))
		mux.Handle("/shop.Stream/"+route, connect.NewServerStreamHandlerSimple("/shop.Stream/"+route, handleStream, options...))
	}
	return mux
}

func convertConnectResult(header http.Header, err error) response {
	connectErr, failed := errors.AsType[*connect.Error](err)
	if !failed {
		return response{status: http.StatusOK, remaining: header.Values(rltest.HeaderRemaining)}
	}
	result := response{status: statusesByCode[codes.Code(connectErr.Code())]}
	for _, detail := range connectErr.Details() {
		value, _ := detail.Value()
		if retryInfo, ok := value.(*errdetails.RetryInfo); ok {
			result.retryAfter = retryInfo.GetRetryDelay().AsDuration()
		}
	}
	return result
}

func newConnectRequest(r request) *connect.Request[shopMessage] {
	outgoing := connect.NewRequest(newShopMessage(r))
	outgoing.Header().Set("Plan", r.plan)
	return outgoing
}

func startConnectUnaryClient(t *testing.T, handler http.Handler, options ...connect.ClientOption) sendFunc {
	server := startH2C(t, handler)
	return func(r request) response {
		client := connect.NewClient[shopMessage, emptypb.Empty](server.Client(), server.URL+"/shop.Unary/"+r.route, options...)
		incoming, err := client.CallUnary(t.Context(), newConnectRequest(r))
		if err != nil {
			return convertConnectResult(nil, err)
		}
		return convertConnectResult(incoming.Header(), nil)
	}
}

func startConnectStreamClient(t *testing.T, handler http.Handler) sendFunc {
	server := startH2C(t, handler)
	return func(r request) response {
		client := connect.NewClient[shopMessage, emptypb.Empty](server.Client(), server.URL+"/shop.Stream/"+r.route)
		stream, err := client.CallServerStream(t.Context(), newConnectRequest(r))
		if err != nil {
			return convertConnectResult(nil, err)
		}
		defer stream.Close()
		for stream.Receive() {
			stream.Msg()
		}
		return convertConnectResult(stream.ResponseHeader(), stream.Err())
	}
}

func newLimitedConnectMux(enforcer *ratelimit.Enforcer) http.Handler {
	option := connect.WithInterceptors(connectInterceptor{enforcer})
	return newConnectMux(option)
}

func startConnectUnary(t *testing.T, rl *ratelimit.Limiter, policies ...ratelimit.Policy) sendFunc {
	return startConnectUnaryClient(t, newLimitedConnectMux(newEnforcer(t, rl, policies)))
}

func startConnectStream(t *testing.T, rl *ratelimit.Limiter, policies ...ratelimit.Policy) sendFunc {
	return startConnectStreamClient(t, newLimitedConnectMux(newEnforcer(t, rl, policies)))
}

type middleware = func(http.Handler) http.Handler

// rpcServersBehindEnforce starts a server of each protocol behind HTTP middleware, with its real client.
var rpcServersBehindEnforce = map[string]func(*testing.T, middleware) sendFunc{
	"grpc-go unary": func(t *testing.T, limit middleware) sendFunc {
		return newGRPCUnarySender(t, dialGRPC(t, startH2C(t, limit(registerShop(grpc.NewServer()))).Listener.Addr()))
	},
	"grpc-go stream": func(t *testing.T, limit middleware) sendFunc {
		return newGRPCStreamSender(t, dialGRPC(t, startH2C(t, limit(registerShop(grpc.NewServer()))).Listener.Addr()))
	},
	"gRPC-Web": func(t *testing.T, limit middleware) sendFunc {
		return startConnectUnaryClient(t, limit(newConnectMux()), connect.WithGRPCWeb())
	},
	"Connect unary": func(t *testing.T, limit middleware) sendFunc {
		return startConnectUnaryClient(t, limit(newConnectMux()))
	},
	"Connect stream": func(t *testing.T, limit middleware) sendFunc {
		return startConnectStreamClient(t, limit(newConnectMux()))
	},
}
