package ratelimit_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/split"
	"github.com/ratelimit/ratelimit/local"
	"github.com/ratelimit/ratelimit/redislimit"
)

var seeds = flag.Int("seeds", 150, "histories in the property test")

func TestStoresAgreeWithTheModel(t *testing.T) {
	onRedis := func(t *testing.T, addr string, seeds int) {
		client := redistest.Client(t, addr)
		for seed := range seeds {
			checkHistory(t, seed, func(now func() time.Time) ratelimit.Store {
				return redislimit.New(client, &redislimit.Options{Prefix: fmt.Sprint(seed, ":"), Now: now, Timeout: redistest.Patience})
			})
		}
	}
	t.Run("miniredis", func(t *testing.T) { onRedis(t, miniredis.RunT(t).Addr(), *seeds/5) })
	t.Run("redis", func(t *testing.T) { onRedis(t, redistest.Start(t).Addr, *seeds) })
}

// checkHistory plays one random history to the model, to local and to another store.
func checkHistory(t *testing.T, seed int, newStore func(now func() time.Time) ratelimit.Store) {
	g := &generator{Rand: rand.New(rand.NewPCG(uint64(seed), 0))}
	var clock atomic.Int64
	clock.Store(g.Int64N(4e15))
	now := func() time.Time { return time.UnixMicro(clock.Load()) }
	store := newStore(now)
	defer store.Close()
	inMemory, other, reference := ratelimit.New(newLocal(seed, now)), ratelimit.New(store), newModel()
	for i := range 1 + g.IntN(3) {
		g.specs = append(g.specs, g.spec(fmt.Sprint(i)))
	}

	claimed := map[modelID]modelClaim{}
	play := func(round int, calls []modelCall) {
		var ops, twins []ratelimit.Op
		for _, call := range calls {
			ops, twins = append(ops, split.Copy(&call.op)), append(twins, split.Copy(&call.op))
			for j, holder := range call.twinHolders {
				twins[len(twins)-1].Decisions[j].Receipt.Holder = holder
			}
		}
		for i := range ops {
			var err error
			if op := &ops[i]; op.Verb == ratelimit.VerbAllow && op.MaxDelay == 0 && len(op.Claims) == 1 {
				op.Decisions[0], err = inMemory.Allow(t.Context(), op.Claims...) // which has a path of its own
			} else {
				err = inMemory.Do(t.Context(), ops[i:i+1])
			}
			require.NoError(t, err)
		}
		require.NoError(t, other.Do(t.Context(), twins))

		for i, call := range calls {
			where := fmt.Sprintf("seed %d, round %d, verb %v on %+v", seed, round, call.op.Verb, call.claims)
			want, receipts := reference.do(call.op.Verb, call.claims, call.earlier, min(call.op.MaxDelay.Microseconds(), century), clock.Load())
			for j, got := range ops[i].Decisions {
				if c := call.claims[j]; c.spec.Count > 0 {
					claimed[c.id()] = c
				}
				twin := &twins[i].Decisions[j]
				twinHolder := twin.Receipt.Holder
				twin.Receipt.Holder = got.Receipt.Holder // each is random
				got.Trace, twin.Trace = 0, 0             // only differences of it mean anything
				want[j].Limit, want[j].Receipt = call.op.Claims[j].Limit(), got.Receipt
				require.Equal(t, want[j], got, "local differs from the model: %s", where)
				require.Equal(t, receipts[j].cost, got.Receipt.Cost, where)
				require.Equal(t, got, *twin, "Lua differs from local: %s", where)
				if got.Receipt.Cost > 0 && call.op.Verb.Decides() {
					g.charges = append(g.charges, pastCharge{call.claims[j], receipts[j], got, twinHolder})
				}
			}
		}
	}

	for round := range 40 {
		next := min(clock.Load()+g.clockStep(), 8e15)
		if next < clock.Load() {
			play(round, resets(reference.forgettable(claimed, clock.Load(), next)))
		}
		clock.Store(next)
		play(round, g.batch(next))
	}
}

