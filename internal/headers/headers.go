// Package headers describes a decision in HTTP response fields.
package headers

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit"
)

// The default messages of a 429 and of a 503.
const (
	Denied      = "Too many requests, please retry later"
	Unavailable = "The rate limiter is unavailable, please retry later"
)

// names are in net/http's spelling, so that they can go straight into the map.
var names = [...]string{"Ratelimit-Policy", "Ratelimit", "X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset", "Retry-After"}

const remainingName = "X-Ratelimit-Remaining"

// Seconds rounds d up, so that a client that waits that long is not early.
func Seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

// Set describes d in h, unless d allows and h already describes a limit with less remaining.
// RateLimit and RateLimit-Policy follow draft-ietf-httpapi-ratelimit-headers-10.
func Set(h http.Header, d *ratelimit.Decision) {
	l := d.Limit
	if l == nil || d.Unavailable {
		return
	}
	if earlier := h[remainingName]; d.Allowed && len(earlier) == 1 {
		if remaining, err := strconv.ParseInt(earlier[0], 10, 64); err == nil && remaining <= d.Remaining {
			return
		}
	}
	reset, fields := Seconds(d.ResetAfter), len(names)-1
	if d.RetryAfter > 0 {
		reset, fields = Seconds(d.RetryAfter), len(names)
	}

	// All the values are cut from one string, which takes one allocation.
	b := appendString(make([]byte, 0, 160), l.Name())
	name := len(b)
	b = strconv.AppendInt(append(b, ";q="...), l.Count(), 10)
	count := len(b)
	if l.Period()%time.Second == 0 { // w cannot say anything else
		b = strconv.AppendInt(append(b, ";w="...), Seconds(l.Period()), 10)
	}
	policy := len(b)
	b = append(append(b, b[:name]...), ";r="...)
	r := len(b)
	b = append(strconv.AppendInt(b, d.Remaining, 10), ";t="...)
	t := len(b)
	text := string(strconv.AppendInt(b, reset, 10))

	values := &[len(names)]string{text[:policy], text[policy:], text[name+len(";q=") : count], text[r : t-len(";t=")], text[t:], text[t:]}
	for i := range fields {
		h[names[i]] = values[i : i+1 : i+1]
	}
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
