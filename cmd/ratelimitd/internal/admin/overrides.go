package admin

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/web"
	"github.com/ratelimit/ratelimit/override"
)

// overridesPerPage is the most that one answer lists.
const overridesPerPage = 200

type shownOverride struct {
	Limit     string `json:"limit"`
	shownKey  `json:",inline"`
	Count     *int64    `json:"count,omitzero"`
	Unlimited bool      `json:"unlimited,omitzero"`
	Burst     int64     `json:"burst,omitzero"`
	Reason    string    `json:"reason"`
	SetAt     time.Time `json:"set_at"`
	Until     time.Time `json:"until"`
}

func showOverride(o *override.Override) shownOverride {
	shown := shownOverride{Limit: o.Limit, shownKey: showKey(o.Key), Unlimited: o.Unlimited, Burst: o.Burst, Reason: o.Reason, SetAt: o.SetAt.UTC(), Until: o.Until.UTC()}
	if !o.Unlimited {
		shown.Count = new(o.Count)
	}
	return shown
}

func (s *server) listOverrides(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	offset, err := strconv.Atoi(cmp.Or(query.Get("offset"), "0"))
	if err != nil || offset < 0 {
		return web.Errorf(http.StatusBadRequest, "offset must be a whole number, and not negative")
	}
	limit, key := query.Get("limit"), query["key"]
	var page struct {
		Overrides []shownOverride `json:"overrides"`
		Total     int             `json:"total"`
	}
	for o := range s.Overrides.All() {
		if limit != "" && o.Limit != limit || key != nil && o.Key != key[0] {
			continue
		}
		if page.Total++; page.Total > offset && len(page.Overrides) < overridesPerPage {
			page.Overrides = append(page.Overrides, showOverride(&o))
		}
	}
	web.Write(w, http.StatusOK, page)
	return nil
}

type overrideRequest struct {
	target    `json:",inline"`
	Count     *int64 `json:"count"`
	Unlimited bool   `json:"unlimited"`
	Burst     int64  `json:"burst"`
	For       string `json:"for"`
	Reason    string `json:"reason"`
}

func (s *server) setOverride(w http.ResponseWriter, r *http.Request) error {
	var req overrideRequest
	if err := web.Read(w, r, &req); err != nil {
		return err
	}
	sub, err := s.oneSubject(r, &req.target)
	if err != nil {
		return err
	}
	ctx, cancel := forChange(r)
	defer cancel()
	o, lasts, err := req.read(&sub)
	if err == nil {
		o, err = s.Overrides.Set(ctx, o, lasts)
	}
	if err != nil {
		return overrideProblem(err)
	}
	s.takeUpRate(r.Context(), &sub)
	s.Log.Info("set an override", "limit", o.Limit, "key", s.Secrets.HideKey(sub.keyNames, o.Key), "count", o.Count, "burst", o.Burst,
		"unlimited", o.Unlimited, "until", o.Until, "reason", o.Reason, "peer", r.RemoteAddr)
	web.Write(w, http.StatusOK, showOverride(&o))
	return nil
}

// takeUpRate has a bucket drain at a raised rate from now, and not from the key's next call.
func (s *server) takeUpRate(ctx context.Context, sub *subject) {
	for _, l := range sub.variants {
		if l = s.Overrides.LimitFor(l, sub.key); l != nil && l.Algorithm().IsBucket() {
			_ = s.Limiter.Do(ctx, []ratelimit.Op{{Verb: ratelimit.VerbCharge, Claims: []ratelimit.Claim{l.For(sub.key).N(0)}}}) // or else that call does it
		}
	}
}

func (req *overrideRequest) read(sub *subject) (o override.Override, lasts time.Duration, _ error) {
	lasts, ok := config.ParseDuration(req.For)
	switch {
	case !ok:
		return o, 0, web.Errorf(http.StatusBadRequest, `"for" must say how long the override lasts, such as "30m", "24h" or "7d"`)
	case (req.Count != nil) == req.Unlimited:
		return o, 0, web.Errorf(http.StatusBadRequest, `give either "count", of which 0 blocks, or "unlimited":true`)
	case req.Burst != 0 && !slices.ContainsFunc(sub.variants, func(l *ratelimit.Limit) bool { return l.Algorithm().IsBucket() }):
		return o, 0, web.Errorf(http.StatusBadRequest, "burst: only buckets have one, and %q is a %v", sub.name(), sub.base.Algorithm())
	}
	o = override.Override{Limit: sub.name(), Key: sub.key, Unlimited: req.Unlimited, Burst: req.Burst, Reason: req.Reason}
	if req.Count != nil {
		o.Count = *req.Count
	}
	for _, l := range sub.variants {
		if _, err := o.Apply(l); err != nil {
			return o, 0, err
		}
	}
	return o, lasts, nil
}

// removeOverride takes its target from the query or, if there is none, from the body.
func (s *server) removeOverride(w http.ResponseWriter, r *http.Request) error {
	var t target
	if query := r.URL.Query(); query.Has("limit") && query.Has("key") {
		t.Limit, t.Key = query.Get("limit"), new(query.Get("key"))
	} else if err := web.Read(w, r, &t); err != nil {
		return err
	}
	sub, err := s.oneSubject(r, &t)
	if err != nil && t.Key == nil {
		return err
	} else if err != nil { // its limit may have left the policy
		sub = subject{key: *t.Key, keyNames: []string{"key"}}
	}
	ctx, cancel := forChange(r)
	defer cancel()
	found, err := s.Overrides.Remove(ctx, t.Limit, sub.key)
	switch {
	case err != nil:
		return overrideProblem(err)
	case !found:
		return web.Errorf(http.StatusNotFound, "that key has no override under %.200q", t.Limit)
	}
	s.Log.Info("removed an override", "limit", t.Limit, "key", s.Secrets.HideKey(sub.keyNames, sub.key), "peer", r.RemoteAddr)
	web.Write(w, http.StatusOK, map[string]bool{"removed": true})
	return nil
}

func (s *server) oneSubject(r *http.Request, t *target) (subject, error) {
	if t.Limit == "" {
		return subject{}, web.Errorf(http.StatusBadRequest, `give the "limit" by its name`)
	}
	subjects, err := s.subjectsOf(r.Context(), t)
	if err != nil {
		return subject{}, err
	}
	return subjects[0], nil
}

func overrideProblem(err error) error {
	switch {
	case errors.Is(err, ratelimit.ErrInvalid):
		problem := strings.TrimPrefix(err.Error(), ratelimit.ErrInvalid.Error()+" ")
		return web.Errorf(http.StatusBadRequest, "%s", strings.ToLower(problem[:1])+problem[1:])
	case errors.Is(err, ratelimit.ErrUnavailable):
		return web.Errorf(http.StatusServiceUnavailable, "overrides cannot be changed now. %s", inPlainWords(err))
	}
	return err
}

// forChange returns a context that outlasts a client who hangs up, so that a change that is made is also logged.
func forChange(r *http.Request) (context.Context, context.CancelFunc) {
	const patience = 10 * time.Second
	return context.WithTimeout(context.WithoutCancel(r.Context()), patience)
}
