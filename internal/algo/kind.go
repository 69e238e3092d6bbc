// Package algo holds the algorithms, as functions of a key's state, a limit, a cost and
// the time. Times are microseconds since the Unix epoch.
//
// Each algorithm is a [Kind], described in its own file. A store decides a claim with an
// [Ask]. The files in the scripts package are their Lua twins.
package algo

import (
	"time"

	"github.com/ratelimit/ratelimit"
)

var kinds = [...]Kind{
	ratelimit.TokenBucket:   tokenBucketKind,
	ratelimit.LeakyBucket:   leakyBucketKind,
	ratelimit.FixedWindow:   fixedWindowKind,
	ratelimit.SlidingLog:    slidingLogKind,
	ratelimit.SlidingWindow: slidingWindowKind,
	ratelimit.Concurrency:   concurrencyKind,
	ratelimit.BanRecord:     banKind,
}

// Of returns the description of l's algorithm.
func Of(l *ratelimit.Limit) *Kind {
	if l.Calendar() != 0 {
		return &calendarKind
	}
	return &kinds[l.Algorithm()]
}

// Kind is all that the stores know of an algorithm.
type Kind struct {
	// Letter stands for it in a Redis key.
	Letter byte
	// Twin names its file in the scripts package.
	Twin string
	// Leasable says that its promise survives units being spent a little after they were charged.
	Leasable bool
	// Long says that its state is too long to send, so that Lua works out the figures.
	Long bool
	// Slides says that its usage stops counting a charge at a time.
	Slides bool

	rules
}

// rules is how an algorithm counts. Every method but advance and Parse takes a State that has been advanced to now.
type rules interface {
	// advance drops the usage that has stopped counting. It reports whether the clock has
	// stepped back, so that the state must be written even if nothing is charged.
	advance(s *State, l *ratelimit.Limit, now int64) (restamped bool)
	// room is the highest usage at which a cost within the capacity passes, for a caller who will wait maxDelay.
	room(l *ratelimit.Limit, cost, maxDelay int64) Level
	// turn is the usage at which a caller who has booked a place may go.
	turn(l *ratelimit.Limit, cost int64) Level
	// add charges cost as of the time at, which is not after now.
	add(s *State, l *ratelimit.Limit, cost, at, now int64)
	// raise brings the usage up to what a charge of cost at that time would leave by itself.
	raise(s *State, l *ratelimit.Limit, cost, at, now int64)
	// refund gives back up to cost of an earlier charge.
	refund(s *State, l *ratelimit.Limit, cost int64, earlier Earlier, now int64)
	// until returns the microseconds until the usage, which is above room, falls to it.
	until(s *State, l *ratelimit.Limit, room Level, now int64) int64
	// trace returns a decision's Trace. written is the State's Stamp as it was stored.
	trace(s *State, l *ratelimit.Limit, written, now int64) int64

	// Shape returns what the Lua twin needs of a limit besides its count and period, at about some time.
	Shape(l *ratelimit.Limit, now int64) Shape
	// Parse reads the numbers of a value that the Lua twin stored.
	Parse(s *State, fields []int64) (ok bool)
	// StepEnd returns the first time after t at which a charge would count differently from one made at t.
	StepEnd(l *ratelimit.Limit, t int64) int64

	estimates
}

// State is one key's usage under one limit. The zero value is a new key.
//
// Advancing changes only the State itself, never the log behind it, so a store can
// advance a copy and throw it away if nothing is to be written.
type State struct {
	Level       // the usage
	Stamp int64 // bucket: when Level was read. Fixed window: its index. Log: its origin. Calendar, ban: its end.
	Term  int64 // bucket: the Count at which Level drains. Calendar, ban: its length.
	log   *log
}

// Shape is up to four numbers. Those at the end that are 0 are left out.
type Shape [4]int64

// shapeless is for a limit that its count and period describe.
type shapeless struct{}

func (shapeless) Shape(*ratelimit.Limit, int64) Shape { return Shape{} }

// Clear makes s a new key, and keeps its memory.
func (s *State) Clear() { *s = State{log: s.log} }

// maxWait is where durations saturate: 100 years, in microseconds.
const maxWait = 100 * 365 * 24 * int64(time.Hour/time.Microsecond)

// period returns the limit's Period in microseconds.
func period(l *ratelimit.Limit) int64 { return int64(uint64(l.Period()) / 1000) }

func duration(micros int64) time.Duration { return time.Duration(micros) * time.Microsecond }

func floorDiv(a, b int64) int64 {
	if a < 0 {
		a -= b - 1
	}
	return a / b
}
