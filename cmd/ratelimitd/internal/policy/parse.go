package policy

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/wildcard"
	"github.com/ratelimit/ratelimit/internal/clientip"
)

const (
	maxRules   = 1000
	maxNameLen = 200
)

var ruleFields = []string{"name", "match", "key", "algorithm", "count", "period", "burst", "slots", "time_zone", "starts", "ban", "max_ban", "cost", "shadow", "overrides"}

// Parse reads one policy file.
func Parse(files []config.File) (*Policy, error) {
	if len(files) != 1 {
		return nil, fmt.Errorf("a policy is one file, not %d", len(files))
	}
	return new(parser).parse(files[0])
}

// Check is Parse, and also looks for overrides that can never apply, which can take seconds.
func Check(file config.File) (*Policy, error) { return (&parser{thorough: true}).parse(file) }

func (p *parser) parse(file config.File) (*Policy, error) {
	root := config.Parse(file)
	p.policy, p.reads = &Policy{byName: map[string]*Rule{}}, map[string]bool{}
	limits := root.Fields("limits").Need("limits")
	var matches []match
	for i, item := range limits.Items() {
		if i == maxRules {
			item.Fail("there are more than %d", maxRules)
		}
		f := item.Fields(ruleFields...)
		matches = append(matches, p.match(f.Get("match")))
		p.rule(f, matches[i])
	}
	if p.policy.index = newIndex(matches); len(p.policy.index.always) > ratelimit.MaxClaims {
		limits.Fail("more than %d apply to every request", ratelimit.MaxClaims)
	}
	if err := root.Err(); err != nil {
		return nil, err
	}
	p.policy.Reads, p.policy.Warnings = slices.Sorted(maps.Keys(p.reads)), root.Warnings()
	return p.policy, nil
}

type parser struct {
	policy   *Policy
	reads    map[string]bool
	thorough bool
}

func (p *parser) rule(f config.Fields, m match) {
	name := f.Need("name")
	switch text := name.Text(); {
	case p.policy.Rule(text) != nil:
		name.Fail("%q is used twice", text)
	case len(text) > maxNameLen:
		name.Fail("is longer than %d bytes", maxNameLen)
	case strings.HasPrefix(text, "ratelimit.") || strings.HasPrefix(text, "envoy/"):
		name.Fail("names that start with ratelimit. or envoy/ are reserved")
	}
	count, _ := f.Need("count").Int(), f.Need("period")
	r := &Rule{Limit: f.Limit(ratelimit.Spec{Name: name.Text(), Count: count}), Shadow: f.Get("shadow").Bool(), match: m}
	if r.Limit == nil {
		return
	}
	if f.Get("key").Blank() {
		f.Get("key").Fail("is empty; leave it out for one quota for everyone")
	}
	for _, attribute := range f.Get("key").Items() {
		r.Key = append(r.Key, p.attribute(attribute, attribute.Text()))
	}
	base := r.Limit.Spec()
	base.TimeZone = nil
	base.Burst = f.Get("burst").Int() // unless one was given, it follows an override's count
	if !f.Get("max_ban").Present() {
		base.MaxBan = 0
	}
	if cost := f.Get("cost"); cost.Present() || cost.Blank() {
		r.Cost = p.costName(cost)
	}
	var matches []match
	overrides := f.Get("overrides").Items()
	for _, item := range overrides {
		o := item.Fields("match", "unlimited", "count", "period", "burst", "algorithm", "slots", "ban", "max_ban")
		matches, r.overrides = append(matches, p.match(o.Need("match"))), append(r.overrides, p.override(o, base))
	}
	r.edges = p.edges(f)
	r.edges.check(f, append([]*ratelimit.Limit{r.Limit}, r.overrides...))
	if r.index = newIndex(matches); name.Err() != nil {
		return
	}
	r.Limit, _ = r.edges.place(r.Limit, nil, false) // which fails only for an attribute
	for i := 0; p.thorough && i < len(overrides); i++ {
		if why := r.whyNever(i); why != "" {
			overrides[i].Warn("this one can never apply: %s", why)
		}
	}
	p.policy.Rules, p.policy.byName[r.Limit.Name()] = append(p.policy.Rules, r), r
}

