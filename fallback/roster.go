package fallback

import "github.com/ratelimit/ratelimit/internal/algo"

const (
	// sweepsPerPeriod is how often holdings that have lapsed are looked for.
	sweepsPerPeriod = 16
	// spareHoldings is room for holdings that have been freed, so that freeing one again lends nothing.
	spareHoldings = 64
)

// roster is the holders of one key's slots, as far as they have passed through this instance.
type roster struct {
	holdings    map[algo.Holder]holding
	listed      int64 // the sum of what they count for
	gone        int64 // of that, what other instances seem to have freed
	lent        int64 // the slots that were freed here and are counted elsewhere
	unsent      int   // holdings that the primary may not have yet
	unsentSlots int64 // and what they count for
	leaving     int64 // slots that the primary is being asked to free
	others      int64 // slots in the last reading that are none of those
	sweepAt     int64
}

type holding struct {
	until int64 // when it lapses, or is forgotten
	// counts is what it takes from this instance's share. It is negative if another instance granted the slots
	// and they were freed here: that one goes on counting them until lentUntil, so this one may use them.
	counts, lentUntil int64
	freed             bool

	due     int   // how many more times the primary is to be told
	dueAt   int64 // and not before when
	sending bool
}

func (h holding) isSettled() bool { return h.due == 0 && !h.sending }

// roster returns the record's roster, less what has lapsed.
func (r *record) roster(now int64) *roster {
	if r.slots == nil {
		r.slots = &roster{holdings: map[algo.Holder]holding{}}
	}
	if now >= r.slots.sweepAt {
		r.slots.sweepAt = now + r.period()/sweepsPerPeriod
		r.slots.sweep(now)
	}
	return r.slots
}

func (b *roster) sweep(now int64) {
	for who, state := range b.holdings {
		switch {
		case state.until <= now:
			b.gone = max(b.gone-max(state.counts, 0), 0)
			b.remove(who)
		case state.counts < 0 && state.lentUntil <= now:
			state.counts = 0
			b.put(who, state)
		}
	}
}

// trim bounds the roster by forgetting holdings that are known to have been freed, here or elsewhere.
func (b *roster) trim(count int64) {
	if int64(len(b.holdings)) <= 4*count+spareHoldings {
		return
	}
	for who, state := range b.holdings {
		if wasFreed := state.freed && state.counts == 0 || state.counts > 0 && state.counts <= b.gone; wasFreed && state.isSettled() {
			b.gone -= state.counts
			b.remove(who)
		}
		if int64(len(b.holdings)) <= 2*count+spareHoldings/2 {
			return
		}
	}
}

// own returns the slots that count against this instance's share.
func (b *roster) own() int64 { return b.listed - b.gone }

func (b *roster) put(who algo.Holder, state holding) {
	b.tally(b.holdings[who], -1)
	b.tally(state, 1)
	b.holdings[who] = state
}

func (b *roster) remove(who algo.Holder) {
	b.tally(b.holdings[who], -1)
	delete(b.holdings, who)
}

func (b *roster) tally(state holding, sign int) {
	b.lent -= int64(sign) * min(state.counts, 0)
	if b.listed += int64(sign) * state.counts; !state.freed && !state.isSettled() {
		b.unsent, b.unsentSlots = b.unsent+sign, b.unsentSlots+int64(sign)*state.counts
	}
}

// isAhead reports whether there are holders that the primary would not count. b may be nil.
func (b *roster) isAhead() bool { return b != nil && b.unsent > 0 }

// read takes in how many slots the primary holds, while some more are being asked for.
func (b *roster) read(used, asked, instances int64) {
	if b.gone = 0; b.listed > used { // tickets travel, so whose the slots are is not known
		b.gone = b.listed - (used+instances-1)/instances
	}
	b.others = max(used-max(b.own(), 0)-b.leaving-asked, 0)
}

// renew extends a holding. One that was granted elsewhere counts here only once it has lapsed there.
func (b *roster) renew(who algo.Holder, lapsedElsewhere bool, until int64, due bool) {
	state := b.holdings[who]
	if state.freed {
		return
	}
	if state.until = until; lapsedElsewhere {
		state.counts = who.Cost
	}
	if due {
		state.due, state.dueAt = 1, 0
	}
	b.put(who, state)
}

// free marks a holding as freed. The primary is told twice, because another instance that found it
// later, or a round trip that was held up, may put the holder back.
func (b *roster) free(who algo.Holder, countedElsewhereUntil, forgetAt int64) {
	state := b.holdings[who]
	switch grantedHere := state.counts > 0; {
	case state.freed:
	case grantedHere || countedElsewhereUntil == 0:
		state.counts = 0
	default:
		state.counts, state.lentUntil = -who.Cost, countedElsewhereUntil
	}
	state.freed, state.until, state.due, state.dueAt = true, forgetAt, 2, 0
	b.put(who, state)
}
