package fallback

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/split"
)

const (
	beatEvery = 500 * time.Millisecond
	beatLife  = 2 * time.Second
	// maxNames bounds the heartbeat. Further names take the largest count that is known.
	maxNames = 256
	// nameLife is how long an instance counts for a name that it has stopped using.
	nameLife     = 10 * time.Minute
	maxInstances = 1_000_000
	// ownNames starts the names of the library's own limits, which need no roll.
	ownNames = "ratelimit."
	// everyone is the roll that all instances are on. No limit has this name.
	everyone = ""
)

// heartbeat is an ordinary limit, with a key for each name. Each instance keeps one
// unit charged to it, so the usage is the number of instances.
var heartbeat = ratelimit.MustLimit(ratelimit.Spec{
	Name: "ratelimit.instances", Algorithm: ratelimit.SlidingWindow, Count: maxInstances, Period: beatLife, Slots: 4,
})

// census learns from the primary how many instances use each limit name.
type census struct {
	assumed int64
	rolls   atomic.Pointer[map[string]*roll] // copied on write
	mu      sync.Mutex                       // for writers of rolls
	largest atomic.Int64                     // for names that have no count
	counted atomic.Bool
}

// roll is what is known of one name.
type roll struct {
	count atomic.Int64 // of instances; 0 until it is known
	used  atomic.Bool
	votes votes

	// The rest belongs to whoever has set beating.
	beating                         atomic.Bool
	mine                            ratelimit.Decision
	previous                        int64
	lastUsed, nextBeat, unsettledTo time.Time
}

func newCensus(assumed int) *census {
	c := &census{assumed: int64(min(assumed, maxInstances))}
	c.largest.Store(c.assumed)
	c.rolls.Store(&map[string]*roll{})
	c.note(everyone)
	return c
}

// note records that this instance uses a name, and returns its roll. Past maxNames that is nil.
func (c *census) note(name string) *roll {
	rolls := *c.rolls.Load()
	r := rolls[name]
	if r == nil && len(rolls) <= maxNames && !strings.HasPrefix(name, ownNames) {
		c.edit(func(rolls map[string]*roll) {
			if r = rolls[name]; r == nil {
				r = &roll{previous: c.assumed}
				if name != everyone { // others who began to use it just now are not on it yet
					r.unsettledTo = time.Now().Add(beatEvery)
				}
				r.used.Store(true)
				rolls[name] = r
			}
		})
	}
	if r != nil && !r.used.Load() {
		r.used.Store(true)
	}
	return r
}

func (c *census) edit(change func(map[string]*roll)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	rolls := maps.Clone(*c.rolls.Load())
	change(rolls)
	c.rolls.Store(&rolls)
}

// fleetOf returns how many instances share the limits of a name, and whether its keys stay on one each.
func (c *census) fleetOf(name string) (instances int64, sticky bool) {
	r := c.note(name)
	if r == nil {
		return c.largest.Load(), false
	}
	return cmp.Or(r.count.Load(), c.largest.Load()), r.votes.sticky()
}

// beat keeps this instance on its rolls, and reads them, until the store is closed.
func (s *Store) beat() {
	for running := true; running; running = s.sleep(beatEvery/2, nil) {
		now, attempt := time.Now(), s.shards.attempt()
		due, ops := s.dueBeats(now)
		if len(ops) > 0 {
			s.primary.Do(context.Background(), ops) // to the end, so that leave knows what to take back
		}
		for i, r := range due {
			charge := &ops[2*i+1]
			if charge.Err != nil {
				s.shards.blame(charge).failed(attempt, charge.Err)
			}
			if split.IsPending(charge.Err) {
				s.work(func() { s.census.read(r, charge, now) })
			} else {
				s.census.read(r, charge, now)
			}
		}
	}
}

// dueBeats returns the rolls to renew, and for each a refund of the last unit and a charge of the next.
func (s *Store) dueBeats(now time.Time) (due []*roll, ops []ratelimit.Op) {
	for name, r := range *s.census.rolls.Load() {
		if r.beating.Swap(true) {
			continue
		}
		if r.used.Swap(false) || name == everyone {
			r.lastUsed = now
		}
		switch claim := heartbeat.For(name); {
		case s.shards.stateOf(claim) == down:
			r.unsettle()
		case now.Sub(r.lastUsed) > nameLife:
			s.census.edit(func(rolls map[string]*roll) { delete(rolls, name) })
		case !now.Before(r.nextBeat):
			r.nextBeat = now.Add(beatEvery * 3 / 4)
			due = append(due, r)
			ops = append(ops, newOp(ratelimit.VerbRefund, claim, r.mine), newOp(ratelimit.VerbCharge, claim, ratelimit.Decision{}))
			continue
		}
		r.beating.Store(false)
	}
	return due, ops
}

// unsettle ignores the next counts. Beats that expire, or arrive late, make them wrong.
func (r *roll) unsettle() { r.unsettledTo = time.Now().Add(beatLife + beatEvery) }

// read takes in a beat. It believes the larger of two counts, because one may fall between others' beats.
func (c *census) read(r *roll, charge *ratelimit.Op, sentAt time.Time) {
	defer r.beating.Store(false)
	if split.Await(charge); charge.Err != nil || charge.Decisions[0].Degraded {
		if mayHaveRun := !errors.Is(charge.Err, ratelimit.ErrNotRun); mayHaveRun { // or else the last unit is still there to refund
			r.mine = ratelimit.Decision{}
		}
		r.unsettle()
		return
	}
	if r.mine = charge.Decisions[0]; time.Since(sentAt) > beatEvery {
		r.unsettle()
	}
	if count := r.mine.Used; time.Now().After(r.unsettledTo) || !c.counted.Load() {
		r.count.Store(max(count, r.previous))
		r.previous = count
	}
	c.findLargest()
	c.counted.Store(true)
}

// findLargest prefers names that this instance uses: unrelated services are on the roll of everyone.
func (c *census) findLargest() {
	var largest int64
	rolls := *c.rolls.Load()
	for name, r := range rolls {
		if name != everyone {
			largest = max(largest, r.count.Load())
		}
	}
	c.largest.Store(cmp.Or(largest, rolls[everyone].count.Load(), c.assumed))
}

// leave takes this instance off every roll.
func (s *Store) leave(ctx context.Context) {
	var ops []ratelimit.Op
	for name, r := range *s.census.rolls.Load() {
		if !r.beating.Swap(true) && r.mine.Receipt.Cost > 0 && s.shards.stateOf(heartbeat.For(name)) != down {
			ops = append(ops, newOp(ratelimit.VerbRefund, heartbeat.For(name), r.mine))
		}
	}
	if len(ops) > 0 {
		s.primary.Do(ctx, ops)
	}
}
