// Package override changes one key's limit while programs run: it raises, lowers, blocks or exempts it, for a time.
//
//	overrides := override.New(rdb, nil)
//	defer overrides.Close()
//	limit := overrides.LimitFor(perUser, user) // nil if the user is exempt
//
// Overrides live in Redis. Each instance keeps a copy, and asks twice a second for what has changed. So a decision
// makes no round trip for them, and they stay in force through an outage. If Redis loses them, instances put them back.
package override

import (
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	maxLife         = 366 * 24 * time.Hour
	maxKey, maxText = 16 << 10, 1 << 10
)

// Override replaces a limit's numbers for one key.
type Override struct {
	// Limit is the limit's name.
	Limit, Key string
	// Count replaces the limit's. 0 blocks the key. While it is higher than the limit's, no ban applies.
	Count int64
	// Burst replaces a bucket's. By default it follows Count or, if the limit has one of its own, stays as it is unless Count is lower.
	Burst int64
	// Unlimited exempts the key.
	Unlimited bool
	// Reason is for whoever finds the override later.
	Reason string

	// SetAt and Until are filled in by [Table.Set], from Redis's clock.
	SetAt, Until time.Time
}

func (o *Override) validate(lasts time.Duration) error {
	switch {
	case o.Limit == "" || len(o.Limit) > maxText:
		return invalid("Limit: must be a name of 1 to %d bytes", maxText)
	case len(o.Key) > maxKey:
		return invalid("Key: must be at most %d bytes", maxKey)
	case len(o.Reason) > maxText:
		return invalid("Reason: must be at most %d bytes", maxText)
	case lasts < time.Second || lasts > maxLife:
		return invalid("duration %v: must be from 1s to 366 days", lasts)
	case o.Unlimited && (o.Count != 0 || o.Burst != 0):
		return invalid("Unlimited: cannot be given with a Count or a Burst")
	}
	_, err := ratelimit.NewLimit(ratelimit.Spec{Name: o.Limit, Count: o.Count, Burst: o.Burst, Period: time.Second})
	return err
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w %s", ratelimit.ErrInvalid, fmt.Sprintf(format, args...))
}

// Apply returns base with o's numbers, or nil if o is unlimited. It fails if base's algorithm cannot take the Count.
func (o *Override) Apply(base *ratelimit.Limit) (*ratelimit.Limit, error) {
	if o.Unlimited {
		return nil, nil
	}
	spec := base.Spec()
	switch hasOwnBurst := spec.Burst != spec.Count; {
	case !spec.Algorithm.IsBucket():
	case o.Burst > 0 || !hasOwnBurst:
		spec.Burst = o.Burst
	case o.Count < spec.Count:
		spec.Burst = min(spec.Burst, o.Count)
	}
	if o.Count > spec.Count { // an instance that has yet to hear of a raise would ban the key for using it
		spec.Ban, spec.MaxBan = 0, 0
	}
	spec.Count = o.Count
	return ratelimit.NewLimit(spec)
}
