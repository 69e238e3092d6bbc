package policy

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // so that an image with no zone files knows them all

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/internal/rarely"
)

// maxPlaced bounds the limits that a rule keeps for its customers' zones and billing days.
const maxPlaced = 10_000

// edges says where a rule's calendar periods begin. Each part is written in the file, or is an attribute's.
type edges struct {
	zone                 *time.Location
	starts               time.Time
	zoneFrom, startsFrom string

	mu     sync.RWMutex
	placed map[placement]*ratelimit.Limit
}

type placement struct {
	limit  *ratelimit.Limit
	zone   *time.Location
	starts time.Time
}

// BadAttribute is the error of a request whose attribute cannot be what the policy takes it for.
type BadAttribute struct{ Name, Problem string }

func (e *BadAttribute) Error() string { return fmt.Sprintf("attribute %q: %s", e.Name, e.Problem) }

func (p *parser) edges(f config.Fields) *edges {
	e := &edges{placed: map[placement]*ratelimit.Limit{}}
	var err error
	if n := f.Get("time_zone"); n.IsMapping() {
		e.zoneFrom = p.source(n)
	} else if n.Present() {
		if e.zone, err = readZone(n.Text()); err != nil {
			n.Fail("%v", err)
		}
	}
	if n := f.Get("starts"); n.IsMapping() {
		e.startsFrom = p.source(n)
	} else if n.Present() {
		if e.starts, err = readDate(n.Text()); err != nil {
			n.Fail("%v", err)
		}
	}
	return e
}

// source reads {attribute: NAME}.
func (p *parser) source(n config.Node) string {
	name := n.Fields("attribute").Need("attribute")
	return p.attribute(name, name.Text())
}

// check refuses a time_zone or starts that none of the rule's limits can use.
func (e *edges) check(f config.Fields, limits []*ratelimit.Limit) {
	var longest ratelimit.Calendar
	for _, l := range limits {
		if l != nil {
			longest = max(longest, l.Calendar())
		}
	}
	if n := f.Get("time_zone"); n.Present() && longest == 0 {
		n.Fail("needs a period of day, week, month or year")
	}
	if n := f.Get("starts"); n.Present() && longest <= ratelimit.Day {
		n.Fail("needs a period of week, month or year")
	}
}

func readZone(text string) (*time.Location, error) {
	zone, err := ratelimit.LoadZone(strings.TrimSpace(text))
	if err != nil {
		return nil, fmt.Errorf("%s is not the name of a time zone, such as Europe/Berlin or UTC; letter case matters", excerpt(text))
	}
	return zone, nil
}

func readDate(text string) (time.Time, error) {
	date, err := time.Parse(time.DateOnly, strings.TrimSpace(text))
	if err != nil || date.Year() < 2 {
		return date, fmt.Errorf("%s is not a date such as 2026-01-31", excerpt(text))
	}
	return date, nil
}

func excerpt(text string) string { return strconv.Quote(text[:min(len(text), 80)]) }

// place returns l with the edges that apply to a request. An attribute that is missing leaves the default, which is logged if a is all of a request's.
func (e *edges) place(l *ratelimit.Limit, a Attributes, isWhole bool) (_ *ratelimit.Limit, err error) {
	if l == nil || l.Calendar() == 0 {
		return l, nil
	}
	at := placement{l, e.zone, e.starts}
	if text, ok := lookUp(a, e.zoneFrom, l, isWhole); ok {
		if at.zone, err = readZone(text); err != nil {
			return nil, &BadAttribute{e.zoneFrom, err.Error()}
		}
	}
	if l.Calendar() == ratelimit.Day {
		at.starts = time.Time{}
	} else if text, ok := lookUp(a, e.startsFrom, l, isWhole); ok {
		if at.starts, err = readDate(text); err != nil {
			return nil, &BadAttribute{e.startsFrom, err.Error()}
		}
	}
	return e.limitAt(at), nil
}

func lookUp(a Attributes, name string, l *ratelimit.Limit, isWhole bool) (text string, ok bool) {
	if text, ok = a[name]; name != "" && !ok && isWhole {
		rarely.Hourly.Warn(name+l.Name(), "ratelimit: requests lack the attribute that places a calendar period, so the default is used", "missing", name, "limit", l.Name())
	}
	return text, ok && name != ""
}

func (e *edges) limitAt(at placement) *ratelimit.Limit {
	e.mu.RLock()
	l := e.placed[at]
	e.mu.RUnlock()
	if l != nil {
		return l
	}
	spec := at.limit.Spec()
	spec.TimeZone, spec.Starts = at.zone, at.starts
	l = ratelimit.MustLimit(spec)
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.placed) >= maxPlaced {
		clear(e.placed)
	}
	e.placed[at] = l
	return l
}

func (e *edges) String() (text string) {
	if e.zoneFrom != "" {
		text += ", time zone from " + e.zoneFrom
	}
	if e.startsFrom != "" {
		text += ", starts from " + e.startsFrom
	} else if !e.starts.IsZero() {
		text += ", starts " + e.starts.Format(time.DateOnly)
	}
	return text
}
