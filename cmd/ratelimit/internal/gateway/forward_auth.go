package gateway

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/internal/problem"
)

// A protocol describes the auth requests of one proxy, and the refusals that it can relay.
type protocol struct {
	// methodHeader and uriHeader hold the original method and target. They are empty if the auth
	// request repeats both.
	methodHeader, uriHeader string
	// joinsHeaders is set if the proxy joins the values of a repeated header with commas.
	joinsHeaders bool
	writeRefusal func(w http.ResponseWriter, status int, body []byte)
}

// protocols maps the first path segment of an auth request to its protocol. Each proxy overwrites
// its own headers and forwards those of other proxies as the client sent them, so headers must not
// select the protocol. The path comes from the proxy's configuration.
var protocols = map[string]*protocol{
	"/nginx":   {methodHeader: "X-Original-Method", uriHeader: "X-Original-Uri", writeRefusal: writeNginxRefusal},
	"/traefik": {methodHeader: "X-Forwarded-Method", uriHeader: "X-Forwarded-Uri", writeRefusal: writeRefusal},
	"/caddy":   {methodHeader: "X-Forwarded-Method", uriHeader: "X-Forwarded-Uri", writeRefusal: writeRefusal},
	"/envoy":   {joinsHeaders: true, writeRefusal: writeEnvoyRefusal},
}

// statusAdmitted is recorded for a request that passed every policy. It is not 200, because the
// middleware writes a gRPC refusal with status 200.
const statusAdmitted = http.StatusNoContent

// A forwardAuthHandler decides the original request that a proxy's auth request describes.
type forwardAuthHandler struct {
	enforce http.Handler
	rules   *headerRulesCache
	cors    corsOrigins
	logger  *throttledLogger
}

func newForwardAuthHandler(
	middleware func(http.Handler) http.Handler, rules *headerRulesCache, cors corsOrigins, logger *throttledLogger,
) *forwardAuthHandler {
	admit := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(statusAdmitted) })
	return &forwardAuthHandler{requirePathTarget(middleware(admit)), rules, cors, logger}
}

func (h *forwardAuthHandler) ServeHTTP(w http.ResponseWriter, authRequest *http.Request) {
	segment, _ := cutFirstSegment(authRequest.RequestURI)
	protocol, found := protocols[segment]
	if !found {
		h.reportMisconfiguration(w, authRequest, errors.New("a gateway without --upstream serves only /nginx, /traefik, /caddy and /envoy/"))
		return
	}

	response := &responseBuffer{header: w.Header()}
	if original, err := protocol.parseAuthRequest(authRequest, h.rules.load()); err != nil {
		h.reportMisconfiguration(response, authRequest, err)
	} else if original.URL, err = url.ParseRequestURI(original.RequestURI); err != nil {
		problem.Write(response, http.StatusBadRequest, invalidTargetDetail)
	} else {
		h.enforce.ServeHTTP(response, original)
	}
	if response.status == statusAdmitted {
		w.WriteHeader(http.StatusOK)
		return
	}
	if h.cors.allowsRequest(authRequest) {
		h.cors.setHeaders(w.Header(), authRequest)
	}
	protocol.writeRefusal(w, response.getRefusalStatus(), response.body.Bytes())
}

func (h *forwardAuthHandler) reportMisconfiguration(w http.ResponseWriter, authRequest *http.Request, err error) {
	h.logger.logError("a proxy is misconfigured", slog.String("proxy", authRequest.RemoteAddr), slog.Any("error", err))
	problem.Write(w, http.StatusInternalServerError, "The proxy is misconfigured: "+err.Error()+".")
}

// cutFirstSegment does not normalize target, because behind Envoy the client controls rest.
func cutFirstSegment(target string) (segment, rest string) {
	for i := 1; i < len(target); i++ {
		if target[i] == '/' || target[i] == '?' {
			return target[:i], target[i:]
		}
	}
	return target, ""
}

