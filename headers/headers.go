// Package headers writes the response headers that report a client's rate limits.
// A program usually needs only a [Style], for the limiter's Options.Headers.
//
// Times are rounded up to whole seconds, so a client that waits
// for Retry-After never retries too early.
package headers

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// The names are in net/http's canonical form, so that they can index a Header.
const (
	limitHeader      = "X-Ratelimit-Limit"
	remainingHeader  = "X-Ratelimit-Remaining"
	resetHeader      = "X-Ratelimit-Reset"
	warningHeader    = "X-Ratelimit-Warning"
	policyField      = "Ratelimit-Policy"
	stateField       = "Ratelimit"
	retryAfterHeader = "Retry-After"
)

// Quota is one client's status under one policy.
type Quota struct {
	Policy           string
	Suffix           string // of the policy's own headers, such as "Tokens"; "" for none
	Limit, Remaining int
	Window           time.Duration // the duration that Limit applies to
	ResetAfter       time.Duration
	Concurrent       bool // the limit is on concurrent requests, and Window is 0
}

// Write sets the style's headers as of now, and replaces earlier values.
//
// X-RateLimit-Limit, -Remaining and -Reset report shown, and are omitted if
// shown.Policy is empty. Each quota in all that has a Suffix gets the same three
// headers with that suffix, as in X-RateLimit-Remaining-Tokens. The IETF fields
// list all, in order. An empty all stands for shown alone.
func (s Style) Write(h http.Header, shown Quota, now time.Time, all ...Quota) {
	if len(all) == 0 && shown.Policy != "" {
		all = []Quota{shown}
	}
	if s == XRateLimit || s == Both {
		if shown.Policy != "" {
			writeXRateLimit(h, "", &shown, now)
		}
		for i := range all {
			if q := &all[i]; q.Suffix != "" {
				writeXRateLimit(h, http.CanonicalHeaderKey("-"+q.Suffix), q, now)
			}
		}
	}
	if (s == IETF || s == Both) && len(all) > 0 {
		writeIETF(h, all)
	}
}

// writeXRateLimit cuts all three values from one string and one slice, since
// it runs for every response.
func writeXRateLimit(h http.Header, suffix string, q *Quota, now time.Time) {
	b := make([]byte, 0, 64)
	b = strconv.AppendInt(b, int64(q.Limit), 10)
	limitEnd := len(b)
	b = strconv.AppendInt(b, int64(max(q.Remaining, 0)), 10)
	remainingEnd := len(b)
	reset := now.Add(max(q.ResetAfter, 0)).Add(time.Second - 1)
	text := string(strconv.AppendInt(b, reset.Unix(), 10))

	values := []string{text[:limitEnd], text[limitEnd:remainingEnd], text[remainingEnd:]}
	h[limitHeader+suffix] = values[0:1:1]
	h[remainingHeader+suffix] = values[1:2:2]
	h[resetHeader+suffix] = values[2:3:3]
}

// RetryAfter sets Retry-After to wait in whole seconds, rounded up and at least 1, and returns that number.
func RetryAfter(h http.Header, wait time.Duration) int {
	seconds := int(min(max(ceilSeconds(wait), 1), math.MaxInt))
	h[retryAfterHeader] = []string{strconv.Itoa(seconds)}
	return seconds
}

// SetWarning sets X-RateLimit-Warning, which reports that the client is near its limit.
func SetWarning(h http.Header, q Quota) {
	h[warningHeader] = []string{
		"near the limit: " + strconv.Itoa(max(q.Remaining, 0)) + " of " + strconv.Itoa(q.Limit) + " left",
	}
}

// Remove deletes the headers that [Style.Write] and [SetWarning] set, with any suffix.
func Remove(h http.Header) {
	for name := range h {
		if name == warningHeader || name == policyField || name == stateField || isXRateLimit(name) {
			delete(h, name)
		}
	}
}

func isXRateLimit(name string) bool {
	for _, prefix := range [...]string{limitHeader, remainingHeader, resetHeader} {
		if suffix, found := strings.CutPrefix(name, prefix); found && (suffix == "" || suffix[0] == '-') {
			return true
		}
	}
	return false
}

func ceilSeconds(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return int64((d-1)/time.Second) + 1
}
