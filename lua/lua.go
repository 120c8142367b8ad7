// Package lua embeds the scripts that run inside Redis. A program that only sets limits does not need it.
package lua

import "embed"

// Files holds the parts of the admission scripts, which the Redis store assembles. prelude.lua
// describes how they fit together.
//
//go:embed *.lua
var Files embed.FS
