package ratelimit_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestABadSpecNamesItsFieldAndBound(t *testing.T) {
	type spec = ratelimit.Spec
	for want, change := range map[string]func(*spec){
		"Name: must not be empty":                    func(s *spec) { s.Name = "" },
		"must be one of token_bucket, leaky_bucket":  func(s *spec) { s.Algorithm = ratelimit.BanRecord },
		"Count 100001: must be at most 100000":       func(s *spec) { s.Algorithm, s.Count = ratelimit.Concurrency, 1e5+1 },
		"a period of a month needs a fixed_window":   func(s *spec) { s.Period, s.Calendar = 0, ratelimit.Month },
		"Period 1s: must be left out":                func(s *spec) { s.Algorithm, s.Calendar = ratelimit.FixedWindow, ratelimit.Day },
		"Calendar 9: must be Day":                    func(s *spec) { s.Calendar = 9 },
		"TimeZone UTC: only a period of day":         func(s *spec) { s.TimeZone = time.UTC },
		"Starts 1970-01-02: only a period of week":   func(s *spec) { s.Starts = time.Unix(86400, 0).UTC() },
		"Ban -1s: must be from 0":                    func(s *spec) { s.Ban = -time.Second },
		"MaxBan 1s: needs a ban":                     func(s *spec) { s.MaxBan = time.Second },
		"MaxBan 1s: must be from the ban, 1m0s":      func(s *spec) { s.Ban, s.MaxBan = time.Minute, time.Second },
		"Count -1: must be from 0 to 1000000000000":  func(s *spec) { s.Count = -1 },
		"Count 1000000000001: must be from 0":        func(s *spec) { s.Count = 1e12 + 1 },
		"Count 1000001: must be at most 1000000":     func(s *spec) { s.Algorithm, s.Count = ratelimit.SlidingLog, 1e6+1 },
		"Period 999µs: must be from 1ms to 366 days": func(s *spec) { s.Period = 999 * time.Microsecond },
		"Period 2562047h47m16.854775807s":            func(s *spec) { s.Period = math.MaxInt64 },
		"Burst 1000000000001: must be from 0":        func(s *spec) { s.Burst = 1e12 + 1 },
		"Burst 5: only buckets":                      func(s *spec) { s.Algorithm, s.Burst = ratelimit.FixedWindow, 5 },
		"Slots 5: only a sliding_window":             func(s *spec) { s.Slots = 5 },
		"Slots 1: must be from 2 to 100":             func(s *spec) { s.Algorithm, s.Slots = ratelimit.SlidingWindow, 1 },
		"Slots 101: must be from 2 to 100":           func(s *spec) { s.Algorithm, s.Slots = ratelimit.SlidingWindow, 101 },
	} {
		s := spec{Name: "a", Count: 1, Period: time.Second}
		change(&s)
		_, err := ratelimit.NewLimit(s)
		require.ErrorIs(t, err, ratelimit.ErrInvalid, want)
		require.ErrorContains(t, err, want)
		assert.Panics(t, func() { ratelimit.MustLimit(s) })
	}
}

func TestDefaultsAreFilledIn(t *testing.T) {
	bucket := ratelimit.MustLimit(ratelimit.Spec{Name: "a", Count: 7, Period: time.Second / 3})
	assert.Equal(t, ratelimit.Spec{Name: "a", Count: 7, Period: 333334 * time.Microsecond, Burst: 7}, bucket.Spec())
	assert.Equal(t, 10, newLimit(ratelimit.SlidingWindow, 1, time.Second).Slots())
	assert.Zero(t, ratelimit.MustLimit(ratelimit.Spec{Name: "a", Period: time.Second, Burst: 9}).Capacity())
}

func TestAlgorithmsReadAndWriteAsText(t *testing.T) {
	for i, name := range []string{"token_bucket", "leaky_bucket", "fixed_window", "sliding_log", "sliding_window"} {
		var a ratelimit.Algorithm
		require.NoError(t, a.UnmarshalText([]byte(strings.ToUpper(name))))
		assert.EqualValues(t, i, a)
		text, err := a.MarshalText()
		require.NoError(t, err)
		assert.Equal(t, name, string(text))
	}
	assert.ErrorIs(t, new(ratelimit.Algorithm).UnmarshalText([]byte("gcra")), ratelimit.ErrInvalid)
}
