package keyspec

import (
	"net/http"
	"net/netip"
	"reflect"
)

// Kind classifies a key function.
type Kind uint8

// The kinds. Custom is a function that the program wrote, about which nothing is known.
const (
	Custom Kind = iota
	IP
	IPPrefix
	Global
	Route
	Secret // a credential
	Field  // a value from the body
	ID     // a user, or another kind of ID
	Join
	First
)

// A Spec describes a key function.
type Spec struct {
	Kind Kind
	// Label is the function as a policy file spells it, such as "json:email".
	Label string

	IDKind             string // of ID; "user" for keyfuncs.User
	IPv4Bits, IPv6Bits int    // of IPPrefix
	Parts              []Spec // of Join and First
}

// keyFunc is keyfuncs.Func, which cannot be named here because keyfuncs imports this package.
type keyFunc[K any] interface {
	~func(*http.Request, netip.Addr) (K, error)
}

// specError carries a Spec through the signature of a key function.
type specError struct{ spec Spec }

func (e *specError) Error() string { return "keyfuncs: the request is nil" }

// Attach returns a function that behaves as findKey does, and whose spec [Get] returns.
// Get recognizes such functions by their common code pointer, which inlining would duplicate.
//
//go:noinline
func Attach[K any, F keyFunc[K]](spec Spec, findKey F) F {
	carrier := &specError{spec}
	return func(r *http.Request, client netip.Addr) (key K, err error) {
		if r == nil {
			return key, carrier
		}
		return findKey(r, client)
	}
}

// Get returns the Spec that was attached to f, or one of kind Custom. It never calls a function
// that the program wrote.
func Get[K any, F keyFunc[K]](f F) Spec {
	if reflect.ValueOf(f).Pointer() == reflect.ValueOf(Attach(Spec{}, f)).Pointer() {
		_, err := f(nil, netip.Addr{})
		if carrier, ok := err.(*specError); ok { //nolint:errorlint // Attach never wraps it
			return carrier.spec
		}
	}
	return Spec{Label: "custom function"}
}
