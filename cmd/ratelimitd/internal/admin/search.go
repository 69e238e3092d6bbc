package admin

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/figures"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/web"
	"github.com/ratelimit/ratelimit/internal/clientip"
)

const (
	maxSimilar = 8
	// maxOverridden bounds the keys with a live override that one search shows.
	maxOverridden = 50
)

// results is what the page shows for a search. Its shape may change.
type results struct {
	// Limits are those that apply to the customer, blocked first. Idle are those that could, and have no usage.
	Limits    []finding   `json:"limits"`
	Idle      []finding   `json:"idle"`
	Unmatched []unmatched `json:"unmatched"`
	// Similar are keys that were lately denied, and hold the text.
	Similar []string `json:"similar"`
}

// query is a customer, and what the operator says of their requests: "alice plan=pro". With no value, an attribute is absent.
type query struct {
	customer string
	said     policy.Partial
}

// searched returns text that is in each key that names the customer, however its separators are escaped.
func (q query) searched() string {
	return q.customer[:strings.IndexAny(q.customer+"|", `|\`)]
}

func (s *server) parseQuery(text string) query {
	q, reads := query{said: policy.Partial{Attributes: policy.Attributes{}}}, s.Policy.Rules().Reads
	for q.customer = strings.TrimSpace(text); ; {
		last := q.customer[strings.LastIndex(q.customer, " ")+1:]
		name, value, isPair := strings.Cut(last, "=")
		if name = strings.ToLower(name); !isPair || !slices.Contains(reads, name) {
			return q
		}
		if q.customer = strings.TrimSpace(strings.TrimSuffix(q.customer, last)); value == "" {
			q.said.Absent = append(q.said.Absent, name)
		} else {
			q.said.Attributes.Set(name, value)
		}
	}
}

func (s *server) search(w http.ResponseWriter, r *http.Request) error {
	var req struct {
		Text string `json:"text"`
	}
	if err := web.Read(w, r, &req); err != nil {
		return err
	}
	var found results
	var sure []subject
	q, text := s.parseQuery(req.Text), strings.TrimSpace(req.Text)
	if q.customer == "" {
		var err error
		if sure, found.Unmatched, err = s.explained(q.said.Attributes); err != nil {
			return err
		}
		q.customer = text // it may be one of Envoy's descriptors as well
	}
	if addr := clientip.Parse(q.customer); addr.Is6() {
		q.customer = clientip.Key(addr, "")
	}
	sure, last, similar := s.addDenied(r.Context(), sure, q)
	sure = s.addOverridden(sure, q, last)
	findings, err := s.look(r.Context(), s.addGuesses(sure, q, last))
	if err != nil {
		return err
	}
	for i, f := range findings {
		if isGuess := i >= len(sure); isGuess && f.Used == 0 && f.Override == nil && f.BannedFor == 0 && !f.isExcepted() {
			found.Idle = append(found.Idle, f)
		} else {
			found.Limits = append(found.Limits, f)
		}
	}
	slices.SortStableFunc(found.Limits, func(a, b finding) int {
		return cmp.Or(cmp.Compare(b.urgency(), a.urgency()), cmp.Compare(b.RetryAfter, a.RetryAfter))
	})
	found.Similar = similar
	web.Write(w, http.StatusOK, found)
	return nil
}

// isExcepted reports whether the file singles the key out.
func (f *finding) isExcepted() bool { return f.Source != policy.OwnNumbers && f.Source != envoysFiles }

// urgency is highest for what blocks, and then for what is fullest.
func (f *finding) urgency() float64 {
	switch {
	case f.DependsOn != nil:
		return 2
	case !f.Allowed && !f.Shadow:
		return 3
	case f.Unlimited:
		return 0
	}
	return min(float64(f.Used)/float64(max(f.Capacity, 1)), 1)
}

// addDenied adds the limits that lately denied a customer, on any replica, and all that applied to the last such request.
func (s *server) addDenied(ctx context.Context, subjects []subject, q query) (_ []subject, last *figures.Denial, similar []string) {
	for _, d := range s.Figures.Denials(ctx, q.searched()) {
		if !names(d.Key, q.customer) {
			if len(similar) < maxSimilar && d.Key != "" && !slices.Contains(similar, d.Key) {
				similar = append(similar, d.Key)
			}
			continue
		}
		if d.Attributes != nil && (last == nil || d.Last.After(last.Last)) {
			last = &d
		}
		if sub, err := s.byKey(d.Limit, d.Key, q.said, &d); err == nil { // or else the limit is gone
			sub.denial = &d
			subjects = addSubject(subjects, sub)
		}
	}
	if last == nil {
		return subjects, nil, similar
	}
	applied, _, _ := s.explained(s.knownOf(last, q.said).Attributes)
	for _, x := range applied {
		if sub, err := s.byKey(x.name(), x.key, q.said, last); err == nil {
			subjects = addSubject(subjects, sub)
		}
	}
	return subjects, last, similar
}

// addOverridden adds the keys with a live override that a customer is a part of.
func (s *server) addOverridden(subjects []subject, q query, last *figures.Denial) []subject {
	most := len(subjects) + maxOverridden
	for o := range s.Overrides.All() {
		if len(subjects) >= most {
			break
		} else if !strings.Contains(o.Key, q.searched()) || !names(o.Key, q.customer) {
			continue
		}
		if sub, err := s.byKey(o.Limit, o.Key, q.said, last); err == nil { // or else the limit is gone
			subjects = addSubject(subjects, sub)
		}
	}
	return subjects
}

// names reports whether a customer is a key, or one of its parts.
func names(key, customer string) bool {
	return key == customer || customer != "" && slices.ContainsFunc(policy.Split(key), func(part string) bool {
		_, value, _ := strings.Cut(part, "=")
		return part == customer || value == customer
	})
}

// addGuesses adds the customer as the key of each limit that it could be one of.
func (s *server) addGuesses(subjects []subject, q query, last *figures.Denial) []subject {
	known := s.knownOf(last, q.said).Attributes
	for _, r := range s.Policy.Rules().Rules {
		isOthers := len(r.Key) == 1 && known[r.Key[0]] != "" && r.KeyOf(known) != q.customer
		if isOthers || q.customer == "" {
			continue
		}
		if sub, err := s.byKey(r.Limit.Name(), q.customer, q.said, last); err == nil {
			subjects = addSubject(subjects, sub)
		}
	}
	for _, sub := range s.envoySubjects(q.customer) {
		subjects = addSubject(subjects, sub)
	}
	return subjects
}

func addSubject(subjects []subject, sub subject) []subject {
	if slices.ContainsFunc(subjects, func(other subject) bool { return other.name() == sub.name() && other.key == sub.key }) {
		return subjects
	}
	return append(subjects, sub)
}
