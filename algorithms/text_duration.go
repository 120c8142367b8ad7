package algorithms

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
)

var durationUnits = []struct {
	duration time.Duration
	names    []string
}{
	{7 * 24 * time.Hour, []string{"w", "week", "weeks"}},
	{24 * time.Hour, []string{"d", "day", "days"}},
	{time.Hour, []string{"h", "hr", "hrs", "hour", "hours"}},
	{time.Minute, []string{"m", "min", "mins", "minute", "minutes"}},
	{time.Second, []string{"s", "sec", "secs", "second", "seconds"}},
	{time.Millisecond, []string{"ms", "millisecond", "milliseconds"}},
}

// durationTermPattern matches a leading number and its unit. The number is optional in the first term.
var durationTermPattern = regexp.MustCompile(`^(\d+(?:\.\d{1,6})?)? ?([a-z]+) ?`)

// ParseDuration reads what [time.ParseDuration] reads, and also units from milliseconds to weeks
// by their names: "hour", "15 min", "30d" or "1d12h". A day is 24 hours.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	if strings.TrimLeft(text, "0123456789 ") == "M" {
		return 0, fmt.Errorf("%q could mean minutes or months: write m for minutes", text)
	}
	rest := strings.ToLower(text)
	if duration, err := time.ParseDuration(rest); err == nil {
		return duration, nil
	}
	var total time.Duration
	for defaultNumber := "1"; ; defaultNumber = "" {
		term := durationTermPattern.FindStringSubmatch(rest)
		if term == nil {
			break
		}
		if strings.HasPrefix(term[2], "mo") {
			return 0, errors.New("months differ in length: use 30d, or the calendar algorithm")
		}
		duration, ok := parseDurationTerm(cmp.Or(term[1], defaultNumber), term[2])
		if !ok || duration > math.MaxInt64-total {
			break
		}
		if total, rest = total+duration, rest[len(term[0]):]; rest == "" {
			return total, nil
		}
	}
	return 0, fmt.Errorf("%q is not a length of time such as 30s, 5m, 1h or 7d", text)
}

func parseDurationTerm(number, unitName string) (duration time.Duration, ok bool) {
	unscaled, err := time.ParseDuration(number + "ms")
	for _, unit := range durationUnits {
		if scale := unit.duration.Milliseconds(); slices.Contains(unit.names, unitName) {
			return time.Duration(int64(unscaled) * scale), err == nil && int64(unscaled) <= math.MaxInt64/scale
		}
	}
	return 0, false
}

// formatDuration writes whole milliseconds in the largest unit, up to days, that divides them.
func formatDuration(duration time.Duration) string {
	for _, unit := range durationUnits[1:] {
		if duration%unit.duration == 0 {
			return fmt.Sprint(int64(duration/unit.duration), unit.names[0])
		}
	}
	return duration.String()
}
