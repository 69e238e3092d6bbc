package fallback

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
)

const (
	// busyCalls is how many recent calls, across the fleet, make a fraction worth believing.
	busyCalls = 100
	// Recent is the longer of minRecent and the time in which the limit frees recentCalls. Every
	// instance weighs the past alike, which is why their fractions add up to 1.
	minRecent   = float64(7 * time.Second / time.Microsecond)
	recentCalls = 300
	minFraction = 0.001

	// A run is this instance's charges in a row, after the first, with nobody else's between.
	votingRun = 3 // the key votes that its limit is sticky
	stickyRun = 7 // it has the whole limit
	// Spread traffic makes such runs by chance, so each move since the key was last sticky asks for one charge more, up to this.
	maxDoubt = 13

	// A limit is sticky if minVotes of its keys stay, and at most one for every stayRatio of those moves.
	minVotes, maxVotes = 16, 1024
	stayRatio          = 10
)

// traffic is what an instance has learnt of where a key's calls go.
type traffic struct {
	own         float64 // recent units admitted here
	least, most float64 // and elsewhere: readings do not always tell exactly
	cost        float64 // of a typical call
	run, doubt  uint8
	vote        vote
	crowded     bool // other calls from here were in flight at the last reading
}

// add learns from two readings, between which others seem to have charged from least to most.
// ours is the units of this instance's other calls in flight, which may be among those.
func (t *traffic) add(l *ratelimit.Limit, last, next algo.Reading, least, most float64, ours int64, votes *votes) {
	if last.At == 0 { // when the usage so far was charged is not known, only that others charged it
		if max(least, float64(next.Used-next.Cost)) > float64(ours) {
			votes.change(&t.vote, moves)
		}
		t.crowded = ours > 0
		return
	}

	if next.Cost < 0 && least > 0 { // a refund takes back only what still counts, and the rest looks like another's charge
		least = max(least+float64(next.Cost), 0)
	}
	elapsed, recent := float64(max(next.At-last.At, 0)), max(minRecent, recentCalls*t.cost/algo.Rate(l))
	if capacity := float64(l.Capacity()); float64(last.Used)+t.cost > capacity {
		// A full key hides nothing, so what is seen now soon outweighs what may have been missed before.
		t.most = t.least + (t.most-t.least)*math.Exp(-elapsed*algo.Rate(l)/capacity)
	}
	age := elapsed / recent
	kept := math.Exp(-age)
	least, most = max(least, -float64(last.Used)), least+(most-least)/max(age, 1)
	t.own, t.least, t.most = t.own*kept+float64(next.Cost), t.least*kept+least, t.most*kept+most

	sameRoundTrip := next.At == last.At && t.crowded
	switch t.crowded = ours > 0; {
	case least > float64(ours)+0.5 || least > 0.5 && t.isShared():
		t.move(votes)
	case least == 0 && most == 0 && next.Cost > 0 && !sameRoundTrip:
		t.stay(votes)
	}
}

// addOverlap learns from a call for slots that found some held: all through this instance, or not.
func (t *traffic) addOverlap(allHere bool, votes *votes) {
	if allHere {
		t.stay(votes)
	} else {
		t.move(votes)
	}
}

func (t *traffic) stay(votes *votes) {
	if t.run = min(t.run+1, stickyRun+maxDoubt); t.run >= votingRun {
		votes.change(&t.vote, stays)
	}
	if t.hasStickyRun() {
		t.doubt = 0
	}
}

func (t *traffic) move(votes *votes) {
	t.run, t.doubt = 0, min(t.doubt+1, maxDoubt)
	votes.change(&t.vote, moves)
}

// addLate counts a charge of ours that a newer reading has already shown, as another's.
func (t *traffic) addLate(cost int64) {
	t.own, t.least, t.most = t.own+float64(cost), t.least-float64(cost), t.most-float64(cost)
}

func (t *traffic) noteCost(cost int64) {
	if t.cost == 0 {
		t.cost = float64(max(cost, 1))
	}
	t.cost += (float64(max(cost, 1)) - t.cost) / 8
}

func (t *traffic) hasStickyRun() bool { return t.run >= stickyRun+t.doubt }

func (t *traffic) isBusy() bool { return t.cost > 0 && t.own+t.least >= busyCalls*t.cost }

func (t *traffic) isShared() bool { return t.isBusy() && t.least > t.own/20 }

// scale returns how many units the fleet is taken to admit for each that this instance does.
func (t *traffic) scale(instances int64, stickyLimit bool) float64 {
	sticky := t.hasStickyRun() || stickyLimit && t.vote != moves
	switch {
	case sticky && !t.isShared():
		return 1
	case !t.isBusy():
		return float64(instances)
	}
	// Take the fraction nearest to an even share that the readings allow, give or take a call.
	own, even := max(t.own, minFraction*(t.own+t.least)), float64(instances)
	least, most := own+max(t.least, 0), own+max(t.most, 0) // of the whole fleet
	if least <= even*(own+t.cost) && most >= even*(own-t.cost) {
		return even
	}
	return min(max(even, least/own), most/own)
}

type vote uint8

const (
	undecided vote = iota
	stays
	moves
)

// votes counts the keys of a limit that stay on this instance, and those that move. Older votes fade.
type votes struct{ count [moves + 1]atomic.Int32 }

// change records a key's vote. v is nil for a name that has no roll.
func (v *votes) change(old *vote, to vote) {
	from := *old
	if *old = to; v == nil || from == to {
		return
	}
	if from != undecided && v.count[from].Load() > 0 {
		v.count[from].Add(-1)
	}
	if v.count[to].Add(1) == maxVotes {
		v.count[stays].Store(v.count[stays].Load() / 2)
		v.count[moves].Store(v.count[moves].Load() / 2)
	}
}

func (v *votes) sticky() bool {
	stay := v.count[stays].Load()
	return stay >= minVotes && v.count[moves].Load()*stayRatio <= stay
}
