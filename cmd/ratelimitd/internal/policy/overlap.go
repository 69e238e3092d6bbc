package policy

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/wildcard"
)

// whyNever says why no request reaches the rule's i'th override, or returns "".
// It compares matches in pairs, so it misses an override that only several others cover together.
func (r *Rule) whyNever(i int) string {
	own := r.index.all[i]
	for _, c := range own {
		if slices.ContainsFunc(r.match, c.excludes) {
			return "the limit matches no such " + c.attribute
		}
	}
	required, example := slices.Concat(r.match, own), Attributes{}
	for _, c := range required {
		example[c.attribute] = c.examples[0]
	}
	for _, c := range own { // if it can be, the example is one that the limit matches
		for _, outer := range r.match {
			if i := slices.IndexFunc(c.examples, outer.fits); outer.attribute == c.attribute && i >= 0 {
				example[c.attribute] = c.examples[i]
			}
		}
	}
	for _, earlier := range r.index.matches(nil, example, false) {
		asksMore := slices.ContainsFunc(r.index.all[earlier], func(c condition) bool { return !slices.ContainsFunc(required, c.covers) })
		if earlier < i && !asksMore {
			return fmt.Sprintf("override %d (%v) comes first", earlier+1, r.index.all[earlier])
		}
	}
	return ""
}

// listExamples notes a value for each pattern. A * becomes a character that only another * fits.
func (c *condition) listExamples() {
	c.examples = slices.Sorted(maps.Keys(c.exact))
	for _, p := range c.wildcards {
		c.examples = append(c.examples, strings.Join(p, "\x00"))
	}
	for _, n := range c.networks {
		c.examples = append(c.examples, n.Addr().String())
	}
}

func (c *condition) fits(value string) bool { return c.holds(Attributes{c.attribute: value}) }

// covers reports whether c holds whenever other does.
func (c *condition) covers(other condition) bool {
	missesValue := slices.ContainsFunc(other.examples, func(value string) bool { return !c.fits(value) })
	missesNetwork := slices.ContainsFunc(other.networks, func(inner netip.Prefix) bool {
		return !slices.ContainsFunc(c.networks, func(outer netip.Prefix) bool { return outer.Bits() <= inner.Bits() && outer.Overlaps(inner) })
	})
	return c.attribute == other.attribute && !missesValue && !missesNetwork
}

// excludes reports whether c and other never hold together.
func (c *condition) excludes(other condition) bool {
	sharesValue := slices.ContainsFunc(c.examples, other.fits) || slices.ContainsFunc(other.examples, c.fits)
	wildcardsMeet := slices.ContainsFunc(c.wildcards, func(p wildcard.Pattern) bool { return slices.ContainsFunc(other.wildcards, p.Overlaps) })
	mixesKinds := len(c.wildcards)*len(other.networks)+len(c.networks)*len(other.wildcards) > 0
	return c.attribute == other.attribute && !sharesValue && !wildcardsMeet && !mixesKinds
}
