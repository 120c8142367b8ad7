// Package problem writes the error responses of the middleware, the gateway and the operator's API.
package problem

import (
	"encoding/json"
	"net/http"
)

// Details are a response body as RFC 9457 describes it.
type Details struct {
	Type       string   `json:"type,omitempty"`
	Title      string   `json:"title"`
	Status     int      `json:"status"`
	Detail     string   `json:"detail,omitempty"`
	Violated   []string `json:"violated-policies,omitempty"`
	RetryAfter int      `json:"retryAfter,omitzero"`
}

// Write answers with d, under the title of its status.
func (d Details) Write(w http.ResponseWriter) {
	d.Title = http.StatusText(d.Status)
	header := w.Header()
	header.Set("Content-Type", "application/problem+json")
	header.Set("Cache-Control", "no-store")
	w.WriteHeader(d.Status)
	_ = json.NewEncoder(w).Encode(d) // it fails only if the client has gone
}

// Write answers with a status and its cause.
func Write(w http.ResponseWriter, status int, detail string) {
	Details{Status: status, Detail: detail}.Write(w)
}
