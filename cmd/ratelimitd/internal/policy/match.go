package policy

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/wildcard"
	"github.com/ratelimit/ratelimit/internal/clientip"
)

// match holds if all its conditions do.
type match []condition

// condition holds if the request has the attribute, and any pattern fits it.
type condition struct {
	attribute string
	written   []string
	examples  []string // only for Check
	exact     map[string]bool
	wildcards []wildcard.Pattern
	networks  []netip.Prefix
}

func (m match) String() string {
	var parts []string
	for _, c := range m {
		parts = append(parts, c.attribute+" is "+strings.Join(c.written, " or "))
	}
	return cmp.Or(strings.Join(parts, ", and "), "every request")
}

func (m match) holds(a Attributes) bool {
	return !slices.ContainsFunc(m, func(c condition) bool { return !c.holds(a) })
}

func (c *condition) holds(a Attributes) bool {
	value, ok := a[c.attribute]
	if !ok || c.exact[value] || slices.ContainsFunc(c.wildcards, func(p wildcard.Pattern) bool { return p.Match(value) }) {
		return ok
	}
	if len(c.networks) == 0 {
		return false
	}
	addr := clientip.Parse(value)
	return slices.ContainsFunc(c.networks, func(n netip.Prefix) bool { return n.Contains(addr) })
}

// index finds the matches that hold without trying each. It files every match under
// clues from its rarest condition: text or a network that a fitting value must have.
type index struct {
	all    []match
	always []int // those with no condition
	probes []probe
	filed  map[clue][]int
}

// probe is a way to take a clue from a request.
type probe struct {
	attribute string
	part      part
	length    int
}

type part uint8

const (
	whole part = iota
	prefix
	suffix
	network
)

type clue struct {
	probe
	text    string
	network netip.Prefix
}

func (c *condition) clues() (clues []clue) {
	for text := range c.exact {
		clues = append(clues, clue{probe: probe{c.attribute, whole, 0}, text: text})
	}
	for _, p := range c.wildcards {
		where, text := prefix, p[0]
		if last := p[len(p)-1]; len(last) > len(text) {
			where, text = suffix, last
		}
		clues = append(clues, clue{probe: probe{c.attribute, where, len(text)}, text: text})
	}
	for _, n := range c.networks {
		clues = append(clues, clue{probe: probe{c.attribute, network, n.Bits()}, network: n})
	}
	return clues
}

func (p probe) take(a Attributes) (c clue, ok bool) {
	c.probe = p
	c.text, ok = a[p.attribute]
	switch {
	case !ok || p.part == whole:
	case p.part == network:
		c.network, _ = clientip.Parse(c.text).Prefix(p.length)
		c.text = ""
	case len(c.text) < p.length:
		ok = false
	case p.part == prefix:
		c.text = c.text[:p.length]
	default:
		c.text = c.text[len(c.text)-p.length:]
	}
	return c, ok
}

func newIndex(all []match) *index {
	uses := map[clue]int{}
	for _, m := range all {
		for _, c := range m {
			for _, clue := range c.clues() {
				uses[clue]++
			}
		}
	}
	x, probed := &index{all: all, filed: map[clue][]int{}}, map[probe]bool{}
	for i, m := range all {
		var rarest []clue
		least := len(all) * 2
		for _, c := range m {
			clues, most := c.clues(), 0
			for _, clue := range clues {
				most = max(most, uses[clue])
			}
			if rarest == nil || most < least {
				rarest, least = clues, most
			}
		}
		for _, c := range rarest {
			if x.filed[c] = append(x.filed[c], i); !probed[c.probe] {
				x.probes, probed[c.probe] = append(x.probes, c.probe), true
			}
		}
		if len(m) == 0 {
			x.always = append(x.always, i)
		}
	}
	return x
}

// matches appends the positions of the matches that hold, in order. With onlyFirst, it may leave out later ones.
func (x *index) matches(found []int, a Attributes, onlyFirst bool) []int {
	found = append(found, x.always...)
	for _, p := range x.probes {
		c, ok := p.take(a)
		if !ok {
			continue
		}
		for _, i := range x.filed[c] {
			if x.all[i].holds(a) {
				if found = append(found, i); onlyFirst {
					break
				}
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}
