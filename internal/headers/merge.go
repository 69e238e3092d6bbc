package headers

import (
	"net/http"
	"regexp"
	"strconv"
)

var limitNames = [...]string{policyName, stateName, limitName, remainingName, resetName}

// KeepStricter leaves one description in h, where a proxied response has added its own to the one that [Set] made.
func KeepStricter(h http.Header, status int) {
	states, remainders := h[stateName], h[remainingName]
	if len(states) == 0 || len(remainders) == 0 || len(states) == 1 && len(remainders) == 1 {
		return
	}
	ours, _ := strconv.ParseInt(remainders[0], 10, 64)
	theirs, _, stated := ReadState(states[1:])
	if len(remainders) > 1 {
		var err error
		theirs, err = strconv.ParseInt(remainders[1], 10, 64)
		stated = err == nil
	}
	keepTheirs := status == http.StatusTooManyRequests || stated && theirs < ours
	for _, name := range limitNames {
		switch values := h[name]; {
		case len(values) > 1 && keepTheirs:
			h[name] = values[1:]
		case len(values) > 1:
			h[name] = values[:1]
		case keepTheirs:
			delete(h, name)
		}
	}
}

// stateItem matches an item of the RateLimit field, in draft 10's words or draft 7's.
var stateItem = regexp.MustCompile(`\b(?:r|remaining)=(\d+)(?:[;,]\s*(?:t|reset)=(\d+))?`)

// ReadState returns the least remaining in some RateLimit fields, and the seconds until there is more, as text.
func ReadState(values []string) (remaining int64, seconds string, ok bool) {
	for _, value := range values {
		for _, item := range stateItem.FindAllStringSubmatch(value, -1) {
			if r, err := strconv.ParseInt(item[1], 10, 64); err == nil && (!ok || r < remaining) {
				remaining, seconds, ok = r, item[2], true
			}
		}
	}
	return remaining, seconds, ok
}
