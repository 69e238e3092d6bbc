package admin

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/api"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/envoy"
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
	question    *policy.Question // what must be known to be sure of limit
	assumed     *assumption
	denial      *figures.Denial
}

// assumption is an attribute that was taken from a denied request.
type assumption struct {
	Attribute string   `json:"attribute"`
	Value     string   `json:"value"` // "" if the request lacked it
	Choices   []string `json:"choices"`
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
	sub, err := s.byKey(t.Limit, *t.Key, policy.Partial{}, nil)
	if err == nil && sub.question != nil { // a recent denial knows what the key alone does not tell
		for _, d := range s.Figures.Denials(ctx, sub.key) {
			if d.Limit == t.Limit && d.Key == sub.key {
				sub, err = s.byKey(d.Limit, d.Key, policy.Partial{}, &d)
			}
		}
	}
	return []subject{sub}, err
}

// knownOf returns what a denial says of a customer's requests, and over that what the operator does. d may be nil.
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

// byKey goes by what the operator has said of a key's requests, and then by a denied one, which may be nil.
func (s *server) byKey(name, key string, said policy.Partial, denied *figures.Denial) (subject, error) {
	rule := s.Policy.Rules().Rule(name)
	if rule == nil {
		return s.byDescriptor(name, key)
	}
	own, ok := rule.AttributesOf(key)
	if !ok && len(rule.Key) == 0 {
		return subject{}, web.Errorf(http.StatusBadRequest, "%q has one quota for everyone, so its key is empty", name)
	} else if !ok {
		return subject{}, web.Errorf(http.StatusBadRequest, "a key of %q is %s", name, strings.Join(rule.Key, "|"))
	}
	given := func(known policy.Partial) (policy.Application, *policy.Question, error) {
		attributes := maps.Clone(own)
		maps.Copy(attributes, known.Attributes)
		return rule.For(rule.KeyOf(own), policy.Partial{Attributes: attributes, Absent: known.Absent})
	}
	known := s.knownOf(denied, said)
	x, question, err := given(known)
	sub := subjectOf(&x)
	sub.question = question
	if _, answered, _ := given(said); question == nil && answered != nil {
		sub.assumed = &assumption{answered.Attribute, known.Attributes[answered.Attribute], answered.Values}
	}
	return sub, api.BadRequest(err)
}

func (s *server) byDescriptor(name, key string) (subject, error) {
	if !slices.ContainsFunc(s.envoyRules(), func(r *envoy.Rule) bool { return r.Limit.Name() == name }) {
		return subject{}, web.Errorf(http.StatusNotFound, "no limit is named %.200q", name)
	}
	for _, sub := range s.envoySubjects(key) {
		if sub.name() == name {
			return sub, nil
		}
	}
	return subject{}, web.Errorf(http.StatusBadRequest, "a key of %q is a whole descriptor that comes under it, as key=value|key=value", name)
}

func (s *server) envoySubjects(key string) (subjects []subject) {
	if s.Envoy == nil {
		return nil
	}
	for _, m := range s.Envoy.Rules().Matches(key) {
		subjects = append(subjects, subject{key: m.Key, base: m.Limit, limit: m.Limit, variants: []*ratelimit.Limit{m.Limit}, shadow: m.Shadow, source: envoysFiles})
	}
	return subjects
}
