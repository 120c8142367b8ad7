package redistest

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A Condition is how a Link treats what passes through it. The zero value is a healthy link.
type Condition struct {
	// Silent drops all data. A connection that was silent once stays so, as when a host has gone.
	Silent bool
	// Delay delays each reply.
	Delay time.Duration
	// Reply, if set, receives the first bytes of a script's reply. Its result is sent instead,
	// and the connection is then closed, unless KeepOpen is set.
	Reply func([]byte) []byte
	// KeepOpen is for a Reply that is whole: the client reuses that connection, and would race with its closing.
	KeepOpen bool
	// Once makes the link healthy again after the first use of Reply.
	Once bool
}

// NoReply is for [Condition.Reply].
func NoReply([]byte) []byte { return nil }

// HalfReply is for [Condition.Reply].
func HalfReply(reply []byte) []byte { return reply[:len(reply)/2] }

// A Link is a TCP proxy on loopback whose faults a test can switch.
type Link struct {
	Addr string

	condition atomic.Pointer[Condition]
	silences  atomic.Int64 // how many have begun
}

// StartLink forwards to the server at target until the test ends.
func StartLink(tb testing.TB, target string) *Link {
	tb.Helper()
	listener, err := net.Listen("tcp", formatAddress(0))
	if err != nil {
		tb.Fatal(err)
	}
	l := &Link{Addr: listener.Addr().String()}
	l.Set(Condition{})

	closed := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { l.serve(client, target, closed) })
		}
	})
	tb.Cleanup(func() {
		_ = listener.Close()
		close(closed)
		running.Wait()
	})
	return l
}

// Set changes the link's condition, for open connections too.
func (l *Link) Set(c Condition) {
	l.condition.Store(&c)
	if c.Silent {
		l.silences.Add(1)
	}
}

func (l *Link) serve(client net.Conn, target string, closed <-chan struct{}) {
	defer client.Close()
	silences, startedSilent := l.silences.Load(), l.condition.Load().Silent
	silent := func() bool { return startedSilent || l.silences.Load() != silences }
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()

	var scriptSent atomic.Bool
	ended := make(chan struct{}, 2)
	go forward(client, server, ended, func(request []byte) ([]byte, bool) {
		if silent() {
			return nil, true
		}
		if bytes.Contains(request, []byte("\r\neval")) {
			scriptSent.Store(true)
		}
		return request, true
	})
	go forward(server, client, ended, func(reply []byte) ([]byte, bool) {
		c, isScriptReply := l.condition.Load(), scriptSent.Swap(false)
		switch {
		case silent():
			return nil, true
		case c.Reply != nil && isScriptReply && (!c.Once || l.condition.CompareAndSwap(c, &Condition{})):
			return c.Reply(reply), c.KeepOpen
		}
		time.Sleep(c.Delay)
		return reply, true
	})
	select {
	case <-ended:
	case <-closed:
	}
}

// forward copies the result of edit for each read, until edit returns false.
func forward(from, to net.Conn, ended chan<- struct{}, edit func([]byte) (edited []byte, more bool)) {
	defer func() { ended <- struct{}{} }()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		edited, more := edit(buffer[:n])
		if _, err := to.Write(edited); err != nil || !more {
			return
		}
	}
}
