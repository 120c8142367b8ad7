package counter

import "strings"

// constructors is written only while packages initialize.
var constructors = map[string]func(number, rest string) Spec{}

// Register makes [ParseID] recognize the IDs in which keyLetter follows the leading number.
// newSpec receives that number and the text after the letter.
func Register(keyLetter string, newSpec func(number, rest string) Spec) {
	constructors[keyLetter] = newSpec
}

// ParseID returns a Spec with a limit of 0 for the counter that id names, to read a counter whose
// limit is unknown. The result is false for a ban's counter and for an unknown id.
func ParseID(id string) (Spec, bool) {
	rest := strings.TrimLeft(id, "0123456789.")
	if rest == "" || constructors[rest[:1]] == nil {
		return Spec{}, false
	}
	spec := constructors[rest[:1]](id[:len(id)-len(rest)], rest[1:])
	return spec, spec.Err() == nil && spec.ID() == id
}
