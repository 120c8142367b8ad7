package algorithms

import (
	"fmt"
	"sort"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
)

// Daily admits n units from one midnight to the next in a time zone, named as for
// [time.LoadLocation]: "Europe/Berlin", or "" for UTC.
func Daily(n int, zone string) Limit { return newCalendarLimit(n, calendarID{day, zone, 1}) }

// Monthly admits n units in each calendar month in a time zone, named as for [Daily].
func Monthly(n int, zone string) Limit { return newCalendarLimit(n, calendarID{month, zone, 1}) }

// WithResetDay starts each period of a [Monthly] quota on day, from 1 to 31, at midnight in the
// quota's time zone. In a shorter month, 29 to 31 mean its last day. Each reset day has its own counter.
func (l Limit) WithResetDay(day int) Limit {
	if err := l.checkOption(calendarKind, "reset day"); err != nil {
		return newInvalidLimit(err)
	}
	c := l.calendar()
	switch {
	case c.unit != month:
		return newInvalidLimit(fmt.Errorf("a reset day requires a monthly quota, not one per %s", c.unit))
	case day < 1 || day > 31:
		return newInvalidLimit(fmt.Errorf("the reset day must be from 1 to 31, not %d", day))
	}
	return newCalendarLimit(int(l.spec().Limit()), calendarID{month, c.zoneName, day})
}

var calendarKind = &counter.Kind{Name: "calendar", Script: "calendar", Periodic: true, Calendar: true, Syncable: true}

func init() {
	counter.Register("d", func(_, zone string) counter.Spec { return Daily(0, zone).spec() })
	counter.Register("m", func(_, rest string) counter.Spec {
		zone := strings.TrimLeft(rest, "0123456789")
		resetDay, _ := strconv.Atoi(rest[:len(rest)-len(zone)]) // absent for day 1
		return Monthly(0, zone).WithResetDay(max(resetDay, 1)).spec()
	})
}

type calendarUnit string

const (
	day   calendarUnit = "day"
	month calendarUnit = "month"
)

type calendarID struct {
	unit     calendarUnit
	zoneName string
	resetDay int
}

// A calendar implements [counter.Algorithm] for one calendarID.
type calendar struct {
	periodCounter
	calendarID
	zone       *time.Location
	zeroLimit  counter.Spec
	lastPeriod atomic.Pointer[period]
}

type period struct{ startMicros, endMicros int64 }

// calendars maps a calendarID to its *calendar, so that a Policy.LimitFunc reads no zone file per request.
var calendars sync.Map

func newCalendarLimit(n int, id calendarID) Limit {
	c, err := loadCalendar(id)
	if err != nil {
		return newInvalidLimit(err)
	}
	return newLimit(c.zeroLimit.Scheme(), n)
}

func loadCalendar(id calendarID) (*calendar, error) {
	if id.zoneName == "" {
		id.zoneName = "UTC"
	}
	if cached, found := calendars.Load(id); found {
		return cached.(*calendar), nil
	}
	if id.zoneName == "Local" {
		return nil, fmt.Errorf("the time zone %q may differ between instances: name one, such as Europe/Berlin", id.zoneName)
	}
	zone, err := time.LoadLocation(id.zoneName)
	if err != nil {
		return nil, fmt.Errorf("the time zone %q: %w%s", id.zoneName, err, missingZonesHint())
	}
	c := &calendar{calendarID: id, zone: zone}
	scheme := counter.Scheme{Kind: calendarKind, Algorithm: c, WindowMicros: (24 * time.Hour).Microseconds(), ID: "1" + string(id.unit[:1])}
	if id.unit == month {
		scheme.WindowMicros *= 30
	}
	if id.resetDay > 1 {
		scheme.ID += strconv.Itoa(id.resetDay)
	}
	scheme.ID += id.zoneName
	c.zeroLimit = counter.NewSpec(scheme, 0, 0)
	cached, _ := calendars.LoadOrStore(id, c)
	return cached.(*calendar), nil
}

// missingZonesHint distinguishes a system without time zones, such as a minimal image, from a misspelled name.
func missingZonesHint() string {
	if _, err := time.LoadLocation("Europe/London"); err != nil {
		return `; this system has no time zones, so import _ "time/tzdata"`
	}
	return ""
}

// calendar returns nil unless l is a calendar quota.
func (l Limit) calendar() *calendar {
	c, _ := l.spec().Scheme().Algorithm.(*calendar)
	return c
}

// findPeriod returns the day or month that contains nowMicros. It uses binary search because in some
// zones midnight is skipped or repeated, and the result of time.Date is then unspecified.
func (c *calendar) findPeriod(nowMicros int64) period {
	if p := c.lastPeriod.Load(); p != nil && p.startMicros <= nowMicros && nowMicros < p.endMicros {
		return *p
	}
	const maxPeriodSeconds = 33 * 24 * 3600
	fromSecond := nowMicros/1e6 - maxPeriodSeconds
	findStart := func(index int) int64 {
		offset := sort.Search(2*maxPeriodSeconds, func(i int) bool { return c.periodIndex(fromSecond+int64(i)) >= index })
		return (fromSecond + int64(offset)) * 1e6
	}
	index := c.periodIndex(nowMicros / 1e6)
	p := period{findStart(index), findStart(index + 1)}
	c.lastPeriod.Store(&p)
	return p
}

// periodIndex increases from each period to the next.
func (c *calendar) periodIndex(unixSecond int64) int {
	y, m, d := time.Unix(unixSecond, 0).In(c.zone).Date()
	monthIndex := y*12 + int(m)
	if c.unit == day {
		return monthIndex*32 + d
	}
	if lastDay := time.Date(y, m+1, 0, 0, 0, 0, 0, time.UTC).Day(); d < min(c.resetDay, lastDay) {
		return monthIndex - 1
	}
	return monthIndex
}

type calendarState struct{ startMicros, used, endMicros int64 }

func decodeCalendarState(state counter.State) calendarState {
	return calendarState{state.TimeMicros, state.Units, state.Aux1}
}

func (s calendarState) encode() counter.State {
	return counter.State{TimeMicros: s.startMicros, Units: s.used, Aux1: s.endMicros}
}

// ScriptParameters passes the period, since Redis has no time zones.
func (c *calendar) ScriptParameters(nowMicros int64) (startMicros, endMicros int64) {
	p := c.findPeriod(nowMicros)
	return p.startMicros, p.endMicros
}

func (c *calendar) Advance(_ counter.Spec, state counter.State, nowMicros int64) counter.State {
	if nowMicros < decodeCalendarState(state).endMicros {
		return state
	}
	p := c.findPeriod(nowMicros)
	return calendarState{startMicros: p.startMicros, endMicros: p.endMicros}.encode()
}

func (*calendar) TimeAtUsage(_ counter.Spec, state counter.State, _ int64) int64 {
	return decodeCalendarState(state).endMicros
}
