package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
)

// Explanation says what one rule makes of a request.
type Explanation struct {
	Application
	// Applies is false if the rule does not match. Why then says which conditions fail, and Application has only the Rule.
	Applies bool
	Why     string
}

// Explain goes through every rule, in the file's order. Its error is a [BadAttribute].
func (p *Policy) Explain(a Attributes) ([]Explanation, error) {
	applied, err := p.apply(nil, a)
	if err != nil {
		return nil, err
	}
	var all []Explanation
	for _, r := range p.Rules {
		i := slices.IndexFunc(applied, func(x Application) bool { return x.Rule == r })
		switch {
		case i < 0:
			all = append(all, Explanation{Application: Application{Rule: r}, Why: r.match.whyNot(a)})
		case r.match.holds(a):
			all = append(all, Explanation{applied[i], true, r.Matches()})
		default:
			all = append(all, Explanation{applied[i], true, r.Matches() + ", as some backends would read the path"})
		}
	}
	return all, nil
}

func (m match) whyNot(a Attributes) string {
	var reasons []string
	for _, c := range m {
		wanted := strings.Join(c.written, " or ")
		if _, given := a[c.attribute]; !given {
			reasons = append(reasons, fmt.Sprintf("there is no %s, which must be %s", c.attribute, wanted))
		} else if !c.holds(a) {
			reasons = append(reasons, fmt.Sprintf("%s is not %s", c.attribute, wanted))
		}
	}
	return strings.Join(reasons, ", and ")
}

// Matches words the requests that the rule applies to.
func (r *Rule) Matches() string {
	if len(r.match) == 0 {
		return "to every request"
	}
	return "when " + r.match.String()
}

// OwnNumbers is the source of a limit that no override changes.
const OwnNumbers = "the limit's own numbers"

// Source says where an application's numbers come from.
func (x *Application) Source() string {
	if x.Override == 0 {
		return OwnNumbers
	}
	return fmt.Sprintf("override %d in the file (%v)", x.Override, x.Rule.index.all[x.Override-1])
}

// Missing returns the attributes of the rule's key that a lacks. Such requests all share one quota.
func (r *Rule) Missing(a Attributes) []string {
	return slices.DeleteFunc(slices.Clone(r.Key), func(name string) bool { _, given := a[name]; return given })
}

// Question is an attribute that decides which of a rule's overrides applies, and the values that the file names.
type Question struct {
	Attribute string   `json:"attribute"`
	Values    []string `json:"values"`
}

const maxValues = 12

// Partial is what is known of a customer's requests. An attribute that is in neither field may have any value.
type Partial struct {
	Attributes Attributes
	Absent     []string
}

// For returns the rule's application to a key, and what must yet be known to be sure of it, or nil.
func (r *Rule) For(key string, known Partial) (Application, *Question, error) {
	x := Application{Rule: r, Key: key, Override: r.choose(known.Attributes)}
	var err error
	if x.Limit, err = r.edges.place(r.limitOf(x.Override), known.Attributes, false); err != nil {
		return x, nil, err
	}
	earlier := r.index.all
	if x.Override > 0 {
		earlier = earlier[:x.Override-1]
	}
	var q *Question
	for _, m := range earlier {
		c := m.undecided(known)
		if c != nil && q == nil {
			q = &Question{Attribute: c.attribute}
		}
		for i := 0; c != nil && c.attribute == q.Attribute && i < len(c.written) && len(q.Values) < maxValues; i++ {
			if !slices.Contains(q.Values, c.written[i]) {
				q.Values = append(q.Values, c.written[i])
			}
		}
	}
	return x, q, nil
}

// undecided returns a condition on which m turns, or nil if what is known rules m out.
func (m match) undecided(known Partial) (open *condition) {
	for i := range m {
		c := &m[i]
		switch _, given := known.Attributes[c.attribute]; {
		case given && !c.holds(known.Attributes), slices.Contains(known.Absent, c.attribute):
			return nil
		case !given && open == nil:
			open = c
		}
	}
	return open
}

// Describe words a limit with all its numbers. nil is unlimited.
func Describe(l *ratelimit.Limit) string {
	if l == nil {
		return "unlimited"
	}
	text, spec := l.String(), l.Spec()
	if l.Algorithm().IsBucket() {
		text += fmt.Sprint(", burst ", l.Capacity())
	}
	if spec.Slots > 0 {
		text += fmt.Sprint(", slots ", spec.Slots)
	}
	if spec.Ban > 0 {
		text += fmt.Sprintf(", ban %v to %v", spec.Ban, spec.MaxBan)
	}
	return text
}
