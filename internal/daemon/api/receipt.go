package api

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/daemon/policy"
	"github.com/ratelimit/ratelimit/internal/daemon/web"
	"github.com/ratelimit/ratelimit/internal/gate"
	"github.com/ratelimit/ratelimit/internal/headers"
)

// A receipt carries all that a refund needs, so that any replica can take it. It is
// base64url of varints and counted strings: a version, a nonce, the replica, and each
// charge; then a CRC, which catches damage. It is not signed: callers of this API
// choose their own attributes, so they are trusted already.
const receiptVersion = 1

const maxPeriod = 366 * 24 * time.Hour

var errBadReceipt = web.Errorf(http.StatusBadRequest, "receipt is not one that this service returned")

// newReceipt returns "" if nothing was charged.
func (s *server) newReceipt(entries []gate.Entry) string {
	b := appendInts(make([]byte, 0, 256), receiptVersion, rand.Int64(), int64(s.replica))
	empty := len(b)
	for i := range entries {
		if d := &entries[i].Decision; d.Receipt.Cost > 0 {
			l, r, degraded := d.Limit.Spec(), &d.Receipt, int64(0)
			if d.Degraded {
				degraded = 1
			}
			b = append(appendInts(b, int64(len(l.Name))), l.Name...)
			b = append(appendInts(b, int64(len(r.Key))), r.Key...)
			b = appendInts(b, int64(l.Algorithm), l.Count, int64(l.Period), l.Burst, int64(l.Slots), r.Cost, r.At, r.Level, r.Part, degraded, int64(d.ResetAfter))
		}
	}
	if len(b) == empty {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b)))
}

func appendInts(b []byte, values ...int64) []byte {
	for _, v := range values {
		b = binary.AppendVarint(b, v)
	}
	return b
}

type receiptReader struct {
	rest []byte
	bad  bool
}

// int reads a number from 0 to most.
func (r *receiptReader) int(most int64) int64 {
	v, n := binary.Varint(r.rest)
	if n <= 0 || v < 0 || v > most {
		r.rest, r.bad = nil, true
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *receiptReader) text() (text string) {
	n := r.int(int64(len(r.rest)) - 1)
	if n > int64(len(r.rest)) {
		r.rest, r.bad = nil, true
		return ""
	}
	text, r.rest = string(r.rest[:n]), r.rest[n:]
	return text
}

// readReceipt returns the charges on limits that still exist, and a claim that only one use of the receipt gets.
func (s *server) readReceipt(receipt string, p *policy.Policy) (charges []gate.Entry, once ratelimit.Claim, _ error) {
	b, err := base64.RawURLEncoding.Strict().DecodeString(receipt)
	n := len(b) - crc32.Size
	if err != nil || n < 0 || crc32.ChecksumIEEE(b[:n]) != binary.BigEndian.Uint32(b[n:]) {
		return nil, once, errBadReceipt
	}
	const most = math.MaxInt64
	r := receiptReader{rest: b[:n]}
	version, nonce, replica, lasts := r.int(most), r.int(most), r.int(most), time.Second
	for len(r.rest) > 0 && len(charges) < ratelimit.MaxClaims {
		name, key := r.text(), r.text()
		limit, err := ratelimit.NewLimit(ratelimit.Spec{
			Name: name, Algorithm: ratelimit.Algorithm(r.int(255)), Count: r.int(most), Period: time.Duration(r.int(most)), Burst: r.int(most), Slots: int(r.int(255)),
		})
		if err != nil {
			return nil, once, errBadReceipt
		}
		d := ratelimit.Decision{Limit: limit, Receipt: ratelimit.Receipt{
			Cost: r.int(ratelimit.MaxUsage), At: r.int(1 << 52), Level: r.int(ratelimit.MaxUsage), Part: r.int(limit.Period().Microseconds() - 1),
		}}
		d.Degraded, lasts = r.int(1) == 1, max(lasts, time.Duration(r.int(most)))
		if d.Degraded && replica != int64(s.replica) && !r.bad {
			return nil, once, web.Errorf(http.StatusConflict, "this charge was made on the fallback, so only the replica that made it can refund it")
		}
		if p.Rule(name) != nil {
			charges = append(charges, gate.Entry{Claim: limit.ForStored(key).N(d.Receipt.Cost), Decision: d})
		}
	}
	if r.bad || version != receiptVersion {
		return nil, once, errBadReceipt
	}
	// The mark of a used receipt lasts as long as its charges could.
	used := ratelimit.MustLimit(ratelimit.Spec{Name: "ratelimit.receipts", Algorithm: ratelimit.SlidingLog, Count: 1, Period: min(lasts, maxPeriod)})
	return charges, used.For(strconv.FormatInt(nonce, 36)), nil
}

func (s *server) refund(w http.ResponseWriter, r *http.Request) error {
	var req struct {
		Receipt string `json:"receipt"`
		Cost    *int64 `json:"cost"`
	}
	if err := web.Read(w, r, &req); err != nil {
		return err
	}
	cost, err := readCost(req.Cost, ratelimit.MaxUsage)
	if err != nil {
		return err
	}
	charges, once, err := s.readReceipt(req.Receipt, s.Policy())
	if err != nil {
		return err
	}
	ctx := context.WithoutCancel(r.Context())
	switch d, err := s.Limiter.Allow(ctx, once); {
	case err != nil || d.Unavailable:
		return web.Errorf(http.StatusServiceUnavailable, headers.Unavailable)
	case !d.Allowed:
		return web.Errorf(http.StatusConflict, "this receipt has been refunded already")
	case d.Degraded && slices.ContainsFunc(charges, func(e gate.Entry) bool { return !e.Decision.Degraded }):
		_ = s.Limiter.Refund(ctx, d, once) // cannot fail: it is in memory
		return web.Errorf(http.StatusServiceUnavailable, "without Redis, it is not known whether this receipt has been used; please retry later")
	}
	for i := range charges {
		charges[i].Claim = charges[i].Claim.N(cost) // a refund stops at what was charged
	}
	d, err := gate.Apply(ctx, s.Limiter, ratelimit.VerbRefund, charges)
	if err == nil {
		web.Write(w, http.StatusOK, newAnswer(&d, charges))
	}
	return err
}
