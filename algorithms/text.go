package algorithms

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
)

// String returns the text that [ParseLimit] reads.
func (l Limit) String() string {
	if err := l.Validate(); err != nil {
		return "invalid: " + err.Error()
	}
	spec := l.spec()
	kind, n := spec.Kind(), spec.Limit()
	switch c := l.calendar(); {
	case spec.IsUnlimited():
		return kind.Name
	case c != nil && c.resetDay > 1:
		return fmt.Sprintf("%s %d/%s %s reset-day %d", kind.Name, n, c.unit, c.zoneName, c.resetDay)
	case c != nil:
		return fmt.Sprintf("%s %d/%s %s", kind.Name, n, c.unit, c.zoneName)
	case kind.IsConcurrencyLimit && spec.Window() == defaultLease:
		return fmt.Sprintf("%s %d", kind.Name, n)
	case kind.IsConcurrencyLimit:
		return fmt.Sprintf("%s %d lease %s", kind.Name, n, formatDuration(spec.Window()))
	}
	text := fmt.Sprintf("%s %d/%s", kind.Name, n, formatDuration(spec.Window()))
	switch {
	case kind.Queues && n > 0 && spec.Capacity()-1 != defaultQueueSize(spec):
		text += fmt.Sprint(" queue ", spec.Capacity()-1)
	case !kind.Queues && spec.Capacity() != n:
		text += fmt.Sprint(" burst ", spec.Capacity())
	}
	return text
}

// MarshalText returns the text of a valid limit.
func (l Limit) MarshalText() ([]byte, error) { return []byte(l.String()), l.Validate() }

// UnmarshalText sets l to what [ParseLimit] reads. After an error l is unchanged.
func (l *Limit) UnmarshalText(text []byte) error {
	parsed, err := ParseLimit(string(text))
	if err == nil {
		*l = parsed
	}
	return err
}

const maxTextLength = 200

var (
	rateConstructors = map[string]func(int, time.Duration) Limit{
		fixedWindow.Name:   FixedWindow,
		slidingLog.Name:    SlidingLog,
		slidingWindow.Name: SlidingWindow,
		tokenBucket.Name:   TokenBucket,
		leakyBucket.Name:   LeakyBucket,
	}
	optionPattern = regexp.MustCompile(`(?i)^(.*?) ?[ ,;] ?(burst|queue|lease|reset[-_]day)(?: ?[=:] ?| |$)(.*)$`)
	ratePattern   = regexp.MustCompile(`(?i)^(.*?)(?: ?(?:r|reqs?|requests?))?(?: ?/ ?| per )(.*)$`)
	// In "1.000" the point may separate thousands, so three decimals need a leading 0.
	numberPattern = regexp.MustCompile(`^(-?(?:\d+(?:\.\d\d?)?|0\.\d+|[1-9]\d{0,2}(?:[,_]\d{3})+))([kKM]?)$`)
	multipliers   = map[string]int64{"": 1, "k": 1e3, "K": 1e3, "M": 1e6}
)

// ParseLimit reads an algorithm's name and its parameters:
//
//	fixed-window 100/1h          also sliding-log and sliding-window
//	token-bucket 100/h burst 20
//	leaky-bucket 10/s queue 50
//	calendar 1000/month Europe/Berlin reset-day 15
//	in-flight 10 lease 30s
//	unlimited
//
// The window is read by [ParseDuration], so "100/1h", "100 requests per hour" and "100r/60m" are
// one rate. A count may be written "1,000" or "1k", and an option "burst=20". Burst, queue, lease,
// time zone and reset day are optional.
func ParseLimit(text string) (Limit, error) { return ParseLimitLike(text, Limit{}) }

// ParseLimitLike is [ParseLimit], except that text may omit the algorithm, as in "5000/h". The
// result then has the algorithm of base, and by default also its time zone, reset day and lease.
func ParseLimitLike(text string, base Limit) (Limit, error) {
	if len(text) > maxTextLength {
		return Limit{}, fmt.Errorf("a limit's text is at most %d bytes long", maxTextLength)
	}
	l, err := parseLimit(strings.Join(strings.Fields(text), " "), base)
	if err != nil {
		return Limit{}, fmt.Errorf("limit %q: %w", text, err)
	}
	return l, nil
}

