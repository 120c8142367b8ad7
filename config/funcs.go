package config

import (
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/yamldoc"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// Funcs supply what only the program knows. Each is optional.
type Funcs struct {
	// User implements the key "user". It returns a verified ID, or "" for an anonymous caller.
	User func(*http.Request) string
	// IDs implement the keys "id:KIND", by kind, as User does; see keyfuncs.ID.
	IDs map[string]func(*http.Request) string
	// Tier is the tier function of every policy that has tiers and no tier field.
	Tier func(*http.Request) (string, error)

	// The file refers to these as func:NAME, in key, tier, limit_from, cost, skip and refund_if.
	Keys    map[string]keyfuncs.Func
	Tiers   map[string]func(*http.Request) (string, error)
	Limits  map[string]func(*http.Request) (algorithms.Limit, error)
	Costs   map[string]func(*http.Request) (int, error)
	Skips   map[string]func(*http.Request) bool
	Refunds map[string]func(status int) bool

	// AllowMissing loads a file that refers to functions which are not here, for a tool that checks
	// or describes another program's file. A missing key, tier, limit or cost function returns an
	// error when it is called, and the others return false.
	AllowMissing bool
}

// lookUpFunc returns the function that t names in funcs, which is the given field of [Funcs].
func (b *policyBuilder) lookUpFunc[F any](t term, field string, funcs map[string]F) (f F, found bool) {
	b.addNeed(t, NeedsFunc, t.argument)
	f = funcs[t.argument]
	if found = !reflect.ValueOf(f).IsNil(); !found && !b.funcs.AllowMissing {
		b.Fail(t.node, "the program supplies no function %s in config.Funcs.%s%s",
			yamldoc.Quote(t.argument), field, yamldoc.Suggest(t.argument, slices.Sorted(maps.Keys(funcs))))
	}
	return f, found
}

// resolveFunc is lookUpFunc with a stub that returns an error.
func (b *policyBuilder) resolveFunc[T any](t term, field string, funcs map[string]func(*http.Request) (T, error)) func(*http.Request) (T, error) {
	if f, found := b.lookUpFunc(t, field, funcs); found {
		return f
	}
	err := newMissingFuncError(t.argument)
	return func(*http.Request) (zero T, _ error) { return zero, err }
}

// resolvePredicate is lookUpFunc with a stub that returns false.
func (b *policyBuilder) resolvePredicate[T any](t term, field string, funcs map[string]func(T) bool) func(T) bool {
	if f, found := b.lookUpFunc(t, field, funcs); found {
		return f
	}
	return func(T) bool { return false }
}

func newMissingFuncError(name string) error {
	return fmt.Errorf("this program supplies no function %q", name)
}
