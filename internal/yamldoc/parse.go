package yamldoc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

// MaxBytes is the largest size of a file, also with its aliases expanded.
const MaxBytes = 2 << 20

// Parse returns the root of the only YAML document in data, with its aliases resolved, or nil
// after an error. emptyHint ends the error for an empty file.
func (d *Decoder) Parse(data []byte, emptyHint string) *yaml.Node {
	if len(data) > MaxBytes {
		d.FailAt(1, "the file is larger than %d MiB", MaxBytes>>20)
		return nil
	}
	data = normalizeEncoding(data)
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			d.FailAt(1, "the file is empty; %s", emptyHint)
			return nil
		case errors.Is(err, io.EOF):
			return d.resolveAliases(root)
		case err != nil:
			d.failSyntax(err, data)
			return nil
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case root != nil:
			d.Fail(document.Content[0], `a second document starts here; remove the "---" before it`)
			return nil
		default:
			root = document.Content[0]
		}
	}
}

// syntaxHints name the cause of a syntax error, by the content of its line.
var syntaxHints = []struct {
	line *regexp.Regexp
	hint string
}{
	{regexp.MustCompile(`^ *\t[^"]*$|^ *\t[\s-]*\w+:`), "indent with spaces, not tabs"},
	{regexp.MustCompile("^\\s*```"), "remove the Markdown fence"},
	{regexp.MustCompile(`^%YAML`), "remove the %YAML line"},
	{regexp.MustCompile(`^(<<<<<<<|=======|>>>>>>>)`), "a merge conflict was left in the file"},
	{regexp.MustCompile(`[\[,] *[\w ./-]*/\{`), "put a pattern with braces in quotes"},
	{regexp.MustCompile(`^[\s-]*\w+:[^\s:]`), "put a space after the colon"},
}

func (d *Decoder) failSyntax(err error, data []byte) {
	syntax, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		d.FailAt(1, "%v", err)
		return
	}
	if syntax.Stage == yaml.ReaderStage { // it knows the offset, but not the line
		line := 1 + bytes.Count(data[:min(syntax.Mark.Index, len(data))], []byte("\n"))
		d.FailAt(line, "%s; save the file as plain text in UTF-8", syntax.Message)
		return
	}
	message := strings.TrimSpace(syntax.Message + " " + syntax.ContextMsg)
	lines := strings.Split(string(data), "\n")
	for _, line := range []int{syntax.Mark.Line, syntax.ContextMark.Line, syntax.Mark.Line - 1} {
		for _, h := range syntaxHints {
			if 0 < line && line <= len(lines) && h.line.MatchString(lines[line-1]) {
				d.FailAt(line, "not valid YAML: %s (%s)", h.hint, message)
				return
			}
		}
	}
	if start := syntax.ContextMark.Line; start != 0 && start != syntax.Mark.Line {
		message += fmt.Sprint(" from line ", start)
	}
	d.FailAt(syntax.Mark.Line, "not valid YAML: %s", message)
}

// maxDepth exceeds what any valid file needs, and stops an anchor that contains itself.
const maxDepth = 32

// resolveAliases replaces each alias with its anchor's node. Nothing is copied, but the expanded
// size is counted, so that later traversals are bounded too.
func (d *Decoder) resolveAliases(root *yaml.Node) *yaml.Node {
	remainingBytes := MaxBytes
	var expand func(n *yaml.Node, depth int) bool
	expand = func(n *yaml.Node, depth int) bool {
		remainingBytes -= 1 + len(n.Value)
		switch {
		case remainingBytes < 0:
			d.Fail(n, "with its aliases expanded, the file is larger than %d MiB", MaxBytes>>20)
			return false
		case depth > maxDepth:
			d.Fail(n, "this is nested more than %d deep, or is an anchor that contains itself", maxDepth)
			return false
		case strings.HasPrefix(n.Tag, "!") && !strings.HasPrefix(n.Tag, "!!"):
			d.Fail(n, `%s is a YAML tag, which has no meaning here; "!" does not negate`, Quote(n.Tag))
			return false
		}
		for i, child := range n.Content {
			if child.Kind == yaml.AliasNode {
				n.Content[i] = child.Alias
			}
			if !expand(n.Content[i], depth+1) {
				return false
			}
		}
		return true
	}
	if !expand(root, 0) {
		return nil
	}
	return root
}
