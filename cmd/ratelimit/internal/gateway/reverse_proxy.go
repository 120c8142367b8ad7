package gateway

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/headers"
	"github.com/ratelimit/ratelimit/internal/problem"
	"github.com/ratelimit/ratelimit/internal/usageerr"
)

// parseUpstream rejects a base path: with one, "/../base/login" would reach the same handler as "/login".
func parseUpstream(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" ||
		u.User != nil || u.Path != "" && u.Path != "/" || u.RawQuery != "" || u.Fragment != "" {
		return nil, usageerr.Errorf("--upstream must have only a scheme, a host and a port, such as http://127.0.0.1:3000")
	}
	return u, nil
}

// A reverseProxy forwards admitted requests to the upstream.
type reverseProxy struct {
	upstream  *url.URL
	transport *http.Transport
	template  httputil.ReverseProxy // copied for each request
	rules     *headerRulesCache
	logger    *throttledLogger
}

func newReverseProxy(upstream *url.URL, timeout time.Duration, rules *headerRulesCache, logger *throttledLogger) *reverseProxy {
	p := &reverseProxy{upstream: upstream, rules: rules, logger: logger}
	p.transport = &http.Transport{
		DialContext:           (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout:   10 * time.Second,
		ResponseHeaderTimeout: timeout,
		ExpectContinueTimeout: time.Second,
		MaxIdleConnsPerHost:   4096,
		// Node and uvicorn close an idle connection after 5 s, and a POST that races with the close is lost.
		IdleConnTimeout:    4 * time.Second,
		DisableCompression: true,
	}
	p.template = httputil.ReverseProxy{
		Rewrite: p.rewriteRequest, Transport: p.transport, BufferPool: new(bufferPool),
		ErrorLog: slog.NewLogLogger(logger.logger.Handler(), slog.LevelWarn),
	}
	return p
}

func (p *reverseProxy) close() error {
	p.transport.CloseIdleConnections()
	return nil
}

func (p *reverseProxy) rewriteRequest(r *httputil.ProxyRequest) {
	out := r.Out
	out.URL.Scheme, out.URL.Host = p.upstream.Scheme, p.upstream.Host
	out.URL.RawQuery = r.In.URL.RawQuery // restores the parameters that only Go considers malformed

	// Any other protocol, such as h2c, could tunnel requests past the limits.
	if upgrade := out.Header["Upgrade"]; len(upgrade) > 0 && !strings.EqualFold(upgrade[0], "websocket") {
		delete(out.Header, "Upgrade")
		delete(out.Header, "Connection")
	}
	p.rules.load().sanitizeHeaders(r)
}

func (p *reverseProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	call := &upstreamCall{writer: w, proxy: p.template, logger: p.logger}
	call.proxy.ModifyResponse, call.proxy.ErrorHandler = call.modifyResponse, call.handleError
	call.limitHeaders = call.limitHeaderStorage[:0]
	for name, values := range w.Header() {
		if name == "Connection" {
			call.isDraining = true
		} else {
			call.limitHeaders = append(call.limitHeaders, headerField{name, values})
		}
	}
	if r.ContentLength != 0 {
		call.body = &trackedBody{ReadCloser: r.Body, unreadBytes: r.ContentLength}
		r = r.WithContext(r.Context())
		r.Body = call.body
	}
	call.proxy.ServeHTTP(w, r)
}

// An upstreamCall is the state of one request to the upstream.
type upstreamCall struct {
	writer     http.ResponseWriter
	proxy      httputil.ReverseProxy
	logger     *throttledLogger
	body       *trackedBody // nil if the request has none
	isDraining bool         // the server closes the connection after this response

	limitHeaders       []headerField // set by the middleware
	limitHeaderStorage [3]headerField
}

type headerField struct {
	name   string
	values []string
}

// restoreHeaders sets the gateway's own headers, which ReverseProxy clears when it forwards a 1xx response.
func (c *upstreamCall) restoreHeaders() {
	header := c.writer.Header()
	for _, field := range c.limitHeaders {
		header[field.name] = field.values
	}
	isUploading := c.body != nil && !c.body.isComplete.Load()
	if isUploading || c.isDraining {
		header.Set("Connection", "close")
	}
	if isUploading {
		// By default, net/http discards the rest of the request body when the response begins.
		_ = http.NewResponseController(c.writer).EnableFullDuplex() // cannot fail on HTTP/1
	}
}

func (c *upstreamCall) modifyResponse(response *http.Response) error {
	header := c.writer.Header()
	c.restoreHeaders()
	if len(c.limitHeaders) > 0 {
		if hasStricterLimit(response, header) {
			headers.Remove(header)
		} else {
			headers.Remove(response.Header)
		}
	}
	passUpstreamCORS(response, header)
	if response.Header["Content-Type"] == nil {
		header["Content-Type"] = nil // disables content sniffing in net/http
	}
	return nil
}

// hasStricterLimit reports whether the upstream's own limit will refuse the client before the gateway's.
func hasStricterLimit(response *http.Response, gatewayHeader http.Header) bool {
	if response.StatusCode == http.StatusTooManyRequests {
		return true
	}
	upstreamRemaining, hasUpstream := parseRemaining(response.Header)
	gatewayRemaining, hasGateway := parseRemaining(gatewayHeader)
	return hasUpstream && hasGateway && upstreamRemaining < gatewayRemaining
}

func parseRemaining(header http.Header) (remaining int, found bool) {
	values := header["X-Ratelimit-Remaining"]
	if len(values) == 0 {
		return 0, false
	}
	remaining, err := strconv.Atoi(values[0])
	return remaining, err == nil
}

func (c *upstreamCall) handleError(w http.ResponseWriter, r *http.Request, err error) {
	c.restoreHeaders()
	if errors.Is(r.Context().Err(), context.Canceled) || c.body != nil && c.body.hasFailed.Load() {
		problem.Write(w, http.StatusBadRequest, "The request is incomplete.")
		return
	}
	c.logger.logError("the upstream request failed", slog.Any("error", err))
	if netError, ok := errors.AsType[net.Error](err); ok && netError.Timeout() {
		problem.Write(w, http.StatusGatewayTimeout, "The upstream service timed out.")
	} else {
		problem.Write(w, http.StatusBadGateway, "The upstream service is unreachable.")
	}
}

// A trackedBody records whether a request body was read completely, or failed.
type trackedBody struct {
	io.ReadCloser
	unreadBytes           int64 // negative without a Content-Length
	isComplete, hasFailed atomic.Bool
}

func (b *trackedBody) Read(p []byte) (int, error) {
	// The transport reads once more after the last byte. If the response has begun by then, the
	// server has closed the body, and that error would make the transport truncate the response.
	if b.isComplete.Load() {
		return 0, io.EOF
	}
	n, err := b.ReadCloser.Read(p)
	b.unreadBytes -= int64(n)
	if b.unreadBytes == 0 || errors.Is(err, io.EOF) {
		b.isComplete.Store(true)
	} else if err != nil {
		b.hasFailed.Store(true)
	}
	return n, err
}

type copyBuffer = [32 << 10]byte

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*copyBuffer); ok {
		return buffer[:]
	}
	return new(copyBuffer)[:]
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*copyBuffer)(buffer)) }
