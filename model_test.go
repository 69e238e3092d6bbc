package ratelimit_test

import (
	"math/big"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
)

// The model restates the documented rules as naively as it can: exact fractions,
// a list of every charge, and durations found by bisection. It shares no code with the stores.

const (
	century  = 100 * 365 * 86400 * 1_000_000 // microseconds
	maxUsage = 2_000_000_000_000
)

type modelClaim struct {
	spec ratelimit.Spec // with defaults filled in
	key  string
	cost int64
}

type modelID struct {
	name, key string
	algorithm ratelimit.Algorithm
	period    time.Duration
	slots     int
	calendar  ratelimit.Calendar
}

func (c modelClaim) id() modelID {
	return modelID{c.spec.Name, c.key, c.spec.Algorithm, c.spec.Period, c.spec.Slots, c.spec.Calendar}
}

func (c modelClaim) bucket() bool { return c.spec.Algorithm <= ratelimit.LeakyBucket }

func (c modelClaim) capacity() int64 {
	if c.bucket() && c.spec.Count > 0 {
		return c.spec.Burst
	}
	return c.spec.Count
}

func rat(n int64) *big.Rat         { return big.NewRat(n, 1) }
func add(a, b *big.Rat) *big.Rat   { return new(big.Rat).Add(a, b) }
func floor(a *big.Rat) int64       { return new(big.Int).Div(a.Num(), a.Denom()).Int64() }
func atMost(a, b *big.Rat) bool    { return a.Cmp(b) <= 0 }
func least(v ...*big.Rat) *big.Rat { return slices.MinFunc(v, (*big.Rat).Cmp) }

// less is a - b, or 0 if that is negative.
func less(a, b *big.Rat) *big.Rat { return new(big.Rat).Sub(a, least(a, b)) }

func (c modelClaim) drain(elapsed, count int64) *big.Rat {
	return new(big.Rat).Mul(rat(elapsed), big.NewRat(count, c.spec.Period.Microseconds()))
}

// step numbers the window, microsecond or slot that holds t. A charge counts for life steps.
func (c modelClaim) step(t int64) (step, life int64) {
	period := c.spec.Period.Microseconds()
	if c.spec.Calendar != 0 {
		return c.calendarStep(t), 1
	}
	if c.spec.Algorithm == ratelimit.SlidingLog {
		return t, period
	}
	life = max(int64(c.spec.Slots), 1)
	return floor(new(big.Rat).Mul(rat(t), big.NewRat(life, period))), life
}

type modelCharge struct{ step, cost int64 }

type modelState struct {
	level       *big.Rat
	stamp, rate int64
	charges     []modelCharge // oldest first
}

func (s modelState) usage(c modelClaim, t int64) *big.Rat {
	if c.bucket() {
		return less(s.level, c.drain(max(t-s.stamp, 0), s.rate))
	}
	var sum int64
	step, life := c.step(t)
	for _, charge := range s.charges {
		if charge.step+life > step {
			sum += charge.cost
		}
	}
	return rat(sum)
}

// at returns the state as of now, and whether the clock has stepped back.
func (s modelState) at(c modelClaim, now int64) (modelState, bool) {
	if s.level == nil {
		s.level = rat(0)
	}
	if c.bucket() {
		next := modelState{level: s.usage(c, now), stamp: now, rate: s.rate}
		if next.level.Sign() == 0 {
			next.rate = c.spec.Count
		}
		return next, s.level.Sign() > 0 && now < s.stamp
	}
	step, life := c.step(now)
	var back int64
	s.charges = slices.DeleteFunc(slices.Clone(s.charges), func(m modelCharge) bool { return m.cost == 0 })
	for _, charge := range s.charges {
		back = max(back, charge.step-step)
	}
	for i := range s.charges {
		s.charges[i].step -= back
	}
	s.charges = slices.DeleteFunc(s.charges, func(m modelCharge) bool { return m.step+life <= step })
	return s, back > 0
}

