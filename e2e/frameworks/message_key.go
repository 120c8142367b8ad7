package frameworks

import (
	"net/http"
	"net/netip"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

func keyByEmailField(r *http.Request, _ netip.Addr) (keyfuncs.Key, error) {
	if message, ok := r.Context().Value(rpcMessageKey{}).(interface{ GetEmail() string }); ok {
		return keyfuncs.FieldKey(message.GetEmail()), nil
	}
	return keyfuncs.Key{}, nil // counted by IP
}
