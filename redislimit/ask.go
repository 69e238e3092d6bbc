package redislimit

import (
	"strconv"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
)

// wireAsk is an ask as a script reads it. Most claims in a batch share one.
type wireAsk struct {
	kind          *algo.Kind
	verb          ratelimit.Verb
	denied        bool // by a claim that is not sent
	more          bool // claims follow in this operation
	count, period int64
	shape         shapeArg
	cost          int64
	room          algo.Level
	earlier       algo.Earlier
}

func newWireAsk(t *algo.Terms, now int64, denied, more bool) wireAsk {
	l, kind := t.Limit, algo.Of(t.Limit)
	return wireAsk{
		kind: kind, verb: t.Verb, denied: denied, more: more,
		count: l.Count(), period: l.Period().Microseconds(), shape: shapeArg(kind.Shape(l, now)),
		cost: t.Cost, room: t.Room, earlier: t.Earlier,
	}
}

// appendShort appends the ask for allow.lua. Pointers, unlike numbers, are boxed without allocating.
func (w *wireAsk) appendShort(args []any) []any {
	args = append(args, &w.count, &w.period, &w.cost, &w.room.Units)
	switch {
	case w.shape != shapeArg{}:
		return append(args, &w.room.Part, &w.shape)
	case w.room.Part != 0:
		return append(args, &w.room.Part)
	}
	return args
}

// appendTo appends the ask for batch.lua.
func (w *wireAsk) appendTo(args []any) []any {
	verb := w.verb.String()
	if w.denied {
		verb = "deny"
	}
	args = append(args, &w.kind.Twin, &w.count, &w.period, &w.shape, verb, &w.cost, &w.room.Units, &w.room.Part, w.more)
	if !w.verb.Decides() {
		args = append(args, &w.earlier.At, &w.earlier.Mark.Units, &w.earlier.Mark.Part, &w.earlier.Rate)
	}
	return args
}

type shapeArg algo.Shape

func (s *shapeArg) MarshalBinary() (text []byte, _ error) {
	numbers := s[:]
	for len(numbers) > 0 && numbers[len(numbers)-1] == 0 {
		numbers = numbers[:len(numbers)-1]
	}
	text = make([]byte, 0, 12*len(numbers))
	for _, n := range numbers {
		text = append(strconv.AppendInt(text, n, 10), ' ')
	}
	return text[:max(len(text)-1, 0)], nil
}