func (s modelState) fits(c modelClaim, t, maxDelay int64) bool {
	if c.spec.Count == 0 || c.cost > c.capacity() {
		return false
	}
	if c.bucket() { // a caller who is admitted waits at the claim's own rate
		s = modelState{level: s.usage(c, t), stamp: t, rate: c.spec.Count}
	}
	after := add(s.usage(c, t), rat(c.cost))
	switch c.spec.Algorithm {
	case ratelimit.TokenBucket:
		return atMost(after, rat(maxUsage)) && s.mayGo(c, t+maxDelay)
	case ratelimit.LeakyBucket:
		return atMost(after, rat(c.capacity())) && s.mayGo(c, t+maxDelay)
	}
	return atMost(after, rat(c.capacity()))
}

func (s modelState) mayGo(c modelClaim, t int64) bool {
	if c.spec.Algorithm == ratelimit.LeakyBucket && c.cost > 0 {
		return s.usage(c, t).Sign() == 0
	}
	return atMost(add(s.usage(c, t), rat(c.cost)), rat(c.capacity()))
}

func (s *modelState) charge(c modelClaim, at, now int64) {
	if c.bucket() {
		s.level = least(add(s.level, less(rat(c.cost), c.drain(now-at, c.spec.Count))), rat(maxUsage))
		return
	}
	step, life := c.step(at)
	if current, _ := c.step(now); step+life > current {
		s.charges = append(s.charges, modelCharge{step, min(c.cost, maxUsage-floor(s.usage(c, now)))})
		slices.SortStableFunc(s.charges, func(a, b modelCharge) int { return int(a.step - b.step) })
	}
}

// remove takes up to cost from the charges that match, oldest first.
func (s *modelState) remove(cost int64, match func(modelCharge) bool) {
	for i, charge := range s.charges {
		if match(charge) {
			taken := min(cost, charge.cost)
			s.charges[i].cost, cost = charge.cost-taken, cost-taken
		}
	}
}

type modelReceipt struct {
	cost, at, rate, holder int64
	level                  *big.Rat
}

func (s *modelState) refund(c modelClaim, r modelReceipt, now int64, onlyLast bool) {
	cost := min(c.cost, r.cost)
	if !c.bucket() {
		step, _ := c.step(r.at)
		s.remove(cost, func(m modelCharge) bool { return m.step == step })
	} else if now >= r.at {
		if left := less(r.level, c.drain(now-r.at, max(r.rate, c.spec.Count, s.rate))); !onlyLast || atMost(s.level, left) {
			s.level = less(s.level, least(left, rat(cost)))
		}
	}
}

// soonest returns the least wait after which holds is true, up to a century.
func soonest(holds func(wait int64) bool) time.Duration {
	low, high := int64(0), int64(century)
	if holds(0) {
		return 0
	}
	for low < high {
		if mid := (low + high) / 2; holds(mid) {
			high = mid
		} else {
			low = mid + 1
		}
	}
	return time.Duration(low) * time.Microsecond
}

type model struct {
	states map[modelID]modelState
	slots  map[modelID]modelSlots
	bans   map[modelID]modelBan
}

func newModel() model {
	return model{map[modelID]modelState{}, map[modelID]modelSlots{}, map[modelID]modelBan{}}
}

// forgettable returns the claims on what a store is free to drop, as the clock steps back from now to earlier.
// A store keeps a key for a minute after it has recovered, and slots for a minute more than their period.
func (m model) forgettable(claims map[modelID]modelClaim, now, earlier int64) (forgettable []modelClaim) {
	minute := time.Minute.Microseconds()
	for id, c := range claims {
		usageMayGo := m.held(c, now-minute) == 0 || m.held(c, earlier+c.spec.Period.Microseconds()+minute) > 0
		if state, stored := m.states[id]; stored {
			usageMayGo = state.usage(c, now-minute).Sign() == 0
		}
		ban, wasBanned := m.bans[id]
		banMayGo := wasBanned && ban.ends+c.spec.MaxBan.Microseconds() < now-minute
		if !banMayGo {
			c.spec.Ban, c.spec.MaxBan = 0, 0
		}
		if usageMayGo || banMayGo {
			forgettable = append(forgettable, c)
		}
	}
	return forgettable
}

