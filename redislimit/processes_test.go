package redislimit_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redislimit"
)

const (
	day       = 24 * time.Hour
	hammerEnv = "RATELIMIT_TEST_HAMMER"
	holderEnv = "RATELIMIT_TEST_HOLDER"
)

func TestMain(m *testing.M) {
	if addr, algorithm, ok := strings.Cut(os.Getenv(hammerEnv), " "); ok {
		hammer(addr, algorithm)
		return
	}
	if addr := os.Getenv(holderEnv); addr != "" {
		holdSlots(addr)
	}
	os.Exit(m.Run())
}

var briefSlots = newLimit(ratelimit.Concurrency, 5, 3*time.Second).For("k")

// holdSlots is a child process that takes every slot, and keeps them for a minute.
func holdSlots(addr string) {
	lim := ratelimit.New(redislimit.New(redis.NewClient(&redis.Options{Addr: addr}), &redislimit.Options{Timeout: redistest.Patience}))
	ticket, err := lim.Admit(context.Background(), ratelimit.Request{Claims: []ratelimit.Claim{briefSlots.N(5)}})
	if err != nil {
		panic(err)
	}
	time.Sleep(time.Minute)
	ticket.Release()
	os.Exit(0)
}

func TestAKilledHoldersSlotsReturnWithinAPeriod(t *testing.T) {
	server := redistest.Start(t)
	lim, period := newLimiter(t, redistest.Client(t, server.Addr), patient), briefSlots.Limit().Period()
	holder := exec.Command(os.Args[0])
	holder.Env = append(os.Environ(), holderEnv+"="+server.Addr)
	require.NoError(t, holder.Start())
	t.Cleanup(func() { _ = holder.Process.Kill() })
	require.Eventually(t, func() bool { return remaining(t, lim, briefSlots) == 0 }, redistest.Patience, 10*time.Millisecond)
	time.Sleep(period + period/4)
	assert.Zero(t, remaining(t, lim, briefSlots), "it renews them")

	require.NoError(t, holder.Process.Kill())
	require.Error(t, holder.Wait())
	time.Sleep(period + 100*time.Millisecond)
	assert.Equal(t, 5, remaining(t, lim, briefSlots))
}

// hammer is a child process. It prints, by Redis's clock, when each call that was allowed may go.
func hammer(addr, name string) {
	var algorithm ratelimit.Algorithm
	if err := algorithm.UnmarshalText([]byte(name)); err != nil {
		panic(err)
	}
	var maxDelay time.Duration
	if algorithm == ratelimit.LeakyBucket {
		maxDelay = 2 * day
	}
	lim := ratelimit.New(redislimit.New(redis.NewClient(&redis.Options{Addr: addr}), &redislimit.Options{Timeout: redistest.Patience}))
	var callers sync.WaitGroup
	for range 20 {
		callers.Go(func() {
			for range 100 {
				d, err := lim.Reserve(context.Background(), maxDelay, newLimit(algorithm, 1000, day).For("k"))
				if err != nil {
					panic(err)
				}
				if d.Allowed {
					fmt.Println(d.Receipt.At + d.Delay.Microseconds())
				}
			}
		})
	}
	callers.Wait()
}

func TestFourProcessesShareOneQuota(t *testing.T) {
	server := redistest.Start(t)
	eachAlgorithm(t, func(t *testing.T, algorithm ratelimit.Algorithm) {
		if left := time.Until(time.Now().Truncate(day).Add(day)); left < 20*time.Second {
			time.Sleep(left) // or the fixed window would turn over midway
		}
		outputs := make([][]byte, 4)
		var processes sync.WaitGroup
		for i := range outputs {
			processes.Go(func() {
				cmd := exec.Command(os.Args[0])
				cmd.Env = append(os.Environ(), hammerEnv+"="+server.Addr+" "+algorithm.String(), "GORACE=atexit_sleep_ms=0")
				var err error
				outputs[i], err = cmd.Output()
				assert.NoError(t, err)
			})
		}
		processes.Wait()

		var places []int64
		for field := range strings.FieldsSeq(string(slices.Concat(outputs...))) {
			place, err := strconv.ParseInt(field, 10, 64)
			require.NoError(t, err)
			places = append(places, place)
		}
		require.Len(t, places, 1000)
		slices.Sort(places)
		for i := 1; i < len(places) && algorithm == ratelimit.LeakyBucket; i++ {
			require.Equal(t, (day / 1000).Microseconds(), places[i]-places[i-1])
		}
	})
}
