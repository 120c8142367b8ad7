package service

import (
	"crypto/tls"
	"net"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
)

const (
	// healthServiceName is the name under which the reference server reports its health.
	healthServiceName = "ratelimit"
	// streamWorkerCount goroutines are reused for calls, which saves growing a new stack for each.
	// Each blocks during its round trip to Redis, so the count follows concurrency and not CPUs.
	streamWorkerCount = 512
	// flowControlWindowBytes is static, which disables the pings that estimate a dynamic window.
	flowControlWindowBytes = 1 << 20
)

// A GRPCServer serves a Service and gRPC health. It is a daemon.Server.
type GRPCServer struct {
	server *grpc.Server
	health *health.Server
}

// NewGRPCServer returns a server that uses TLS unless tlsConfig is nil.
func NewGRPCServer(service *Service, tlsConfig *tls.Config) *GRPCServer {
	options := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.ForceServerCodecV2(requestCodec{encoding.GetCodecV2(protocodec.Name)}),
		grpc.NumStreamWorkers(streamWorkerCount),
		grpc.StaticStreamWindowSize(flowControlWindowBytes),
		grpc.StaticConnWindowSize(flowControlWindowBytes),
		// By default, grpc-go disconnects a client that pings more often than every 5 minutes.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	}
	if tlsConfig != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(tlsConfig)))
	}
	s := &GRPCServer{server: grpc.NewServer(options...), health: health.NewServer()}
	rlsv3.RegisterRateLimitServiceServer(s.server, service)
	healthv1.RegisterHealthServer(s.server, s.health)
	s.health.SetServingStatus(healthServiceName, healthv1.HealthCheckResponse_SERVING)
	return s
}

// Serve blocks until Shutdown is called or listener fails.
func (s *GRPCServer) Serve(listener *net.TCPListener) error { return s.server.Serve(listener) }

// BeginDrain reports NOT_SERVING to health checks.
func (s *GRPCServer) BeginDrain() { s.health.Shutdown() }

// Shutdown sends GOAWAY, and reports whether all calls completed within grace.
func (s *GRPCServer) Shutdown(grace time.Duration) (isClean bool) {
	forceStop := time.AfterFunc(grace, s.server.Stop)
	s.server.GracefulStop()
	return forceStop.Stop()
}
