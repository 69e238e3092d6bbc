package admin

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/api"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/web"
)

// target names usage in one of three ways: a limit and a key, a request's attributes
// (with or without a limit), or the id of a listed denial.
type target struct {
	Limit      string               `json:"limit"`
	Key        *string              `json:"key"`
	Attributes map[string]api.Value `json:"attributes"`
	ID         int64                `json:"id"`
}

type usage struct {
	api.Figures `json:",inline"`
	Key         string `json:"key"`
	Capacity    int64  `json:"capacity"`
	Degraded    bool   `json:"degraded"`
}

func (s *server) lookup(w http.ResponseWriter, r *http.Request) error {
	claims, err := s.readTarget(w, r)
	if err != nil {
		return err
	}
	return s.describe(w, r, claims)
}

func (s *server) reset(w http.ResponseWriter, r *http.Request) error {
	claims, err := s.readTarget(w, r)
	if err != nil {
		return err
	}
	for _, c := range claims {
		variants := []*ratelimit.Limit{c.Limit()}
		if rule := s.Policy.Rules().Rule(c.Limit().Name()); rule != nil {
			variants = append(variants, rule.Variants()...)
		}
		for _, l := range variants {
			if err := s.Limiter.Reset(r.Context(), c.Under(l)); err != nil {
				return err
			}
			s.Figures.forget(c.Under(l))
		}
		s.Log.Info("reset a key", "limit", c.Limit().Name(), "peer", r.RemoteAddr) // a key may be a secret
	}
	return s.describe(w, r, claims)
}

func (s *server) describe(w http.ResponseWriter, r *http.Request, claims []ratelimit.Claim) error {
	var usages []usage
	for _, c := range claims {
		d, err := s.Limiter.Peek(r.Context(), c)
		if err != nil {
			return err
		}
		usages = append(usages, usage{api.FiguresOf(&d, false), c.Key(), c.Limit().Capacity(), d.Degraded})
	}
	web.Write(w, http.StatusOK, map[string][]usage{"limits": usages})
	return nil
}

func (s *server) readTarget(w http.ResponseWriter, r *http.Request) ([]ratelimit.Claim, error) {
	var t target
	if err := web.Read(w, r, &t); err != nil {
		return nil, err
	}
	switch {
	case t.Attributes != nil && t.Key == nil && t.ID == 0:
		return s.byAttributes(t)
	case t.Attributes != nil || t.ID == 0 && (t.Limit == "" || t.Key == nil):
		return nil, web.Errorf(http.StatusBadRequest, `give either "limit" and "key", or "attributes" with the key's among them`)
	}
	// A recent denial knows which override applied, which a key alone may not tell.
	for _, d := range s.Figures.all() {
		if d.id == t.ID || t.Key != nil && d.claim.Limit().Name() == t.Limit && d.claim.Key() == *t.Key {
			if slices.ContainsFunc(s.sources(), func(source config.Status) bool { return source.LoadedAt.After(d.last) }) {
				return s.byKey(d.claim.Limit().Name(), d.claim.Key(), func(l *ratelimit.Limit, _ string) ratelimit.Claim { return d.claim.Under(l) }) // its limit may have changed since
			}
			return []ratelimit.Claim{d.claim}, nil
		}
	}
	if t.Key == nil {
		return nil, web.Errorf(http.StatusNotFound, "that denial is no longer listed")
	}
	return s.byKey(t.Limit, *t.Key, (*ratelimit.Limit).For)
}

func (s *server) byAttributes(t target) (claims []ratelimit.Claim, _ error) {
	attributes, err := api.ReadAttributes(t.Attributes)
	if err != nil {
		return nil, err
	}
	if rule := s.Policy.Rules().Rule(t.Limit); rule != nil {
		for _, name := range rule.Key {
			if _, ok := attributes[name]; !ok {
				return nil, web.Errorf(http.StatusBadRequest, "the key of %q needs the attribute %q", t.Limit, name)
			}
		}
		limit, err := rule.LimitFor(attributes)
		return []ratelimit.Claim{cmp.Or(limit, rule.Limit).For(rule.KeyOf(attributes))}, api.BadRequest(err)
	} else if t.Limit != "" {
		return nil, web.Errorf(http.StatusNotFound, "the policy has no limit named %q", t.Limit)
	}
	// Limits that these attributes do not key, such as a global one, are not this caller's to reset.
	request, err := s.Policy.Rules().Request(attributes, policy.Costs{Rest: 1})
	if err != nil {
		return nil, api.BadRequest(err)
	}
	claims = slices.DeleteFunc(slices.Concat(request.Claims, request.Shadow), func(c ratelimit.Claim) bool { return c.Key() == "" })
	if len(claims) == 0 {
		return nil, web.Errorf(http.StatusNotFound, "no limit matches those attributes and is keyed by them")
	}
	return claims, nil
}

func (s *server) byKey(name, key string, claim func(*ratelimit.Limit, string) ratelimit.Claim) ([]ratelimit.Claim, error) {
	switch rule := s.Policy.Rules().Rule(name); {
	case rule == nil:
	case key != "" && len(rule.Key) == 0:
		return nil, web.Errorf(http.StatusBadRequest, "%q has one quota for everyone, so its key is empty", name)
	case key != "" && strings.Count(key, "|") < len(rule.Key)-1 && utf8.ValidString(key):
		return nil, web.Errorf(http.StatusBadRequest, "a key of %q is %s", name, strings.Join(rule.Key, "|"))
	case key != "" && len(rule.Key) == 1:
		attributes := policy.Attributes{rule.Key[0]: key}
		if rule.Key[0] != "path" { // which is decoded already
			attributes.Set(rule.Key[0], key) // so that an IPv6 address finds its /64
			key = rule.KeyOf(attributes)
		}
		limit, err := rule.LimitFor(attributes)
		return []ratelimit.Claim{claim(cmp.Or(limit, rule.Limit), key)}, api.BadRequest(err)
	default:
		return []ratelimit.Claim{claim(rule.Limit, key)}, nil
	}
	if s.Envoy != nil {
		for _, rule := range s.Envoy.Rules().Rules {
			if rule.Limit.Name() != name {
				continue
			}
			if !strings.Contains(key, "=") {
				return nil, web.Errorf(http.StatusBadRequest, "a key of %q is the descriptor, as key=value|key=value", name)
			}
			return []ratelimit.Claim{claim(rule.Limit, key)}, nil
		}
	}
	return nil, web.Errorf(http.StatusNotFound, "no limit is named %q", name)
}
