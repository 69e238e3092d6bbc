package table

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/ratelimit/ratelimit"
)

// linger is how many microseconds a recovered key keeps its place while there is
// room, so that a key in regular use is not inserted over and over.
const linger = int64(time.Minute / time.Microsecond)

// lookAhead is how many entries an insertion checks for a place to reuse, while there is room.
// It keeps a table whose keys come and go within a small multiple of those in use.
const lookAhead = 12

// rank says how much forgetting an entry would forgive.
type rank struct {
	until    int64   // when the usage is 0
	fullness float32 // usage over capacity, when last written
	drain    float32 // the microseconds over which that falls to 0; for a window, which falls in steps, 0
}

func (r *rank) pressure(now int64) float32 {
	if left := float32(r.until - now); left < r.drain {
		return r.fullness * left / r.drain
	}
	return r.fullness
}

// Rank records how near an entry is to its limit, from the latest decision on it.
func (s *Shard[V]) Rank(position int, d *ratelimit.Decision) {
	s.RankBy(position, d.Limit, d.Remaining, d.Receipt.At, d.ResetAfter.Microseconds())
}

// RankBy is Rank for what remained at a time, and the microseconds from then until the usage is 0.
func (s *Shard[V]) RankBy(position int, l *ratelimit.Limit, remaining, at, reset int64) {
	r := &s.entries[position].rank
	r.until, r.drain = at+reset, 0
	r.fullness = float32(l.Capacity()-remaining) / float32(max(l.Capacity(), 1))
	if l.Algorithm().IsBucket() {
		r.drain = float32(reset)
	}
}

// victim returns the position that a new key takes over, or -1 if the shard may grow.
func (s *Shard[V]) victim(now int64) int {
	n, start := len(s.entries), 0
	if n > 0 { // starting at random spreads ties
		start = rand.IntN(n)
	}
	for step := range min(lookAhead, n) { // round the end, where the newest entries are
		if i := (start + step) % n; s.entries[i].rank.until < now-linger {
			return i
		}
	}
	// Shards fill evenly, so one that is empty in a full table is all but impossible.
	if s.table.spare.Add(-1) >= 0 || n == 0 {
		return -1
	}
	s.table.spare.Add(1)

	victim, least := 0, float32(math.MaxFloat32)
	for step := range n {
		i := start + step
		if i >= n {
			i -= n
		}
		r := &s.entries[i].rank
		if r.until <= now {
			return i
		}
		if p := r.pressure(now); p < least {
			victim, least = i, p
		}
	}
	return victim
}
