package yamldoc

import (
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
)

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// DescribeNode returns what a message says that it found.
func DescribeNode(n *yaml.Node) string {
	switch {
	case n.Kind == yaml.MappingNode:
		return "a mapping"
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case isNull(n):
		return "nothing"
	}
	return Quote(n.Value)
}

// An Entry is one key and value of a mapping.
type Entry struct{ Key, Value *yaml.Node }

// DecodeEntries returns a mapping's own entries, and then those that "<<" merges into it.
func (d *Decoder) DecodeEntries(n *yaml.Node) (entries []Entry, ok bool) {
	if n.Kind != yaml.MappingNode {
		d.Fail(n, `expected lines of "name: value", found %s`, DescribeNode(n))
		return nil, false
	}
	var merged []Entry
	lines := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := pair[0], pair[1]
		switch first, repeated := lines[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			d.Fail(key, "expected a name, found %s", DescribeNode(key))
		case repeated:
			d.Fail(key, "%s is given twice, first on line %d", Quote(key.Value), first)
		case key.Value == "<<":
			for _, source := range ListItems(value) {
				more, _ := d.DecodeEntries(source)
				merged = append(merged, more...)
			}
		default:
			lines[key.Value] = key.Line
			entries = append(entries, Entry{key, value})
		}
	}
	for _, e := range merged {
		if _, overridden := lines[e.Key.Value]; !overridden {
			lines[e.Key.Value] = e.Key.Line
			entries = append(entries, e)
		}
	}
	return entries, true
}

// A Field is a key that a mapping may have, and the decoder of its value.
type Field struct {
	Name       string
	Decode     func(*yaml.Node)
	IsRequired bool
	// Hint, instead of Decode, ends the error for a name that is a common misconception.
	Hint string
}

// DecodeMapping decodes n in the order of fields. It ignores keys that start with "x-".
func (d *Decoder) DecodeMapping(n *yaml.Node, fields []Field) {
	entries, ok := d.DecodeEntries(n)
	if !ok {
		return
	}
	names, hints := make([]string, 0, len(fields)), map[string]string{}
	for _, f := range fields {
		if f.Hint != "" {
			hints[f.Name] = f.Hint
		} else {
			names = append(names, f.Name)
		}
	}
	values, misspelled := map[string]*yaml.Node{}, map[string]bool{}
	for _, e := range entries {
		name := e.Key.Value
		switch {
		case slices.Contains(names, name):
			values[name] = e.Value
		case strings.HasPrefix(name, "x-") || d.HasMaxErrors():
		case hints[name] != "":
			d.Fail(e.Key, "unknown field %q; %s", name, hints[name])
		default:
			misspelled[FindNearest(name, names)] = true
			d.Fail(e.Key, "unknown field %s%s", Quote(name), Suggest(name, names))
		}
	}
	outerPath := d.FieldPath
	for _, f := range fields {
		if value := values[f.Name]; value != nil {
			d.FieldPath = strings.TrimPrefix(outerPath+"."+f.Name, ".")
			f.Decode(value)
			d.FieldPath = outerPath
		} else if f.IsRequired && !misspelled[f.Name] {
			d.Fail(n, "the field %q is missing", f.Name)
		}
	}
}

// ListItems returns the items of a list. Anything else is a list of one.
func ListItems(n *yaml.Node) []*yaml.Node {
	if n.Kind == yaml.SequenceNode {
		return n.Content
	}
	return []*yaml.Node{n}
}

// DecodeNonEmptyList is [ListItems] for a list that must have an item.
func (d *Decoder) DecodeNonEmptyList(n *yaml.Node) []*yaml.Node {
	if len(ListItems(n)) == 0 {
		d.Fail(n, "the list is empty; fill it, or leave the field out")
	}
	return ListItems(n)
}

// DecodeText returns a scalar that is not empty and has only visible characters.
func (d *Decoder) DecodeText(n *yaml.Node) (text string, ok bool) {
	switch text = strings.TrimSpace(n.Value); {
	case d.HasMaxErrors():
	case n.Kind != yaml.ScalarNode || isNull(n) || text == "":
		d.Fail(n, "expected one value, found %s", DescribeNode(n))
	case strings.Contains(text, replacementCharacter):
		d.Fail(n, "%s is in another encoding; save the file as UTF-8", Quote(text))
	case hasInvisible(text):
		d.Fail(n, "%s has an invisible character", Quote(text))
	case strings.ContainsAny(text, "“”„") || strings.HasPrefix(text, "‘"):
		d.Fail(n, "%s has curly quotes; type straight ones", Quote(text))
	default:
		return text, true
	}
	return "", false
}

// hasInvisible allows the joiners that emoji and some scripts are written with.
func hasInvisible(text string) bool {
	var before rune
	for _, r := range text {
		joins := unicode.Is(unicode.Join_Control, r) && before > unicode.MaxASCII
		if !strconv.IsPrint(r) && r != '\t' && !joins {
			return true
		}
		before = r
	}
	return false
}

// DecodeChoice returns the index of n's word among the choices, or -1.
func (d *Decoder) DecodeChoice(n *yaml.Node, choices []string) int {
	text, ok := d.DecodeText(n)
	index := slices.Index(choices, NormalizeWord(text))
	if ok && index < 0 {
		d.Fail(n, "unknown value %s%s", Quote(text), Suggest(text, choices))
	}
	return index
}

// NormalizeWord converts text to lowercase, with hyphens for underscores.
func NormalizeWord(text string) string { return strings.ReplaceAll(strings.ToLower(text), "_", "-") }

// DecodeBool accepts true, false, yes, no, on and off.
func (d *Decoder) DecodeBool(n *yaml.Node) bool {
	switch text, ok := d.DecodeText(n); strings.ToLower(text) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		if ok {
			d.Fail(n, "expected true or false, found %s", Quote(text))
		}
	}
	return false
}
