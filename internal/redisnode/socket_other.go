//go:build !linux

package redisnode

import "net"

// isClosedByPeer requires POLLRDHUP, which only Linux has.
func isClosedByPeer(net.Conn) bool { return false }
