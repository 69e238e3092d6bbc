package ratelimit

import (
	"cmp"
	"time"
)

const (
	maxCount     = 1_000_000_000_000
	maxLogCount  = 1_000_000
	maxHeldSlots = 100_000
	minPeriod    = time.Millisecond
	maxPeriod    = 366 * day
	minSlots     = 2
	maxSlots     = 100
	defaultSlots = 10
)

// Spec describes a limit.
type Spec struct {
	// Name tells limits apart in the store, in headers and in metrics. Required.
	Name string
	// Algorithm defaults to TokenBucket.
	Algorithm Algorithm
	// Count is the units allowed per Period: at most 10^12, 10^6 for a SlidingLog, or 10^5 for Concurrency.
	// A Count of 0 denies everything, whatever Burst says.
	Count int64
	// Period is from 1 ms to 366 days. It is rounded up to whole microseconds. With a Calendar, leave it out.
	Period time.Duration
	// Burst is a bucket's capacity, at most 10^12. It defaults to Count.
	// Other algorithms refuse it.
	Burst int64
	// Slots is the number of counters in a SlidingWindow, from 2 to 100. More are
	// more precise and take more memory. It defaults to 10. Other algorithms refuse it.
	Slots int

	// Calendar makes a FixedWindow's period a day, week, month or year, however long that turns out to be.
	Calendar Calendar
	// TimeZone is where those begin at midnight. The default is UTC.
	TimeZone *time.Location
	// Starts is a date on which a week, month or year begins, such as a billing day. The 31st means the last day of a
	// shorter month. A key keeps the window that it is in if this or TimeZone changes.
	Starts time.Time

	// Ban blocks a key for this long when the limit denies it. It is up to 366 days, rounded up to whole
	// milliseconds. The default is no ban.
	Ban time.Duration
	// MaxBan is the length to which further bans double, and how long after one ends it is forgotten. It defaults to Ban.
	MaxBan time.Duration
}

// withDefaults fills in a valid spec.
func (s Spec) withDefaults() Spec {
	s.Period = roundUp(s.Period, time.Microsecond)
	if algorithms[s.Algorithm].slotted {
		s.Slots = cmp.Or(s.Slots, defaultSlots)
	}
	if s.Algorithm.IsBucket() && s.Count > 0 {
		s.Burst = cmp.Or(s.Burst, s.Count)
	}
	if s.Calendar != 0 {
		s.TimeZone = cmp.Or(s.TimeZone, time.UTC)
	}
	if !s.Starts.IsZero() {
		s.Starts = time.Date(s.Starts.Year(), s.Starts.Month(), s.Starts.Day(), 0, 0, 0, 0, time.UTC)
	}
	s.Ban, s.MaxBan = roundUp(s.Ban, time.Millisecond), roundUp(cmp.Or(s.MaxBan, s.Ban), time.Millisecond)
	return s
}

func (s *Spec) validate() error {
	if !s.Algorithm.known() {
		return unknownAlgorithm(s.Algorithm.String())
	}
	switch takes := algorithms[s.Algorithm]; {
	case s.Name == "":
		return invalid("Name: must not be empty")
	case takes.maxCount < maxCount && s.Count > takes.maxCount:
		return invalid("Count %d: must be at most %d for a %v", s.Count, takes.maxCount, s.Algorithm)
	case s.Count < 0 || s.Count > maxCount:
		return invalid("Count %d: must be from 0 to %d", s.Count, int64(maxCount))
	case s.Calendar == 0 && (s.Period < minPeriod || s.Period > maxPeriod):
		return invalid("Period %v: must be from 1ms to 366 days", s.Period)
	case s.Burst < 0 || s.Burst > maxCount:
		return invalid("Burst %d: must be from 0 to %d", s.Burst, int64(maxCount))
	case s.Burst != 0 && s.Count != 0 && !takes.bucket:
		return invalid("Burst %d: only buckets have one, not a %v", s.Burst, s.Algorithm)
	case s.Slots != 0 && !takes.slotted:
		return invalid("Slots %d: only a sliding_window has them, not a %v", s.Slots, s.Algorithm)
	case s.Slots != 0 && (s.Slots < minSlots || s.Slots > maxSlots):
		return invalid("Slots %d: must be from %d to %d", s.Slots, minSlots, maxSlots)
	}
	return cmp.Or(s.validateCalendar(), s.validateBan())
}

func (s *Spec) validateCalendar() error {
	switch {
	case s.Calendar == 0 && s.TimeZone != nil:
		return invalid("TimeZone %v: only a period of day, week, month or year has one", s.TimeZone)
	case !s.Starts.IsZero() && (s.Calendar == 0 || s.Calendar == Day):
		return invalid("Starts %s: only a period of week, month or year has that", s.Starts.Format(time.DateOnly))
	case s.Calendar == 0:
	case !s.Calendar.known():
		return invalid("Calendar %d: must be Day, Week, Month or Year", s.Calendar)
	case s.Algorithm != FixedWindow:
		return invalid("Algorithm %v: a period of a %v needs a fixed_window", s.Algorithm, s.Calendar)
	case s.Period != 0:
		return invalid("Period %v: must be left out with a Calendar", s.Period)
	case s.Starts.Year() < 1 || s.Starts.Year() > 9999:
		return invalid("Starts %s: must be in the years 1 to 9999", s.Starts.Format(time.DateOnly))
	}
	return nil
}

func (s *Spec) validateBan() error {
	switch {
	case s.Ban < 0 || s.Ban > maxPeriod:
		return invalid("Ban %v: must be from 0 to 366 days", s.Ban)
	case s.MaxBan == 0:
	case s.Ban == 0:
		return invalid("MaxBan %v: needs a ban", s.MaxBan)
	case s.MaxBan < s.Ban || s.MaxBan > maxPeriod:
		return invalid("MaxBan %v: must be from the ban, %v, to 366 days", s.MaxBan, s.Ban)
	}
	return nil
}
