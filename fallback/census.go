package fallback

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	beatEvery = 500 * time.Millisecond
	beatLife  = 2 * time.Second
	// maxNames bounds the heartbeat. Further names take the largest count that is known.
	maxNames = 256
	// nameLife is how long an instance counts for a name that it has stopped using.
	nameLife = 10 * time.Minute
	// maxInstances keeps a cost times the count within an int64.
	maxInstances = 1_000_000
	// clockSlack is how far the primary's clock may drift from ours before ours is moved.
	clockSlack = 5 * time.Millisecond
	// everyone is the roll that all instances are on. No limit has this name.
	everyone = ""
)

// heartbeat is an ordinary limit, with a key for each name. Each instance keeps one
// unit charged to it, so the usage is the number of instances.
var heartbeat = ratelimit.MustLimit(ratelimit.Spec{
	Name: "ratelimit.instances", Algorithm: ratelimit.SlidingWindow, Count: maxInstances, Period: beatLife, Slots: 4,
})

// census learns from the primary how many instances use each limit name, and what time it is there.
type census struct {
	assumed int64
	rolls   atomic.Pointer[map[string]*roll] // copied on write
	mu      sync.Mutex                       // for writers of rolls
	largest atomic.Int64                     // for names that have no count

	start time.Time
	epoch atomic.Int64 // the primary's clock at start, in microseconds
}

// roll counts the instances that use one name.
type roll struct {
	count atomic.Int64 // 0 until it is known
	used  atomic.Bool

	// The rest belongs to whoever beats.
	mine                            ratelimit.Decision
	previous                        int64
	lastUsed, nextBeat, unsettledTo time.Time
}

func newCensus(assumed int) *census {
	c := &census{assumed: int64(min(assumed, maxInstances)), start: time.Now()}
	c.epoch.Store(c.start.UnixMicro())
	c.largest.Store(c.assumed)
	c.rolls.Store(&map[string]*roll{})
	c.note(everyone)
	return c
}

// now estimates the primary's clock, so that windows keep their edges through an outage.
func (c *census) now() int64 { return c.epoch.Load() + time.Since(c.start).Microseconds() }

// note records that this instance uses a name.
func (c *census) note(name string) *roll {
	rolls := *c.rolls.Load()
	r := rolls[name]
	if r == nil && len(rolls) <= maxNames {
		c.edit(func(rolls map[string]*roll) {
			if r = rolls[name]; r == nil {
				r = &roll{previous: c.assumed}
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

// instances returns how many instances share the limits of a name.
func (c *census) instances(name string) int64 {
	if r := c.note(name); r != nil && r.count.Load() > 0 {
		return r.count.Load()
	}
	return c.largest.Load()
}

// beat renews this instance's unit on the rolls that are due, and reads them.
func (c *census) beat(ctx context.Context, primary ratelimit.Store, b *breakers) {
	now := time.Now()
	var ops []ratelimit.Op
	var due []*roll
	for name, r := range *c.rolls.Load() {
		if r.used.Swap(false) || name == everyone {
			r.lastUsed = now
		}
		switch claim := heartbeat.For(name); {
		case !b.reachable(claim.Key()):
			r.unsettledTo = now.Add(beatLife + beatEvery)
		case now.Sub(r.lastUsed) > nameLife:
			c.edit(func(rolls map[string]*roll) { delete(rolls, name) })
		case !now.Before(r.nextBeat):
			r.nextBeat = now.Add(beatEvery - tick/2)
			ops, due = append(ops, newOp(ratelimit.VerbRefund, claim, r.mine), newOp(ratelimit.VerbCharge, claim, ratelimit.Decision{})), append(due, r)
		}
	}
	if len(ops) == 0 {
		return
	}
	primary.Do(context.WithoutCancel(ctx), ops) // so that leave knows what to take back
	for i, r := range due {
		op := &ops[2*i+1]
		if r.mine = op.Decisions[0]; op.Err != nil || r.mine.Degraded {
			// Beats that expire, or arrive late, make the next counts wrong.
			r.mine, r.unsettledTo = ratelimit.Decision{}, now.Add(beatLife+beatEvery)
			b.fail(op)
			continue
		}
		r.read(now)
		if i == 0 && !b.anyOpen() {
			c.setClock(r.mine.Receipt.At, time.Since(now))
		}
	}
	c.findLargest()
}

// read takes the larger of two counts, because one may fall between others' beats.
func (r *roll) read(now time.Time) {
	if count := maxInstances - r.mine.Remaining; now.After(r.unsettledTo) || r.count.Load() == 0 {
		r.count.Store(max(count, r.previous))
		r.previous, r.unsettledTo = count, time.Time{}
	}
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

// setClock takes a reading of the primary's clock from a round trip that just ended.
func (c *census) setClock(reading int64, roundTrip time.Duration) {
	ahead := reading + roundTrip.Microseconds()/2 - c.now()
	if time.Duration(max(ahead, -ahead))*time.Microsecond > roundTrip/2+clockSlack {
		c.epoch.Add(ahead)
	}
}

// leave takes this instance off every roll.
func (c *census) leave(ctx context.Context, primary ratelimit.Store) {
	var ops []ratelimit.Op
	for name, r := range *c.rolls.Load() {
		if r.mine.Receipt.Cost > 0 {
			ops = append(ops, newOp(ratelimit.VerbRefund, heartbeat.For(name), r.mine))
		}
	}
	if len(ops) > 0 {
		primary.Do(ctx, ops)
	}
}

func newOp(verb ratelimit.Verb, c ratelimit.Claim, earlier ratelimit.Decision) ratelimit.Op {
	return ratelimit.Op{Verb: verb, Claims: []ratelimit.Claim{c}, Decisions: []ratelimit.Decision{earlier}}
}
