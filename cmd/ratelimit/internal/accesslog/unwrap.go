package accesslog

import (
	"bytes"
	"encoding/json/v2"
	"regexp"
	"slices"
	"strings"
)

const (
	isoTimePattern   = `\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:?\d\d)`
	syslogTagPattern = `[\w./@-]+(?:\[\d+\])?: `
	colorPattern     = `(?:\x1b\[[\d;]*m)*`

	// maxWrapperCount is enough for, say, syslog around Compose around a timestamp.
	maxWrapperCount = 4
	// maxPrefixLength bounds the cost of matching prefixPattern.
	maxPrefixLength = 1024
)

// prefixPattern matches what a log collector puts before a line. Earlier alternatives take precedence.
var prefixPattern = regexp.MustCompile(`^(?:` + strings.Join([]string{
	`<\d+>1 (?:\S+ ){5}(?:-|(?:\[(?:[^\]\\]|\\.)*\])+) `,                             // syslog, RFC 5424
	`(?:<\d+>)?[A-Z][a-z]{2} [ \d]?\d [\d:.]{8,} (?:\S*[^\s:] )?` + syslogTagPattern, // syslog, RFC 3164, and journalctl
	`(?:<\d+>)?` + isoTimePattern + ` \S*[^\s:] ` + syslogTagPattern,                 // rsyslog
	`[\w./@-]+\[\d+\]: `,                                  // syslog's tag alone
	isoTimePattern + ` (?:std(?:out|err) F )?`,            // --timestamps, and Kubernetes's log files
	`\[pod/[^\] ]+\] `,                                    // kubectl logs --prefix
	colorPattern + `[\w.@-]+ +\| ?` + colorPattern + ` ?`, // Compose and Swarm
}, "|") + `)`)

// unwrapLine removes the outermost wrapper of line, if it has one.
func unwrapLine(line []byte) (inner []byte, found bool) {
	switch {
	case startsLikeAddress(line): // the usual case, which no wrapper matches
	case line[0] == '{' && bytes.Contains(line, []byte(`"log":`)): // Docker's json-file driver
		var wrapper struct {
			Log string `json:"log"`
		}
		if json.Unmarshal(line, &wrapper, jsonOptions) == nil {
			inner = []byte(wrapper.Log)
		}
	case line[0] != '{':
		if match := prefixPattern.FindIndex(line[:min(len(line), maxPrefixLength)]); match != nil {
			inner = line[match[1]:]
		}
	}
	inner = bytes.TrimSpace(inner)
	return inner, len(inner) > 0
}

func startsLikeAddress(line []byte) bool {
	start := line[:min(len(line), len("2001:"))]
	return line[0] >= '0' && line[0] <= '9' && slices.ContainsFunc(start, func(b byte) bool { return b == '.' || b == ':' })
}