func parseLimit(text string, base Limit) (l Limit, err error) {
	if parts := optionPattern.FindStringSubmatch(text); parts != nil {
		if optionPattern.MatchString(parts[3]) {
			return Limit{}, errors.New("it takes one option at most")
		}
		if l, err = parseLimit(parts[1], base); err == nil {
			l, err = applyOption(l, normalizeName(parts[2]), parts[3])
		}
		return l, cmp.Or(err, l.Validate())
	}

	name, parameters, _ := strings.Cut(text, " ")
	switch name = normalizeName(name); {
	case name == counter.Unlimited.Kind().Name && parameters == "":
		return Unlimited(), nil
	case name == inFlight.Name:
		l, err = parseParameters(parameters, InFlight(0))
	case name == calendarKind.Name:
		l, err = parseParameters(parameters, Daily(0, ""))
	case rateConstructors[name] != nil:
		l, err = parseParameters(parameters, rateConstructors[name](0, time.Second))
	case base.Validate() == nil && base != Unlimited() && strings.IndexAny(text, "-0123456789") == 0:
		l, err = parseParameters(text, base)
	default:
		err = newMissingAlgorithmError(text)
	}
	return l, cmp.Or(err, l.Validate())
}

func normalizeName(name string) string { return strings.ReplaceAll(strings.ToLower(name), "_", "-") }

// newMissingAlgorithmError uses text in its example if text is a valid rate.
func newMissingAlgorithmError(text string) error {
	example := TokenBucket(100, time.Hour)
	for _, base := range []Limit{example, Daily(0, "")} {
		if l, err := parseParameters(text, base); err == nil && l.Validate() == nil {
			example = l
			break
		}
	}
	return fmt.Errorf(`it must be "unlimited", or start with fixed-window, sliding-log, sliding-window, token-bucket, leaky-bucket, calendar or in-flight, as in %q`, example)
}

// parseParameters reads the text after the algorithm's name. base supplies the algorithm and its defaults.
func parseParameters(text string, base Limit) (Limit, error) {
	kind := base.spec().Kind()
	if kind.IsConcurrencyLimit {
		n, err := parseCount(text)
		return InFlight(n).WithLease(base.spec().Window()), err
	}
	parts := ratePattern.FindStringSubmatch(text)
	if parts == nil {
		return Limit{}, errors.New("a rate is a number and a window, such as 100/1h")
	}
	n, countErr := parseCount(parts[1])
	if kind.Calendar {
		l, err := parseCalendar(n, parts[2], base.calendar().calendarID)
		return l, cmp.Or(countErr, err)
	}
	window, err := ParseDuration(parts[2])
	if count := parseNumber(parts[1]); err == nil && count != nil && !count.IsInt() && count.Denom().IsInt64() {
		if scale := count.Denom().Int64(); window > 0 && scale <= int64(maxWindow/window) {
			countErr = fmt.Errorf("%w; write %s/%s", countErr, count.Num(), formatDuration(window*time.Duration(scale)))
		}
	}
	return rateConstructors[kind.Name](n, window), cmp.Or(countErr, err)
}

func applyOption(l Limit, option, value string) (Limit, error) {
	if value == "" {
		return Limit{}, fmt.Errorf("%s must be followed by its value", option)
	}
	if option == "lease" {
		lease, err := ParseDuration(value)
		return l.WithLease(lease), err
	}
	n, err := parseCount(value)
	switch option {
	case "burst":
		return l.WithBurst(n), err
	case "reset-day":
		return l.WithResetDay(n), err
	}
	return l.WithQueue(n), err
}

func parseCalendar(n int, text string, defaults calendarID) (Limit, error) {
	unit, zone, _ := strings.Cut(text, " ")
	zone = cmp.Or(zone, defaults.zoneName)
	switch strings.TrimPrefix(strings.ToLower(unit), "1") {
	case "day", "d":
		return Daily(n, zone), nil
	case "month", "mo":
		return Monthly(n, zone).WithResetDay(defaults.resetDay), nil
	}
	return Limit{}, fmt.Errorf("a calendar counts by day or month, not %q", unit)
}

// parseNumber returns nil unless text is a number such as "1000", "1,000", "1.5k" or "0.5".
func parseNumber(text string) *big.Rat {
	parts := numberPattern.FindStringSubmatch(text)
	if parts == nil {
		return nil
	}
	number, _ := new(big.Rat).SetString(strings.NewReplacer(",", "", "_", "").Replace(parts[1])) // a decimal, by the pattern
	return number.Mul(number, big.NewRat(multipliers[parts[2]], 1))
}

func parseCount(text string) (int, error) {
	number := parseNumber(text)
	if number == nil || !number.IsInt() {
		return 0, fmt.Errorf("%q is not a whole number", text)
	}
	n, err := strconv.Atoi(number.Num().String())
	if err != nil {
		return 0, fmt.Errorf("%s is out of range", text)
	}
	return n, nil
}
