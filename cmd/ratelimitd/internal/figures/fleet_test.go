package figures

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/local"
)

var twoADay = ratelimit.MustLimit(ratelimit.Spec{Name: "a:b", Count: 2, Period: 24 * time.Hour})

func join(t *testing.T, addr string) *Fleet {
	f := NewFleet(redistest.Client(t, addr), "rl:")
	ctx, stop := context.WithCancel(context.Background())
	var reporting sync.WaitGroup
	reporting.Go(func() { f.Report(ctx) })
	t.Cleanup(func() { stop(); reporting.Wait() })
	return f
}

func offer(t *testing.T, f *Fleet, key string, calls int) {
	lim := ratelimit.New(local.New(nil), f)
	for range calls {
		_, err := lim.Allow(t.Context(), twoADay.For(key))
		require.NoError(t, err)
	}
}

func awaitFigures(t *testing.T, f *Fleet, ofFleet bool, want Counts, denials map[string]int64) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		history, isFleets := f.History(t.Context())
		var total Counts
		for _, limits := range history {
			for o, n := range limits[twoADay.Name()] {
				total[o] += n
			}
		}
		found := map[string]int64{}
		for _, d := range f.Denials(t.Context(), "") {
			found[d.Key] = d.Count
		}
		assert.Equal(c, []any{ofFleet, want, denials}, []any{isFleets, total, found})
	}, redistest.Patience, 50*time.Millisecond)
}

func TestAnIdleReplicaHasTheFleetsFigures(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, addr string) {
		a, b := join(t, addr), join(t, addr)
		offer(t, a, "Alice", 5)
		offer(t, b, "Alice", 6)
		offer(t, b, "\xff:a:b", 3)
		idle := join(t, addr)
		awaitFigures(t, idle, true, Counts{Allowed: 6, Denied: 8}, map[string]int64{"Alice": 7, "\xff:a:b": 1})
		require.Len(t, idle.Denials(t.Context(), "LIC"), 1)
		assert.Eventually(t, func() bool { return a.Replicas() == 3 && idle.Replicas() == 3 }, redistest.Patience, 50*time.Millisecond)
	})
}

func TestFiguresCountOnceThroughLostRepliesAndAnOutage(t *testing.T) {
	server := redistest.Start(t)
	relay := redistest.StartRelay(t, server.Addr)
	cut, other := join(t, relay.Addr), join(t, server.Addr)
	offer(t, other, "bob", 3)
	offer(t, cut, "alice", 3)
	awaitFigures(t, cut, true, Counts{Allowed: 4, Denied: 2}, map[string]int64{"alice": 1, "bob": 1})

	relay.Down.Store(true)
	offer(t, cut, "alice", 4)
	awaitFigures(t, cut, false, Counts{Allowed: 4, Denied: 3}, map[string]int64{"alice": 3})
	relay.DropReplies.Store(6)
	relay.Down.Store(false)
	awaitFigures(t, cut, true, Counts{Allowed: 6, Denied: 4}, map[string]int64{"alice": 3, "bob": 1})
}

func TestAFloodOfKeysTakesBoundedRoomInRedis(t *testing.T) {
	server := redistest.Start(t)
	f := NewFleet(redistest.Client(t, server.Addr), "rl:")
	for number := range 2 * fleetDenials / reportedDenials {
		for i := range 2 * reportedDenials {
			offer(t, f, strconv.Itoa(number*1000+i), 3)
		}
		r := f.newReport(number + 1)
		require.NoError(t, reportScript.Run(t.Context(), f.client, r.keys, r.args...).Err())
	}
	keys := f.keys(0)
	for command, key := range map[string]string{"hlen": keys[2], "zcard": keys[3], "ZCARD": keys[4]} {
		assert.Equal(t, strconv.Itoa(fleetDenials), server.Do(command, key))
		assert.NotEqual(t, "-1", server.Do("ttl", key))
	}
}
