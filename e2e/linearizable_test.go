package e2e

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestHistoriesAreLinearizable(t *testing.T) {
	type input struct {
		verb  ratelimit.Verb
		costs [2]int64
	}
	type output struct {
		allowed   bool
		remaining int64
	}
	const count = 40
	model := porcupine.Model{
		Init: func() any { return [2]int64{} },
		Step: func(state, in, out any) (bool, any) {
			used, call := state.([2]int64), in.(input)
			after := [2]int64{used[0] + call.costs[0], used[1] + call.costs[1]}
			switch {
			case call.verb == ratelimit.VerbCredit:
				return true, [2]int64{max(used[0]-call.costs[0], 0), max(used[1]-call.costs[1], 0)}
			case max(after[0], after[1]) > count:
				return !out.(output).allowed, used
			}
			return out == output{true, count - max(after[0], after[1])}, after
		},
	}
	server := redistest.Start(t)
	for _, algorithm := range []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.FixedWindow, ratelimit.SlidingLog, ratelimit.SlidingWindow} {
		l, histories := dailyLimit(algorithm, count), make([][]porcupine.Operation, 6)
		limiters := []*ratelimit.Limiter{newLimiter(t, redistest.Client(t, server.Addr), func() time.Time { return time.Unix(1_814_400_000, 0) }), newLimiter(t, redistest.Client(t, server.Addr), func() time.Time { return time.Unix(1_814_400_000, 0) })}
		var clock atomic.Int64
		concurrently(len(histories), func(caller int) {
			for i := range 100 {
				in := input{costs: [2]int64{int64(1 + i%3), int64(1 + (i+caller)%4)}}
				if (i+caller)%3 == 0 {
					in.verb = ratelimit.VerbCredit
				}
				ops, called := []ratelimit.Op{{Verb: in.verb, Claims: []ratelimit.Claim{l.For("a").N(in.costs[0]), l.For("b").N(in.costs[1])}}}, clock.Add(1)
				assert.NoError(t, limiters[caller%2].Do(t.Context(), ops))
				d := ratelimit.Strictest(ops[0].Decisions)
				histories[caller] = append(histories[caller], porcupine.Operation{Input: in, Call: called, Output: output{d.Allowed, d.Remaining}, Return: clock.Add(1)})
			}
		})
		assert.True(t, porcupine.CheckOperations(model, slices.Concat(histories...)), algorithm)
	}
}