// newLocal returns, for even seeds, a store of one shard. It never fills, but new keys take the places of recovered ones.
func newLocal(seed int, now func() time.Time) *local.Store {
	return local.New(&local.Options{Now: now, MaxKeys: []int{1000, 0}[seed%2]})
}

// resets returns calls that drop some keys from every store. If one store had dropped a
// recovered key and another had not, they would differ once the clock had stepped back.
func resets(claims []modelClaim) (calls []modelCall) {
	for _, c := range claims {
		op := ratelimit.Op{Verb: ratelimit.VerbReset, Claims: []ratelimit.Claim{c.claim()}, Decisions: make([]ratelimit.Decision, 1)}
		calls = append(calls, modelCall{op: op, claims: []modelClaim{c}})
	}
	return calls
}

type modelCall struct {
	op          ratelimit.Op
	claims      []modelClaim
	earlier     []modelReceipt
	twinHolders []int64
}

type pastCharge struct {
	claim      modelClaim
	receipt    modelReceipt
	decision   ratelimit.Decision
	twinHolder int64
}

type generator struct {
	*rand.Rand
	specs   []ratelimit.Spec
	charges []pastCharge
}

// upTo returns a number from 1 to most: small, the largest, or of any magnitude.
func (g *generator) upTo(most int64) int64 {
	switch g.IntN(6) {
	case 0:
		return most
	case 1, 2:
		return 1 + g.Int64N(min(most, 12))
	}
	return max(int64(math.Pow(float64(most), g.Float64())), 1)
}

