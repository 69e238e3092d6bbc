package algo

import "github.com/ratelimit/ratelimit"

// leakyRoom is the highest level at which a leaky bucket grants cost. Its level is
// kept as a token bucket's is, but read as a queue: the claim must fit in it, and
// those ahead must drain within maxDelay.
func leakyRoom(l *ratelimit.Limit, cost, maxDelay int64) Level {
	room := Level{Units: l.Capacity() - cost}
	if cost == 0 {
		return room // takes no turn, so waits for none
	}
	return room.min(drained(maxDelay, l.Count(), period(l)))
}
