package config

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/yamldoc"
)

// maxCount is the largest limit, and so the largest useful cost.
const maxCount = 1_000_000_000_000

// decodeInt returns a number from 1 to maxValue, or 0 after an error.
func (l *loader) decodeInt(n *yaml.Node, maxValue int64) int {
	text, ok := l.DecodeText(n)
	value, err := strconv.Atoi(text)
	if ok && (err != nil || value < 1 || int64(value) > maxValue) {
		l.Fail(n, "expected a whole number from 1 to %d, found %s", maxValue, yamldoc.Quote(text))
		return 0
	}
	return max(value, 0)
}

// decodeDuration returns a positive duration, or 0 after an error.
func (l *loader) decodeDuration(n *yaml.Node) time.Duration {
	text, ok := l.DecodeText(n)
	if !ok {
		return 0
	}
	duration, err := algorithms.ParseDuration(text)
	if err != nil {
		l.Fail(n, "%v", err)
	} else if duration <= 0 {
		l.Fail(n, "expected a duration above zero, found %s", yamldoc.Quote(text))
	}
	return max(duration, 0)
}

// A term is a keyword, such as "ip", or a keyword and its argument, such as "header:X-API-Key".
type term struct {
	node           *yaml.Node
	text           string
	form, argument string // form is the keyword, with the colon if there is one
}

// decodeTerm decodes n as one of forms.
func (l *loader) decodeTerm(n *yaml.Node, forms ...string) (t term, ok bool) {
	if t, ok = l.splitTerm(n); !ok {
		return t, false
	}
	switch {
	case strings.Contains(t.text, ","):
		l.Fail(n, "%s has a comma; a list is written in brackets, as [a, b]", yamldoc.Quote(t.text))
	case !slices.Contains(forms, t.form) && !slices.Contains(forms, t.form+":"):
		l.Fail(n, "unknown value %s%s", yamldoc.Quote(t.text), yamldoc.Suggest(t.form, forms))
	case t.argument == "" && (strings.HasSuffix(t.form, ":") || !slices.Contains(forms, t.form)):
		keyword := strings.TrimSuffix(t.form, ":")
		l.Fail(n, `%s needs an argument, as in "%s:%s"`, yamldoc.Quote(t.text), keyword, cmp.Or(sampleArguments[keyword], "NAME"))
	default:
		return t, true
	}
	return t, false
}

var sampleArguments = map[string]string{"ip-prefix": "24/48", "id": "org", "id-header": "org:X-Org-ID"}

func (l *loader) splitTerm(n *yaml.Node) (t term, ok bool) {
	t.node = n
	if n.Kind == yaml.MappingNode && len(n.Content) == 2 { // a space was typed after the colon
		t.text, ok = l.DecodeText(n.Content[1])
		t.text = n.Content[0].Value + ":" + t.text
	} else {
		t.text, ok = l.DecodeText(n)
	}
	keyword, argument, hasColon := strings.Cut(t.text, ":")
	t.form, t.argument = yamldoc.NormalizeWord(strings.TrimSpace(keyword)), strings.TrimSpace(argument)
	if hasColon {
		t.form += ":"
	}
	return t, ok
}

// tryBuild calls a constructor of keyfuncs, and records its panic as an error at n.
func (l *loader) tryBuild(n *yaml.Node, build func()) (ok bool) {
	message := recoverPanic(build)
	if message != "" {
		_, cause, _ := strings.Cut(message, ": ") // after the constructor's name
		l.Fail(n, "%s", cause)
	}
	return message == ""
}

// recoverPanic returns the text of a panic in build, or "". keyfuncs and ServeMux report an
// invalid argument in no other way.
func recoverPanic(build func()) (message string) {
	defer func() {
		if p := recover(); p != nil {
			message = fmt.Sprint(p)
		}
	}()
	build()
	return ""
}
