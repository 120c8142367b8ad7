package redisnode

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// isClosedByPeer reports whether conn has received a FIN, even behind unread data such as a TLS alert.
func isClosedByPeer(conn net.Conn) (isClosed bool) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return false
	}
	_ = raw.Control(func(fd uintptr) { // the write reports a closed descriptor
		count, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
		isClosed = err == nil && count > 0
	})
	return isClosed
}
