package accesslog

import (
	"fmt"
	"net/http"
	"strings"
)

// A role is the meaning of a field. It indexes [fieldSet.values].
type role uint8

const (
	roleIgnored role = iota
	rolePeer
	rolePeerWithPort
	roleFallbackPeer      // used only without rolePeer
	roleProxyProtocolPeer // replaces rolePeer
	roleResolvedClient    // what the server itself derived from X-Forwarded-For
	roleTime
	rolePreciseEndTime // minus roleDuration, it is the start time
	roleStartTime
	roleDuration
	roleRequestLine
	roleMethod
	roleTarget
	roleDecodedPath
	roleQuery
	roleHost
	roleFallbackHost
	roleStatus
	roleCount

	// These may occur several times in a line.
	roleHeader
	roleTimePart
)

// A shape says where a field ends in a line.
type shape uint8

const (
	shapeToken    shape = iota // at the first byte of the following literal
	shapeNumber                // likewise, and it is digits or "-"
	shapeList                  // likewise, but not within ", " or " : "
	shapeText                  // at the following literal
	shapeUserName              // at the first occurrence of the following literal after which the rest matches
)

// A variable describes a field.
type variable struct {
	role       role
	shape      shape
	spaceCount int // spaces that the value contains
	audit      audit

	header     string // for roleHeader, in canonical form
	timeLayout string // for roleTimePart
}

const (
	forwardedFor = "X-Forwarded-For"
	// anyHeader is the header of $http_*, which stands for the "*" in a JSON member's name.
	anyHeader = "*"
)

// variables has nginx's variables, followed by those for fields of other servers.
var variables = map[string]variable{
	"remote_addr":               {role: rolePeer, shape: shapeList},
	"realip_remote_addr":        {role: roleFallbackPeer},
	"proxy_protocol_addr":       {role: roleProxyProtocolPeer},
	"remote_user":               {shape: shapeUserName, audit: auditWholeValue},
	"time_local":                {role: roleTime, spaceCount: 1},
	"time_iso8601":              {role: roleTime},
	"msec":                      {role: rolePreciseEndTime},
	"request_time":              {role: roleDuration},
	"request":                   {role: roleRequestLine, shape: shapeText, spaceCount: 2},
	"request_method":            {role: roleMethod},
	"request_uri":               {role: roleTarget, shape: shapeText},
	"uri":                       {role: roleDecodedPath, shape: shapeText},
	"document_uri":              {role: roleDecodedPath, shape: shapeText},
	"args":                      {role: roleQuery, shape: shapeText},
	"query_string":              {role: roleQuery, shape: shapeText},
	"host":                      {role: roleHost},
	"http_host":                 {role: roleHost},
	"server_name":               {role: roleFallbackHost, audit: auditAnyToken},
	"status":                    {role: roleStatus},
	"body_bytes_sent":           {shape: shapeNumber},
	"bytes_sent":                {shape: shapeNumber},
	"request_length":            {shape: shapeNumber},
	"http_referer":              {role: roleHeader, header: "Referer", shape: shapeText, audit: auditWholeValue},
	"http_user_agent":           {role: roleHeader, header: "User-Agent", shape: shapeText, audit: auditWholeValue},
	"http_x_forwarded_for":      {role: roleHeader, header: forwardedFor, shape: shapeList},
	"proxy_add_x_forwarded_for": {role: roleHeader, header: forwardedFor, shape: shapeList},

	"remote_addr_port": {role: rolePeerWithPort},
	"client_addr":      {role: roleResolvedClient, shape: shapeList},
	"remote_ident":     {audit: auditAnyToken},
	"start_time":       {role: roleStartTime},
	"captured_headers": {shape: shapeText, audit: auditAnyToken},
}

// lookUpVariable returns an ignored variable for an unknown name.
func lookUpVariable(name string) (variable, error) {
	if pattern, found := strings.CutPrefix(name, "time:"); found {
		layout, err := convertStrftime(pattern)
		return variable{role: roleTimePart, timeLayout: layout, shape: shapeText, spaceCount: strings.Count(layout, " ")}, err
	}
	name = strings.ReplaceAll(strings.ToLower(name), "-", "_")
	if v, found := variables[name]; found {
		return v, nil
	}
	if header, found := strings.CutPrefix(name, "http_"); found {
		return variable{role: roleHeader, header: http.CanonicalHeaderKey(strings.ReplaceAll(header, "_", "-")), shape: shapeText}, nil
	}
	if strings.HasPrefix(name, "upstream_") {
		return variable{shape: shapeList}, nil
	}
	return variable{shape: shapeText}, nil
}

var strftimeReplacer = strings.NewReplacer(
	"%Y", "2006", "%y", "06", "%m", "01", "%b", "Jan", "%B", "January", "%d", "02", "%a", "Mon",
	"%H", "15", "%M", "04", "%S", "05", "%z", "-0700", "%F", "2006-01-02", "%T", "15:04:05",
)

func convertStrftime(pattern string) (layout string, err error) {
	if layout = strftimeReplacer.Replace(pattern); strings.Contains(layout, "%") {
		return "", fmt.Errorf("time pattern %q has a directive other than %%Y %%y %%m %%b %%B %%d %%a %%H %%M %%S %%z %%F %%T", pattern)
	}
	return layout, nil
}

// A fieldSet holds the fields of one line, which are valid until the next line. An absent field is nil.
type fieldSet struct {
	values    [roleCount][]byte
	headers   []headerField
	timeParts [maxTimeParts][]byte
	audited   []auditedField
	// buffer backs the values that were unescaped.
	buffer []byte
}

type headerField struct {
	name  string
	value []byte
}

const maxTimeParts = 4

func (f *fieldSet) reset() {
	clear(f.values[:])
	clear(f.timeParts[:])
	f.headers, f.audited, f.buffer = f.headers[:0], f.audited[:0], f.buffer[:0]
}

func (f *fieldSet) findHeader(name string) (value []byte, found bool) {
	for _, header := range f.headers {
		if header.name == name {
			value, found = header.value, true
		}
	}
	return value, found
}

// isBlank reports whether value is how servers log an absent field.
func isBlank(value []byte) bool { return len(value) == 0 || len(value) == 1 && value[0] == '-' }
