package algorithms

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// An Escalation bans a client that keeps sending requests after it was refused. The zero value bans no one.
type Escalation struct {
	// After is the number of refusals that starts a ban, if all occur within Within of the first.
	After  int
	Within time.Duration
	// For is the duration of the first ban. Each repeat is twice as long, up to Max, which defaults
	// to For. A client starts at For again once Max has elapsed since its last ban ended.
	For, Max time.Duration
}

// Validate returns why e is invalid, or nil.
func (e Escalation) Validate() error {
	if e == (Escalation{}) {
		return nil
	}
	maxBan := cmp.Or(e.Max, e.For)
	err := cmp.Or(checkCount("After", e.After, 1), checkDuration("Within", e.Within), checkDuration("For", e.For), checkDuration("Max", maxBan))
	if maxBan < e.For {
		err = errors.Join(err, fmt.Errorf("the longest ban, Max (%v), is shorter than the first, For (%v)", e.Max, e.For))
	}
	return err
}
