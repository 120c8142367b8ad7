package keyfuncs_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

var (
	client = netip.MustParseAddr("203.0.113.7")
	absent keyfuncs.Key
)

func parseIPKey(text string) keyfuncs.Key { return keyfuncs.IPKey(netip.MustParseAddr(text)) }

// newRequest builds a POST; header holds alternating names and values.
func newRequest(target, body string, header ...string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, target, strings.NewReader(body))
	for i := 0; i < len(header); i += 2 {
		r.Header.Add(header[i], header[i+1])
	}
	return r
}

// getStatus returns 0 for no error, and 500 for one that carries no status.
func getStatus(err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[*keyfuncs.StatusError](err); ok {
		return status.Status
	}
	return http.StatusInternalServerError
}

func assertKey(t *testing.T, keyFunc keyfuncs.Func, r *http.Request, expected keyfuncs.Key, expectedStatus int) {
	t.Helper()
	if actual, err := keyFunc(r, client); actual != expected || getStatus(err) != expectedStatus {
		t.Errorf("actual key %q and error %v; expected key %q and status %d", actual, err, expected, expectedStatus)
	}
}
