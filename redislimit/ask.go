package redislimit

import (
	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
)

// wireAsk is an ask as a script reads it. Most claims in a batch share one.
type wireAsk struct {
	algorithm            ratelimit.Algorithm
	verb                 ratelimit.Verb
	denied               bool // by a claim that is not sent
	more                 bool // claims follow in this operation
	count, period, slots int64
	cost                 int64
	room                 algo.Level
	earlier              algo.Earlier
}

func newWireAsk(t *algo.Terms, denied, more bool) wireAsk {
	l := t.Limit
	return wireAsk{
		algorithm: l.Algorithm(), verb: t.Verb, denied: denied, more: more,
		count: l.Count(), period: l.Period().Microseconds(), slots: int64(l.Slots()),
		cost: t.Cost, room: t.Room, earlier: t.Earlier,
	}
}

// appendShort appends the ask for allow.lua. Pointers, unlike numbers, are boxed without allocating.
func (w *wireAsk) appendShort(args []any) []any {
	fields := []*int64{&w.count, &w.period, &w.cost, &w.room.Units, &w.room.Part, &w.slots}
	for *fields[len(fields)-1] == 0 {
		fields = fields[:len(fields)-1]
	}
	for _, field := range fields {
		args = append(args, field)
	}
	return args
}

// appendTo appends the ask for batch.lua.
func (w *wireAsk) appendTo(args []any) []any {
	verb := w.verb.String()
	if w.denied {
		verb = "deny"
	}
	args = append(args, &algo.For(w.algorithm).Twin, &w.count, &w.period, &w.slots, verb, &w.cost, &w.room.Units, &w.room.Part, w.more)
	if !w.verb.Decides() {
		args = append(args, &w.earlier.At, &w.earlier.Mark.Units, &w.earlier.Mark.Part, &w.earlier.Rate)
	}
	return args
}
