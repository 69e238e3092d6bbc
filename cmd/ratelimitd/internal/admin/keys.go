package admin

import (
	"errors"
	"net/http"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/api"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/web"
)

// report answers a question about usage.
type report struct {
	Limits    []finding   `json:"limits"`
	Unmatched []unmatched `json:"unmatched,omitempty"`
}

func (s *server) answer(w http.ResponseWriter, r *http.Request, subjects []subject, others []unmatched) error {
	findings, err := s.look(r.Context(), subjects)
	if err == nil {
		web.Write(w, http.StatusOK, report{findings, others})
	}
	return err
}

func (s *server) readSubjects(w http.ResponseWriter, r *http.Request) ([]subject, error) {
	var t target
	if err := web.Read(w, r, &t); err != nil {
		return nil, err
	}
	return s.subjectsOf(r.Context(), &t)
}

func (s *server) lookup(w http.ResponseWriter, r *http.Request) error {
	subjects, err := s.readSubjects(w, r)
	if err != nil {
		return err
	}
	return s.answer(w, r, subjects, nil)
}

func (s *server) explain(w http.ResponseWriter, r *http.Request) error {
	var req struct {
		Attributes map[string]api.Value `json:"attributes"`
	}
	if err := web.Read(w, r, &req); err != nil {
		return err
	}
	attributes, err := api.ReadAttributes(req.Attributes)
	if err != nil {
		return err
	}
	subjects, others, err := s.explained(attributes)
	if err != nil {
		return err
	}
	return s.answer(w, r, subjects, others)
}

func (s *server) reset(w http.ResponseWriter, r *http.Request) error {
	subjects, err := s.readSubjects(w, r)
	if err != nil {
		return err
	}
	for _, sub := range subjects {
		var resets []ratelimit.Op
		for _, l := range sub.variants {
			resets = append(resets, ratelimit.Op{Verb: ratelimit.VerbReset, Claims: []ratelimit.Claim{l.For(sub.key)}})
		}
		err := s.Limiter.Do(r.Context(), resets)
		s.Log.Info("reset a key", "limit", sub.name(), "key", s.Secrets.HideKey(sub.keyNames, sub.key), "peer", r.RemoteAddr, "everywhere", err == nil)
		if errors.Is(err, ratelimit.ErrUnavailable) {
			return web.Errorf(http.StatusServiceUnavailable, "Redis is not answering, so only this replica's share was reset. Try again when it is back")
		} else if err != nil {
			return err
		}
	}
	return s.answer(w, r, subjects, nil)
}
