package ratelimit

import (
	"cmp"
	"fmt"
	"strings"
	"sync/atomic"
	"time"
)

// Calendar is a period whose edges are midnights in some time zone. The zero value is none.
type Calendar uint8

// Unless [Spec.Starts] moves them, weeks begin on Monday, months on the 1st and years on 1 January.
const (
	Day Calendar = iota + 1
	Week
	Month
	Year
)

const day = 24 * time.Hour

var calendars = [...]struct {
	name  string
	usual time.Duration
}{Day: {"day", day}, Week: {"week", 7 * day}, Month: {"month", 30 * day}, Year: {"year", 365 * day}}

func (c Calendar) known() bool { return c >= Day && c <= Year }

// String returns the period's name, such as "month".
func (c Calendar) String() string {
	if !c.known() {
		return fmt.Sprintf("Calendar(%d)", uint8(c))
	}
	return calendars[c].name
}

// UnmarshalText reads a period's name, in any letter case.
func (c *Calendar) UnmarshalText(text []byte) error {
	for named := Day; named <= Year; named++ {
		if strings.EqualFold(named.String(), string(text)) {
			*c = named
			return nil
		}
	}
	return invalid("Calendar %q: must be day, week, month or year", text)
}

// windows finds the windows of a calendar limit.
type windows struct {
	unit   Calendar
	zone   *time.Location
	starts time.Time              // the date of one edge, in UTC
	latest atomic.Pointer[window] // that was asked for
}

type window struct{ start, end time.Time }

var firstMonday = time.Date(2001, time.January, 1, 0, 0, 0, 0, time.UTC)

func newWindows(s *Spec) *windows {
	return &windows{unit: s.Calendar, zone: s.TimeZone, starts: cmp.Or(s.Starts, firstMonday)}
}

// Window returns the edges of the calendar period that holds t. Without a Calendar, both are zero.
func (l *Limit) Window(t time.Time) (start, end time.Time) {
	if l.windows == nil {
		return start, end
	}
	w := l.windows.latest.Load()
	if w == nil || t.Before(w.start) || !t.Before(w.end) {
		w = l.windows.find(t)
		l.windows.latest.Store(w)
	}
	return w.start, w.end
}

func (ws *windows) find(t time.Time) *window {
	n := ws.estimate(t)
	for t.Before(ws.edge(n)) {
		n--
	}
	for !t.Before(ws.edge(n + 1)) {
		n++
	}
	return &window{ws.edge(n), ws.edge(n + 1)}
}

// estimate returns about how many periods after starts t is.
func (ws *windows) estimate(t time.Time) int {
	switch years := t.Year() - ws.starts.Year(); ws.unit {
	case Year:
		return years
	case Month:
		return 12*years + int(t.Month()-ws.starts.Month())
	default:
		return int((t.Unix() - ws.starts.Unix()) / int64(calendars[ws.unit].usual.Seconds()))
	}
}

// edge returns when the n'th period after starts begins.
func (ws *windows) edge(n int) time.Time {
	switch ws.unit {
	case Year:
		return firstInstant(addMonths(ws.starts, 12*n), ws.zone)
	case Month:
		return firstInstant(addMonths(ws.starts, n), ws.zone)
	default:
		return firstInstant(ws.starts.AddDate(0, 0, n*int(calendars[ws.unit].usual/day)), ws.zone)
	}
}

// addMonths stops at the last day of a month that is too short.
func addMonths(date time.Time, n int) time.Time {
	last := time.Date(date.Year(), date.Month()+time.Month(n)+1, 0, 0, 0, 0, 0, time.UTC)
	return last.AddDate(0, 0, min(date.Day()-last.Day(), 0))
}

// firstInstant returns when a zone's clocks first reach a date. Where they change at midnight, that may
// come twice or not at all, and time.Date picks either side.
func firstInstant(date time.Time, zone *time.Location) time.Time {
	for t := date.Add(-day).In(zone); ; {
		_, offset := t.Zone()
		_, change := t.ZoneBounds()
		midnight := date.Add(-time.Duration(offset) * time.Second).In(zone)
		switch {
		case midnight.Before(t): // the clocks have just jumped over it
			return t
		case !change.After(t) || midnight.Before(change):
			return midnight
		}
		t = change
	}
}
