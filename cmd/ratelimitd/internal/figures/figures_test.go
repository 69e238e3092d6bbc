package figures

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/local"
	"github.com/ratelimit/ratelimit/promlimit"
)

func TestTheMostDeniedKeySurvivesAFloodInBoundedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		denials := NewReplica()
		lim, blocked := ratelimit.New(local.New(nil), denials), ratelimit.MustLimit(ratelimit.Spec{Name: "a", Period: time.Second})
		for i := range 50_000 {
			_, _ = lim.Allow(t.Context(), blocked.For(strconv.Itoa(i)))
			if i%100 == 0 {
				_, _ = lim.Allow(t.Context(), blocked.For("persistent"))
			}
		}
		all := denials.ownDenials("")
		require.LessOrEqual(t, len(all), maxDenials)
		assert.Equal(t, "persistent", all[0].Key)
		assert.EqualValues(t, 500, all[0].Count)
		time.Sleep(deniedFor + time.Second)
		assert.Empty(t, denials.ownDenials(""))
	})
}

// BenchmarkFigures times what the page's figures add to a call, at worst: when every call is denied, on a new key.
func BenchmarkFigures(b *testing.B) {
	keys := make([]string, 100_000)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	blocked := ratelimit.MustLimit(ratelimit.Spec{Name: "a", Period: time.Second})
	for name, lim := range map[string]*ratelimit.Limiter{"without": ratelimit.New(local.New(nil)), "with": ratelimit.New(promlimit.New(local.New(nil)), NewReplica())} {
		b.Run(name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				_, _ = lim.Allow(context.Background(), blocked.For(keys[i%len(keys)]))
			}
		})
	}
}
