package redislimit

import (
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/table"
	"github.com/ratelimit/ratelimit/scripts"
)

var (
	source     = scripts.Source()
	sourceHash = redis.NewScript(source).Hash()
)

// Seconds by which a key outlives its usage. A test's clock may stand still while the server's runs.
const (
	spareTTL     = "1"
	spareTestTTL = "10"
)

// script is one run of the Lua script: some calls, in the form that batch.lua describes.
type script struct {
	calls      []*call
	steps      []step // one for each claim
	withSource bool   // Redis does not have the script
	cmd        *redis.Cmd

	keys     []keyState
	keyIndex map[table.Key]int
	asks     []wireAsk
	askIndex map[wireAsk]int

	names     []byte // the keys, end to end
	firstAsks []byte
	claims    gatedArg
	args      []any
}

type step struct {
	ask algo.Ask
	key int // -1 if the claim is not sent
}

type keyState struct {
	name  string
	end   int // of the name, in script.names
	step  int // the first on this key
	state algo.State
	bad   bool
}

// wireAsk is an ask's fields, in the script's order. Most claims in a batch share one.
type wireAsk [13]int64

func newWireAsk(a *algo.Ask, verb ratelimit.Verb, more bool) wireAsk {
	l := a.Limit
	w := wireAsk{
		int64(l.Algorithm()), l.Count(), l.Period().Microseconds(), int64(l.Slots()), int64(verb), a.Cost,
		a.Room.Units, a.Room.Part, 0, a.Receipt.At, a.Receipt.Level, a.Receipt.Part, a.Rate,
	}
	if more {
		w[8] = 1
	}
	return w
}

// fields returns how many of the fields are sent: the last four only for a verb that adjusts.
func (w *wireAsk) fields() int {
	if ratelimit.Verb(w[4]).Decides() {
		return len(w) - 4
	}
	return len(w)
}

func (s *script) encode(opts *Options, calls []*call) {
	s.reset(calls)
	for i, c := range calls {
		if i > 0 && repeats(&c.op, &calls[i-1].op) {
			s.steps = append(s.steps, s.steps[len(s.steps)-1])
			s.claims.value[len(s.claims.value)-1]++
		} else {
			s.addOp(opts.Prefix, &c.op)
		}
	}

	s.args = append(s.args, "evalsha", sourceHash, len(s.keys))
	names, start := string(s.names), 0
	for i := range s.keys {
		k := &s.keys[i]
		k.name, start = names[start:k.end], k.end
		s.args = append(s.args, &k.name) // a pointer, unlike a string, is boxed without allocating
	}
	s.args[3] = s.keys[0].name // go-redis routes by this one
	if opts.Now == nil {
		s.args = append(s.args, "", spareTTL)
	} else {
		s.args = append(s.args, strconv.FormatInt(opts.Now().UnixMicro(), 10), spareTestTTL)
	}
	s.args = append(s.args, s.firstAsks, &s.claims)
	for i := range s.asks {
		for j := range s.asks[i].fields() {
			s.args = append(s.args, &s.asks[i][j])
		}
	}
}

// repeats reports whether op can go as one more turn of last, as calls on a hot key do.
func repeats(op, last *ratelimit.Op) bool {
	return len(op.Claims) == 1 && len(last.Claims) == 1 && op.Claims[0] == last.Claims[0] &&
		op.Verb == ratelimit.VerbAllow && last.Verb == op.Verb && op.MaxDelay == last.MaxDelay &&
		op.Claims[0].Limit().Algorithm() != ratelimit.SlidingLog
}

func (s *script) reset(calls []*call) {
	if s.keyIndex == nil {
		s.keyIndex, s.askIndex = map[table.Key]int{}, map[wireAsk]int{}
	}
	clear(s.keyIndex)
	clear(s.askIndex)
	s.calls, s.withSource = calls, false
	s.steps, s.keys, s.asks, s.args = s.steps[:0], s.keys[:0], s.asks[:0], s.args[:0]
	s.names, s.firstAsks, s.claims.value = s.names[:0], s.firstAsks[:0], s.claims.value[:0]
}

func (s *script) addOp(prefix string, op *ratelimit.Op) {
	first, last, verb := len(s.steps), 0, op.Verb
	for i := range op.Claims {
		s.steps = append(s.steps, step{ask: algo.NewAsk(op, i), key: -1})
		if !s.steps[first+i].ask.Stateless() {
			last = i
		} else if verb == ratelimit.VerbAllow {
			verb = ratelimit.VerbPeek // a claim that is not sent denies the rest
		}
	}
	for i, c := range op.Claims {
		step := &s.steps[first+i]
		if step.ask.Stateless() {
			continue
		}
		ask := s.addAsk(newWireAsk(&step.ask, verb, i < last))
		step.key = s.addKey(prefix, c, first+i, ask)
		s.claims.value = append(s.claims.value, byte(step.key+1), byte(ask+1), 1)
	}
}

func (s *script) addAsk(w wireAsk) int {
	if n := len(s.asks); n > 0 && s.asks[n-1] == w {
		return n - 1
	}
	i, ok := s.askIndex[w]
	if !ok {
		i = len(s.asks)
		s.asks, s.askIndex[w] = append(s.asks, w), i
	}
	return i
}

func (s *script) addKey(prefix string, c ratelimit.Claim, step, ask int) int {
	i, ok := s.keyIndex[table.KeyOf(c)]
	if !ok {
		i = len(s.keys)
		s.keyIndex[table.KeyOf(c)] = i
		s.names = appendKey(s.names, prefix, c.Limit(), c.Key())
		s.keys = slices.Grow(s.keys, 1)[:i+1] // keeps the memory behind the old state
		s.keys[i].end, s.keys[i].step = len(s.names), step
		s.firstAsks = append(s.firstAsks, byte(ask+1))
	}
	return i
}

// command returns a new command that runs the script as part of b.
func (s *script) command(b *batch) redis.Cmder {
	if s.withSource {
		s.args[0], s.args[1] = "eval", source
	}
	s.claims.gate = &b.wire
	s.cmd = redis.NewCmd(b.ctx, s.args...)
	s.cmd.SetFirstKeyPos(3)
	return onceCmd{s.cmd}
}
