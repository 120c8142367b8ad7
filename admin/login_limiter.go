package admin

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

const loginRefillInterval = 6 * time.Second

var (
	failedLogins     = ratelimit.Policy{Name: "failed-logins", Limit: algorithms.TokenBucket(1, loginRefillInterval).WithBurst(10)}
	errTooManyLogins = errors.New("too many wrong passwords from this IP address; retry in a few seconds")
)

type digest = [sha256.Size]byte

func hashPassword(password string) digest { return sha256.Sum256([]byte(strings.TrimSpace(password))) }

// A loginLimiter limits failed logins per peer IP. It counts in memory, so that neither a Redis
// outage nor a ban locks an operator out. An in-memory Limiter needs no Close.
type loginLimiter struct {
	limiter *ratelimit.Limiter
	// Repeating lastFailed is not counted: it reveals nothing new, and a script with an outdated
	// password must not lock out others at its IP address.
	lastFailed atomic.Pointer[digest]
}

func newLoginLimiter() *loginLimiter {
	return &loginLimiter{limiter: ratelimit.NewInMemory(&ratelimit.Options{MaxKeys: 10_000})}
}

// allowAttempt reports whether r's sender may learn the result of its attempt. Past the limit a
// correct password is refused too, or a brute-force search could continue.
func (l *loginLimiter) allowAttempt(r *http.Request, attempt digest, isCorrect bool) bool {
	peer := keyfuncs.IPKey(keyfuncs.Peer(r))
	ctx := context.WithoutCancel(r.Context()) // a sender that disconnects is counted too
	if last := l.lastFailed.Load(); isCorrect || last != nil && *last == attempt {
		status, _ := l.limiter.Inspect(ctx, ratelimit.Claim{Policy: failedLogins, Key: peer})
		return status.Allowed
	}
	decision, _ := l.limiter.Allow(ctx, failedLogins, peer) // an error comes with a refusal
	if decision.Allowed {
		l.lastFailed.Store(&attempt)
	}
	return decision.Allowed
}
