package replay

import (
	"context"
	"net"
	"net/http"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
)

// A reusableRequest represents each entry in turn, without allocating.
type reusableRequest struct {
	request      http.Request
	headerValues []string
}

var unixSocketContext = context.WithValue(context.Background(), http.LocalAddrContextKey, new(net.UnixAddr))

// load returns a request that is valid until the next call.
func (reusable *reusableRequest) load(entry *accesslog.Entry) *http.Request {
	r, values := &reusable.request, reusable.headerValues[:0]
	if r.Header == nil {
		r.Header = http.Header{}
	}
	r.RemoteAddr, r.Method, r.Host, r.URL = entry.Peer, entry.Method, entry.Host, entry.URL
	clear(r.Header)
	for _, header := range entry.Headers {
		if earlier := r.Header[header.Name]; earlier != nil {
			r.Header[header.Name] = append(earlier, header.Value)
			continue
		}
		values = append(values, header.Value)
		r.Header[header.Name] = values[len(values)-1 : len(values) : len(values)]
	}
	if reusable.headerValues = values; entry.Peer == accesslog.UnixPeer {
		return r.WithContext(unixSocketContext)
	}
	return r
}