// do runs a verb on claims that name distinct states.
func (m model) do(verb ratelimit.Verb, claims []modelClaim, earlier []modelReceipt, maxDelay, now int64) (decisions []ratelimit.Decision, receipts []modelReceipt) {
	if verb != ratelimit.VerbAllow || len(claims) > 1 {
		maxDelay = 0
	}
	if earlier == nil {
		earlier = make([]modelReceipt, len(claims))
	}
	states, restamped, admitted := make([]modelState, len(claims)), make([]bool, len(claims)), true
	for i, c := range claims {
		admitted = admitted && m.banLeft(c, now) == 0
		if c.isForSlots() {
			admitted = admitted && m.slotsFit(c, now)
			continue
		}
		if c.spec.Count > 0 {
			states[i] = m.states[c.id()]
		}
		states[i], restamped[i] = states[i].at(c, now)
		admitted = admitted && states[i].fits(c, now, maxDelay)
	}
	for i, c := range claims {
		if c.isForSlots() {
			d, receipt := m.doSlots(verb, c, earlier[i], admitted, now)
			decisions, receipts = append(decisions, m.withBan(verb, c, d, now)), append(receipts, receipt)
			continue
		}
		s, write := states[i], true
		d := ratelimit.Decision{Allowed: !verb.Decides() || s.fits(c, now, maxDelay)}
		receipt := modelReceipt{at: now, rate: c.spec.Count, level: rat(0)}
		passes := admitted || verb == ratelimit.VerbCharge && d.Allowed
		takesRate := c.spec.Count > s.rate || c.spec.Count < s.rate && passes && c.cost > 0
		if c.bucket() && takesRate && (verb == ratelimit.VerbAllow || verb == ratelimit.VerbCharge) {
			s.rate, restamped[i] = c.spec.Count, true
		}
		used := -floor(new(big.Rat).Neg(s.usage(c, now)))
		if verb == ratelimit.VerbAllow && admitted && c.bucket() {
			d.Delay = soonest(func(wait int64) bool { return s.mayGo(c, now+wait) })
		}
		switch {
		case verb == ratelimit.VerbReset:
			s = modelState{level: rat(0)}
		case c.spec.Count == 0 || verb == ratelimit.VerbPeek:
			write = false
		case c.cost > 0 && (verb == ratelimit.VerbAllow && admitted || verb == ratelimit.VerbCharge):
			s.charge(c, now, now)
			receipt.cost, receipt.level = c.cost, s.level
		case verb == ratelimit.VerbBackfill || verb == ratelimit.VerbRestore:
			taken := c
			if verb == ratelimit.VerbRestore {
				taken.cost = max(min(c.cost, c.capacity()-used), 0)
			}
			s.charge(taken, min(earlier[i].at, now), now)
			receipt.cost, receipt.level = taken.cost, s.level
		case verb == ratelimit.VerbRaise && c.bucket():
			s.level = add(s.level, less(less(rat(c.cost), c.drain(now-min(earlier[i].at, now), c.spec.Count)), s.level))
		case verb == ratelimit.VerbRaise:
			taken := c
			taken.cost = max(c.cost-used, 0)
			s.charge(taken, min(earlier[i].at, now), now)
		case verb == ratelimit.VerbRefund || verb == ratelimit.VerbCancel:
			s.refund(c, earlier[i], now, verb == ratelimit.VerbCancel)
		case verb == ratelimit.VerbCredit:
			s.level = less(s.level, rat(c.cost))
			s.remove(c.cost, func(modelCharge) bool { return true })
		default:
			write = restamped[i]
		}
		if write {
			m.states[c.id()] = s
		}
		d.Used = -floor(new(big.Rat).Neg(s.usage(c, now)))
		d.Remaining = floor(less(rat(c.capacity()), s.usage(c, now)))
		d.MoreAfter = soonest(func(wait int64) bool {
			usage := s.usage(c, now+wait)
			return usage.Sign() == 0 || floor(less(rat(c.capacity()), usage)) > d.Remaining
		})
		d.ResetAfter = soonest(func(wait int64) bool { return s.usage(c, now+wait).Sign() == 0 })
		if d.Never = !d.Allowed && (c.spec.Count == 0 || c.cost > c.capacity()); !d.Allowed && !d.Never {
			d.RetryAfter = soonest(func(wait int64) bool { return s.fits(c, now+wait, maxDelay) })
		}
		decisions, receipts = append(decisions, m.withBan(verb, c, d, now)), append(receipts, receipt)
	}
	return decisions, receipts
}
