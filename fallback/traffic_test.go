package fallback_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestAChanceRunDoesNotMakeASpreadKeySticky(t *testing.T) {
	c := newLimit(ratelimit.TokenBucket, 20, time.Second).For("k").N(7)
	for seed := range uint64(100) {
		withFleet(t, 2, func(f *fleet) {
			random := rand.New(rand.NewPCG(seed, 1))
			offerFor := func(lasts time.Duration) (granted int64) {
				for start := time.Now(); time.Since(start) < lasts; time.Sleep(100 * ms) {
					units, _, err := f.instances[random.IntN(2)].AllowUpTo(f.Context(), c)
					require.NoError(f, err)
					granted += units
				}
				return granted
			}
			offerFor(8 * time.Second) // too few calls for a fraction to be believed
			f.setDown(true)
			assert.InDelta(f, 200, offerFor(10*time.Second), 20, "seed %d", seed)
		})
	}
}

func TestAUserWhoMovesAndStaysIsStickyAgain(t *testing.T) {
	for _, user := range []struct{ spread, stays int }{{2, 9}, {40, 21}} {
		withFleet(t, 2, func(f *fleet) {
			c := newLimit(ratelimit.FixedWindow, 100, day).For("k")
			f.offer(user.spread, c)
			admits := func(calls int) (allowed int) {
				for range calls {
					if time.Sleep(ms); f.allow(f.instances[0], c).Allowed {
						allowed++
					}
				}
				return allowed
			}
			require.Equal(f, user.stays, admits(user.stays))
			f.setDown(true)
			assert.Equal(f, 100-user.spread-user.stays, admits(100))
		})
	}
}
