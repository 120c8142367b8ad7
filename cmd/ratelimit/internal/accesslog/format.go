package accesslog

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const maxFormatLength = 64 << 10

// A Format is the layout of a log's lines. It is immutable.
type Format struct {
	// Either text or members is set.
	text    template
	members *memberTree

	// optionalFields may follow text, each only after the one before it.
	optionalFields []template
	escaping       escaping
	// isExtensible is set if the server appends fields of its own choice, which need no audit.
	isExtensible bool

	timeLayouts []string // of the roleTimePart fields
	roles       []role
	headers     []string
}

// A template is a literal followed by segments.
type template struct {
	prefix   string
	segments []segment
}

// A segment is a field and the literal that follows it.
type segment struct {
	variable
	name          string
	literal       string
	endsAtPath    bool // the next field is a path, and no literal precedes it
	timePartIndex int
}

// ParseFormat compiles a value of --log-format: the name of a known format, nginx's log_format, Apache's
// LogFormat, or a JSON object whose values are in either syntax.
func ParseFormat(text string) (*Format, error) {
	if len(text) > maxFormatLength {
		return nil, fmt.Errorf("it is longer than %d KiB", maxFormatLength>>10)
	}
	name := strings.ToLower(strings.TrimSpace(text))
	if index := slices.IndexFunc(knownFormats, func(d definition) bool { return slices.Contains(d.names, name) }); index >= 0 {
		return knownFormats[index].compile()
	}
	if !strings.ContainsAny(text, "$%") {
		return nil, fmt.Errorf("%q is neither a format string nor one of %s", text, strings.Join(ListFormatNames(), ", "))
	}
	return definition{template: normalizeSyntax(text)}.compile()
}

func (d definition) compile() (*Format, error) {
	f := &Format{escaping: d.escaping, isExtensible: d.isExtensible}
	var err error
	if jsonObjectPattern.MatchString(d.template) {
		f.members, err = f.compileJSON(d.template)
	} else {
		f.text, err = f.compileTemplate(d.template)
	}
	for _, text := range d.optionalFields {
		optional, optionalErr := f.compileTemplate(text)
		f.optionalFields, err = append(f.optionalFields, optional), errors.Join(err, optionalErr)
	}
	if err == nil {
		err = f.checkRequiredFields()
	}
	if err != nil {
		return nil, err
	}
	return f, nil
}

var (
	jsonObjectPattern = regexp.MustCompile(`^\s*\{\s*"`)
	variablePattern   = regexp.MustCompile(`\$(?:(http_\*|\w+)|\{([^{}]+)\})`)
	// mergeVariables replaces the sequences that no delimiter can split.
	mergeVariables = strings.NewReplacer(
		"$remote_addr:$remote_port", "${remote_addr_port}", "${remote_addr}:${remote_port}", "${remote_addr_port}",
		"$uri$is_args$args", "${uri}", "$uri$is_args$query_string", "${uri}", "${uri}${args}", "${uri}",
	)
)

func (f *Format) compileTemplate(text string) (template, error) {
	text = mergeVariables.Replace(text)
	literals := variablePattern.Split(text, -1)
	t := template{prefix: literals[0]}
	for i, match := range variablePattern.FindAllStringSubmatch(text, -1) {
		s := segment{name: match[1] + match[2], literal: literals[i+1]}
		var err error
		if s.variable, err = lookUpVariable(s.name); err != nil {
			return t, err
		}
		if s.header == "User-Agent" && s.literal == " " {
			return t, fmt.Errorf("$%s has no quotes, so its end cannot be found; end the format with it", s.name)
		}
		if last := len(t.segments) - 1; last >= 0 && len(t.segments[last].literal) == 0 {
			switch previous := &t.segments[last]; {
			case s.role == roleTarget || s.role == roleDecodedPath:
				previous.endsAtPath = true
			case s.role == roleIgnored && previous.role == roleIgnored:
				previous.variable, previous.literal = variable{shape: shapeText}, s.literal
				continue
			default:
				return t, fmt.Errorf("nothing separates $%s from $%s", previous.name, s.name)
			}
		}
		if s.role == roleTimePart {
			if s.timePartIndex = len(f.timeLayouts); s.timePartIndex == maxTimeParts {
				return t, fmt.Errorf("it has more than %d time patterns", maxTimeParts)
			}
			f.timeLayouts = append(f.timeLayouts, s.timeLayout)
		}
		t.segments, f.roles, f.headers = append(t.segments, s), append(f.roles, s.role), append(f.headers, s.header)
	}
	return t, nil
}

func (f *Format) checkRequiredFields() error {
	hasAny := func(roles ...role) bool {
		return slices.ContainsFunc(f.roles, func(r role) bool { return slices.Contains(roles, r) })
	}
	var missing []string
	if !hasAny(rolePeer, rolePeerWithPort, roleFallbackPeer, roleProxyProtocolPeer, roleResolvedClient) && !slices.Contains(f.headers, forwardedFor) {
		missing = append(missing, "the client's IP address ($remote_addr or %a)")
	}
	if !hasAny(roleTime, rolePreciseEndTime, roleStartTime, roleTimePart) {
		missing = append(missing, "the time ($time_local, $time_iso8601, $msec or %t)")
	}
	if !hasAny(roleRequestLine) && (!hasAny(roleMethod) || !hasAny(roleTarget, roleDecodedPath)) {
		missing = append(missing, "the request ($request or %r, or a method and a path)")
	}
	if !hasAny(roleStatus) {
		missing = append(missing, "the status ($status or %>s)")
	}
	if len(missing) > 0 {
		return fmt.Errorf("the format lacks %s", strings.Join(missing, ", and "))
	}
	return nil
}
