package gateway

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

const (
	allowOriginHeader   = "Access-Control-Allow-Origin"
	exposeHeadersHeader = "Access-Control-Expose-Headers"
	anyOrigin           = "*"
)

// corsOrigins is the set of origins whose scripts may read the responses that the gateway
// generates. Access to the upstream's responses remains the upstream's decision.
type corsOrigins map[string]bool

// parseCORSOrigins converts each origin to the form that browsers send.
func parseCORSOrigins(texts []string) (corsOrigins, error) {
	origins := corsOrigins{}
	for _, text := range texts {
		origin := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "/")
		if origin != anyOrigin {
			u, err := url.Parse(origin)
			if err != nil || u.Hostname() == "" || origin != u.Scheme+"://"+u.Host || strings.Contains(origin, "*") {
				return nil, fmt.Errorf("%q is neither * nor an origin such as https://app.example.com", text)
			}
			origin = strings.TrimSuffix(origin, map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
		}
		origins[origin] = true
	}
	return origins, nil
}

func (o corsOrigins) allowsRequest(r *http.Request) bool {
	if len(o) == 0 {
		return false
	}
	origin := r.Header.Get("Origin")
	return origin != "" && (o[origin] || o[anyOrigin])
}

// setHeaders makes a response to r readable, with all the headers that it has so far.
func (o corsOrigins) setHeaders(header http.Header, r *http.Request) {
	header.Set(exposeHeadersHeader, strings.Join(slices.Sorted(maps.Keys(header)), ", "))
	header.Add("Vary", "Origin")
	if origin := r.Header.Get("Origin"); o[origin] && origin != anyOrigin {
		header.Set(allowOriginHeader, origin)
		header.Set("Access-Control-Allow-Credentials", "true")
	} else {
		header.Set(allowOriginHeader, anyOrigin)
	}
}

type corsWriterKey struct{}

// wrapReverseProxy adds CORS headers to each response of next that does not come from the upstream.
func (o corsOrigins) wrapReverseProxy(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if o.allowsRequest(r) {
			writer := &corsWriter{ResponseWriter: w, origins: o, request: r}
			w, r = writer, r.WithContext(context.WithValue(r.Context(), corsWriterKey{}, writer))
		}
		next.ServeHTTP(w, r)
	})
}

// A corsWriter writes the response to a request from an allowed origin.
type corsWriter struct {
	http.ResponseWriter
	origins        corsOrigins
	request        *http.Request
	isFromUpstream bool
}

func (w *corsWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *corsWriter) WriteHeader(status int) {
	if header := w.Header(); !w.isFromUpstream && status >= http.StatusOK {
		w.origins.setHeaders(header, w.request)
		// A browser hides the status of a failed preflight from the script. The preflight
		// therefore succeeds, uncached, and the actual request receives the error.
		if keyfuncs.Preflight(w.request) {
			header["Access-Control-Allow-Methods"] = w.request.Header["Access-Control-Request-Method"]
			header["Access-Control-Allow-Headers"] = w.request.Header["Access-Control-Request-Headers"]
			header.Set("Access-Control-Max-Age", "0")
			status = http.StatusNoContent
		}
	}
	w.ResponseWriter.WriteHeader(status)
}

// passUpstreamCORS keeps the upstream's CORS decision for response. If the upstream allows the
// origin, the headers that the gateway adds in gatewayHeader are exposed as well.
func passUpstreamCORS(response *http.Response, gatewayHeader http.Header) {
	writer, found := response.Request.Context().Value(corsWriterKey{}).(*corsWriter)
	if !found {
		return
	}
	writer.isFromUpstream = true
	if len(gatewayHeader) > 0 && response.Header[allowOriginHeader] != nil {
		response.Header.Add(exposeHeadersHeader, strings.Join(slices.Sorted(maps.Keys(gatewayHeader)), ", "))
	}
}
