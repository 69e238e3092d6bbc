package fallback

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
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

// decide answers a claim in a mode that keeps no share. d holds the receipt of a Charge.
func (m Mode) decide(c ratelimit.Claim, d *ratelimit.Decision) {
	*d = ratelimit.Decision{Limit: c.Limit(), Degraded: true, Receipt: d.Receipt, Trace: d.Trace}
	switch {
	case algo.TooLarge(c):
		d.Never = true
	case m == AllowAll:
		d.Allowed, d.Remaining = true, c.Limit().Capacity()
	default:
		d.Unavailable, d.RetryAfter = true, retryInOutage
	}
}

// answer decides each of op's claims by the mode alone.
func (m Mode) answer(op *ratelimit.Op) {
	for i, c := range op.Claims {
		op.Decisions[i].Receipt = ratelimit.Receipt{Key: c.Key(), Holder: op.Decisions[i].Receipt.Holder}
		m.decide(c, &op.Decisions[i])
	}
}
