package httplimit

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/headers"
)

// A number of seconds from epochSeconds on is a time, and from epochMillis on one in milliseconds. As waits they would be decades.
const epochSeconds, epochMillis = 1e9, 1e12

// resetFields pairs the fields in which servers say that nothing remains, and until when.
var resetFields = [][2]string{
	{"Ratelimit-Remaining", "Ratelimit-Reset"},
	{"X-Ratelimit-Remaining", "X-Ratelimit-Reset-After"},
	{"X-Ratelimit-Remaining", "X-Ratelimit-Reset"},
	{"X-Rate-Limit-Remaining", "X-Rate-Limit-Reset"},
	{"X-Ratelimit-Remaining-Requests", "X-Ratelimit-Reset-Requests"},
	{"X-Ratelimit-Remaining-Tokens", "X-Ratelimit-Reset-Tokens"},
}

// statedWait returns how long a refusal asks the client to stay away, up to maxPause.
func statedWait(h http.Header) (wait time.Duration, stated bool) {
	now, err := http.ParseTime(h.Get("Date")) // times are by the server's own clock, if it sent that
	if err != nil {
		now = time.Now()
	}
	for _, name := range []string{"Retry-After-Ms", "X-Ms-Retry-After-Ms"} {
		if wait, stated = readWait(h.Get(name)+"ms", now); stated {
			return wait, true
		}
	}
	if wait, stated = readWait(h.Get("Retry-After"), now); stated {
		return wait, true
	}
	if remaining, seconds, ok := headers.ReadState(h.Values("Ratelimit")); ok && remaining == 0 {
		return readWait(seconds, now)
	}
	for _, fields := range resetFields {
		remaining, err := strconv.ParseFloat(h.Get(fields[0]), 64)
		if wait, stated = readWait(h.Get(fields[1]), now); stated && err == nil && remaining <= 0 {
			return wait, true
		}
	}
	return 0, false
}

// readWait reads seconds, a Unix time, a date, or a duration such as "6m0s".
func readWait(value string, now time.Time) (wait time.Duration, ok bool) {
	value = strings.TrimSpace(value)
	seconds, err := strconv.ParseFloat(value, 64)
	switch {
	case err == nil && seconds >= epochMillis:
		seconds = seconds/1000 - float64(now.UnixMilli())/1000
	case err == nil && seconds >= epochSeconds:
		seconds -= float64(now.UnixMilli()) / 1000
	case err == nil && seconds >= 0:
	default:
		if duration, err := time.ParseDuration(value); err == nil && duration >= 0 {
			seconds = duration.Seconds()
		} else if until, err := http.ParseTime(value); err == nil {
			seconds = until.Sub(now).Seconds()
		} else if until, err := time.Parse(time.RFC3339, value); err == nil {
			seconds = until.Sub(now).Seconds()
		} else {
			return 0, false
		}
	}
	return time.Duration(min(max(seconds, 0), maxPause.Seconds()) * float64(time.Second)), true
}
