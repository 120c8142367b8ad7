package lua

import _ "embed"

//go:embed rules.lua
var rulesScript string

// Rules returns the script that changes the bans and overrides.
func Rules() string { return rulesScript }
