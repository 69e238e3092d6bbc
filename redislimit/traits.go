package redislimit

import (
	"regexp"
	"strconv"
	"sync/atomic"
)

// traits is what a server's replies have shown of it.
type traits struct {
	lacksMSETEX atomic.Bool
	clockAhead  atomic.Int64 // of ours, in microseconds
}

// now guesses at the server's clock, so that a script can be sent the calendar's edges around it.
func (t *traits) now() int64 {
	return ownClock() + t.clockAhead.Load()
}

func ownClock() int64 { return processStart.UnixMicro() + now().Microseconds() }

// wrongEdges is calendar.lua's error. It comes before anything is written.
var wrongEdges = regexp.MustCompile(`send the edges around (\d+)`)

// learnClock reports whether a script failed because the guess was wrong, and corrects it.
func (t *traits) learnClock(err error) bool {
	found := wrongEdges.FindStringSubmatch(err.Error())
	if found == nil {
		return false
	}
	reading, _ := strconv.ParseInt(found[1], 10, 64)
	t.clockAhead.Store(reading - ownClock())
	return true
}
