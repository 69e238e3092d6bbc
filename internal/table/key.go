package table

import (
	"hash/maphash"
	"strings"

	"github.com/ratelimit/ratelimit"
)

// Key names one state: it is 128 bits of hash of a claim's key and its limit's identity. The seeds
// are secret, so nobody can choose two that collide, and among 10^12 keys the chance is 10^-15.
// Keeping the text instead would cost its bytes, and a cache miss to compare them.
type Key struct{ high, low uint64 }

var highSeed, lowSeed = maphash.MakeSeed(), maphash.MakeSeed()

// KeyOf returns the key of the state that c claims.
func KeyOf(c ratelimit.Claim) Key {
	text, id := c.Key(), c.Limit().Identity()
	return Key{high: maphash.String(highSeed, text) + id, low: maphash.String(lowSeed, text) ^ id}
}

// Keep returns c without its hold on the memory that its key was cut from.
func Keep(c ratelimit.Claim) ratelimit.Claim {
	kept := c.Limit().For(strings.Clone(c.Key())).N(c.Cost())
	if kept != c { // a key that was shortened, and so is a copy already
		return c
	}
	return kept
}
