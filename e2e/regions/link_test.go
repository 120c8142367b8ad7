package regions

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A link is the network between two regions: a TCP proxy on loopback for each server behind it.
type link struct {
	t             *testing.T
	oneWayDelay   time.Duration
	isPartitioned atomic.Bool

	mutex          sync.Mutex
	proxyAddresses map[string]string // by server address
}

// addServer starts a proxy for the server at address.
func (l *link) addServer(address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(l.t, err)
	l.t.Cleanup(func() { _ = listener.Close() })
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.proxyAddresses[address] = listener.Addr().String()
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", address)
			if err != nil {
				_ = client.Close()
				continue
			}
			go l.forward(client, server)
			go l.forward(server, client)
		}
	}()
}

// dial is a go-redis dialer, so that the addresses that a Cluster announces also lead through the link.
func (l *link) dial(ctx context.Context, network, address string) (net.Conn, error) {
	l.mutex.Lock()
	proxyAddress := l.proxyAddresses[address]
	l.mutex.Unlock()
	return new(net.Dialer).DialContext(ctx, network, proxyAddress)
}

// forward delays each packet. From its first packet in a partition on, it discards them all.
func (l *link) forward(source, destination net.Conn) {
	type packet struct {
		data    []byte
		dueTime time.Time
	}
	packets := make(chan packet, 64)
	defer close(packets)
	go func() {
		defer destination.Close()
		isBroken := false
		for p := range packets {
			time.Sleep(time.Until(p.dueTime))
			if isBroken = isBroken || l.isPartitioned.Load(); !isBroken {
				_, _ = destination.Write(p.data) // the other direction detects a closed connection
			}
		}
	}()
	buffer := make([]byte, 8<<10)
	for {
		length, err := source.Read(buffer)
		if err != nil {
			return
		}
		packets <- packet{append([]byte(nil), buffer[:length]...), time.Now().Add(l.oneWayDelay)}
	}
}
