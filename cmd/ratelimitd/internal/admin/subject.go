package admin

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/api"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/figures"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/web"
)

const envoysFiles = "Envoy's files"

// subject is one key under one limit, of the policy's or of Envoy's files.
type subject struct {
	key      string
	base     *ratelimit.Limit // as the rule is written
	limit    *ratelimit.Limit // as the file applies it to this key; nil is unlimited
	variants []*ratelimit.Limit
	keyNames []string
	shadow   bool
	everyone bool // the limit has no key

	source, why string
	question    *policy.Question
	denial      *figures.Denial
}

func (sub *subject) name() string { return sub.base.Name() }

func subjectOf(x *policy.Application) subject {
	r := x.Rule
	return subject{
		key: x.Key, base: r.Limit, limit: x.Limit, variants: r.Variants(), keyNames: r.Key,
		shadow: r.Shadow, everyone: len(r.Key) == 0, source: x.Source(), why: r.Matches(),
	}
}

// target names usage in one of two ways: a limit and a key, or a request's attributes, with or without a limit.
type target struct {
	Limit string  `json:"limit"`
	Key   *string `json:"key"`
	// KeyBytes stands for a key that is not UTF-8.
	KeyBytes   []byte               `json:"key_base64"`
	Attributes map[string]api.Value `json:"attributes"`
}

func (s *server) subjectsOf(ctx context.Context, t *target) ([]subject, error) {
	if t.KeyBytes != nil {
		t.Key = new(string(t.KeyBytes))
	}
	switch {
	case t.Attributes != nil && t.Key == nil:
		return s.byAttributes(t)
	case t.Attributes != nil || t.Limit == "" || t.Key == nil:
		return nil, web.Errorf(http.StatusBadRequest, `give either "limit" and "key", or "attributes" with the key's among them`)
	}
	sub, err := s.byKey(t.Limit, *t.Key, policy.Partial{})
	if err == nil && sub.question != nil { // a recent denial knows what the key alone does not tell
		for _, d := range s.Figures.Denials(ctx, sub.key) {
			if d.Limit == t.Limit && d.Key == sub.key {
				sub, err = s.byKey(d.Limit, d.Key, s.knownOf(&d, policy.Partial{}))
			}
		}
	}
	return []subject{sub}, err
}

// knownOf returns what a denial says of a customer's requests, and over that what the operator does.
func (s *server) knownOf(d *figures.Denial, said policy.Partial) policy.Partial {
	if d == nil || d.Attributes == nil {
		return said
	}
	known := policy.Partial{Attributes: maps.Clone(d.Attributes)}
	maps.Copy(known.Attributes, said.Attributes)
	for _, name := range said.Absent {
		delete(known.Attributes, name)
	}
	known.Absent = slices.DeleteFunc(slices.Clone(s.Policy.Rules().Reads), func(name string) bool { _, ok := known.Attributes[name]; return ok })
	return known
}

func (s *server) byAttributes(t *target) (subjects []subject, _ error) {
	attributes, err := api.ReadAttributes(t.Attributes)
	if err != nil {
		return nil, err
	}
	p := s.Policy.Rules()
	if rule := p.Rule(t.Limit); rule != nil {
		if missing := rule.Missing(attributes); len(missing) > 0 {
			return nil, web.Errorf(http.StatusBadRequest, "the key of %q needs the attribute %q", t.Limit, missing[0])
		}
		x, _, err := rule.For(rule.KeyOf(attributes), policy.Partial{Attributes: attributes})
		return []subject{subjectOf(&x)}, api.BadRequest(err)
	} else if t.Limit != "" {
		return nil, web.Errorf(http.StatusNotFound, "the policy has no limit named %q", t.Limit)
	}
	// Limits that these attributes do not key, such as a global one, are not this caller's to reset.
	subjects, _, err = s.explained(attributes)
	if subjects = slices.DeleteFunc(subjects, func(sub subject) bool { return sub.key == "" }); err == nil && len(subjects) == 0 {
		return nil, web.Errorf(http.StatusNotFound, "no limit matches those attributes and is keyed by them")
	}
	return subjects, err
}

// unmatched is a limit that does not apply to a request.
type unmatched struct {
	Name string `json:"name"`
	Why  string `json:"why"`
}

func (s *server) explained(a policy.Attributes) (subjects []subject, others []unmatched, _ error) {
	explanations, err := s.Policy.Rules().Explain(a)
	for i := range explanations {
		if e := &explanations[i]; e.Applies {
			subjects = append(subjects, subjectOf(&e.Application))
			subjects[len(subjects)-1].why = e.Why
		} else {
			others = append(others, unmatched{e.Rule.Limit.Name(), e.Why})
		}
	}
	return subjects, others, api.BadRequest(err)
}

