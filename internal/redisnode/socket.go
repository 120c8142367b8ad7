package redisnode

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"weak"

	"github.com/redis/go-redis/v9"
)

const (
	// lastReadTimeout is the deadline of the one read that follows a read timeout.
	lastReadTimeout = time.Millisecond
	// lateWriteTimeout is the deadline of a write that starts after its deadline.
	lateWriteTimeout = 50 * time.Millisecond
	// minIdleTimeout is less than the shortest idle time after which Redis can close a connection.
	minIdleTimeout = 500 * time.Millisecond
)

// ErrClosedByPeer means that nothing was written, because the server had closed the idle connection.
// It wraps [io.EOF], on which go-redis retries the application's commands.
var ErrClosedByPeer = fmt.Errorf("the server has closed the connection: %w", io.EOF)

var guardedClients sync.Map // weak.Pointer[redis.Client] to *socketHook

// guardSockets wraps the connections that client dials from now on in a guardedConn. A dial hook is the
// only access to the sockets that keeps the client's own dialer, hooks and pools.
func guardSockets(client *redis.Client) {
	key := weak.Make(client)
	if hook, isGuarded := guardedClients.LoadOrStore(key, new(socketHook)); !isGuarded {
		runtime.AddCleanup(client, func(key weak.Pointer[redis.Client]) { guardedClients.Delete(key) }, key)
		client.AddHook(hook.(*socketHook))
	}
}

// GetDialError returns the error of the last dial of a client that was passed to [WithTimeout], or nil.
// go-redis reports it only after several attempts, which outlast a request's timeout.
func GetDialError(client redis.UniversalClient) error {
	single, _ := client.(*redis.Client)
	if hook, isGuarded := guardedClients.Load(weak.Make(single)); isGuarded {
		if err := hook.(*socketHook).dialErr.Load(); err != nil {
			return *err
		}
	}
	return nil
}

type socketHook struct{ dialErr atomic.Pointer[error] }

func (*socketHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (*socketHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h *socketHook) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := next(ctx, network, addr)
		if h.dialErr.Store(&err); err != nil {
			return nil, err
		}
		if socket, ok := conn.(syscall.Conn); ok {
			return &plainConn{guardedConn{Conn: conn}, socket}, nil
		}
		return &layeredConn{guardedConn: guardedConn{Conn: conn}}, nil
	}
}

// A guardedConn does not fail because of a deadline that passed while the process was paused.
// On resuming, Go fires timers before it polls sockets.
type guardedConn struct {
	net.Conn
	writeDeadlineNanos atomic.Int64 // 0 for none
}

// NetConn returns the wrapped connection, as [crypto/tls.Conn.NetConn] does.
func (c *guardedConn) NetConn() net.Conn { return c.Conn }

func (c *guardedConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if n == 0 && errors.Is(err, os.ErrDeadlineExceeded) && c.SetReadDeadline(time.Now().Add(lastReadTimeout)) == nil {
		return c.Conn.Read(buffer)
	}
	return n, err
}

// Write extends an expired deadline beforehand, since a TLS connection cannot retry a write.
func (c *guardedConn) Write(buffer []byte) (int, error) {
	if deadline, now := c.writeDeadlineNanos.Load(), time.Now(); deadline != 0 && deadline <= now.UnixNano() {
		_ = c.Conn.SetWriteDeadline(now.Add(lateWriteTimeout)) // the write reports a closed connection
	}
	return c.Conn.Write(buffer)
}

func (c *guardedConn) SetWriteDeadline(deadline time.Time) error {
	c.recordWriteDeadline(deadline)
	return c.Conn.SetWriteDeadline(deadline)
}

func (c *guardedConn) SetDeadline(deadline time.Time) error {
	c.recordWriteDeadline(deadline)
	return c.Conn.SetDeadline(deadline)
}

func (c *guardedConn) recordWriteDeadline(deadline time.Time) {
	if deadline.IsZero() {
		c.writeDeadlineNanos.Store(0)
	} else {
		c.writeDeadlineNanos.Store(deadline.UnixNano())
	}
}

// A plainConn exposes its socket, so go-redis detects that the server has closed it before reusing it.
type plainConn struct {
	guardedConn
	socket syscall.Conn
}

func (c *plainConn) SyscallConn() (syscall.RawConn, error) { return c.socket.SyscallConn() }

// A layeredConn, such as a TLS connection, makes that check itself. Otherwise a script would be
// written to a closed connection, and could not be sent again.
type layeredConn struct {
	guardedConn
	lastWriteNanos atomic.Int64
}

func (c *layeredConn) Write(buffer []byte) (int, error) {
	nowNanos := time.Now().UnixNano()
	if lastNanos := c.lastWriteNanos.Swap(nowNanos); nowNanos-lastNanos > int64(minIdleTimeout) {
		if layer, ok := c.Conn.(interface{ NetConn() net.Conn }); ok && isClosedByPeer(layer.NetConn()) {
			return 0, ErrClosedByPeer
		}
	}
	return c.guardedConn.Write(buffer)
}
