package rltest

import (
	"encoding/json"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

// The names of the default response headers.
const (
	HeaderLimit     = "X-RateLimit-Limit"
	HeaderRemaining = "X-RateLimit-Remaining"
	HeaderReset     = "X-RateLimit-Reset"
)

// ExpectResponse checks the status and the headers. header alternates names and values, where ""
// means that the header is absent.
func ExpectResponse(t *testing.T, w *httptest.ResponseRecorder, status int, header ...string) {
	t.Helper()
	if w.Code != status {
		t.Errorf("status = %d, expected %d: %.200s", w.Code, status, w.Body)
	}
	for pair := range slices.Chunk(header, 2) {
		if actual := strings.Join(w.Header().Values(pair[0]), ", "); actual != pair[1] {
			t.Errorf("%s = %q, expected %q", pair[0], actual, pair[1])
		}
	}
}

// A Problem is the body of an error response (RFC 9457).
type Problem struct {
	Type, Title, Detail string
	Status, RetryAfter  int
	Violated            []string `json:"violated-policies"`
}

// DecodeProblem returns the body of w, and checks that the status and the headers agree with it.
func DecodeProblem(t *testing.T, w *httptest.ResponseRecorder) (problem Problem) {
	t.Helper()
	if err := json.Unmarshal(w.Body.Bytes(), &problem); err != nil {
		t.Fatalf("decoding the body %q: %v", w.Body, err)
	}
	ExpectResponse(t, w, problem.Status, "Content-Type", "application/problem+json", "Cache-Control", "no-store")
	return problem
}

// ExpectErrorContaining checks that err is not nil, and that its message contains substring.
func ExpectErrorContaining(t *testing.T, err error, substring string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), substring) {
		t.Errorf("error = %v, expected one that contains %q", err, substring)
	}
}