func (s *server) byKey(name, key string, known policy.Partial) (subject, error) {
	rule := s.Policy.Rules().Rule(name)
	switch {
	case rule == nil:
		return s.byDescriptor(name, key)
	case key == "":
	case len(rule.Key) == 0:
		return subject{}, web.Errorf(http.StatusBadRequest, "%q has one quota for everyone, so its key is empty", name)
	case strings.Count(key, "|") < len(rule.Key)-1 && utf8.ValidString(key):
		return subject{}, web.Errorf(http.StatusBadRequest, "a key of %q is %s", name, strings.Join(rule.Key, "|"))
	case len(rule.Key) == 1:
		own := policy.Attributes{rule.Key[0]: key}
		if rule.Key[0] != "path" { // which is decoded already
			own.Set(rule.Key[0], key) // so that an IPv6 address finds its /64
			key = rule.KeyOf(own)
		}
		maps.Copy(own, known.Attributes)
		known.Attributes = own
	}
	x, question, err := rule.For(key, known)
	sub := subjectOf(&x)
	sub.question = question
	return sub, api.BadRequest(err)
}

func (s *server) byDescriptor(name, key string) (subject, error) {
	for _, rule := range s.envoyRules() {
		if l := rule.Limit; l.Name() == name && strings.Contains(key, "=") {
			return subject{key: key, base: l, limit: l, variants: []*ratelimit.Limit{l}, shadow: rule.Shadow, source: envoysFiles}, nil
		} else if l.Name() == name {
			return subject{}, web.Errorf(http.StatusBadRequest, "a key of %q is the descriptor, as key=value|key=value", name)
		}
	}
	return subject{}, web.Errorf(http.StatusNotFound, "no limit is named %.200q", name)
}

// finding is a subject's usage, and the numbers that apply to it.
type finding struct {
	api.Figures `json:",inline"`
	shownKey    `json:",inline"`
	Capacity    int64  `json:"capacity"`
	Algorithm   string `json:"algorithm"`
	Degraded    bool   `json:"degraded"`
	Unavailable bool   `json:"unavailable,omitzero"`
	Unlimited   bool   `json:"unlimited,omitzero"`
	Everyone    bool   `json:"everyone,omitzero"`

	Why      string         `json:"why,omitzero"`
	Source   string         `json:"source"`
	Override *shownOverride `json:"override,omitzero"`
	// DependsOn is set if only Used is certain, because an attribute that is not known decides the rest.
	DependsOn *policy.Question `json:"depends_on,omitzero"`
	Denied    *shownDenial     `json:"denied,omitzero"`
}

type shownKey struct {
	Key      string `json:"key"`
	KeyBytes []byte `json:"key_base64,omitzero"`
}

func showKey(key string) shownKey {
	if utf8.ValidString(key) {
		return shownKey{Key: key}
	}
	return shownKey{key, []byte(key)}
}

// look reads the subjects' usage in one round trip.
func (s *server) look(ctx context.Context, subjects []subject) ([]finding, error) {
	findings, firstOps := make([]finding, len(subjects)), make([]int, len(subjects)+1)
	var ops []ratelimit.Op
	for i := range subjects {
		sub, f := &subjects[i], &findings[i]
		*f = finding{shownKey: showKey(sub.key), Everyone: sub.everyone, Why: sub.why, Source: sub.source, DependsOn: sub.question, Denied: showDenial(sub.denial)}
		limit := sub.limit
		if o, ok := s.Overrides.Get(sub.name(), sub.key); ok {
			limit, f.Source, f.Override = s.Overrides.LimitFor(cmp.Or(limit, sub.base), sub.key), "a live override", new(showOverride(&o))
			if len(sub.variants) == 1 || limit == nil {
				f.DependsOn = nil
			}
		}
		f.Unlimited = limit == nil
		limits := []*ratelimit.Limit{cmp.Or(limit, sub.base)}
		if f.DependsOn != nil {
			limits = append(limits, sub.variants...)
		}
		for _, l := range limits {
			ops = append(ops, ratelimit.Op{Verb: ratelimit.VerbPeek, Claims: []ratelimit.Claim{l.For(sub.key)}})
		}
		firstOps[i+1] = len(ops)
	}
	if err := s.Limiter.Do(ctx, ops); err != nil {
		return nil, err
	}
	for i := range findings {
		f, own := &findings[i], ops[firstOps[i]:firstOps[i+1]]
		d := &own[0].Decisions[0]
		f.Figures, f.Capacity, f.Algorithm = api.FiguresOf(d, subjects[i].shadow), d.Limit.Capacity(), d.Limit.Algorithm().String()
		f.Degraded, f.Unavailable, f.Allowed = d.Degraded, d.Unavailable, d.Allowed || f.Unlimited
		for _, op := range own[1:] {
			f.Used = max(f.Used, op.Decisions[0].Used)
		}
	}
	return findings, nil
}
