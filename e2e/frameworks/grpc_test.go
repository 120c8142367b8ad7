package frameworks

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/rltest"
)

// A shopMessage has the getters of a generated message, without a code generator.
type shopMessage struct{ structpb.Struct }

func newShopMessage(r request) *shopMessage {
	message := new(shopMessage)
	message.Fields = map[string]*structpb.Value{"email": structpb.NewStringValue(r.email), "password": structpb.NewStringValue(r.password)}
	return message
}

func (m *shopMessage) GetEmail() string    { return m.Fields["email"].GetStringValue() }
func (m *shopMessage) GetPassword() string { return m.Fields["password"].GetStringValue() }

var (
	routes         = []string{routeLogin, routeItem, routeCart}
	statusesByCode = map[codes.Code]int{
		codes.OK: 200, codes.Unauthenticated: 401, codes.ResourceExhausted: 429, codes.Internal: 500, codes.Unavailable: 503,
	}
)

// registerShop adds the unary methods /shop.Unary/ROUTE and the streams /shop.Stream/ROUTE.
func registerShop(server *grpc.Server) *grpc.Server {
	handle := func(ctx context.Context, route string, message *shopMessage) error {
		if err := handleRequest(ctx, route, message.GetPassword()); err != nil {
			return status.Error(codes.Unauthenticated, err.Error())
		}
		return nil
	}
	unary, streaming := grpc.ServiceDesc{ServiceName: "shop.Unary"}, grpc.ServiceDesc{ServiceName: "shop.Stream"}
	for _, route := range routes {
		unary.Methods = append(unary.Methods, grpc.MethodDesc{
			MethodName: route,
			Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (_ any, err error) {
				defer recoverRPC(&err)
				message := new(shopMessage)
				if err := decode(message); err != nil {
					return nil, err
				}
				next := func(ctx context.Context, _ any) (any, error) { return new(emptypb.Empty), handle(ctx, route, message) }
				if intercept == nil {
					return next(ctx, message)
				}
				return intercept(ctx, message, &grpc.UnaryServerInfo{FullMethod: "/shop.Unary/" + route}, next)
			},
		})
		streaming.Streams = append(streaming.Streams, grpc.StreamDesc{
			StreamName: route, ServerStreams: true,
			Handler: func(_ any, stream grpc.ServerStream) error {
				message := new(shopMessage)
				if err := stream.RecvMsg(message); err != nil {
					return err
				}
				if err := handle(stream.Context(), route, message); err != nil {
					return err
				}
				return stream.SendMsg(new(emptypb.Empty))
			},
		})
	}
	server.RegisterService(&unary, nil)
	server.RegisterService(&streaming, nil)
	return server
}

// recoverRPC converts a panic to an error, because grpc-go lets it end the process.
func recoverRPC(err *error) {
	if recover() != nil {
		*err = status.Error(codes.Internal, "panic")
	}
}

func recoverStream(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) (err error) {
	defer recoverRPC(&err)
	return next(server, stream)
}

func startGRPC(t *testing.T, enforcer *ratelimit.Enforcer) *grpc.ClientConn {
	limit := grpcInterceptor{enforcer}
	options := []grpc.ServerOption{grpc.ChainUnaryInterceptor(limit.interceptUnary), grpc.ChainStreamInterceptor(limit.interceptStream)}
	server := registerShop(grpc.NewServer(append([]grpc.ServerOption{grpc.StreamInterceptor(recoverStream)}, options...)...))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.GracefulStop)
	return dialGRPC(t, listener.Addr())
}

func dialGRPC(t *testing.T, addr net.Addr) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+addr.String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func convertGRPCResult(header metadata.MD, err error) response {
	result := response{status: statusesByCode[status.Code(err)], remaining: header.Get(rltest.HeaderRemaining)}
	for _, detail := range status.Convert(err).Details() {
		if retryInfo, ok := detail.(*errdetails.RetryInfo); ok {
			result.retryAfter = retryInfo.GetRetryDelay().AsDuration()
		}
	}
	return result
}

func newGRPCUnarySender(t *testing.T, conn *grpc.ClientConn) sendFunc {
	return func(r request) response {
		var header metadata.MD
		ctx := metadata.AppendToOutgoingContext(t.Context(), "plan", r.plan)
		err := conn.Invoke(ctx, "/shop.Unary/"+r.route, newShopMessage(r), new(emptypb.Empty), grpc.Header(&header))
		return convertGRPCResult(header, err)
	}
}

func newGRPCStreamSender(t *testing.T, conn *grpc.ClientConn) sendFunc {
	return func(r request) response {
		ctx := metadata.AppendToOutgoingContext(t.Context(), "plan", r.plan)
		stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/shop.Stream/"+r.route)
		if err != nil {
			t.Fatal(err)
		}
		_ = stream.SendMsg(newShopMessage(r)) // RecvMsg returns the error
		for err == nil {
			err = stream.RecvMsg(new(emptypb.Empty))
		}
		if errors.Is(err, io.EOF) {
			err = nil
		}
		header, _ := stream.Header()
		return convertGRPCResult(header, err)
	}
}

func startGRPCUnary(t *testing.T, rl *ratelimit.Limiter, policies ...ratelimit.Policy) sendFunc {
	return newGRPCUnarySender(t, startGRPC(t, newEnforcer(t, rl, policies)))
}

func startGRPCStream(t *testing.T, rl *ratelimit.Limiter, policies ...ratelimit.Policy) sendFunc {
	return newGRPCStreamSender(t, startGRPC(t, newEnforcer(t, rl, policies)))
}

// startH2C serves handler over HTTP/1 and unencrypted HTTP/2.
func startH2C(t *testing.T, handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	return server
}

// TestEnforce_RPCClientsReceiveCodeAndRetryDelay uses Enforce around the HTTP handler, without an interceptor.
func TestEnforce_RPCClientsReceiveCodeAndRetryDelay(t *testing.T) {
	for name, start := range rpcServersBehindEnforce {
		for expected, shed := range map[int]bool{429: false, 503: true} {
			t.Run(name+"/"+http.StatusText(expected), func(t *testing.T) {
				policy := ratelimit.Policy{Name: "rpc", Limit: algorithms.SlidingLog(1, time.Hour), Shed: shed}
				send := start(t, rltest.NewLimiter(t, nil, nil).Enforce(policy))
				expectStatus(t, send, request{route: routeCart}, 1, 200)
				expectRetryAfter(t, expectStatus(t, send, request{route: routeCart}, 1, expected), time.Hour)
			})
		}
	}
}

// Most of these protocols send an error under HTTP 200.
func TestEnforce_RPCErrorIsNotRefunded(t *testing.T) {
	for name, start := range rpcServersBehindEnforce {
		t.Run(name, func(t *testing.T) {
			expectFiveOfFiftyAttempts(t, start(t, rltest.NewLimiter(t, nil, nil).Enforce(newLoginPolicies(nil)...)))
		})
	}
}
