package ratelimit

import (
	"fmt"
	"hash/maphash"
	"time"
)

// Limit is a validated [Spec]. It is immutable, and cheap enough to build per request.
type Limit struct {
	capacity int64
	identity uint64
	period   time.Duration
	plain    bool // it has no ban and no slots, so a store takes its claims as they are
	spec     Spec

	windows      *windows // if it has a Calendar
	ban, guarded *Limit   // its ban record; or, if it is one, whose
}

// identity is what tells one limit's usage from another's.
type identity struct {
	name      string
	period    time.Duration
	slots     int
	algorithm Algorithm
	calendar  Calendar
}

var identitySeed = maphash.MakeSeed()

// NewLimit validates spec. Its error wraps [ErrInvalid] and names the field and the bound.
func NewLimit(spec Spec) (*Limit, error) {
	if err := spec.validate(); err != nil {
		return nil, err
	}
	spec = spec.withDefaults()
	l := &Limit{spec: spec, capacity: spec.Count, period: spec.Period}
	l.identity = maphash.Comparable(identitySeed, identity{spec.Name, spec.Period, spec.Slots, spec.Algorithm, spec.Calendar})
	if spec.Algorithm.IsBucket() && spec.Count > 0 {
		l.capacity = spec.Burst
	}
	if spec.Calendar != 0 {
		l.windows, l.period = newWindows(&spec), calendars[spec.Calendar].usual
	}
	if spec.Ban > 0 && spec.Count > 0 {
		l.ban = newBanRecord(l)
	}
	l.plain = l.ban == nil && !l.holdsSlots()
	return l, nil
}

// MustLimit is [NewLimit] for specs known to be valid. It panics on an error.
func MustLimit(spec Spec) *Limit {
	l, err := NewLimit(spec)
	if err != nil {
		panic(err)
	}
	return l
}

// Spec returns the limit's spec, with defaults filled in.
func (l *Limit) Spec() Spec { return l.spec }

// Name returns the spec's Name.
func (l *Limit) Name() string { return l.spec.Name }

// Algorithm returns the spec's Algorithm.
func (l *Limit) Algorithm() Algorithm { return l.spec.Algorithm }

// Count returns the spec's Count.
func (l *Limit) Count() int64 { return l.spec.Count }

// Period returns the spec's Period. With a Calendar it is the usual length: 1, 7, 30 or 365 days.
func (l *Limit) Period() time.Duration { return l.period }

// Calendar returns the spec's Calendar.
func (l *Limit) Calendar() Calendar { return l.spec.Calendar }

// MaxBan returns the spec's MaxBan.
func (l *Limit) MaxBan() time.Duration { return l.spec.MaxBan }

// Slots returns the number of slots in a SlidingWindow, and otherwise 0.
func (l *Limit) Slots() int { return l.spec.Slots }

// Capacity returns the largest cost that can pass: Burst for a bucket, otherwise Count.
func (l *Limit) Capacity() int64 { return l.capacity }

// Identity is for stores: with a key, it says whose usage a claim is. It is a hash of the Name, Algorithm, Period,
// Slots and Calendar, so a customer who changes plan keeps what they used. It holds for the life of the process.
func (l *Limit) Identity() uint64 { return l.identity }

func (l *Limit) isTighterThan(other *Limit) bool {
	if l.capacity != other.capacity {
		return l.capacity < other.capacity
	}
	return l.Count() < other.Count()
}

// String describes the limit, such as "user: 100 per 1m0s (token_bucket)".
func (l *Limit) String() string {
	s := &l.spec
	switch {
	case s.Calendar != 0:
		return fmt.Sprintf("%s: %d per %v in %v (%v)", s.Name, s.Count, s.Calendar, s.TimeZone, s.Algorithm)
	case l.holdsSlots():
		return fmt.Sprintf("%s: %d at a time, renewed within %v (%v)", s.Name, s.Count, s.Period, s.Algorithm)
	}
	return fmt.Sprintf("%s: %d per %v (%v)", s.Name, s.Count, s.Period, s.Algorithm)
}
