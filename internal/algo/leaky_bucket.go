package algo

import "github.com/ratelimit/ratelimit"

var leakyBucketKind = Kind{Letter: 'l', Twin: "token_bucket", rules: &leakyBucket{}}

// leakyBucket keeps its level as a token bucket does, but reads it as a queue.
type leakyBucket struct{ tokenBucket }

// room asks that the claim fit in the queue, and that those ahead drain within maxDelay.
func (*leakyBucket) room(l *ratelimit.Limit, cost, maxDelay int64) Level {
	room := Level{Units: l.Capacity() - cost}
	if cost == 0 {
		return room // takes no turn, so waits for none
	}
	return room.min(drained(maxDelay, l.Count(), period(l)))
}

func (*leakyBucket) turn(l *ratelimit.Limit, cost int64) Level {
	if cost == 0 {
		return Level{Units: l.Capacity()}
	}
	return Level{}
}
