package engine

import (
	"strings"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

// shadowBanID replaces counter.BanID for a shadow policy, so that its bans do not apply once it is enforced.
const shadowBanID = "0s"

// appendKey appends a counter's key, such as "rl:{u42}3600t:api".
func (e *Engine) appendKey(dst []byte, key keyfuncs.Key, specID, policy string) []byte {
	dst = key.AppendStored(append(append(dst, e.prefix...), ':'))
	return append(append(append(dst, specID...), ':'), policy...)
}

// parseKey is the inverse of appendKey.
func (e *Engine) parseKey(stored string) (key keyfuncs.Key, specID, policy string, ok bool) {
	key, rest, ok := keyfuncs.CutStored(strings.TrimPrefix(stored, e.prefix+":"))
	specID, policy, found := strings.Cut(rest, ":")
	return key, specID, policy, ok && found
}
