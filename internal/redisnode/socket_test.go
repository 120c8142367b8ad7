package redisnode

import (
	"context"
	"errors"
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// dialPair returns the two ends of a loopback connection.
func dialPair(t *testing.T) (client, server net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if client, err = net.Dial("tcp", listener.Addr().String()); err != nil {
		t.Fatal(err)
	}
	if server, err = listener.Accept(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = errors.Join(client.Close(), server.Close()) })
	return client, server
}

// A deadline in the past is what a process finds when it resumes after a pause.
func TestGuardedConn_ExpiredDeadlineLosesNoData(t *testing.T) {
	client, server := dialPair(t)
	conn, buffer := &guardedConn{Conn: client}, make([]byte, 8)
	_ = conn.SetDeadline(time.Now().Add(-time.Second))
	if _, err := conn.Write([]byte("request")); err != nil {
		t.Fatalf("Write: %v", err)
	}
	if _, err := conn.Read(buffer); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("Read without a reply: %v, expected a timeout", err)
	}
	_, _ = server.Write([]byte("reply"))
	_ = conn.SetDeadline(time.Now().Add(-time.Second))
	if n, err := conn.Read(buffer); string(buffer[:n]) != "reply" {
		t.Errorf("Read = %q, %v; expected the reply", buffer[:n], err)
	}
}

func TestLayeredConn_DetectsCloseBehindUnreadData(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("requires POLLRDHUP")
	}
	client, server := dialPair(t)
	_, _ = server.Write([]byte("alert"))
	if isClosedByPeer(client) {
		t.Fatal("an open connection with unread data counts as closed")
	}
	_ = server.Close()
	conn := &layeredConn{guardedConn: guardedConn{Conn: &guardedConn{Conn: client}}}
	if n, err := conn.Write([]byte("request")); n != 0 || !errors.Is(err, ErrClosedByPeer) {
		t.Errorf("Write = %d, %v; expected ErrClosedByPeer", n, err)
	}
}

// An opaqueConn hides its socket from go-redis, as a TLS connection does.
type opaqueConn struct{ net.Conn }

func (c opaqueConn) NetConn() net.Conn { return c.Conn }

func TestProcessInPipeline_SkipsClosedIdleConnection(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("requires POLLRDHUP")
	}
	t.Parallel()
	server := redistest.Start(t)
	client := WithTimeout(closeWithTest(t, redis.NewClient(&redis.Options{
		Addr: server.Addr,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return opaqueConn{conn}, err
		},
	})), time.Minute)
	incrementCounter := func(expected int64) {
		t.Helper()
		cmd := redis.NewIntCmd(t.Context(), "incr", "counter")
		if err := ProcessInPipeline(t.Context(), client, cmd); err != nil || cmd.Err() != nil || cmd.Val() != expected {
			t.Fatalf("error = %v, command = %v; expected the value %d", err, cmd, expected)
		}
	}
	incrementCounter(1)
	if err := server.Client().ClientKillByFilter(t.Context(), "type", "normal").Err(); err != nil {
		t.Fatal(err)
	}
	time.Sleep(minIdleTimeout)
	incrementCounter(2)
}

func TestComputeSlot(t *testing.T) {
	for key, expected := range map[string]int{"123456789": 0x31c3, "foo": 12182, "rl:{foo}60f:api": 12182, "{foo}{bar}": 12182} {
		if slot := ComputeSlot(key); slot != expected {
			t.Errorf("ComputeSlot(%q) = %d, expected %d", key, slot, expected)
		}
	}
}
