package envoy

import (
	"math"
	"slices"
	"strings"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/wildcard"
)

const (
	day      = 24 * time.Hour
	maxDepth = 64
	maxNodes = 200_000
)

type unit struct {
	wire   rlsv3.RateLimitResponse_RateLimit_Unit
	length time.Duration
}

// units runs from longest to shortest.
var units = []unit{
	{rlsv3.RateLimitResponse_RateLimit_YEAR, 365 * day}, {rlsv3.RateLimitResponse_RateLimit_MONTH, 30 * day},
	{rlsv3.RateLimitResponse_RateLimit_WEEK, 7 * day}, {rlsv3.RateLimitResponse_RateLimit_DAY, day},
	{rlsv3.RateLimitResponse_RateLimit_HOUR, time.Hour}, {rlsv3.RateLimitResponse_RateLimit_MINUTE, time.Minute},
	{rlsv3.RateLimitResponse_RateLimit_SECOND, time.Second},
}

func unitNamed(name string) (unit, bool) {
	i := slices.IndexFunc(units, func(u unit) bool { return strings.EqualFold(u.wire.String(), name) })
	return units[max(i, 0)], i >= 0
}

// onWire describes a limit in the longest unit that divides its period. No unit divides part of a second.
func onWire(name string, l *ratelimit.Limit) *rlsv3.RateLimitResponse_RateLimit {
	wire := &rlsv3.RateLimitResponse_RateLimit{Name: name, RequestsPerUnit: saturate(l.Count())}
	if i := slices.IndexFunc(units, func(u unit) bool { return l.Period()%u.length == 0 }); i >= 0 {
		if wire.Unit = units[i].wire; l.Period() > units[i].length {
			wire.UnitMultiplier = wrapperspb.UInt32(uint32(l.Period() / units[i].length))
		}
	}
	return wire
}

func saturate(n int64) uint32 { return uint32(min(n, math.MaxUint32)) }

// Recognizes reports whether a file is meant as one of Envoy's, and not as a policy.
func Recognizes(file config.File) bool {
	names := config.Parse(file).Fields().Names()
	return slices.Contains(names, "domain") || slices.Contains(names, "descriptors")
}

// Parse reads a file for each domain.
func Parse(files []config.File) (*Config, error) {
	p := parser{Config: &Config{domains: map[string]*domain{}}}
	for _, file := range files {
		root := config.Parse(file)
		f := root.Fields("domain", "descriptors", "atomic", "response_headers")
		name := f.Need("domain").Text()
		if p.domains[name] != nil {
			f.Get("domain").Fail("%q is also in another file", name)
		}
		d := &domain{name: "envoy/" + name, atomic: f.Get("atomic").Bool(), headers: f.Get("response_headers").Bool()}
		p.domains[name] = d
		if p.children(&d.root, f.Get("descriptors"), d.name, 1); root.Err() != nil {
			return nil, root.Err()
		}
	}
	return p.Config, nil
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
		f := item.Fields("key", "value", "rate_limit", "descriptors", "shadow_mode", "quota_mode", "share_threshold", "metadata", "detailed_metric", "value_to_metric")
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
	f := descriptor.Get("rate_limit").Fields("unit", "requests_per_unit", "unlimited", "name", "replaces", "algorithm", "period", "burst", "slots")
	r := &Rule{
		Shadow: descriptor.Get("shadow_mode").Bool(), quota: descriptor.Get("quota_mode").Bool(),
		name: f.Get("name").Text(), metadata: descriptor.Get("metadata").Map(),
	}
	if _, err := structpb.NewStruct(r.metadata); err != nil {
		descriptor.Get("metadata").Fail("%v", err)
	}
	for _, item := range f.Get("replaces").Items() {
		replaced := item.Fields("name").Need("name")
		if r.replaces = append(r.replaces, replaced.Text()); replaced.Text() == r.name {
			replaced.Fail("a rule cannot replace itself")
		}
	}
	if f.Get("unlimited").Bool() {
		for _, field := range []string{"unit", "period", "algorithm", "burst", "slots"} {
			if f.Get(field).Text() != "" {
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
		if spec.Period = u.length; !ok {
			f.Get("unit").Fail("%q is not second, minute, hour, day, week, month or year", f.Get("unit").Text())
		}
	} else if f.Get("unit").Present() {
		f.Get("period").Fail("cannot be given with unit")
	}
	if r.Limit = f.Limit(spec); r.Limit != nil {
		r.wire, p.Rules = onWire(r.name, r.Limit), append(p.Rules, r)
	}
	return r
}
