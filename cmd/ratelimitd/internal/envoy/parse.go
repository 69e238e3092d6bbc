package envoy

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/wildcard"
)

const (
	maxDepth = 64
	maxNodes = 200_000
)

// Recognizes reports whether a file is meant as one of Envoy's, and not as a policy.
func Recognizes(file config.File) bool {
	names := config.ParseLeniently(file).Fields().Names()
	return slices.Contains(names, "domain") || slices.Contains(names, "descriptors")
}

// Settings apply to all domains.
type Settings struct {
	// Merge lets several files add to one domain.
	Merge bool
	// Atomic makes every domain atomic, except that a descriptor that is over is still charged.
	Atomic bool
	// Shadow lets every request pass. Each descriptor's status still says whether it is over.
	Shadow bool
	// CalendarMonth makes the unit month the calendar's, in UTC, and not 30 days.
	CalendarMonth bool
	// Headers, if set, describe the descriptor that is nearest its limit.
	Headers *HeaderNames
}

// HeaderNames names the response headers of envoyproxy/ratelimit.
type HeaderNames struct{ Limit, Remaining, Reset string }

// Parse reads the domains' files.
func (s Settings) Parse(files []config.File) (*Config, error) {
	p := parser{Config: &Config{settings: s, domains: map[string]*domain{}}}
	for _, file := range files {
		root := config.ParseLeniently(file)
		f := fields(root, "domain", "descriptors", "atomic", "response_headers")
		name := f.Need("domain").Text()
		d := p.domains[name]
		if d == nil {
			d = &domain{name: "envoy/" + name, atomic: s.Atomic, shadow: s.Shadow, settings: s}
		} else if !s.Merge {
			f.Get("domain").Fail("%q is also in another file; to join them, give --envoy-merge-domains", name)
		}
		d.atomic, d.headers = f.Get("atomic").Bool() || d.atomic, f.Get("response_headers").Bool() || d.headers
		p.domains[name] = d
		if p.children(&d.root, f.Get("descriptors"), d.name, 1); root.Err() != nil {
			return nil, root.Err()
		}
		p.Warnings = append(p.Warnings, root.Warnings()...)
	}
	return p.Config, nil
}

// anywhere holds the fields that envoyproxy/ratelimit accepts at every level, and ignores where they mean nothing.
var anywhere = []string{
	"domain", "key", "value", "descriptors", "rate_limit", "unit", "requests_per_unit", "unlimited",
	"shadow_mode", "quota_mode", "name", "replaces", "detailed_metric", "value_to_metric", "share_threshold",
}

func fields(n config.Node, known ...string) config.Fields {
	f := n.Fields()
	for _, name := range f.Names() {
		switch {
		case slices.Contains(known, name):
		case slices.Contains(anywhere, name):
			f.Get(name).Warn("has no effect here; check its indentation")
		default:
			f.Get(name).Fail("unknown field; the fields here are %s", strings.Join(known, ", "))
		}
	}
	return f
}

type parser struct {
	*Config
	nodes int
}

func (p *parser) children(parent *node, list config.Node, path string, depth int) {
	for _, item := range list.Items() {
		if p.nodes++; depth > maxDepth || p.nodes > maxNodes {
			item.Fail("there are more than %d, or they nest more than %d deep", maxNodes, maxDepth)
		}
		f := fields(item, "key", "value", "rate_limit", "descriptors", "shadow_mode", "quota_mode", "share_threshold", "metadata", "detailed_metric", "value_to_metric")
		e, n := entry{f.Need("key").Text(), f.Get("value").Text()}, new(node)
		if parent.children == nil {
			parent.children, parent.starred = map[entry]*node{}, map[string][]*node{}
		}
		if parent.children[e] != nil {
			f.Get("key").Fail("a sibling has the same key and value")
		}
		parent.children[e] = n
		if strings.Contains(e.value, "*") {
			n.pattern, parent.starred[e.key] = wildcard.New(e.value), append(parent.starred[e.key], n)
		}
		if share := f.Get("share_threshold"); share.Bool() {
			if n.pooled = e.value; n.pattern == nil {
				share.Fail("needs a value with a * in it")
			}
		}
		for _, flag := range []string{"shadow_mode", "quota_mode", "detailed_metric", "value_to_metric"} {
			f.Get(flag).Bool() // checked even where it changes nothing
		}

		name := path + "." + strings.TrimSuffix(e.key+"_"+e.value, "_")
		if f.Get("rate_limit").Present() {
			n.rule = p.rule(f, name)
		}
		p.children(n, f.Get("descriptors"), name, depth+1)
	}
}

func (p *parser) rule(descriptor config.Fields, name string) *Rule {
	f := fields(descriptor.Get("rate_limit"), "unit", "requests_per_unit", "unlimited", "name", "replaces", "algorithm", "period", "burst", "slots")
	r := &Rule{
		muted: descriptor.Get("shadow_mode").Bool(), quota: descriptor.Get("quota_mode").Bool(),
		name: f.Get("name").Text(), metadata: descriptor.Get("metadata").Map(),
	}
	r.Shadow = r.muted || p.settings.Shadow
	if _, err := structpb.NewStruct(r.metadata); err != nil {
		descriptor.Get("metadata").Fail("%v", err)
	}
	for _, item := range f.Get("replaces").Items() {
		replaced := fields(item, "name").Need("name")
		if r.replaces = append(r.replaces, replaced.Text()); replaced.Text() == r.name {
			replaced.Fail("a rule cannot replace itself")
		}
	}
	if f.Get("unlimited").Bool() {
		_, hasUnit := unitNamed(f.Get("unit").Text())
		for _, field := range []string{"unit", "period", "algorithm", "burst", "slots"} {
			if f.Get(field).Text() != "" && (field != "unit" || hasUnit) {
				f.Get(field).Fail("cannot be given with unlimited")
			}
		}
		return r
	}

	spec := ratelimit.Spec{Name: name, Algorithm: ratelimit.FixedWindow, Count: f.Get("requests_per_unit").Int()}
	if spec.Count < 0 || spec.Count > 1e12 {
		f.Get("requests_per_unit").Fail("must be from 0 to 10^12")
	}
	if !f.Get("period").Present() {
		u, ok := unitNamed(strings.TrimSpace(f.Need("unit").Text()))
		if spec = p.settings.withPeriod(spec, u, 1); !ok {
			f.Get("unit").Fail("%q is not second, minute, hour, day, week, month or year", f.Get("unit").Text())
		}
	} else if f.Get("unit").Present() {
		f.Get("period").Fail("cannot be given with unit")
	}
	if r.Limit = f.Limit(spec); r.Limit != nil {
		if r.Limit.Algorithm() == ratelimit.Concurrency {
			f.Get("algorithm").Fail("Envoy does not say when a request ends, so it cannot hold slots; use its circuit breakers")
		}
		r.wire, p.Rules = onWire(r.name, r.Limit), append(p.Rules, r)
	}
	return r
}
