package ratelimit

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"strconv"
	"time"
)

// A ticket's text is base64url of varints and counted strings: a version, an id, and each
// charge; then a CRC, which catches damage. Version 1 has one more number after the id, and no Trace.
const textVersion = 2

// What else is known of a charge.
const (
	flagDegraded = 1 << iota
	flagBooked
	flagShadow
	allFlags = flagDegraded | flagBooked | flagShadow
)

var errBadText = invalid("ticket: the text is not one that MarshalText returned")

// MarshalText returns all that another process needs to end the ticket. From then on the store
// keeps a mark of its ending, so that it is ended once, wherever that is tried. The text
// holds the claims' keys and is not signed, so give it only to those you trust.
func (t *Ticket) MarshalText() ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case !t.went() || t.endings != nil:
		return nil, invalid("MarshalText: the request was not admitted, or its ticket has been ended")
	case t.oldMark.limit != nil:
		return nil, invalid("MarshalText: pass on the text that this ticket came from")
	case t.id == 0:
		t.id = 1 + rand.Int64N(math.MaxInt64)
	}
	b := appendInts(make([]byte, 0, 256), textVersion, t.id)
	for i, c := range t.claims {
		d, spec, cost, flags := &t.decisions[i], c.limit.spec, c.cost, int64(0)
		if !t.holds(i) { // it keeps its place, by which its mark is named
			spec.Count, spec.Burst, cost = 0, 0, 0
		}
		for flag, isSet := range [...]bool{d.Degraded, d.Delay > 0, i >= len(t.Decisions)} {
			if isSet {
				flags |= 1 << flag
			}
		}
		b = append(appendInts(b, int64(len(spec.Name))), spec.Name...)
		b = append(appendInts(b, int64(len(c.key))), c.key...)
		b = appendInts(b, int64(spec.Algorithm), spec.Count, int64(spec.Period), spec.Burst, int64(spec.Slots))
		b = appendInts(b, cost, d.Receipt.At, d.Receipt.Level, d.Receipt.Part, flags, int64(d.ResetAfter))
		if d.Degraded {
			b = appendInts(b, d.Trace)
		}
	}
	return base64.RawURLEncoding.AppendEncode(nil, binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))), nil
}

func appendInts(b []byte, values ...int64) []byte {
	for _, v := range values {
		b = binary.AppendVarint(b, v)
	}
	return b
}

// Resume returns the ticket that some text came from, ready to be ended. Its Request
// holds the claims. The error for any other text wraps [ErrInvalid].
func (l *Limiter) Resume(text []byte) (*Ticket, error) {
	b, err := base64.RawURLEncoding.Strict().AppendDecode(nil, text)
	n := len(b) - crc32.Size
	if err != nil || n < 0 || crc32.ChecksumIEEE(b[:n]) != binary.BigEndian.Uint32(b[n:]) {
		return nil, errBadText
	}
	r := textReader{rest: b[:n]}
	version, id := r.int(textVersion), r.int(math.MaxInt64)
	if version == 1 {
		r.int(math.MaxInt64)
	}
	var request Request
	var decisions []Decision
	for len(r.rest) > 0 && len(decisions) < 2*MaxClaims {
		c, d, shadow := r.charge(version)
		if decisions = append(decisions, d); shadow || len(request.Shadow) > 0 {
			request.Shadow = append(request.Shadow, c)
		} else {
			request.Claims = append(request.Claims, c)
		}
	}
	if r.bad || len(r.rest) > 0 || version == 0 || id == 0 {
		return nil, errBadText
	}
	t := new(Ticket)
	t.start(l, &request)
	t.id = id
	copy(t.decisions, decisions)
	if t.Decision = t.outcome(); version == 1 {
		t.oldMark = t.firstReleaseMark()
	}
	return t, nil
}

type textReader struct {
	rest []byte
	bad  bool
}

func (r *textReader) fail() { r.rest, r.bad = nil, true }

// int reads a number from 0 to most.
func (r *textReader) int(most int64) int64 {
	v, n := binary.Varint(r.rest)
	if n <= 0 || v < 0 || v > most {
		r.fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *textReader) text(longest int) (text string) {
	if n := int(r.int(int64(longest))); n <= len(r.rest) {
		text, r.rest = string(r.rest[:n]), r.rest[n:]
	} else {
		r.fail()
	}
	return text
}

func (r *textReader) charge(version int64) (c Claim, d Decision, shadow bool) {
	name, key := r.text(len(r.rest)), r.text(maxKeyLen+1)
	limit, err := NewLimit(Spec{
		Name: name, Algorithm: Algorithm(r.int(math.MaxUint8)), Count: r.int(maxCount),
		Period: time.Duration(r.int(int64(maxPeriod))), Burst: r.int(maxCount), Slots: int(r.int(maxSlots)),
	})
	if err != nil {
		r.fail()
		return c, d, false
	}
	const latest = 1 << 52 // in microseconds, Lua's exact range
	d = Decision{Allowed: true, Limit: limit, Receipt: Receipt{
		Key: key, Cost: r.int(MaxUsage), At: r.int(latest), Level: r.int(MaxUsage), Part: r.int(limit.Period().Microseconds() - 1),
	}}
	flags := r.int(allFlags)
	if d.Degraded, d.ResetAfter = flags&flagDegraded != 0, time.Duration(r.int(math.MaxInt64)); flags&flagBooked != 0 {
		d.Delay = time.Microsecond // how far ahead no longer matters
	}
	if d.Degraded && version > 1 {
		d.Trace = r.int(math.MaxInt64)
	}
	return Claim{limit: limit, key: key, cost: d.Receipt.Cost}, d, flags&flagShadow != 0
}

// firstReleaseMark returns the one mark that the first release kept for a whole ticket.
func (t *Ticket) firstReleaseMark() Claim {
	life := time.Second
	for i := range t.decisions {
		life = max(life, t.decisions[i].ResetAfter)
	}
	marks := MustLimit(Spec{Name: "ratelimit.receipts", Algorithm: SlidingLog, Count: 1, Period: min(life, maxPeriod)})
	return marks.For(strconv.FormatInt(t.id, 36))
}

// useOldMark peeks at or charges that mark, if the ticket has one, and reports whether it was there.
func (t *Ticket) useOldMark(ctx context.Context, verb Verb) (marked bool, _ error) {
	if t.oldMark.limit == nil {
		return false, nil
	}
	ops := []Op{{Verb: verb, Claims: []Claim{t.oldMark}, Decisions: make([]Decision, 1)}}
	switch t.limiter.do(ctx, ops); {
	case ops[0].Err != nil:
		return false, ops[0].Err
	case ops[0].Decisions[0].Degraded:
		return false, ErrUnavailable
	}
	return !ops[0].Decisions[0].Allowed, nil
}
