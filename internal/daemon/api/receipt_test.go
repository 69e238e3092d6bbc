package api

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/daemon/policy"
	"github.com/ratelimit/ratelimit/internal/gate"
	"github.com/ratelimit/ratelimit/local"
)

// FuzzReceipts gets past the checksum, as a forger would. No receipt may add usage.
func FuzzReceipts(f *testing.F) {
	s, limit := new(server), ratelimit.MustLimit(ratelimit.Spec{Name: "a", Count: 5, Period: time.Hour})
	p := &policy.Policy{Rules: []*policy.Rule{{Limit: limit}}}
	seed, _ := base64.RawURLEncoding.DecodeString(s.newReceipt([]gate.Entry{{Decision: ratelimit.Decision{Limit: limit, Receipt: ratelimit.Receipt{Key: "k", Cost: 1, Level: 1}}}}))
	f.Add(seed[:len(seed)-crc32.Size])
	f.Fuzz(func(t *testing.T, b []byte) {
		charges, _, err := s.readReceipt(base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(slices.Clip(b), crc32.ChecksumIEEE(b))), p)
		if err == nil {
			d, err := gate.Apply(t.Context(), ratelimit.New(local.New(nil)), ratelimit.VerbRefund, charges)
			require.NoError(t, err)
			require.Zero(t, d.ResetAfter)
		}
	})
}
