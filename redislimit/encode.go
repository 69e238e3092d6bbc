package redislimit

import (
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/table"
)

// minTogether is the fewest keys for which MSETEX pays.
const minTogether = 6

// script is one run of a Lua script: some calls, in the form that allow.lua or batch.lua describes.
type script struct {
	calls      []*call
	now        int64  // about; by the server's clock
	steps      []step // one for each claim
	recipe     recipe
	source     *source
	withSource bool // Redis does not have it
	cmd        *redis.Cmd

	keys     []keyState
	keyIndex map[table.Key]int // of all but the last
	asks     []wireAsk
	askIndex map[wireAsk]int

	names     []byte // the keys, end to end
	firstAsks []byte
	holders   []byte
	claims    claimsArg
	args      []any
}

// notSent is the key of a claim that needs no state.
const notSent = -1

type step struct {
	key    int // or notSent
	number int // of its claim, as the script counts them
}

type keyState struct {
	id    table.Key
	name  []byte
	limit *ratelimit.Limit
	state algo.State
	bad   bool
}

func (s *script) encode(opts *Options, server *traits) {
	s.reset()
	if s.now = server.now(); opts.Now != nil {
		s.now = opts.Now().UnixMicro()
	}
	general := !areAlike(s.calls)
	if general {
		s.addEach(opts.Prefix)
	} else {
		s.addAlike(opts.Prefix)
	}
	recipe := recipe{general: general, together: !server.lacksMSETEX.Load() && len(s.keys) >= minTogether}
	for i := range s.asks {
		recipe.twins |= bitOf(s.asks[i].kind)
	}
	if s.source == nil || recipe != s.recipe {
		s.recipe, s.source = recipe, recipe.source(s.asks)
	}

	// go-redis routes by the first key, and wants that as a string. Pointers are boxed without allocating.
	s.args = append(s.args, "evalsha", s.source.hash, len(s.keys), string(s.keys[0].name))
	for i := range s.keys[1:] {
		s.args = append(s.args, (*bytesArg)(&s.keys[i+1].name))
	}
	if s.args = append(s.args, &s.claims, ""); opts.Now != nil {
		s.args[len(s.args)-1] = strconv.FormatInt(s.now, 10)
	}
	if !general {
		s.args = s.asks[0].appendShort(s.args)
		return
	}
	s.args = append(s.args, (*bytesArg)(&s.firstAsks), (*bytesArg)(&s.holders))
	for i := range s.asks {
		s.args = s.asks[i].appendTo(s.args)
	}
}

func (s *script) reset() {
	if s.keyIndex == nil {
		s.keyIndex, s.askIndex = map[table.Key]int{}, map[wireAsk]int{}
	}
	clear(s.keyIndex)
	clear(s.askIndex)
	s.withSource = false
	s.steps, s.keys, s.asks, s.args = s.steps[:0], s.keys[:0], s.asks[:0], s.args[:0]
	s.names, s.firstAsks, s.holders, s.claims.value = s.names[:0], s.firstAsks[:0], s.holders[:0], s.claims.value[:0]
}

// areAlike reports whether allow.lua can run the calls.
func areAlike(calls []*call) bool {
	first := &calls[0].op
	c := first.Claims[0]
	if !isPlainAllow(first) || c.Cost() == 0 || algo.TooLarge(c) {
		return false
	}
	return !slices.ContainsFunc(calls[1:], func(other *call) bool { return !asksTheSame(&other.op, first) })
}

func isPlainAllow(op *ratelimit.Op) bool {
	return op.Verb == ratelimit.VerbAllow && len(op.Claims) == 1 && !algo.Of(op.Claims[0].Limit()).Long && !algo.IsBan(op.Claims[0])
}

// asksTheSame reports whether two operations are plain Allows that differ in no more than their keys.
func asksTheSame(op, other *ratelimit.Op) bool {
	a, b := op.Claims[0], other.Claims[0]
	sameLimit := a.Limit() == b.Limit() || a.Limit().Spec() == b.Limit().Spec()
	return isPlainAllow(op) && isPlainAllow(other) && sameLimit && a.Cost() == b.Cost() && op.MaxDelay == other.MaxDelay
}

