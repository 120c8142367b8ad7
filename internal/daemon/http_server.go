package daemon

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	headerTimeout = 10 * time.Second
	// lingerTimeout is how long an idle connection may still send a request after the listener has closed.
	lingerTimeout = time.Second
)

// An httpServer bounds how long a client may stall, but not the duration of a request.
type httpServer struct {
	server         http.Server
	handler        http.Handler
	stallTimeout   time.Duration
	cancelRequests context.CancelFunc
	isDraining     atomic.Bool

	openConns sync.WaitGroup // includes hijacked connections
	listener  chan net.Listener
	serveDone chan struct{}
}

func newHTTPServer(handler http.Handler, options *Options) *httpServer {
	baseContext, cancel := context.WithCancel(context.Background())
	s := &httpServer{
		handler: handler, stallTimeout: options.StallTimeout, cancelRequests: cancel,
		listener: make(chan net.Listener, 1), serveDone: make(chan struct{}),
	}
	s.server = http.Server{
		Handler:           s,
		ReadHeaderTimeout: min(headerTimeout, options.StallTimeout),
		IdleTimeout:       options.IdleTimeout,
		ErrorLog:          slog.NewLogLogger(options.Logger.Handler(), slog.LevelWarn),
		BaseContext:       func(net.Listener) context.Context { return baseContext },
	}
	return s
}

func (s *httpServer) Serve(listener *net.TCPListener) error {
	defer close(s.serveDone)
	s.listener <- listener
	return s.server.Serve(&countingListener{listener, s})
}

func (s *httpServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if s.isDraining.Load() && len(r.Header["Upgrade"]) == 0 {
		w.Header().Set("Connection", "close")
	}
	if r.ContentLength != 0 {
		body := &deadlineBody{ReadCloser: r.Body, controller: http.NewResponseController(w), timeout: s.stallTimeout}
		body.extendDeadline() // also bounds net/http's read of what the handler leaves unread
		r = r.WithContext(r.Context())
		r.Body = body
		defer body.release()
	}
	s.handler.ServeHTTP(w, r)
}

func (s *httpServer) BeginDrain() { s.isDraining.Store(true) }

// Shutdown does not use http.Server.Shutdown, which drops a request that is in transit on an idle
// connection, and does not wait for WebSockets.
func (s *httpServer) Shutdown(grace time.Duration) (isClean bool) {
	s.BeginDrain()
	_ = (<-s.listener).Close()
	<-s.serveDone
	allClosed := make(chan struct{})
	go func() {
		s.openConns.Wait()
		close(allClosed)
	}()
	waitForConns := func(timeout time.Duration) bool {
		select {
		case <-allClosed:
			return true
		case <-time.After(timeout):
			return false
		}
	}

	if isClean = waitForConns(min(lingerTimeout, grace)); !isClean {
		s.server.SetKeepAlivesEnabled(false) // closes idle connections now, and the others after their responses
		isClean = waitForConns(grace - lingerTimeout)
	}
	s.cancelRequests()
	waitForConns(lingerTimeout) // lets cancelled handlers release their concurrency slots
	_ = s.server.Close()
	return isClean
}

// A countingListener maintains httpServer.openConns.
type countingListener struct {
	*net.TCPListener
	server *httpServer
}

func (l *countingListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	l.server.openConns.Add(1)
	return &deadlineConn{halfCloser: conn, timeout: l.server.stallTimeout, onClose: sync.OnceFunc(l.server.openConns.Done)}, nil
}

// A halfCloser hides the ReadFrom method of a TCP connection, which would bypass Write.
type halfCloser interface {
	net.Conn
	CloseWrite() error
}

// A deadlineConn fails a write that the client does not read within timeout.
type deadlineConn struct {
	halfCloser
	timeout time.Duration
	onClose func()
}

func (c *deadlineConn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(c.timeout)) // if it fails, so does the write
	return c.halfCloser.Write(p)
}

func (c *deadlineConn) Close() error {
	defer c.onClose()
	return c.halfCloser.Close()
}

// A deadlineBody fails a read for which the client sends nothing within timeout. net/http clears
// the deadline at the end of the body.
type deadlineBody struct {
	io.ReadCloser
	controller *http.ResponseController
	timeout    time.Duration

	readMutex          sync.Mutex
	isDone, isReleased bool
}

func (b *deadlineBody) extendDeadline() {
	_ = b.controller.SetReadDeadline(time.Now().Add(b.timeout)) // if it fails, so does the read
}

func (b *deadlineBody) Read(p []byte) (int, error) {
	b.readMutex.Lock()
	defer b.readMutex.Unlock()
	if b.isReleased {
		return 0, http.ErrBodyReadAfterClose
	}
	if !b.isDone {
		b.extendDeadline()
	}
	n, err := b.ReadCloser.Read(p)
	b.isDone = err != nil
	return n, err
}

// Close does nothing: closing would block on the client. net/http closes the body after the response.
func (b *deadlineBody) Close() error { return nil }

// release interrupts a Read in which a reverse proxy's transport is still blocked. If net/http
// interrupted it, it would clear the deadline and then wait for the rest of the body indefinitely.
func (b *deadlineBody) release() {
	wasInterrupted := false
	for ; !b.readMutex.TryLock(); wasInterrupted = true {
		_ = b.controller.SetReadDeadline(time.Now()) // repeated, since Read may have just extended the deadline
		time.Sleep(time.Millisecond)
	}
	defer b.readMutex.Unlock()
	if b.isReleased = true; wasInterrupted {
		b.extendDeadline()
	}
}
