package frameworks

import (
	"net/http"
	"net/http/httputil"
	"net/url"

	"github.com/ratelimit/ratelimit/headers"
)

func newReverseProxy(upstream *url.URL) http.Handler {
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(upstream)
			r.SetXForwarded()
		},
		ModifyResponse: func(response *http.Response) error {
			headers.Remove(response.Header) // the proxy would append the upstream's values to ours
			return nil
		},
	}
}