// addAlike makes the claims for allow.lua: one run for each key.
func (s *script) addAlike(prefix string) {
	var terms algo.Terms
	terms.Prepare(&s.calls[0].op, 0)
	s.asks = append(s.asks, newWireAsk(&terms, s.now, false, false))
	for _, c := range s.calls {
		key, isNew := s.addKey(prefix, c.op.Claims[0])
		if isNew {
			s.claims.value = append(s.claims.value, 0)
		}
		s.claims.value[key]++
		s.steps = append(s.steps, step{key: key, number: key + 1})
	}
}

// addEach makes the claims for batch.lua. Calls on a hot key go as one run.
func (s *script) addEach(prefix string) {
	var last *ratelimit.Op
	for _, c := range s.calls {
		if last != nil && c.op.Claims[0].Key() == last.Claims[0].Key() && asksTheSame(&c.op, last) {
			s.steps = append(s.steps, s.steps[len(s.steps)-1])
			s.claims.value[len(s.claims.value)-1]++
		} else {
			s.addOp(prefix, &c.op)
		}
		last = &c.op
	}
}

func (s *script) addOp(prefix string, op *ratelimit.Op) {
	var terms algo.Terms
	lastSent, denied := 0, false
	for i := range op.Claims {
		if terms.Prepare(op, i); !terms.Stateless() {
			lastSent = i
		} else if op.Verb == ratelimit.VerbAllow {
			denied = true
		}
	}
	for i, c := range op.Claims {
		if terms.Prepare(op, i); terms.Stateless() {
			s.steps = append(s.steps, step{key: notSent})
			continue
		}
		ask := s.addAsk(newWireAsk(&terms, s.now, denied, i < lastSent))
		key, isNew := s.addKey(prefix, c)
		if isNew {
			s.firstAsks = append(s.firstAsks, byte(ask+1))
		}
		if algo.IsForSlots(c) {
			s.holders = append(strconv.AppendInt(s.holders, terms.Holder, 36), ' ')
			s.holders = append(strconv.AppendInt(s.holders, terms.Cost, 10), '\n')
		}
		s.claims.value = append(s.claims.value, byte(key+1), byte(ask+1), 1)
		s.steps = append(s.steps, step{key: key, number: len(s.claims.value) / 3})
	}
}

func (s *script) addAsk(w wireAsk) int {
	const recent = 4 // comparing is quicker than hashing, and most batches have few
	for i := len(s.asks) - 1; i >= max(len(s.asks)-recent, 0); i-- {
		if s.asks[i] == w {
			return i
		}
	}
	i, ok := s.askIndex[w]
	if !ok {
		i = len(s.asks)
		s.asks, s.askIndex[w] = append(s.asks, w), i
	}
	return i
}

func (s *script) addKey(prefix string, c ratelimit.Claim) (index int, isNew bool) {
	id, n := table.KeyOf(c), len(s.keys)
	if n > 0 {
		if s.keys[n-1].id == id {
			return n - 1, false
		}
		if i, ok := s.keyIndex[id]; ok {
			return i, false
		}
		s.keyIndex[s.keys[n-1].id] = n - 1
	}
	start := len(s.names)
	s.names = appendKey(s.names, prefix, c.Limit(), c.Key())
	s.keys = slices.Grow(s.keys, 1)[:n+1] // keeps the memory behind the old state
	s.keys[n].id, s.keys[n].name, s.keys[n].limit = id, s.names[start:], c.Limit()
	return n, true
}

// firstKeyArg is the position of a script's first key, after the command, the hash and the number of keys.
const firstKeyArg = 3

// command returns a new command that runs the script as part of b.
func (s *script) command(b *batch) redis.Cmder {
	if s.withSource {
		s.args[0], s.args[1] = "eval", s.source.text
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

type bytesArg []byte

func (a *bytesArg) MarshalBinary() ([]byte, error) { return *a, nil }
