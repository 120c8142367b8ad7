package keyfuncs

import (
	"net/http"
	"net/netip"

	"github.com/ratelimit/ratelimit/internal/keyspec"
)

// User keys a request by the user ID that id returns, which is "" for an
// anonymous caller. Return only what authentication has verified: the ID is
// stored in plain text, and whoever can choose it can spend another user's quota.
func User(id func(*http.Request) string) Func {
	if id == nil {
		panic("keyfuncs.User: the id function is nil")
	}
	return attachSpec(keyspec.Spec{Kind: keyspec.ID, Label: "user", IDKind: "user"}, func(r *http.Request, _ netip.Addr) (Key, error) {
		return UserKey(id(r)), nil
	})
}

// UserKey returns the key of an authenticated user. The id is readable in Redis
// and in logs, unless it is over 128 bytes long. An empty id gives the zero Key.
func UserKey(id string) Key {
	if id == "" {
		return Key{}
	}
	if escaped, ok := escapeID(id); ok {
		return Key{kind: kindUser, id: escaped}
	}
	return Key{kind: kindUserDigest, id: computeDigest(id)}
}

// ID is [User] for another kind of identity, such as an organization, a tenant
// or a project; see [IDKey]. It panics if kind is invalid or id is nil.
func ID(kind string, id func(*http.Request) string) Func {
	if err := keyspec.ValidateKind(kind); err != nil {
		panic("keyfuncs.ID: " + err.Error())
	}
	if id == nil {
		panic("keyfuncs.ID: the id function is nil")
	}
	return attachSpec(keyspec.Spec{Kind: keyspec.ID, Label: "id:" + kind, IDKind: kind}, func(r *http.Request, _ netip.Addr) (Key, error) {
		return newIDKey(kind, id(r)), nil
	})
}

// IDKey returns the key that is written "kind:id", such as "org:42". It differs
// from the keys of user 42 and of every other kind. The id is treated as in
// [UserKey].
//
// A kind is a lowercase ASCII letter followed by up to 31 more, "_" or "-". IDKey
// panics on any other kind, and on one that [ParseKey] reserves, such as "user".
func IDKey(kind, id string) Key {
	if err := keyspec.ValidateKind(kind); err != nil {
		panic("keyfuncs.IDKey: " + err.Error())
	}
	return newIDKey(kind, id)
}

func newIDKey(kind, id string) Key {
	if id == "" {
		return Key{}
	}
	if escaped, ok := escapeID(id); ok {
		return Key{kind: kindID, id: kind + ":" + escaped}
	}
	return Key{kind: kindIDDigest, id: kind + ":" + computeDigest(id)}
}

// escapeID returns the stored form of id, and reports whether it fits in maxIDLength.
func escapeID(id string) (string, bool) {
	if len(id) <= maxIDLength && containsEscape(id) {
		id = string(appendEscaped(make([]byte, 0, maxIDLength), id))
	}
	return id, len(id) <= maxIDLength
}
