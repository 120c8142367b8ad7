package algorithms

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
)

const maxWindow = 366 * 24 * time.Hour

// A Limit is an algorithm with its numbers. Limits compare with ==, and print and parse as
// text such as "token-bucket 100/1h burst 20". The zero Limit is invalid.
type Limit counter.Spec

// Unlimited admits everything and counts nothing. It is meant for a tier or an override.
func Unlimited() Limit { return Limit(counter.Unlimited) }

// Validate returns why l is invalid, or nil.
func (l Limit) Validate() error { return l.spec().Err() }

func (l Limit) spec() counter.Spec { return counter.Spec(l) }

// A windowedAlgorithm is an algorithm whose counter is named by its window.
type windowedAlgorithm struct {
	counter.Kind
	arithmetic counter.Algorithm
}

// registerAlgorithm takes a pointer as arithmetic: a method with a value receiver would copy every State once more.
func registerAlgorithm(arithmetic counter.Algorithm, kind counter.Kind) *windowedAlgorithm {
	a := &windowedAlgorithm{kind, arithmetic}
	counter.Register(kind.KeyLetter, func(seconds, _ string) counter.Spec {
		window, _ := time.ParseDuration(seconds + "s") // newLimit rejects the 0 of an error
		return a.newLimit(0, window).spec()
	})
	return a
}

func (a *windowedAlgorithm) newLimit(n int, window time.Duration) Limit {
	if err := checkDuration("the window", window); err != nil {
		return newInvalidLimit(err)
	}
	seconds := strconv.FormatFloat(float64(window.Milliseconds())/1000, 'f', -1, 64)
	return newLimit(counter.Scheme{Kind: &a.Kind, Algorithm: a.arithmetic, WindowMicros: window.Microseconds(), ID: seconds + a.KeyLetter}, n)
}

func newLimit(scheme counter.Scheme, n int) Limit {
	if err := checkCount("the number of requests", n, 0); err != nil {
		return newInvalidLimit(err)
	}
	return Limit(counter.NewSpec(scheme, int64(n), int64(n)))
}

func newInvalidLimit(err error) Limit { return Limit(counter.NewInvalidSpec(err)) }

// withCapacity applies an option that only kind accepts. A limit of 0 keeps its capacity of 0.
func (l Limit) withCapacity(kind *counter.Kind, option string, value, minValue int, capacity int64) Limit {
	if err := errors.Join(l.checkOption(kind, option), checkCount("the "+option, value, minValue)); err != nil {
		return newInvalidLimit(err)
	}
	if spec := l.spec(); spec.Limit() > 0 {
		return Limit(spec.WithLimit(spec.Limit(), capacity))
	}
	return l
}

func (l Limit) checkOption(kind *counter.Kind, option string) error {
	if err := l.Validate(); err != nil {
		return err
	}
	if actual := l.spec().Kind(); actual != kind {
		return fmt.Errorf("a %s fits only %s, not %s", option, kind.Name, actual.Name)
	}
	return nil
}

func checkCount(name string, n, minValue int) error {
	if n < minValue || int64(n) > counter.MaxUnits {
		return fmt.Errorf("%s must be from %d to 10^12, not %d", name, minValue, n)
	}
	return nil
}

func checkDuration(name string, duration time.Duration) error {
	if duration < time.Millisecond || duration > maxWindow || duration%time.Millisecond != 0 {
		return fmt.Errorf("%s must be whole milliseconds from 1ms to 366 days, not %v", name, duration)
	}
	return nil
}
