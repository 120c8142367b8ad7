package requestbody

import (
	"errors"
	"sync/atomic"
)

const (
	// smallBytes is the memory that each request may use without drawing on the budget, so that
	// small bodies pass while large ones exhaust it.
	smallBytes = 32 << 10
	// budgetBytes bounds the memory beyond smallBytes of all buffered bodies in the process.
	budgetBytes = 128 << 20
)

// ErrBudgetExhausted reports that buffering a body would exceed budgetBytes.
var ErrBudgetExhausted = errors.New("too many large request bodies are being read at once")

var reservedBytes atomic.Int64

// A reservation is one request's share of the budget. release is safe to call concurrently.
type reservation struct {
	bytes atomic.Int64
}

// grow raises the reservation to totalBytes. The only reservation may exceed the budget, so that
// a MaxBody above budgetBytes can be reached.
func (r *reservation) grow(totalBytes int64) error {
	ownBytes := r.bytes.Load()
	delta := totalBytes - ownBytes
	if delta <= 0 {
		return nil
	}
	for {
		current := reservedBytes.Load()
		if current+delta > budgetBytes && current > ownBytes {
			return ErrBudgetExhausted
		}
		if reservedBytes.CompareAndSwap(current, current+delta) {
			r.bytes.Add(delta)
			return nil
		}
	}
}

func (r *reservation) release() { reservedBytes.Add(-r.bytes.Swap(0)) }
