package middleware

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/problem"
)

// gRPC status codes.
const (
	grpcResourceExhausted = 8
	grpcUnavailable       = 14
)

func hasContentTypePrefix(r *http.Request, prefix string) bool {
	contentType := strings.TrimSpace(r.Header.Get("Content-Type"))
	return len(contentType) >= len(prefix) && strings.EqualFold(contentType[:len(prefix)], prefix)
}

// Prefixes of Content-Type. That of gRPC includes gRPC-Web.
const (
	grpcContentType          = "application/grpc"
	connectStreamContentType = "application/connect+"
)

// isGRPC and isConnectStream select a refusal with status 200. Both protocols require POST, whereas a
// proxy's authentication request is a GET with the client's Content-Type, and 200 would admit it.
func isGRPC(r *http.Request) bool {
	return r.Method == http.MethodPost && hasContentTypePrefix(r, grpcContentType)
}

func isConnectStream(r *http.Request) bool {
	return r.Method == http.MethodPost && hasContentTypePrefix(r, connectStreamContentType)
}

func isConnectUnary(r *http.Request) bool {
	return len(r.Header["Connect-Protocol-Version"]) > 0 || strings.Contains(r.URL.RawQuery, "connect=v1") && r.URL.Query().Get("connect") == "v1"
}

// hasStatusInTrailers reports whether r's protocol answers errors with HTTP 200 too.
func hasStatusInTrailers(r *http.Request) bool {
	return hasContentTypePrefix(r, grpcContentType) || hasContentTypePrefix(r, connectStreamContentType)
}

// writeGRPCRefusal writes a trailers-only response, which gRPC and gRPC-Web both accept.
// message must be printable ASCII without "%".
func writeGRPCRefusal(w http.ResponseWriter, r *http.Request, decision *engine.Decision, message string) {
	code := grpcResourceExhausted
	if decision.Reason.IsServerFault() {
		code = grpcUnavailable
	}
	header := w.Header()
	header.Set("Content-Type", r.Header.Get("Content-Type"))
	header.Set("Grpc-Status", strconv.Itoa(code))
	header.Set("Grpc-Message", message)
	pushbackMillis := int64(-1) // tells the client's retry policy not to retry
	if delay := decision.RetryAfter; delay > 0 {
		pushbackMillis = (delay + time.Millisecond - 1).Milliseconds()
		header.Set("Grpc-Status-Details-Bin", base64.RawStdEncoding.EncodeToString(encodeGRPCStatus(code, message, delay)))
	}
	header.Set("Grpc-Retry-Pushback-Ms", strconv.FormatInt(pushbackMillis, 10))
	w.WriteHeader(http.StatusOK)
}

const retryInfoType = "google.rpc.RetryInfo"

// encodeGRPCStatus encodes google.rpc.Status{code, message, details: [Any{RetryInfo}]}. Writing these few
// fields here keeps protobuf out of the programs that import this package.
func encodeGRPCStatus(code int, message string, retryDelay time.Duration) []byte {
	detail := appendBytesField(appendBytesField(nil, 1, []byte("type.googleapis.com/"+retryInfoType)), 2, encodeRetryInfo(retryDelay))
	return appendBytesField(appendBytesField(appendVarintField(nil, 1, uint64(code)), 2, []byte(message)), 3, detail)
}

// encodeRetryInfo encodes google.rpc.RetryInfo{retry_delay: Duration{seconds, nanos}}.
func encodeRetryInfo(delay time.Duration) []byte {
	return appendBytesField(nil, 1, appendVarintField(appendVarintField(nil, 1, uint64(delay/time.Second)), 2, uint64(delay%time.Second)))
}

func appendVarintField(dst []byte, number byte, value uint64) []byte {
	return binary.AppendUvarint(append(dst, number<<3), value)
}

func appendBytesField(dst []byte, number byte, value []byte) []byte {
	const lengthDelimited = 2
	return append(binary.AppendUvarint(append(dst, number<<3|lengthDelimited), uint64(len(value))), value...)
}

// writeConnectRefusal writes a Connect error, without which a Connect client reads 429 as "unavailable".
func writeConnectRefusal(w http.ResponseWriter, r *http.Request, decision *engine.Decision, details problem.Details) {
	type errorDetail struct {
		Type  string `json:"type"`
		Value string `json:"value"`
	}
	body := struct {
		Code    string        `json:"code"`
		Message string        `json:"message"`
		Details []errorDetail `json:"details,omitempty"`
	}{Code: "resource_exhausted", Message: details.Detail}
	if decision.Reason.IsServerFault() {
		body.Code = "unavailable"
	}
	if decision.RetryAfter > 0 {
		body.Details = []errorDetail{{retryInfoType, base64.RawStdEncoding.EncodeToString(encodeRetryInfo(decision.RetryAfter))}}
	}
	message, _ := json.Marshal(body) // only strings
	contentType, status := "application/json", details.Status
	if isConnectStream(r) {
		const endStreamFlag = 2
		message = fmt.Appendf(nil, `{"error":%s}`, message)
		message = append(binary.BigEndian.AppendUint32([]byte{endStreamFlag}, uint32(len(message))), message...)
		contentType, status = r.Header.Get("Content-Type"), http.StatusOK
	}
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
	_, _ = w.Write(message) // fails only if the client has disconnected
}
