package fallback

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

// Mode says how to decide in an outage. In every mode, a cost that exceeds the
// capacity is denied, and what Charge reports is kept for the primary.
type Mode uint8

const (
	// LocalShare enforces this instance's share of each limit.
	LocalShare Mode = iota
	// AllowAll admits everything, and counts none of it.
	AllowAll
	// DenyAll denies everything, and marks the decisions Unavailable.
	DenyAll
)

var modeNames = []string{"local_share", "allow_all", "deny_all"}

// String returns the mode's name, such as "local_share".
func (m Mode) String() string {
	if m > DenyAll {
		return fmt.Sprintf("Mode(%d)", uint8(m))
	}
	return modeNames[m]
}

// MarshalText returns the mode's name.
func (m Mode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText reads a mode's name, in any letter case.
func (m *Mode) UnmarshalText(text []byte) error {
	i := slices.Index(modeNames, strings.ToLower(string(text)))
	if i < 0 {
		return fmt.Errorf("%w Mode %q: must be one of %s", ratelimit.ErrInvalid, text, strings.Join(modeNames, ", "))
	}
	*m = Mode(i)
	return nil
}

// retryInOutage is the RetryAfter of a claim that only the primary's return can admit.
const retryInOutage = time.Second

// standIn answers op in the primary's place. If owe is set, the primary is charged later.
func (s *Store) standIn(op *ratelimit.Op, owe bool) {
	byMode := s.mode == AllowAll || s.mode == DenyAll
	if !byMode || op.Verb >= ratelimit.VerbCharge {
		s.shares.do(op, func(earlier, d *ratelimit.Decision, c ratelimit.Claim, scale int64) {
			if owe {
				s.debts.record(op.Verb, c, earlier, d, scale)
			}
		})
	}
	if byMode && op.Verb.Decides() {
		for i, c := range op.Claims {
			s.mode.decide(op.Verb, c, &op.Decisions[i])
		}
	}
	if op.Verb == ratelimit.VerbReset {
		op.Err = fmt.Errorf("%w: only this instance's share was reset", ratelimit.ErrUnavailable)
	}
}

func (m Mode) decide(verb ratelimit.Verb, c ratelimit.Claim, d *ratelimit.Decision) {
	receipt := ratelimit.Receipt{Key: c.Key()}
	if verb == ratelimit.VerbCharge {
		receipt = d.Receipt
	}
	*d = ratelimit.Decision{Limit: c.Limit(), Degraded: true, Receipt: receipt}
	switch {
	case tooLarge(c):
		d.Never = true
	case m == AllowAll:
		d.Allowed, d.Remaining = true, c.Limit().Capacity()
	default:
		d.Unavailable, d.RetryAfter = true, retryInOutage
	}
}

func tooLarge(c ratelimit.Claim) bool {
	return c.Limit().Count() == 0 || c.Cost() > c.Limit().Capacity()
}
