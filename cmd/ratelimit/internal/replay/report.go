package replay

import (
	"net/netip"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
)

// A Report is the result of a replay.
type Report struct {
	accesslog.Summary
	// Requests are the lines that were replayed, whether or not a policy applies to them.
	Requests int       `json:"requests"`
	From     time.Time `json:"from"`
	To       time.Time `json:"to"`
	// Refused counts a request once, however many policies refuse it. Shadows refuse none.
	Refused int `json:"refused"`
	// Rejected requests would have received an error before being counted, as for a key with two values.
	Rejected int `json:"rejected"`
	// CountedAsProxy requests came from a trusted proxy, and the log names no client behind it.
	CountedAsProxy int `json:"countedAsProxy"`
	// FromUntrustedProxy requests name a client, but came from a private address that is not trusted.
	FromUntrustedProxy int `json:"fromUntrustedProxy"`

	Policies []Policy `json:"policies"`
}

// A Policy is one policy's part of a report.
type Policy struct {
	Name   string `json:"name"`
	Shadow bool   `json:"shadow,omitempty"`
	// Replayed is false if Gaps excluded every request.
	Replayed bool  `json:"replayed"`
	Gaps     []Gap `json:"gaps,omitempty"`
	// TierUnknown reports that the file has tiers but no source for them, so that none applied.
	TierUnknown bool `json:"tierUnknown,omitempty"`

	Requests int `json:"requests"`
	Refused  int `json:"refused"`
	// Limits are the policy's own and those of its tiers, if they applied to any request.
	Limits []Limit `json:"limits"`
}

// A Gap is an input of a policy that the log lacks.
type Gap struct {
	// Field and Text are from this Line of the policy file.
	Field  string `json:"field"`
	Text   string `json:"text"`
	Line   int    `json:"line"`
	Reason string `json:"reason"`
	// Requests were excluded from the policy because of it.
	Requests int `json:"requests"`
}

// A Limit summarizes the requests under one limit.
type Limit struct {
	Tier            string           `json:"tier,omitempty"`
	Limit           algorithms.Limit `json:"limit"`
	Requests        int              `json:"requests"`
	Refused         int              `json:"refused"`
	Banned          int              `json:"banned,omitempty"` // of those refused
	Delayed         int              `json:"delayed,omitempty"`
	MaxDelaySeconds float64          `json:"longestDelaySeconds,omitempty"`
	Clients         int              `json:"clients"`
	RefusedClients  int              `json:"refusedClients"`

	// These are the lowest limits of the same kind that refuse no request of 99%, 99.9% and all of the clients.
	MinLimit99  algorithms.Limit `json:"spares99,omitzero"`
	MinLimit999 algorithms.Limit `json:"spares999,omitzero"`
	MinLimitAll algorithms.Limit `json:"sparesAll,omitzero"`

	MostRefused []Client `json:"mostRefused"`
}

// A Client is a key that was refused.
type Client struct {
	Key      string `json:"key"` // as keyfuncs.Key prints it
	Requests int    `json:"requests"`
	Refused  int    `json:"refused"`
	// MinLimit is the lowest limit that would have refused none of its requests.
	MinLimit     algorithms.Limit `json:"needs"`
	FirstRefused time.Time        `json:"firstRefused"`
	Address      netip.Addr       `json:"address,omitzero"` // of that request
}
