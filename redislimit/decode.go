package redislimit

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
)

// noMSETEX is the note that write_together.lua may put after the time.
const noMSETEX = "no MSETEX"

var (
	errMalformed = errors.New("the script's reply is malformed")
	errDisagrees = errors.New("the script and the client disagree on what was admitted")
)

// replay decides a script's calls again, on the values that it read. It reuses its memory.
type replay struct {
	*script
	now     int64
	note    string
	figures []any // of claims on long states, not yet used
	runs    []run // by claim number

	asks   []algo.Ask // of one operation
	fields []int64    // of one value
}

// run is how the Allows with one claim number fared.
type run struct {
	passed byte
	denied bool
}

// decode gives each of a script's calls its decisions, from a reply as prelude.lua describes it.
func (r *replay) decode(s *script, reply any) error {
	r.script, r.figures = s, nil
	if list, ok := reply.([]any); ok && len(list) > 0 {
		reply, r.figures = list[0], list[1:]
	}
	text, _ := reply.(string)
	line, text, _ := strings.Cut(text, "\n")
	line, r.note, _ = strings.Cut(line, " ")
	var err error
	if r.now, err = strconv.ParseInt(line, 10, 64); err != nil {
		return errMalformed
	}
	for i := range s.keys {
		line, text, _ = strings.Cut(text, "\n")
		s.keys[i].read(line, &r.fields)
	}

	steps := s.steps
	r.runs = append(r.runs[:0], make([]run, len(steps)+1)...)
	for _, c := range s.calls {
		n := len(c.op.Claims)
		if err := r.decide(&c.op, steps[:n]); err != nil {
			return err
		}
		steps = steps[n:]
	}
	if !r.agrees(text) {
		return errDisagrees
	}
	return nil
}

// agrees reports whether the replay denied just what the script says that it did.
func (r *replay) agrees(denials string) bool {
	for number, run := range r.runs {
		if !run.denied {
			continue
		}
		if len(denials) < 2 || denials[0] != byte(number) || denials[1] != run.passed {
			return false
		}
		denials = denials[2:]
	}
	return denials == ""
}

// read parses a stored value, in the format that its algorithm's Lua file describes.
func (k *keyState) read(value string, fields *[]int64) {
	k.state.Clear()
	k.bad, *fields = false, (*fields)[:0]
	if value == "" {
		return
	}
	for field := range strings.SplitSeq(value, " ") {
		n, err := strconv.ParseInt(field, 10, 64)
		k.bad, *fields = k.bad || err != nil, append(*fields, n)
	}
	k.bad = k.bad || !algo.Of(k.limit).Parse(&k.state, *fields)
}

func (r *replay) decide(op *ratelimit.Op, steps []step) error {
	r.asks = slices.Grow(r.asks[:0], len(steps))[:len(steps)]
	outcomes, admitted, fits := make([]algo.Outcome, 0, 4), true, true
	for i, step := range steps {
		ask := &r.asks[i]
		ask.Prepare(op, i)
		if step.key != notSent && r.keys[step.key].bad && op.Verb != ratelimit.VerbReset {
			op.Err = unreadable(string(r.keys[step.key].name))
		}
		if !r.isLong(step) {
			ask.Read(r.stateOf(step), r.now)
			ask.After(!fits)
			fits = ask.Fits()
			admitted = admitted && fits
			continue
		}
		outcome, err := r.nextOutcome()
		if err != nil {
			return err
		}
		fits = ask.FitsAt(outcome.Before)
		outcomes, admitted = append(outcomes, outcome), admitted && fits
	}
	if op.Err != nil {
		return nil
	}
	if op.Verb == ratelimit.VerbAllow {
		r.count(steps, admitted)
	}
	for i, step := range steps {
		if ask, d := &r.asks[i], &op.Decisions[i]; r.isLong(step) {
			ask.Explain(&outcomes[0], admitted, r.now, d)
			outcomes = outcomes[1:]
		} else if ask.Settle(admitted, r.now, d) {
			*r.stateOf(step) = ask.State
		}
	}
	return nil
}

func (r *replay) stateOf(s step) *algo.State {
	if s.key == notSent {
		return nil
	}
	return &r.keys[s.key].state
}

func (r *replay) isLong(s step) bool { return s.key != notSent && algo.Of(r.keys[s.key].limit).Long }

func (r *replay) nextOutcome() (algo.Outcome, error) {
	var n [6]int64
	if len(r.figures) < len(n) {
		return algo.Outcome{}, errMalformed
	}
	for i := range n {
		n[i], _ = r.figures[i].(int64)
	}
	r.figures = r.figures[len(n):]
	before, after, retry, reset, more, trace := n[0], n[1], n[2], n[3], n[4], n[5]
	return algo.Outcome{Before: algo.Level{Units: before}, After: algo.Level{Units: after}, Retry: retry, More: more, Reset: reset, Trace: trace, Had: trace}, nil
}

// count adds an Allow to its run.
func (r *replay) count(steps []step, admitted bool) {
	if slices.ContainsFunc(steps, func(s step) bool { return s.key == notSent }) {
		return // the script was told to deny it
	}
	if run := &r.runs[steps[len(steps)-1].number]; admitted {
		run.passed++
	} else {
		run.denied = true
	}
}
