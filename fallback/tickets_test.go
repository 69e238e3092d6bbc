package fallback_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
)

func (f *fleet) admit(in *instance, claims ...ratelimit.Claim) *ratelimit.Ticket {
	ticket, err := in.Admit(f.Context(), ratelimit.Request{Claims: claims})
	require.NoError(f, err)
	require.True(f, ticket.Allowed)
	return ticket
}

func (f *fleet) resume(in *instance, ticket *ratelimit.Ticket) *ratelimit.Ticket {
	text, err := ticket.MarshalText()
	require.NoError(f, err)
	resumed, err := in.Resume(text)
	require.NoError(f, err)
	return resumed
}

func TestUnitsThatWereNeverWrittenBackAreNotRefunded(t *testing.T) {
	eachBurstingAlgorithm(t, 2, func(f *fleet, a ratelimit.Algorithm) {
		c := newLimit(a, 100, 100*day).For("k")
		f.setDown(true)
		f.admit(f.instances[0], c.N(100))
		late := f.join(fallback.Options{}, true)
		ticket := f.admit(late, c.N(100))
		f.restore()
		late.link.Down.Store(false)
		time.Sleep(3 * time.Second)
		require.NoError(f, ticket.Settle(f.Context(), c.N(10)))
		assert.Equal(f, 100, f.used(c))
	})
}

func TestASettlementCountsHereWhateverBefallsRedis(t *testing.T) {
	for _, travels := range []bool{false, true} {
		eachBurstingAlgorithm(t, 1, func(f *fleet, a ratelimit.Algorithm) {
			in, c := f.instances[0], newLimit(a, 100, 100*day).For("k")
			in.link.RoundTrip.Store(int64(120 * ms))
			for range 10 {
				ticket := f.admit(in, c.N(60))
				if time.Sleep(time.Second); travels {
					ticket = f.resume(in, ticket)
				}
				require.NoError(f, ticket.Settle(f.Context(), c.N(1)))
				time.Sleep(time.Second)
			}
			assert.Equal(f, 10, f.used(c))
			in.link.RoundTrip.Store(0)
			time.Sleep(time.Second) // for the probes on the slow link to land

			ticket := f.admit(in, c.N(80))
			f.setDown(true)
			f.primary.Empty()
			time.Sleep(time.Second)
			require.NoError(f, ticket.Settle(f.Context(), c.N(1)))
			f.admit(in, c.N(30))
			f.restore()
			assert.Equal(f, 41, f.used(c))
		})
	}
}

func TestAResetAfterALossIsNoSecondLoss(t *testing.T) {
	eachBurstingAlgorithm(t, 1, func(f *fleet, a ratelimit.Algorithm) {
		c := newLimit(a, 100, 100*day).For("k")
		f.offer(100, c)
		f.setDown(true)
		f.primary.Empty()
		time.Sleep(time.Second)
		f.restore()
		require.Equal(f, 100, f.used(c))
		require.NoError(f, ratelimit.New(f.primary).Reset(f.Context(), c))
		assert.Equal(f, 100, f.offer(200, c))
	})
}

func TestATicketEndedOnTwoInstancesInAnOutageIsEndedOnce(t *testing.T) {
	eachBurstingAlgorithm(t, 2, func(f *fleet, a ratelimit.Algorithm) {
		c := newLimit(a, 100, 100*day).For("k")
		f.setDown(true)
		ticket := f.admit(f.instances[0], c.N(20))
		f.admit(f.instances[1], c.N(30))
		require.NoError(f, f.resume(f.instances[1], ticket).Cancel(f.Context()))
		require.NoError(f, f.resume(f.instances[0], ticket).Cancel(f.Context()))
		f.restore()
		assert.Equal(f, 30, f.used(c))
	})
}

