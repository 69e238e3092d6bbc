// Package scripts holds the Lua that decides inside Redis. It is redislimit's other half,
// and what a script takes and returns may change in any release.
//
// Redis runs a script from its first line each time, so each is put together from only the pieces
// that its batch needs: prelude.lua, a way to write, and algorithms inside allow.lua or batch.lua.
//
// An algorithm's file sees its limit as count_text, count, period and shape, which is text. It defines
// these functions of a key's state s, whose usage is s.units and s.part and stops at 2e12:
//
//	advance(s, value)     fills in s from the stored value, less what has stopped counting. It returns
//	                      whether it could read that, and whether the clock stepped back.
//	add(s, cost, at)      charges cost as of a time that is not after now.
//	save(s)               returns the value to store, and the microseconds for which it counts.
//	take_rate(s, decides, admitted)
//	                      only where s has a rate, and it is not count. It returns whether to write.
//
// It sets s.lasts_as_long if the stored value counts for as long as any new one could, and
// VALUES_RECUR if many keys hold the same value. A general batch also needs these:
//
//	blank()               makes s with all its fields at once, because growing a table is slow.
//	refund(s, ask)        gives back up to ask.cost of the charge made at ask.at.
//	raise(s, ask, at)     only where that is not adding whole units.
//	emptied(s)            only where s must hear that its usage has gone.
//	apply(s, ask, holder) only for slots, in place of add, refund and raise.
//	wait(s, room), trace(s)
//	                      only where the state is too long to send. advance is then given the key.
package scripts

import (
	"embed"
	"fmt"
	"strings"
)

//go:embed *.lua
var files embed.FS

// Lines of Lua that say where pieces are joined and cut.
const (
	algorithmsMark = "-- ALGORITHMS\n"
	generalMark    = "-- ONLY IN A GENERAL BATCH\n"
)

// Allow returns the script that allow.lua describes, for the algorithm in some file.
// If together is set, it writes with MSETEX where it can.
func Allow(algorithm string, together bool) string {
	deciding, _, _ := strings.Cut(piece(algorithm), generalMark)
	return compose("allow", deciding, together)
}

// Batch returns the script that batch.lua describes, for the algorithms in some files.
func Batch(algorithms []string, together bool) string {
	var definitions strings.Builder
	for _, name := range algorithms {
		fmt.Fprintf(&definitions, "algorithms.%s = function(count_text, count, period, shape)\n%send\n", name, piece(name))
	}
	return compose("batch", definitions.String(), together)
}

func compose(driver, algorithms string, together bool) string {
	start := piece("prelude") + piece("write_each")
	if together {
		start += piece("write_together")
	}
	return start + strings.Replace(piece(driver), algorithmsMark, algorithms, 1)
}

func piece(name string) string {
	text, err := files.ReadFile(name + ".lua")
	if err != nil {
		panic(err) // the names are this module's own
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n") // as Git may check it out
}
