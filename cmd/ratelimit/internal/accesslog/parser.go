package accesslog

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
)

var (
	errUnknownFormat  = errors.New("it is not in a format that can be detected; specify its format with --log-format")
	errAmbiguous      = errors.New("it has a second IP address, which may be the client's; specify its format with --log-format")
	errTruncated      = errors.New("it is truncated or corrupt, or its format must be specified with --log-format")
	errNotRequest     = errors.New("it is JSON, but not a request in a known format; map its members with --log-format")
	errMissingMembers = errors.New("it lacks a member that --log-format maps to the time, the request or the status")
	errCarriageReturn = errors.New("it has a bare carriage return, but lines must end with LF or CRLF")
	errTime           = errors.New("its time is invalid or has no time zone; see --log-format")
	errStatus         = errors.New("its status is not a number of three digits; see --log-format")
	errPeer           = errors.New("it identifies the client by something other than an IP address; see --log-format")
	errRequest        = errors.New("its request is not valid HTTP")
)

// errorsBySpecificity orders the errors of the formats that a line was tried in. The last one is reported.
var errorsBySpecificity = []error{errUnknownFormat, errTruncated, errNotRequest, errMissingMembers, errStatus, errPeer, errTime, errAmbiguous, errRequest}

func selectError(earlier, later error) error {
	if earlier == nil || slices.Index(errorsBySpecificity, later) > slices.Index(errorsBySpecificity, earlier) {
		return later
	}
	return earlier
}

// A mismatchError reports where a line departs from a format that the user specified.
type mismatchError struct{ segment *segment }

func (e mismatchError) Error() string {
	if e.segment == nil {
		return "it does not match --log-format"
	}
	return fmt.Sprintf("it does not match --log-format at $%s, followed by %q", e.segment.name, e.segment.literal)
}

// A parserConfig is shared by all parsers.
type parserConfig struct {
	formats          []*Format
	isDetecting      bool // the user specified no format
	headers          []string
	getSecretPattern func() *regexp.Regexp
}

func newParserConfig(opts Options) *parserConfig {
	c := &parserConfig{formats: opts.Formats, isDetecting: len(opts.Formats) == 0, headers: append(slices.Clip(opts.Headers), forwardedFor)}
	if c.isDetecting {
		c.formats = getDetectableFormats()
	}
	c.getSecretPattern = sync.OnceValue(func() *regexp.Regexp { return compileSecretPattern(c.headers) })
	return c
}

// A parser converts the lines of one chunk to records.
type parser struct {
	*parserConfig
	matcher
	lastFormatIndex int

	timeCache timeCache
	packed    []byte
	arena     stringArena
}

func newParser(config *parserConfig) *parser {
	p := &parser{parserConfig: config}
	p.keptHeaders, p.fields.buffer = config.headers, make([]byte, 0, 1024)
	return p
}

// parseLine fills r from a line that is not blank. The headers of r are then in p.fields.
func (p *parser) parseLine(line []byte, r *record) error {
	if bytes.IndexByte(line, '\r') >= 0 { // servers escape it, so another line follows it
		return errCarriageReturn
	}
	return p.parseWrapped(line, r, maxWrapperCount)
}

// parseWrapped tries the innermost text first, so that a wrapper is never read as a field. It then tries the
// outer text, because a specified format may start with a time, and a JSON format may have a member named "log".
func (p *parser) parseWrapped(line []byte, r *record, maxDepth int) error {
	inner, isWrapped := unwrapLine(line)
	if !isWrapped || maxDepth == 0 {
		return p.parseBare(line, r)
	}
	err := p.parseWrapped(inner, r, maxDepth-1)
	if err != nil && (!p.isDetecting || line[0] == '{') && !errors.Is(err, errRequest) && p.parseBare(line, r) == nil {
		return nil
	}
	return err
}

// parseBare tries each format, starting with that of selectFormat.
func (p *parser) parseBare(line []byte, r *record) (err error) {
	firstIndex := p.selectFormat(line)
	for offset := range p.formats {
		index := (firstIndex + offset) % len(p.formats)
		formatErr := p.parseInFormat(p.formats[index], line, r)
		if formatErr == nil {
			p.lastFormatIndex, r.formatIndex = index, int16(index)
			return nil
		}
		err = selectError(err, formatErr)
	}
	return err
}

// selectFormat returns the index of the format to try first. One specified format may be a prefix of another, and
// would drop its fields, so the first of those with the longest match is selected. Detected formats are audited
// for that, so the previous line's is selected.
func (p *parser) selectFormat(line []byte) (selected int) {
	if p.isDetecting || len(p.formats) == 1 {
		return p.lastFormatIndex
	}
	minExtraLength := len(line)
	for index, f := range p.formats {
		if extra, ok := p.matchLine(f, line); ok && len(extra) < minExtraLength {
			selected, minExtraLength = index, len(extra)
		}
	}
	return selected
}

func (p *parser) parseInFormat(f *Format, line []byte, r *record) error {
	extra, ok := p.matchLine(f, line)
	switch {
	case !ok && !p.isDetecting:
		return mismatchError{p.failedSegment}
	case !ok && p.isPartialMatch:
		return errTruncated
	case !ok:
		return errUnknownFormat
	case f.members == nil || p.fields.hasRequest():
	case p.isDetecting:
		return errNotRequest
	default:
		return errMissingMembers
	}
	peer := p.resolvePeer(f)
	if p.isDetecting && isAmbiguous(f, &p.fields, extra, peer) {
		return errAmbiguous
	}
	return p.convertFields(f, peer, r)
}
