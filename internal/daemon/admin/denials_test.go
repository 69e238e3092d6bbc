package admin

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/local"
)

func TestTheMostDeniedKeySurvivesAFloodInBoundedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		denials := NewDenials(local.New(nil))
		lim, blocked := ratelimit.New(denials), ratelimit.MustLimit(ratelimit.Spec{Name: "a", Period: time.Second})
		for i := range 50_000 {
			_, _ = lim.Allow(t.Context(), blocked.For(strconv.Itoa(i)))
			if i%100 == 0 {
				_, _ = lim.Allow(t.Context(), blocked.For("persistent"))
			}
		}
		all := denials.all()
		require.LessOrEqual(t, len(all), maxDenied)
		assert.Equal(t, "persistent", all[0].claim.Key())
		assert.EqualValues(t, 500, all[0].count)
		time.Sleep(deniedFor + time.Second)
		assert.Empty(t, denials.all())
	})
}
