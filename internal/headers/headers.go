// Package headers describes a decision in HTTP response fields.
package headers

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit"
)

// The default messages of a 429 and of a 503.
const (
	Denied      = "Too many requests, please retry later"
	Unavailable = "The rate limiter is unavailable, please retry later"
)

// These are in net/http's spelling, so that they can go straight into the map.
const (
	policyName     = "Ratelimit-Policy"
	stateName      = "Ratelimit"
	limitName      = "X-Ratelimit-Limit"
	remainingName  = "X-Ratelimit-Remaining"
	resetName      = "X-Ratelimit-Reset"
	retryAfterName = "Retry-After"
)

// Seconds rounds d up, so that a client that waits that long is not early.
func Seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

// Set describes d in h, unless d allows and h already describes a limit with less remaining.
// RateLimit and RateLimit-Policy follow draft-ietf-httpapi-ratelimit-headers-10.
func Set(h http.Header, d *ratelimit.Decision) {
	l := d.Limit
	if l == nil || d.Unavailable || d.Allowed && leavesAtMost(h, d.Remaining) {
		return
	}
	name := string(appendString(make([]byte, 0, 32), l.Name()))
	count, remaining := strconv.FormatInt(l.Count(), 10), strconv.FormatInt(d.Remaining, 10)
	reset := strconv.FormatInt(Seconds(cmp.Or(d.RetryAfter, d.ResetAfter)), 10)
	more := strconv.FormatInt(Seconds(cmp.Or(d.RetryAfter, d.MoreAfter)), 10)
	if l.Algorithm() == ratelimit.Concurrency { // which has no window to reset
		reset = more
	}

	values := make([]string, 0, 6) // one allocation for all the fields
	set := func(name, value string) {
		values = append(values, value)
		h[name] = slices.Clip(values[len(values)-1:])
	}
	set(policyName, name+";q="+count+windowOf(d))
	set(stateName, name+";r="+remaining+";t="+more)
	set(limitName, count)
	set(remainingName, remaining)
	set(resetName, reset)
	if d.RetryAfter > 0 {
		set(retryAfterName, reset)
	}
}

// windowOf returns the rest of a policy: its window, or for slots its unit.
func windowOf(d *ratelimit.Decision) string {
	period := d.Limit.Period()
	if d.Limit.Calendar() != 0 && d.Receipt.At != 0 {
		start, end := d.Limit.Window(time.UnixMicro(d.Receipt.At))
		period = end.Sub(start)
	}
	switch {
	case d.Limit.Algorithm() == ratelimit.Concurrency:
		return `;qu="concurrent-requests"`
	case period%time.Second != 0: // w cannot say that
		return ""
	}
	return ";w=" + strconv.FormatInt(Seconds(period), 10)
}

// leavesAtMost reports whether h describes a limit with no more than some units remaining.
func leavesAtMost(h http.Header, units int64) bool {
	values := h[remainingName]
	if len(values) != 1 {
		return false
	}
	remaining, err := strconv.ParseInt(values[0], 10, 64)
	return err == nil && remaining <= units
}

// appendString appends a Structured Field string. That holds only printable ASCII,
// so other bytes are percent-encoded.
func appendString(b []byte, s string) []byte {
	b = append(b, '"')
	for _, c := range []byte(s) {
		switch {
		case c == '"' || c == '\\':
			b = append(b, '\\', c)
		case c < ' ' || c > '~':
			b = append(b, fmt.Sprintf("%%%02x", c)...)
		default:
			b = append(b, c)
		}
	}
	return append(b, '"')
}
