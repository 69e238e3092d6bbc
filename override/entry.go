package override

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
)

// target stands for a limit's name and a key. It is a keyed hash, so that finding it reads no text from memory.
type target [2]uint64

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func targetOf(limit, key string) target {
	names := [2]string{limit, key}
	return target{maphash.Comparable(seeds[0], names), maphash.Comparable(seeds[1], names)}
}

// entry is the latest change to one target. A removal is one too, which has ended.
type entry struct {
	Override
	// keepUntil is when every change to the target so far has ended, so that nobody can still need to hear of this one.
	keepUntil time.Time
}

// slot is an entry, with a copy of what a decision needs of it. Among many overrides, that saves a cache miss.
type slot struct {
	entry   *entry
	until   int64 // in microseconds since the Unix epoch; 0 for a removal
	numbers numbers
}

type numbers struct {
	count, burst int64
	unlimited    bool
}

func slotOf(e *entry) slot {
	s := slot{entry: e, numbers: numbers{e.Count, e.Burst, e.Unlimited}}
	if e.Until.After(e.SetAt) {
		s.until = e.Until.UnixMicro()
	}
	return s
}

func (s *slot) inForce(now time.Time) bool { return s.until > now.UnixMicro() }

// limits remembers what [Override.Apply] gave, so that keys with the same numbers share one limit.
type limits struct{ sync.Map }

type application struct {
	base    *ratelimit.Limit
	numbers numbers
}

// apply leaves a limit that cannot take the override as it is.
func (ls *limits) apply(s *slot, base *ratelimit.Limit) *ratelimit.Limit {
	if known, ok := ls.Load(application{base, s.numbers}); ok {
		return known.(*ratelimit.Limit)
	}
	limit, err := s.entry.Apply(base)
	if err != nil {
		limit = base
	}
	ls.Store(application{base, s.numbers}, limit)
	return limit
}
