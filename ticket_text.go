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
	flagCalendar
	flagBan
	allFlags = 1<<iota - 1
)

// maxOffset is more seconds than any zone is from UTC.
const maxOffset = 24 * 60 * 60

var errBadText = invalid("ticket: the text is not one that MarshalText returned")

// MarshalText returns all that another process needs to end the ticket. From then on the store
// keeps a mark of its ending, so that it is ended once, wherever that is tried. The text
// holds the claims' keys and is not signed, so give it only to those you trust. The ticket stops renewing
// its slots: that is now for whoever has the text, with [Ticket.Renew].
func (t *Ticket) MarshalText() ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case !t.went() || t.endings != nil:
		return nil, invalid("MarshalText: the request was not admitted, or its ticket has been ended")
	case t.oldMark.limit != nil:
		return nil, invalid("MarshalText: pass on the text that this ticket came from")
	case t.id == 0:
		t.id, t.issued = 1+rand.Int64N(math.MaxInt64), time.Now().Unix()
	}
	t.keeper.stop()
	b := appendInts(make([]byte, 0, 256), textVersion, t.id)
	for i, c := range t.claims {
		d, spec, cost, flags := &t.decisions[i], c.limit.spec, c.cost, int64(0)
		if !t.holds(i) { // it keeps its place, by which its mark is named
			spec.Count, spec.Burst, cost = 0, 0, 0
		}
		for flag, isSet := range [...]bool{d.Degraded, d.Delay > 0, i >= len(t.Decisions), spec.Calendar != 0, spec.Ban > 0} {
			if isSet {
				flags |= 1 << flag
			}
		}
		b = appendText(appendText(b, spec.Name), c.key)
		b = appendInts(b, int64(spec.Algorithm), spec.Count, int64(spec.Period), spec.Burst, int64(spec.Slots))
		b = appendInts(b, cost, d.Receipt.At, d.Receipt.Level, d.Receipt.Part, flags, int64(d.ResetAfter))
		if d.Degraded {
			b = appendInts(b, d.Trace)
		}
		if spec.Calendar != 0 {
			_, offset := time.UnixMicro(d.Receipt.At).In(spec.TimeZone).Zone()
			b = appendInts(appendText(b, spec.TimeZone.String()), int64(offset)+maxOffset, int64(spec.Calendar), spec.Starts.Unix()-time.Time{}.Unix(), t.issued)
		}
		if spec.Ban > 0 {
			b = appendInts(b, int64(spec.Ban), int64(spec.MaxBan))
		}
		if c.isForSlots() {
			b = appendInts(b, d.Receipt.Holder, d.Receipt.Cost)
		}
	}
	return base64.RawURLEncoding.AppendEncode(nil, binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))), nil
}

func appendText(b []byte, text string) []byte {
	return append(appendInts(b, int64(len(text))), text...)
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
	t.id, t.issued = id, r.issued
	copy(t.decisions, decisions)
	if t.Decision = t.outcome(); version == 1 {
		t.oldMark = t.firstReleaseMark()
	}
	return t, nil
}

type textReader struct {
	rest   []byte
	bad    bool
	issued int64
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
	spec := Spec{
		Name: name, Algorithm: Algorithm(r.int(math.MaxUint8)), Count: r.int(maxCount),
		Period: time.Duration(r.int(int64(maxPeriod))), Burst: r.int(maxCount), Slots: int(r.int(maxSlots)),
	}
	const latest = 1 << 52 // in microseconds, Lua's exact range
	cost := r.int(MaxUsage)
	d = Decision{Allowed: true, Receipt: Receipt{
		Key: key, Cost: cost, At: r.int(latest), Level: r.int(MaxUsage), Part: r.int(max(spec.Period.Microseconds()-1, 0)),
	}}
	flags := r.int(allFlags)
	if d.Degraded, d.ResetAfter = flags&flagDegraded != 0, time.Duration(r.int(math.MaxInt64)); flags&flagBooked != 0 {
		d.Delay = time.Microsecond // how far ahead no longer matters
	}
	if d.Degraded && version > 1 {
		d.Trace = r.int(math.MaxInt64)
	}
	if flags&flagCalendar != 0 {
		spec.TimeZone = zoneNamed(r.text(maxKeyLen), int(r.int(2*maxOffset)-maxOffset))
		spec.Calendar, spec.Starts = Calendar(r.int(int64(Year))), time.Unix(time.Time{}.Unix()+r.int(latest), 0).UTC()
		r.issued = r.int(latest)
	}
	if flags&flagBan != 0 {
		spec.Ban, spec.MaxBan = time.Duration(r.int(int64(maxPeriod))), time.Duration(r.int(int64(maxPeriod)))
	}
	if spec.Algorithm == Concurrency {
		d.Receipt.Holder, d.Receipt.Cost = r.int(math.MaxInt64), r.int(MaxUsage)
	}
	var err error
	if d.Limit, err = NewLimit(spec); err != nil {
		r.fail()
		return c, d, false
	}
	return Claim{limit: d.Limit, key: key, cost: cost}, d, flags&flagShadow != 0
}

// zoneNamed returns a zone from the database or, for one that is not in it, the offset that it had.
func zoneNamed(name string, offset int) *time.Location {
	if zone, err := LoadZone(name); err == nil {
		return zone
	}
	return time.FixedZone(name, offset)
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