func TestAnyInstanceSettlesATicketInAnOutage(t *testing.T) {
	for _, actual := range []int64{5, 35} {
		eachBurstingAlgorithm(t, 2, func(f *fleet, a ratelimit.Algorithm) {
			c := newLimit(a, 200, 100*day).For("k")
			before := f.admit(f.instances[0], c.N(20))
			f.setDown(true)
			time.Sleep(time.Second)
			for _, ticket := range []*ratelimit.Ticket{before, f.admit(f.instances[0], c.N(20))} {
				for _, isRepeat := range []bool{false, true} {
					resumed := f.resume(f.instances[1], ticket)
					require.NoError(f, resumed.Settle(f.Context(), c.N(actual)))
					assert.Equal(f, isRepeat, resumed.Repeat)
				}
			}
			f.restore()
			assert.EqualValues(f, 2*actual, f.used(c))
		})
	}
}

func TestSeveralQueuesKeepTheirSpacingInAnOutage(t *testing.T) {
	withFleet(t, 1, func(f *fleet) {
		queue := func(name string, count, burst int64) ratelimit.Claim {
			return ratelimit.MustLimit(ratelimit.Spec{Name: name, Algorithm: ratelimit.LeakyBucket, Count: count, Period: time.Second, Burst: burst}).For("")
		}
		in, all, user := f.instances[0], queue("all", 10, 100), queue("user", 1, 5)
		f.setDown(true)
		f.admit(in, all.N(50))
		var last time.Time
		var mu sync.Mutex
		var requests sync.WaitGroup
		for range 4 {
			requests.Go(func() {
				_, err := in.Wait(f.Context(), all, user)
				mu.Lock()
				defer mu.Unlock()
				assert.True(f, err == nil && time.Since(last) > 999*ms, err)
				last = time.Now()
			})
			time.Sleep(ms)
		}
		requests.Wait()
	})
}

func TestACallerWhoLeavesInFlightFreesNoPlaceThatIsBookedBehind(t *testing.T) {
	withFleet(t, 1, func(f *fleet) {
		in, c := f.instances[0], newLimit(ratelimit.LeakyBucket, 10, 10*time.Second).For("k")
		in.link.RoundTrip.Store(int64(20 * ms))
		ctx, cancel := context.WithCancel(f.Context())
		time.AfterFunc(5*ms, cancel)
		_, err := in.Reserve(ctx, time.Minute, c)
		require.ErrorIs(f, err, context.Canceled)
		first, _ := in.Reserve(f.Context(), time.Minute, c)
		time.Sleep(100 * ms)
		second, _ := in.Reserve(f.Context(), time.Minute, c)
		assert.EqualValues(f, 1e6, second.Receipt.At+second.Delay.Microseconds()-first.Receipt.At-first.Delay.Microseconds())
	})
}

func TestARefundOfWhatHasDrainedIsNobodyElsesTraffic(t *testing.T) {
	withFleet(t, 4, func(f *fleet) {
		in, l := f.instances[0], newLimit(ratelimit.TokenBucket, 100, time.Second)
		for i, other := range f.instances {
			f.allow(other, l.For(strconv.Itoa(i)))
		}
		for range 50 {
			ticket := f.admit(in, l.For("sticky").N(10))
			time.Sleep(80 * ms)
			require.NoError(f, ticket.Settle(f.Context(), l.For("sticky").N(4)))
		}
		f.setDown(true)
		time.Sleep(time.Second)
		for range 80 {
			f.admit(in, l.For("sticky"))
		}
	})
}

func TestAHigherCostSettledElsewhereCountsOnceAfterALoss(t *testing.T) {
	eachBurstingAlgorithm(t, 2, func(f *fleet, a ratelimit.Algorithm) {
		c := newLimit(a, 100_000, 300*day).For("k")
		f.admit(f.instances[1], c.N(1000))
		f.setDown(true)
		f.primary.Empty()
		time.Sleep(time.Second)
		for range 10 {
			require.NoError(f, f.resume(f.instances[1], f.admit(f.instances[0], c.N(1))).Settle(f.Context(), c.N(1000)))
		}
		f.restore()
		assert.InDelta(f, 11_000, f.used(c), 10, "which the raising may absorb")
	})
}