// parseAuthRequest returns the original request, without its URL. It has no default for a missing
// header: a client can set any header that the proxy does not set.
func (p *protocol) parseAuthRequest(authRequest *http.Request, rules *headerRules) (*http.Request, error) {
	header, original := authRequest.Header, authRequest.WithContext(authRequest.Context())
	switch {
	case !rules.file.Trusts(authRequest):
		return nil, errors.New("its IP address is not in trusted_proxies")
	case len(header[rules.file.ClientIPHeader()]) == 0:
		return nil, fmt.Errorf("it must send %s", rules.file.ClientIPHeader())
	}
	// A Connect stream is refused with a binary frame under status 200, which no proxy can relay.
	// Without its content type it receives an ordinary refusal.
	if strings.HasPrefix(strings.ToLower(header.Get("Content-Type")), "application/connect+") {
		header.Del("Content-Type")
	}
	if p.joinsHeaders {
		for _, name := range rules.readByPolicies {
			if values := header[name]; len(values) == 1 {
				header[name] = splitJoinedValues(values[0])
			}
		}
	}
	if p.uriHeader == "" {
		_, original.RequestURI = cutFirstSegment(authRequest.RequestURI)
		return original, nil
	}
	for _, name := range [...]string{p.methodHeader, p.uriHeader, "X-Forwarded-Host"} {
		if len(header[name]) != 1 {
			return nil, fmt.Errorf("it must send %s exactly once", name)
		}
	}
	original.Method, original.RequestURI, original.Host = header[p.methodHeader][0], header[p.uriHeader][0], header["X-Forwarded-Host"][0]
	return original, nil
}

// splitJoinedValues reverses Envoy's joining of a repeated header, which would give a client a new
// counter for each extra value. Envoy writes no space after the comma, so ", " does not split.
func splitJoinedValues(joined string) (values []string) {
	start := 0
	for i := range len(joined) {
		if joined[i] == ',' && (i+1 == len(joined) || joined[i+1] != ' ') {
			values, start = append(values, joined[start:i]), i+1
		}
	}
	return append(values, joined[start:])
}

// A responseBuffer records the middleware's response, for a protocol to translate.
type responseBuffer struct {
	header http.Header
	status int
	body   bytes.Buffer
}

func (b *responseBuffer) Header() http.Header         { return b.header }
func (b *responseBuffer) WriteHeader(status int)      { b.status = status }
func (b *responseBuffer) Write(p []byte) (int, error) { return b.body.Write(p) }

// httpStatusByGRPCStatus covers RESOURCE_EXHAUSTED and UNAVAILABLE.
var httpStatusByGRPCStatus = map[string]int{"8": http.StatusTooManyRequests, "14": http.StatusServiceUnavailable}

// getRefusalStatus never returns 2xx, which a proxy reads as "admit".
func (b *responseBuffer) getRefusalStatus() int {
	if b.status >= http.StatusBadRequest {
		return b.status
	}
	return cmp.Or(httpStatusByGRPCStatus[b.header.Get("Grpc-Status")], http.StatusInternalServerError)
}

func writeRefusal(w http.ResponseWriter, status int, body []byte) {
	w.WriteHeader(status)
	_, _ = w.Write(body) // fails only if the proxy has disconnected
}

// writeNginxRefusal sends 403 with the actual status and body in headers. auth_request reads no
// body, and converts any status except 2xx, 401 and 403 to 500.
func writeNginxRefusal(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("X-Refusal-Status", strconv.Itoa(status))
	w.Header().Set("X-Refusal-Body", string(body))
	w.WriteHeader(http.StatusForbidden)
}

// writeEnvoyRefusal sends 503 as 403, because ext_authz drops the headers and body of any 5xx.
func writeEnvoyRefusal(w http.ResponseWriter, status int, body []byte) {
	if status == http.StatusServiceUnavailable {
		status = http.StatusForbidden
	}
	writeRefusal(w, status, body)
}
