// Package store defines the contract between the engine and the stores that hold counters.
// Package storetest tests an implementation against it.
package store

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
)

// A Store holds counters. Its methods treat their inputs as read-only, retain none of them, and
// write results[i] once for input i. Admit and Adjust return an error only if ctx ends first, in
// which case the operations may still run; a failure of Redis is reported in [Result.Err].
//
// waited accumulates the time that one request has waited for Redis, so that its decision and its
// later adjustments share one timeout. It may be nil.
type Store interface {
	// Admit charges each group of ops if all of its ops are allowed and none is banned.
	Admit(ctx context.Context, ops []Op, results []Result, waited *time.Duration) error
	// Adjust changes counters regardless of their limits.
	Adjust(ctx context.Context, adjustments []Adjustment, results []Result, waited *time.Duration) error
	// Delete removes counters, and returns the first failure.
	Delete(ctx context.Context, keys []string) error
	// Scan yields, in pages of bounded size, the keys that match filter. A key may be yielded twice.
	Scan(ctx context.Context, filter KeyFilter) iter.Seq2[[]string, error]
	// Close lets waiting callers finish, and stops the store's goroutines.
	Close()
}

const (
	// MaxOps is the maximum number of ops, or of adjustments, in one call.
	MaxOps = 64
	// MaxOverrun is the MaxUsed of an adjustment that the capacity does not bound. It keeps every
	// stored number exact in Lua.
	MaxOverrun = 4_000_000_000_000
)

// ErrRegionUnconfirmed marks the error of a call that only other regions failed.
var ErrRegionUnconfirmed = errors.New("did not confirm")

// A FailureMode selects what decides an op when Redis does not.
type FailureMode uint8

// The failure modes.
const (
	FailLocal FailureMode = iota
	FailOpen
	FailClosed
)

// An Op requests Cost units of one counter.
type Op struct {
	Key  []byte
	Spec counter.Spec
	// The op is allowed if the units in use plus Cost do not exceed MaxUsed.
	Cost, MaxUsed int64
	// Adjacent ops with equal Group are charged all or nothing.
	Group uint8
	// DryRun reports whether the op would be allowed, and changes nothing. It is equal within a group.
	DryRun    bool
	OnFailure FailureMode
	// SyncInterval, if not 0, permits admission in this process; Redis receives the charge within it.
	SyncInterval time.Duration
	Ban          BanCheck // zero for none
}

// A BanCheck names the counter of an op's automatic ban. An active ban refuses the op's group.
type BanCheck struct {
	Key  []byte
	Spec counter.Spec
	// CountsViolation adds a violation to the ban's counter if the op is not allowed and no ban is active.
	CountsViolation bool
}

// An Adjustment changes one counter after a decision.
type Adjustment struct {
	Key  []byte
	Spec counter.Spec
	// Units are added as far as MaxUsed allows or, if negative, refunded.
	Units, MaxUsed int64
	// Receipt identifies the charge to refund, renew or add to. The zero Receipt adds to the current window.
	Receipt Receipt
	// Renew extends the lease of Units concurrency slots that Receipt identifies. The caller keeps
	// the result's Receipt, also after a failure. Renewing and refunding a lease are idempotent.
	Renew        bool
	SyncInterval time.Duration // of the op that made the charge
}

// A Receipt identifies a charge. Only stores read its fields.
type Receipt struct {
	State counter.State
	// Local is set if the charge was made in this process and not in Redis.
	Local bool
}

// A Source identifies what produced a result.
type Source uint8

// The sources.
const (
	FromMemory      Source = iota // this process, by design
	FromRedis                     // a script
	FromFailureMode               // this process, because Result.Err is set
)

// A Result is a counter just after an op or an adjustment.
type Result struct {
	// Allowed reports whether this op's own counter had capacity, regardless of its group and its ban.
	// Charged reports whether units were added.
	Allowed, Charged bool
	Source           Source
	// NotExecuted is set with Err if Redis certainly has not run the operation and never will.
	NotExecuted bool
	// BanConfirmed is set with BanEndMicros if this op started the ban, or if Redis has just reported it.
	BanConfirmed bool
	// ViolationCounted is set if the op added a violation to its ban's counter.
	ViolationCounted bool

	// State is advanced to NowMicros, on the store's clock. Both are zero if Err is set and no
	// counter in this process decided instead. State.Log is nil.
	State     counter.State
	NowMicros int64
	// Sequence orders the results from Redis that have equal NowMicros.
	Sequence uint64
	// BanEndMicros is the end of the automatic ban that is active after the op, or 0.
	BanEndMicros int64
	Receipt      Receipt // set if Charged
	// Err is why Redis did not decide.
	Err error
}

// A KeyFilter selects the keys that have Prefix and Suffix, and contain Substring between them.
// All three are literal text.
type KeyFilter struct{ Prefix, Substring, Suffix string }

// FindGroupEnd returns the index after the group that starts at ops[start].
func FindGroupEnd(ops []Op, start int) int {
	end := start + 1
	for end < len(ops) && ops[end].Group == ops[start].Group {
		end++
	}
	return end
}