func (g *generator) spec(name string) ratelimit.Spec {
	s := ratelimit.Spec{Name: name, Algorithm: ratelimit.Algorithm(g.IntN(7))}
	s.Period = time.Duration(999+g.upTo(366*86400e6-999)) * time.Microsecond
	if g.IntN(4) == 0 {
		s.MaxBan = time.Duration(g.upTo(min(4*periodOf(s)/1000, 366*86400e3))) * time.Millisecond
		s.Ban = time.Duration(g.upTo(s.MaxBan.Milliseconds())) * time.Millisecond
	}
	if s.Algorithm > ratelimit.Concurrency {
		s.Algorithm, s.Period, s.Calendar = ratelimit.FixedWindow, 0, ratelimit.Calendar(1+g.IntN(4))
		s.TimeZone, _ = ratelimit.LoadZone([]string{"UTC", "Europe/Berlin", "America/Havana", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"}[g.IntN(6)])
		if s.Calendar != ratelimit.Day && g.IntN(3) > 0 {
			s.Starts = time.Date(2024, time.Month(1+g.IntN(12)), []int{0, -1, -2, 15}[g.IntN(4)], 0, 0, 0, 0, time.UTC)
		}
	}
	if s.Algorithm == ratelimit.SlidingWindow {
		s.Slots = 1 + int(g.upTo(99))
	}
	return g.replan(s)
}

// periodOf returns the microseconds in a period, or in a usual one of a calendar.
func periodOf(s ratelimit.Spec) int64 {
	return s.Period.Microseconds() + []int64{0, 1, 7, 30, 365}[s.Calendar]*86400e6
}

func (g *generator) replan(s ratelimit.Spec) ratelimit.Spec {
	if s.Count = g.upTo(1e12); s.Algorithm == ratelimit.SlidingLog {
		s.Count = g.upTo(1e6)
	} else if s.Algorithm == ratelimit.Concurrency {
		s.Count = g.upTo(1e5)
	}
	if s.Algorithm.IsBucket() {
		s.Burst = []int64{s.Count, g.upTo(1e12)}[g.IntN(2)]
	}
	return s
}

func (g *generator) clockStep() int64 {
	s := g.specs[g.IntN(len(g.specs))]
	period := periodOf(s)
	steps := []int64{0, 1, period, period / s.Count, g.upTo(period), g.upTo(period), g.Int64N(period / 3), g.Int64N(period / 20), -g.upTo(period)}
	if g.IntN(60) == 0 {
		return g.upTo(century / 10)
	}
	return steps[g.IntN(len(steps))]
}

func (g *generator) claim() modelClaim {
	i := g.IntN(len(g.specs))
	if g.IntN(25) == 0 {
		g.specs[i] = g.replan(g.specs[i])
	}
	c := modelClaim{spec: g.specs[i], key: []string{"a", "a", "b"}[g.IntN(3)]}
	c.cost = []int64{1, 1, g.upTo(c.capacity()), g.upTo(c.capacity()/8 + 1), 1 + g.Int64N(c.capacity()/3+1)}[g.IntN(5)]
	switch g.IntN(40) {
	case 0:
		c.cost = g.upTo(maxUsage)
	case 1, 2:
		c.cost = 0
	case 3:
		c.spec.Count = 0
	}
	return c
}

// batch returns calls for one round trip. Those that are equal, or equal but for their keys, are sent differently.
func (g *generator) batch(now int64) (calls []modelCall) {
	if g.IntN(4) == 0 {
		c, maxDelay := g.claim(), time.Duration(g.IntN(2))*time.Duration(g.upTo(int64(time.Hour)))
		for range g.upTo(20) {
			c.key = string(rune('a' + g.IntN(10)))
			op := ratelimit.Op{Claims: []ratelimit.Claim{ratelimit.MustLimit(c.spec).For(c.key).N(c.cost)}, MaxDelay: maxDelay, Decisions: make([]ratelimit.Decision, 1)}
			calls = append(calls, modelCall{op: op, claims: []modelClaim{c}, earlier: []modelReceipt{{level: rat(0)}}})
		}
		return calls
	}
	for range 1 + g.IntN(4) {
		calls = append(calls, slices.Repeat([]modelCall{g.call(now)}, []int{1, 1, 1, 5}[g.IntN(4)])...)
	}
	return calls
}

func (g *generator) call(now int64) (call modelCall) {
	if call.op.Verb = ratelimit.VerbAllow; g.IntN(2) == 0 {
		call.op.Verb = []ratelimit.Verb{
			ratelimit.VerbPeek, ratelimit.VerbRestore, ratelimit.VerbRaise, ratelimit.VerbCharge, ratelimit.VerbCharge, ratelimit.VerbBackfill, ratelimit.VerbBackfill,
			ratelimit.VerbRefund, ratelimit.VerbRefund, ratelimit.VerbCancel, ratelimit.VerbCredit, ratelimit.VerbReset,
		}[g.IntN(12)]
	}
	for range []int{1, 1, 2, 4}[g.IntN(4)] {
		c := g.claim()
		period := periodOf(c.spec)
		past := pastCharge{receipt: modelReceipt{at: now + 1 - g.upTo(period+period/8), level: rat(0)}}
		past.decision.Receipt.At = past.receipt.at
		forSlots := c.spec.Algorithm == ratelimit.Concurrency
		if n := len(g.charges); n > 0 && (call.op.Verb.TakesBack() || forSlots && !call.op.Verb.Decides()) {
			past = g.charges[n-int(g.upTo(int64(min(n, 12))))]
			c = past.claim
			c.cost = g.upTo(min(c.cost+1, maxUsage))
		}
		if c.spec.Algorithm == ratelimit.Concurrency && call.op.Verb == ratelimit.VerbCredit { // which slots do not have
			call = modelCall{op: ratelimit.Op{Verb: ratelimit.VerbRenew}}
		}
		if slices.ContainsFunc(call.claims, func(other modelClaim) bool { return other.id() == c.id() }) {
			continue
		}
		call.claims, call.earlier = append(call.claims, c), append(call.earlier, past.receipt)
		call.op.Claims = append(call.op.Claims, ratelimit.MustLimit(c.spec).For(c.key).N(c.cost))
		call.op.Decisions = append(call.op.Decisions, past.decision)
		call.twinHolders = append(call.twinHolders, past.twinHolder)
		call.op.MaxDelay = []time.Duration{0, 0, time.Duration(g.upTo(3000 * period)), math.MaxInt64}[g.IntN(4)]
		if call.op.Verb == ratelimit.VerbRenew {
			break
		}
	}
	return call
}
