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
	claims    claimsArg
	args      []any
	fields    []int64 // of the value being read
}

// notSent is the key of a claim that needs no state.
const notSent = -1

type step struct {
	ask    algo.Ask
	key    int // or notSent
	number int // of its claim, as the script counts them
}

type keyState struct {
	name  string
	end   int // of the name, in script.names
	limit *ratelimit.Limit
	state algo.State
	bad   bool
}

// wireAsk is an ask as the script reads it. Most claims in a batch share one.
type wireAsk struct {
	letter               byte
	verb                 ratelimit.Verb
	denied               bool // by a claim that is not sent
	more                 bool // claims follow in this operation
	count, period, slots int64
	cost                 int64
	room                 algo.Level
	earlier              algo.Earlier
}

func newWireAsk(a *algo.Ask, denied, more bool) wireAsk {
	l := a.Limit
	return wireAsk{
		letter: algo.Of(l).Letter, verb: a.Verb, denied: denied, more: more,
		count: l.Count(), period: l.Period().Microseconds(), slots: int64(l.Slots()),
		cost: a.Cost, room: a.Room, earlier: a.Earlier,
	}
}

// appendTo appends pointers, which unlike numbers are boxed without allocating.
func (w *wireAsk) appendTo(args []any) []any {
	verb := w.verb.String()
	if w.denied {
		verb = "deny"
	}
	args = append(args, string(rune(w.letter)), verb, &w.count, &w.period, &w.slots, &w.cost, &w.room.Units, &w.room.Part, w.more)
	if !w.verb.Decides() {
		args = append(args, &w.earlier.At, &w.earlier.Mark.Units, &w.earlier.Mark.Part, &w.earlier.Rate)
	}
	return args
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
		s.args = append(s.args, &k.name)
	}
	s.args[firstKeyArg] = s.keys[0].name // go-redis routes by this one, and wants a string
	if opts.Now == nil {
		s.args = append(s.args, "", spareTTL)
	} else {
		s.args = append(s.args, strconv.FormatInt(opts.Now().UnixMicro(), 10), spareTestTTL)
	}
	s.args = append(s.args, s.firstAsks, &s.claims)
	for i := range s.asks {
		s.args = s.asks[i].appendTo(s.args)
	}
}

// repeats reports whether op can go as one more turn of last, as calls on a hot key do.
func repeats(op, last *ratelimit.Op) bool {
	if len(op.Claims) > 1 || len(last.Claims) > 1 || op.Claims[0] != last.Claims[0] {
		return false
	}
	bothAllow := op.Verb == ratelimit.VerbAllow && last.Verb == ratelimit.VerbAllow
	return bothAllow && op.MaxDelay == last.MaxDelay && !algo.Of(op.Claims[0].Limit()).Long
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
	first, lastSent, denied := len(s.steps), 0, false
	for i := range op.Claims {
		s.steps = append(s.steps, step{key: notSent})
		ask := &s.steps[first+i].ask
		if ask.Prepare(op, i); !ask.Stateless() {
			lastSent = i
		} else if op.Verb == ratelimit.VerbAllow {
			denied = true
		}
	}
	for i, c := range op.Claims {
		step := &s.steps[first+i]
		if step.ask.Stateless() {
			continue
		}
		ask := s.addAsk(newWireAsk(&step.ask, denied, i < lastSent))
		step.key = s.addKey(prefix, c, ask)
		s.claims.value = append(s.claims.value, byte(step.key+1), byte(ask+1), 1)
		step.number = len(s.claims.value) / 3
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

func (s *script) addKey(prefix string, c ratelimit.Claim, ask int) int {
	i, ok := s.keyIndex[table.KeyOf(c)]
	if !ok {
		i = len(s.keys)
		s.keyIndex[table.KeyOf(c)] = i
		s.names = appendKey(s.names, prefix, c.Limit(), c.Key())
		s.keys = slices.Grow(s.keys, 1)[:i+1] // keeps the memory behind the old state
		s.keys[i].end, s.keys[i].limit = len(s.names), c.Limit()
		s.firstAsks = append(s.firstAsks, byte(ask+1))
	}
	return i
}

// firstKeyArg is the position of a script's first key, after the command, the hash and the number of keys.
const firstKeyArg = 3

// command returns a new command that runs the script as part of b.
func (s *script) command(b *batch) redis.Cmder {
	if s.withSource {
		s.args[0], s.args[1] = "eval", source
	}
	s.claims.wire, s.claims.written = &b.wire, false
	s.cmd = redis.NewCmd(b.ctx, s.args...)
	s.cmd.SetFirstKeyPos(firstKeyArg)
	return onceCmd{s.cmd}
}

// onceCmd is a command that go-redis never sends again after a lost reply.
type onceCmd struct{ *redis.Cmd }

func (onceCmd) NoRetry() bool { return true }

func (c onceCmd) Clone() redis.Cmder { return onceCmd{c.Cmd.Clone().(*redis.Cmd)} }
