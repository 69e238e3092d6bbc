package redislimit

import (
	"errors"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
)

// logFields is how many numbers the script returns for a claim on a log.
const logFields = 4

var errReply = errors.New("the script's reply is malformed")

// decode replays the script's calls on the values that it read, and so gives each its decisions.
func (s *script) decode(reply []any) error {
	if len(reply) < 2 {
		return errReply
	}
	now, ok := reply[0].(int64)
	values, ok2 := reply[1].(string)
	if !ok || !ok2 {
		return errReply
	}
	for i := range s.keys {
		k, ask := &s.keys[i], &s.steps[s.keys[i].step].ask
		var value string
		value, values, _ = strings.Cut(values, "\n")
		if k.bad = !parseState(&k.state, ask.Limit, value); !k.bad {
			ask.Advance(&k.state, now)
		}
	}
	steps, logs := s.steps, reply[2:]
	for _, c := range s.calls {
		n := len(c.op.Claims)
		if logs, ok = s.replay(&c.op, steps[:n], logs, now); !ok {
			return errReply
		}
		steps = steps[n:]
	}
	return nil
}

// replay decides one operation, and returns the numbers about logs that it did not use.
func (s *script) replay(op *ratelimit.Op, steps []step, logs []any, now int64) (rest []any, ok bool) {
	outcomes, admitted := make([]algo.Outcome, 0, 4), true
	for i := range steps {
		step := &steps[i]
		if step.key >= 0 && s.keys[step.key].bad && op.Verb != ratelimit.VerbReset {
			op.Err = unreadable(s.keys[step.key].name)
		}
		if !step.onLog() {
			admitted = admitted && step.key >= 0 && step.ask.Fits(&s.keys[step.key].state)
			continue
		}
		if len(logs) < logFields {
			return nil, false
		}
		number := func(i int) int64 { n, _ := logs[i].(int64); return n }
		outcomes = append(outcomes, algo.Outcome{Fits: number(0) == 1, Level: algo.Level{Units: number(1)}, Retry: number(2), Reset: number(3)})
		admitted, logs = admitted && number(0) == 1, logs[logFields:]
	}
	for i := 0; i < len(steps) && op.Err == nil; i++ {
		switch step, key, d := &steps[i], op.Claims[i].Key(), &op.Decisions[i]; {
		case step.key < 0:
			step.ask.Settle(new(algo.State), key, admitted, now, d)
		case step.onLog():
			step.ask.Explain(&outcomes[0], key, admitted, now, d)
			outcomes = outcomes[1:]
		default:
			step.ask.Settle(&s.keys[step.key].state, key, admitted, now, d)
		}
	}
	return logs, true
}

func (s *step) onLog() bool { return s.key >= 0 && s.ask.Limit.Algorithm() == ratelimit.SlidingLog }

// parseState reads a stored value, in the format that its algorithm's Lua file describes.
func parseState(s *algo.State, l *ratelimit.Limit, value string) (ok bool) {
	s.Level = algo.Level{}
	fields := make([]int64, 0, 16)
	for value != "" {
		var field string
		field, value, _ = strings.Cut(value, " ")
		n, err := strconv.ParseInt(field, 10, 64)
		if err != nil {
			return false
		}
		fields = append(fields, n)
	}
	switch n, kind := len(fields), l.Algorithm(); {
	case n == 0:
	case n == 4 && kind.IsBucket():
		s.Units, s.Part, s.Stamp, s.Rate = fields[0], fields[1], fields[2], fields[3]
	case n == 2 && kind == ratelimit.FixedWindow:
		s.Units, s.Stamp = fields[0], fields[1]
	case n >= 2 && kind == ratelimit.SlidingWindow:
		s.SetSlots(fields[0], fields[1:])
	default:
		return false
	}
	return true
}