func (p *parser) costName(n config.Node) string {
	name := strings.ToLower(strings.TrimSpace(n.Text()))
	if _, err := strconv.ParseFloat(name, 64); err == nil || name == "" {
		n.Fail("must be a name, such as tokens; each request gives the amount in its costs")
	}
	if !slices.Contains(p.policy.Costs, name) {
		p.policy.Costs = append(p.policy.Costs, name)
	}
	return name
}

func (p *parser) override(f config.Fields, spec ratelimit.Spec) *ratelimit.Limit {
	changes := slices.DeleteFunc(f.Names(), func(name string) bool { return name == "match" || name == "unlimited" })
	switch unlimited := f.Get("unlimited").Bool(); {
	case unlimited && len(changes) > 0:
		f.Get(changes[0]).Fail("cannot be given with unlimited")
	case unlimited:
		return nil
	case len(changes) == 0 || slices.Contains(changes, "count"):
		spec.Count = f.Need("count").Int()
	}
	return f.Limit(spec)
}

func (p *parser) attribute(at config.Node, name string) string {
	if name = strings.ToLower(strings.TrimSpace(name)); name == "" || name == "header." || strings.ContainsAny(name, ", +|") {
		at.Fail("%q is not an attribute's name; write several as [a, b]", name)
	}
	p.reads[name] = true
	return name
}

func (p *parser) match(n config.Node) (m match) {
	if n.Blank() {
		n.Fail("is empty; leave it out to match every request")
	}
	f := n.Fields()
	for _, name := range f.Names() {
		if n.IsIndented() && (slices.Contains(ruleFields, name) || name == "unlimited") {
			f.Get(name).Fail("is indented under match; if it is an attribute, write match: {%s: ...}", name)
		}
		c, patterns := condition{attribute: p.attribute(f.Get(name), name), exact: map[string]bool{}}, f.Get(name).Items()
		if len(patterns) == 0 {
			f.Get(name).Fail("has no value to match")
		}
		for _, pattern := range patterns {
			c.add(pattern)
		}
		if p.thorough {
			c.listExamples()
		}
		m = append(m, c)
	}
	return m
}

// add reads a pattern, spelling it as Attributes.Set does a value.
func (c *condition) add(n config.Node) {
	text := n.Text()
	c.written = append(c.written, text)
	if network, err := netip.ParsePrefix(text); err == nil {
		if network.Addr().Is4In6() && network.Bits() >= 96 {
			network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-96)
		}
		c.networks = append(c.networks, network.Masked())
		return
	}
	switch starred := strings.Contains(text, "*"); {
	case c.attribute == "ip" && !starred && !clientip.Parse(text).IsValid():
		n.Fail("%q is not an address or a CIDR range", text)
	case c.attribute == "path" && (!strings.HasPrefix(text, "/") && !strings.HasPrefix(text, "*") || strings.ContainsAny(text, "?#")):
		n.Fail("%q must start with / or *, and has no query to match", text)
	case c.attribute == "path" && (strings.Contains(text, "{") || strings.Contains(text, "/:") || strings.Contains(text, ", ")):
		n.Fail("%q would match only that very text; use * for a part that varies, and [a, b] for several", text)
	case c.attribute == "host" && strings.Contains(text, "/"):
		n.Fail("%q is not a host", text)
	case c.attribute == "method" && strings.EqualFold(text, "GET"):
		c.exact["HEAD"] = true // servers run the same handler for it
	case c.attribute == "method" && strings.ContainsAny(text, ", |"):
		n.Fail("%q is not a method; write several as [GET, POST]", text)
	}
	spelled := Attributes{}
	spelled.Set(c.attribute, text)
	pattern := spelled[c.attribute]
	if c.attribute == "path" && strings.HasPrefix(text, "*") {
		pattern = pattern[1:]
	}
	if c.attribute == "path" && strings.HasSuffix(text, "*") {
		pattern = pattern[:len(pattern)-1]
	}
	if strings.Contains(pattern, "*") {
		c.wildcards = append(c.wildcards, wildcard.New(pattern))
	} else {
		c.exact[pattern] = true
	}
}
