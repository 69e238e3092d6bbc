package table

import (
	"math"
	"time"

	"github.com/ratelimit/ratelimit"
)

// linger is how many microseconds a recovered key keeps its place while there is
// room, so that a key in regular use is not inserted over and over.
const linger = int64(time.Minute / time.Microsecond)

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
	capacity, left := d.Limit.Capacity(), d.ResetAfter.Microseconds()
	r := &s.ranks[position]
	r.until = d.Receipt.At + left
	r.fullness = float32(capacity-d.Remaining) / float32(max(capacity, 1))
	r.drain = 0
	if d.Limit.Algorithm().IsBucket() {
		r.drain = float32(left)
	}
}

// victim returns the position that a new key takes over, or -1 if the shard may grow.
func (s *Shard[V]) victim(now int64) int {
	n := len(s.ranks)
	if n > 0 {
		if s.hand = (s.hand + 1) % n; s.ranks[s.hand].until < now-linger {
			return s.hand
		}
	}
	// Shards fill evenly, so one that is empty in a full table is all but impossible.
	if s.table.spare.Add(-1) >= 0 || n == 0 {
		return -1
	}
	s.table.spare.Add(1)

	victim, least := 0, float32(math.MaxFloat32)
	for step := range n {
		i := s.hand + step
		if i >= n {
			i -= n
		}
		if s.ranks[i].until <= now {
			s.hand = i
			return i
		}
		if p := s.ranks[i].pressure(now); p < least {
			victim, least = i, p
		}
	}
	return victim
}
