package ratelimit

import "crypto/sha256"

const (
	// MaxClaims is the most claims that one call takes.
	MaxClaims = 64
	// MaxUsage is where a key's usage saturates under Charge. Any larger cost counts as this.
	MaxUsage = 2 * maxCount

	maxKeyLen = 256
)

// Claim asks for units of one limit on behalf of one key. Make one with [Limit.For].
type Claim struct {
	limit *Limit
	key   string
	cost  int64
}

// For claims one unit for key, which is any bytes, the empty string included.
func (l *Limit) For(key string) Claim {
	if len(key) > maxKeyLen {
		key = shorten(key)
	}
	return Claim{limit: l, key: key, cost: 1}
}

// Under returns the claim with the same key and cost, on another limit.
func (c Claim) Under(l *Limit) Claim {
	c.limit = l
	return c
}

// shorten bounds what a key can make a store hold. The result is one byte longer
// than any key that is left whole, so the two kinds cannot collide.
func shorten(key string) string {
	sum := sha256.Sum256([]byte(key))
	return key[:maxKeyLen+1-len(sum)] + string(sum[:])
}

// N returns the claim with another cost. A cost of 0 charges nothing; a negative one is [ErrInvalid].
func (c Claim) N(cost int64) Claim {
	c.cost = min(cost, MaxUsage)
	return c
}

// Limit returns the limit claimed.
func (c Claim) Limit() *Limit { return c.limit }

// Key returns the key. Past 256 bytes, its end is replaced by a hash of the whole.
func (c Claim) Key() string { return c.key }

// Cost returns the units claimed.
func (c Claim) Cost() int64 { return c.cost }

func (c Claim) valid() bool { return c.limit != nil && c.limit.period != 0 && c.cost >= 0 }

func (c Claim) sameState(other Claim) bool {
	return c.limit.identity == other.limit.identity && c.key == other.key
}

func validateClaims(claims []Claim) error {
	if len(claims) < 1 || len(claims) > MaxClaims {
		return invalid("number of claims %d: must be from 1 to %d", len(claims), MaxClaims)
	}
	for _, c := range claims {
		switch {
		case c.cost < 0:
			return invalid("cost %d: must not be negative", c.cost)
		case !c.valid():
			return invalid("claim: its Limit must come from NewLimit or MustLimit")
		}
	}
	return nil
}

func indexOfState(claims []Claim, c Claim) int {
	for i := range claims {
		if claims[i].sameState(c) {
			return i
		}
	}
	return -1
}

// plus adds those of others that are on c's state, under the tightest limit.
func (c Claim) plus(others []Claim) Claim {
	for _, other := range others {
		if !other.sameState(c) {
			continue
		}
		if c = c.N(c.cost + other.cost); other.limit.isTighterThan(c.limit) {
			c.limit = other.limit
		}
	}
	return c
}
