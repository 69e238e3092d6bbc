package redislimit

import (
	"bytes"
	"errors"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
)

var (
	errMalformed = errors.New("the script's reply is malformed")
	errDisagrees = errors.New("the script and the client disagree on what was admitted")
)

// replay decides a script's calls again, on the values that it read.
type replay struct {
	*script
	now     int64
	figures []any  // of claims on long states, not yet used
	denied  []byte // in the form that the script reports

	run, passed int // the claim number of the last operation, and how many of its run passed
}

// decode gives each of the script's calls its decisions.
func (s *script) decode(reply []any) error {
	const header = 3
	if len(reply) < header {
		return errMalformed
	}
	now, hasTime := reply[0].(int64)
	values, hasValues := reply[1].(string)
	denied, hasDenied := reply[2].(string)
	if !hasTime || !hasValues || !hasDenied {
		return errMalformed
	}
	for i := range s.keys {
		var value string
		value, values, _ = strings.Cut(values, "\n")
		s.keys[i].read(value, &s.fields)
	}

	r := replay{script: s, now: now, figures: reply[header:], denied: make([]byte, 0, 2*maxBatch)}
	steps := s.steps
	for _, c := range s.calls {
		n := len(c.op.Claims)
		if err := r.decide(&c.op, steps[:n]); err != nil {
			return err
		}
		steps = steps[n:]
	}
	if !bytes.Equal(r.denied, []byte(denied)) {
		return errDisagrees
	}
	return nil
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
	outcomes, admitted := make([]algo.Outcome, 0, 4), true
	for i := range steps {
		step := &steps[i]
		if step.key != notSent && r.keys[step.key].bad && op.Verb != ratelimit.VerbReset {
			op.Err = unreadable(r.keys[step.key].name)
		}
		if !step.isLong() {
			step.ask.Read(r.stateOf(step), r.now)
			admitted = admitted && step.ask.Fits()
			continue
		}
		outcome, err := r.nextOutcome()
		if err != nil {
			return err
		}
		outcomes, admitted = append(outcomes, outcome), admitted && step.ask.FitsAt(outcome.Before)
	}
	if op.Err != nil {
		return nil
	}
	if op.Verb == ratelimit.VerbAllow {
		r.note(steps, admitted)
	}
	for i := range steps {
		if step, d := &steps[i], &op.Decisions[i]; step.isLong() {
			step.ask.Explain(&outcomes[0], admitted, r.now, d)
			outcomes = outcomes[1:]
		} else if step.ask.Settle(admitted, r.now, d) {
			*r.stateOf(step) = step.ask.State
		}
	}
	return nil
}

func (r *replay) stateOf(step *step) *algo.State {
	if step.key == notSent {
		return nil
	}
	return &r.keys[step.key].state
}

func (s *step) isLong() bool { return s.key != notSent && algo.Of(s.ask.Limit).Long }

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
	return algo.Outcome{Before: algo.Level{Units: before}, After: algo.Level{Units: after}, Retry: retry, More: more, Reset: reset, Trace: trace}, nil
}

// note lists a denial as the script does: once for a run, with how many passed before it.
func (r *replay) note(steps []step, admitted bool) {
	for i := range steps {
		if steps[i].key == notSent {
			return // the script was told to deny it
		}
	}
	if number := steps[len(steps)-1].number; number != r.run {
		r.run, r.passed = number, 0
	}
	listed := len(r.denied) > 0 && int(r.denied[len(r.denied)-2]) == r.run
	if admitted {
		r.passed++
	} else if !listed {
		r.denied = append(r.denied, byte(r.run), byte(r.passed))
	}
}
