package accesslog

import (
	"bytes"
	"math"
	"strconv"
	"strings"
	"time"
)

// maxTimeMicros bounds times, so that their sums cannot overflow.
var maxTimeMicros = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()

// parseRequestTime returns the start of the request if the line has it, and otherwise the logged time.
func (p *parser) parseRequestTime(f *Format) (micros int64, ok bool) {
	fields := &p.fields
	if text := fields.getFirst(roleStartTime); text != nil {
		micros = p.timeCache.parseTime(text)
	} else if text = fields.getFirst(rolePreciseEndTime); text != nil {
		micros = p.timeCache.parseTime(text) - parseDurationMicros(fields.values[roleDuration])
	} else if text = fields.getFirst(roleTime); text != nil {
		micros = p.timeCache.parseTime(text)
	} else {
		text = bytes.Join(fields.timeParts[:len(f.timeLayouts)], []byte(" "))
		micros = parseWithLayouts(text, strings.Join(f.timeLayouts, " "))
	}
	return micros, micros > 0 && micros < maxTimeMicros
}

// A timeCache holds the last time parsed, since consecutive lines often have the same.
type timeCache struct {
	text   []byte
	micros int64
}

// parseTime returns 0 for an invalid time, which includes one without a time zone.
func (c *timeCache) parseTime(text []byte) int64 {
	if bytes.Equal(text, c.text) {
		return c.micros
	}
	switch c.text = append(c.text[:0], text...); {
	case bytes.IndexByte(text, ':') < 0:
		c.micros = parseUnixTime(text)
	case bytes.IndexByte(text, '/') >= 0:
		c.micros = parseWithLayouts(text, "02/Jan/2006:15:04:05 -0700")
	default:
		c.micros = parseWithLayouts(text, time.RFC3339, "2006-01-02T15:04:05Z0700")
	}
	return c.micros
}

func parseWithLayouts(text []byte, layouts ...string) int64 {
	for _, layout := range layouts {
		if t, err := time.ParseInLocation(layout, string(text), time.UTC); err == nil {
			return t.UnixMicro()
		}
	}
	return 0
}

// parseUnixTime accepts seconds, milliseconds, microseconds and nanoseconds, whose valid ranges do not overlap.
func parseUnixTime(text []byte) int64 {
	number, _ := strconv.ParseFloat(string(text), 64)
	for _, microsPerUnit := range [...]float64{1e6, 1e3, 1, 1e-3} {
		if micros := number * microsPerUnit; micros > 0 && micros < float64(maxTimeMicros) {
			return int64(math.Round(micros))
		}
	}
	return 0
}

// parseDurationMicros accepts a number with a unit, or fractional seconds. It returns 0 for an integer,
// whose unit in Caddy may be milliseconds or nanoseconds.
func parseDurationMicros(text []byte) int64 {
	if bytes.HasSuffix(text, []byte("s")) {
		duration, _ := time.ParseDuration(string(text))
		return max(duration.Microseconds(), 0)
	}
	if !bytes.ContainsAny(text, ".e") {
		return 0
	}
	if seconds, _ := strconv.ParseFloat(string(text), 64); seconds > 0 && seconds < float64(maxTimeMicros)/1e6 {
		return int64(math.Round(seconds * 1e6))
	}
	return 0
}
