package fallback

import (
	"time"

	"github.com/ratelimit/ratelimit"
)

// wakeLasts is how many microseconds after a caller's release the fleet's shares are taken to be still answering for the key.
const wakeLasts = int64(150 * time.Millisecond / time.Microsecond)

// flightOf returns what a claim adds to its key while the primary decides.
func flightOf(verb ratelimit.Verb, c ratelimit.Claim) int64 {
	if verb == ratelimit.VerbAllow || verb == ratelimit.VerbCharge {
		return c.Cost()
	}
	return 0
}

// beginFlight adds op to what is in flight. It reports whether the primary would miss
// usage on any of the keys: that this instance knows of, and that others may have granted.
func (s *Store) beginFlight(op *ratelimit.Op) (missesOurs, missesOthers bool) {
	for _, c := range op.Claims {
		if isBlock(c) {
			continue
		}
		h := s.lock(c)
		inWake := h.releasedAt != 0 && s.clock.now()-h.releasedAt < wakeLasts
		missesOurs = missesOurs || h.ledger.isAhead() || h.slots.isAhead()
		missesOthers = missesOthers || inWake && h.flight > 0 // a lone call goes, and finds out whether the primary is back
		h.flight += flightOf(op.Verb, c)
		h.unlock()
	}
	return missesOurs, missesOthers
}

// abortFlight takes op out of what is in flight, without an answer. released says that the share answers instead.
func (s *Store) abortFlight(op *ratelimit.Op, released bool) {
	for _, c := range op.Claims {
		if isBlock(c) {
			continue
		}
		h := s.lock(c)
		h.flight = max(h.flight-flightOf(op.Verb, c), 0)
		if released {
			h.releasedAt = s.clock.now()
		}
		h.unlock()
	}
}

// land takes a claim that was answered in time out of what is in flight.
func (r *record) land(verb ratelimit.Verb, c ratelimit.Claim) {
	r.flight, r.releasedAt = max(r.flight-flightOf(verb, c), 0), 0
}
