package rltest

import (
	"net/http"
	"net/netip"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// The largest count and window that a limit accepts.
const (
	MaxUnits  = 1_000_000_000_000
	MaxWindow = 366 * 24 * time.Hour
)

// A RateAlgorithm is an algorithm whose constructor takes a count and a window.
type RateAlgorithm struct {
	Name     string
	NewLimit func(count int, window time.Duration) algorithms.Limit
}

// The rate algorithms.
var (
	FixedWindow   = RateAlgorithm{"fixed-window", algorithms.FixedWindow}
	SlidingLog    = RateAlgorithm{"sliding-log", algorithms.SlidingLog}
	SlidingWindow = RateAlgorithm{"sliding-window", algorithms.SlidingWindow}
	TokenBucket   = RateAlgorithm{"token-bucket", algorithms.TokenBucket}
	LeakyBucket   = RateAlgorithm{"leaky-bucket", algorithms.LeakyBucket}

	RateAlgorithms = []RateAlgorithm{FixedWindow, SlidingLog, SlidingWindow, TokenBucket, LeakyBucket}
)

// NewLimitWithCapacity returns a limit that admits capacity simultaneous requests. A leaky bucket
// admits its queue size plus one.
func (a RateAlgorithm) NewLimitWithCapacity(capacity int, window time.Duration) algorithms.Limit {
	if a.Name == LeakyBucket.Name {
		return a.NewLimit(capacity, window).WithQueue(max(capacity-1, 0))
	}
	return a.NewLimit(capacity, window)
}

var (
	// UserKey is the key of NewFailClosedClaim.
	UserKey = keyfuncs.UserKey("someone")
	// PeerKey is the key of the zero Request under the default key function.
	PeerKey = keyfuncs.IPKey(netip.MustParseAddr("192.0.2.1"))
	// KeyByUserHeader takes the authenticated user from the header "User".
	KeyByUserHeader = keyfuncs.User(func(r *http.Request) string { return r.Header.Get("User") })
)

// NewFailClosedClaim returns a claim for UserKey. It reports any Redis error, which the default
// failure mode would hide.
func NewFailClosedClaim(name string, limit algorithms.Limit) ratelimit.Claim {
	return ratelimit.Claim{Policy: ratelimit.Policy{Name: name, Limit: limit, OnFailure: ratelimit.FailClosed}, Key: UserKey}
}

// NewMinutePolicy returns a sliding log of count requests per minute; key may be nil.
func NewMinutePolicy(name string, count int, key keyfuncs.Func) ratelimit.Policy {
	return ratelimit.Policy{Name: name, Key: key, Limit: algorithms.SlidingLog(count, time.Minute)}
}
