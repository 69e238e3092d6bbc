package ratelimit

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"time"
)

const (
	maxCount     = 1_000_000_000_000
	maxLogCount  = 1_000_000
	minPeriod    = time.Millisecond
	maxPeriod    = 366 * 24 * time.Hour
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
	// Count is the units allowed per Period: at most 10^12, or 10^6 for a SlidingLog.
	// A Count of 0 denies everything, whatever Burst says.
	Count int64
	// Period is from 1 ms to 366 days. It is rounded up to whole microseconds.
	Period time.Duration
	// Burst is a bucket's capacity, at most 10^12. It defaults to Count.
	// Other algorithms refuse it.
	Burst int64
	// Slots is the number of counters in a SlidingWindow, from 2 to 100. More are
	// more precise and take more memory. It defaults to 10. Other algorithms refuse it.
	Slots int
}

// Limit is a validated [Spec]. It is immutable, and cheap enough to build per request.
type Limit struct {
	spec     Spec
	capacity int64
	identity uint64
}

var identitySeed = maphash.MakeSeed()

// NewLimit validates spec. Its error wraps [ErrInvalid] and names the field and the bound.
func NewLimit(spec Spec) (*Limit, error) {
	if err := spec.validate(); err != nil {
		return nil, err
	}
	spec.Period = (spec.Period + time.Microsecond - 1).Truncate(time.Microsecond)
	if algorithms[spec.Algorithm].slotted {
		spec.Slots = cmp.Or(spec.Slots, defaultSlots)
	}
	l := &Limit{spec: spec, capacity: spec.Count}
	if spec.Algorithm.IsBucket() && spec.Count > 0 {
		l.capacity = cmp.Or(spec.Burst, spec.Count)
		l.spec.Burst = l.capacity
	}
	spec.Count, spec.Burst = 0, 0
	l.identity = maphash.Comparable(identitySeed, spec)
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

func (s Spec) validate() error {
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
	case s.Period < minPeriod || s.Period > maxPeriod:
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
	return nil
}

// Spec returns the limit's spec, with defaults filled in.
func (l *Limit) Spec() Spec { return l.spec }

// Name returns the spec's Name.
func (l *Limit) Name() string { return l.spec.Name }

// Algorithm returns the spec's Algorithm.
func (l *Limit) Algorithm() Algorithm { return l.spec.Algorithm }

// Count returns the spec's Count.
func (l *Limit) Count() int64 { return l.spec.Count }

// Period returns the spec's Period.
func (l *Limit) Period() time.Duration { return l.spec.Period }

// Slots returns the number of slots in a SlidingWindow, and otherwise 0.
func (l *Limit) Slots() int { return l.spec.Slots }

// Capacity returns the largest cost that can pass: Burst for a bucket, otherwise Count.
func (l *Limit) Capacity() int64 { return l.capacity }

// Identity is for stores: with a key, it says whose usage a claim is. It is a hash of the spec less
// Count and Burst, so a customer who changes plan keeps what they used. It holds for the life of the process.
func (l *Limit) Identity() uint64 { return l.identity }

func (l *Limit) isTighterThan(other *Limit) bool {
	if l.capacity != other.capacity {
		return l.capacity < other.capacity
	}
	return l.Count() < other.Count()
}

// String describes the limit, such as "user: 100 per 1m0s (token_bucket)".
func (l *Limit) String() string {
	return fmt.Sprintf("%s: %d per %v (%v)", l.spec.Name, l.spec.Count, l.spec.Period, l.spec.Algorithm)
}
