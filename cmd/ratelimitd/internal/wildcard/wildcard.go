// Package wildcard matches text against patterns in which * stands for anything, / included.
package wildcard

import "strings"

// Pattern is the literal text between a pattern's stars.
type Pattern []string

// New compiles a pattern.
func New(pattern string) Pattern { return strings.Split(pattern, "*") }

// Match reports whether all of text fits the pattern. It never backtracks.
func (p Pattern) Match(text string) bool {
	if len(p) == 1 {
		return text == p[0]
	}
	text, ok := strings.CutPrefix(text, p[0])
	for i := 1; ok && i < len(p)-1; i++ {
		_, text, ok = strings.Cut(text, p[i])
	}
	return ok && strings.HasSuffix(text, p[len(p)-1])
}

// Overlaps reports whether some text fits both patterns. Each has a *, so only their ends can clash.
func (p Pattern) Overlaps(q Pattern) bool {
	pEnd, qEnd := p[len(p)-1], q[len(q)-1]
	startsAgree := strings.HasPrefix(p[0], q[0]) || strings.HasPrefix(q[0], p[0])
	return startsAgree && (strings.HasSuffix(pEnd, qEnd) || strings.HasSuffix(qEnd, pEnd))
}
