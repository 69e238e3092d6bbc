package envoy

import (
	"math"
	"slices"
	"strings"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimit/ratelimit"
)

const day = 24 * time.Hour

type unit struct {
	wire   rlsv3.RateLimitResponse_RateLimit_Unit
	length time.Duration
}

// units runs from longest to shortest.
var units = []unit{
	{rlsv3.RateLimitResponse_RateLimit_YEAR, 365 * day}, {rlsv3.RateLimitResponse_RateLimit_MONTH, 30 * day},
	{rlsv3.RateLimitResponse_RateLimit_WEEK, 7 * day}, {rlsv3.RateLimitResponse_RateLimit_DAY, day},
	{rlsv3.RateLimitResponse_RateLimit_HOUR, time.Hour}, {rlsv3.RateLimitResponse_RateLimit_MINUTE, time.Minute},
	{rlsv3.RateLimitResponse_RateLimit_SECOND, time.Second},
}

func unitNamed(name string) (unit, bool) {
	i := slices.IndexFunc(units, func(u unit) bool { return strings.EqualFold(u.wire.String(), name) })
	return units[max(i, 0)], i >= 0
}

// withPeriod returns spec with a period of some units.
func (s Settings) withPeriod(spec ratelimit.Spec, u unit, times time.Duration) ratelimit.Spec {
	if s.CalendarMonth && u.wire == rlsv3.RateLimitResponse_RateLimit_MONTH && times == 1 {
		spec.Calendar = ratelimit.Month
	} else {
		spec.Period = times * u.length
	}
	return spec
}

// onWire describes a limit in the longest unit that divides its period. No unit divides part of a second.
func onWire(name string, l *ratelimit.Limit) *rlsv3.RateLimitResponse_RateLimit {
	wire := &rlsv3.RateLimitResponse_RateLimit{Name: name, RequestsPerUnit: saturate(l.Count())}
	if i := slices.IndexFunc(units, func(u unit) bool { return l.Period()%u.length == 0 }); i >= 0 {
		if wire.Unit = units[i].wire; l.Period() > units[i].length {
			wire.UnitMultiplier = wrapperspb.UInt32(uint32(l.Period() / units[i].length))
		}
	}
	return wire
}

func saturate(n int64) uint32 { return uint32(min(n, math.MaxUint32)) }
