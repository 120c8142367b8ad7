package main

import (
	"bytes"
	"io"
	"net"
	"os"
	"time"
)

// A proxyJob makes a child process add Delay to every round trip to Upstream.
type proxyJob struct {
	Upstream string
	Delay    time.Duration
}

func startDelayProxy(upstream string, delay time.Duration) (*child, message, error) {
	executable, err := os.Executable()
	if err != nil {
		return nil, message{}, err
	}
	return startChild(executable, job{Proxy: &proxyJob{Upstream: upstream, Delay: delay}})
}

func (j *proxyJob) runProxy() error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	go j.acceptConnections(listener)
	if err := sendMessage(message{Addr: listener.Addr().String()}); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// A packet is data in transit to the upstream. One without data closes its connection.
type packet struct {
	destination net.Conn
	data        []byte
	dueTime     time.Time
}

// acceptConnections uses one queue for all connections: every packet has the same delay, so the queue is
// ordered by dueTime.
func (j *proxyJob) acceptConnections(listener net.Listener) {
	queue := make(chan packet, 1<<16)
	go deliverPackets(queue)
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go j.relayConnection(client, queue)
	}
}

// relayConnection keeps reading while packets are queued, so that their delays overlap as on a network.
func (j *proxyJob) relayConnection(client net.Conn, queue chan<- packet) {
	defer client.Close()
	server, err := net.Dial("tcp", j.Upstream)
	if err != nil {
		return
	}
	go func() {
		defer client.Close()
		_, _ = io.Copy(client, server) // the client sees any failure as a closed connection
	}()
	buffer := make([]byte, 64<<10)
	for {
		n, err := client.Read(buffer)
		queue <- packet{destination: server, data: bytes.Clone(buffer[:n]), dueTime: time.Now().Add(j.Delay)}
		if err != nil {
			return
		}
	}
}

func deliverPackets(queue <-chan packet) {
	for p := range queue {
		for time.Now().Before(p.dueTime) {
			sleepPrecisely(time.Until(p.dueTime))
		}
		if _, err := p.destination.Write(p.data); err != nil || len(p.data) == 0 {
			p.destination.Close()
		}
	}
}
