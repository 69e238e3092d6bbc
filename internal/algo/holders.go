package algo

// holders is a key's slots, in the order in which they lapse.
type holders struct {
	total int64
	ring  holding // its next lapses first, and its previous last
	index map[Holder]*holding
}

type holding struct {
	Holder
	until          int64
	previous, next *holding
}

// unindexed is how many holders are searched one by one. Most keys have a few, and a map is large.
const unindexed = 8

func newHolders() *holders {
	hs := new(holders)
	hs.ring.previous, hs.ring.next = &hs.ring, &hs.ring
	return hs
}

// heldAt returns the slots that have not lapsed.
func (hs *holders) heldAt(now int64) int64 {
	held := hs.total
	for h := hs.ring.next; h != &hs.ring && h.until <= now; h = h.next {
		held -= h.Cost
	}
	return held
}

func (hs *holders) dropLapsed(now int64) {
	for h := hs.ring.next; h != &hs.ring && h.until <= now; h = hs.ring.next {
		hs.unlink(h)
	}
}

func (hs *holders) add(who Holder, until int64) {
	before := hs.ring.previous
	for before != &hs.ring && before.until > until {
		before = before.previous
	}
	h := &holding{who, until, before, before.next}
	before.next.previous, before.next = h, h
	if hs.total += who.Cost; hs.index != nil {
		hs.index[who] = h
	}
}

func (hs *holders) remove(who Holder) (until int64, found bool) {
	h := hs.find(who)
	if h == nil {
		return 0, false
	}
	hs.unlink(h)
	return h.until, true
}

func (hs *holders) find(who Holder) *holding {
	for h, n := hs.ring.next, 0; hs.index == nil; h, n = h.next, n+1 {
		switch {
		case h == &hs.ring:
			return nil
		case h.Holder == who:
			return h
		case n == unindexed:
			hs.buildIndex()
		}
	}
	return hs.index[who]
}

func (hs *holders) buildIndex() {
	hs.index = map[Holder]*holding{}
	for h := hs.ring.next; h != &hs.ring; h = h.next {
		hs.index[h.Holder] = h
	}
}

func (hs *holders) unlink(h *holding) {
	h.previous.next, h.next.previous = h.next, h.previous
	hs.total -= h.Cost
	delete(hs.index, h.Holder)
}
