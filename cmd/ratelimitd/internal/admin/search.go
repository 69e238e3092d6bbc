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
)

const (
	maxSimilar = 8
	// maxGuesses bounds the limits under which a search tries its text as the key.
	maxGuesses = 2000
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
	sure, known, similar := s.addDenied(r.Context(), sure, q)
	findings, err := s.look(r.Context(), s.addGuesses(sure, q.customer, known))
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
func (s *server) addDenied(ctx context.Context, subjects []subject, q query) (_ []subject, known policy.Partial, similar []string) {
	var last *figures.Denial
	for _, d := range s.Figures.Denials(ctx, q.customer) {
		if !names(d.Key, q.customer) {
			if len(similar) < maxSimilar && d.Key != "" && !slices.Contains(similar, d.Key) {
				similar = append(similar, d.Key)
			}
			continue
		}
		if d.Attributes != nil && (last == nil || d.Last.After(last.Last)) {
			last = &d
		}
		if sub, err := s.byKey(d.Limit, d.Key, s.knownOf(&d, q.said)); err == nil { // or else the limit is gone
			sub.denial = &d
			subjects = addSubject(subjects, sub)
		}
	}
	if known = s.knownOf(last, q.said); last != nil {
		applied, _, _ := s.explained(known.Attributes)
		for _, sub := range applied {
			subjects = addSubject(subjects, sub)
		}
	}
	return subjects, known, similar
}

// names reports whether a customer is a key, or one of its parts.
func names(key, customer string) bool {
	for part := range strings.SplitSeq(key, "|") {
		if _, value, _ := strings.Cut(part, "="); customer != "" && (part == customer || value == customer) {
			return true
		}
	}
	return key == customer
}

// addGuesses adds the customer as the key of each limit that it could be one of.
func (s *server) addGuesses(subjects []subject, customer string, known policy.Partial) []subject {
	var limits []string
	for _, r := range s.Policy.Rules().Rules {
		isOthers := len(r.Key) == 1 && known.Attributes[r.Key[0]] != "" && r.KeyOf(known.Attributes) != customer
		if len(r.Key) > 0 && !isOthers {
			limits = append(limits, r.Limit.Name())
		}
	}
	for _, r := range s.envoyRules() {
		if strings.Contains(customer, "=") && len(limits) < maxGuesses {
			limits = append(limits, r.Limit.Name())
		}
	}
	for _, name := range limits {
		if sub, err := s.byKey(name, customer, known); err == nil && customer != "" {
			subjects = addSubject(subjects, sub)
		}
	}
	return subjects
}

func addSubject(subjects []subject, sub subject) []subject {
	if slices.ContainsFunc(subjects, func(other subject) bool { return other.name() == sub.name() && other.key == sub.key }) {
		return subjects
	}
	return append(subjects, sub)
}
