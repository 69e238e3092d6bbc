package admin

import (
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/daemon/config"
	"github.com/ratelimit/ratelimit/internal/daemon/web"
)

const (
	// The page lists a few keys for each limit, so that one noisy limit does not hide the rest.
	keysPerLimit = 10
	maxListed    = 1000
)

type status struct {
	Replica   string          `json:"replica"`
	StartedAt time.Time       `json:"started_at"`
	Redis     *redisStatus    `json:"redis"` // null in memory
	Sources   []config.Status `json:"sources"`
	Limits    []*limitStatus  `json:"limits"`
	Denied    []deniedStatus  `json:"denied"`
}

type redisStatus struct {
	Degraded bool      `json:"degraded"`
	Cause    string    `json:"cause,omitzero"`
	Since    time.Time `json:"since,omitzero"`
	Replicas int       `json:"replicas"`
}

type limitStatus struct {
	Name      string   `json:"name"`
	Algorithm string   `json:"algorithm"`
	Count     int64    `json:"count"`
	Period    int64    `json:"period_ms"`
	Key       []string `json:"key"`
	Shadow    bool     `json:"shadow"`
	Allowed   int64    `json:"allowed"`
	Denied    int64    `json:"denied"`
}

type deniedStatus struct {
	ID    int64     `json:"id"`
	Limit string    `json:"limit"`
	Key   string    `json:"key"`
	Count int64     `json:"count"`
	Last  time.Time `json:"last"`
}

func (s *server) status(w http.ResponseWriter, _ *http.Request) (err error) {
	st := status{StartedAt: s.started, Sources: s.sources()}
	st.Replica, _ = os.Hostname() // only a label
	for i := range st.Sources {
		st.Sources[i].Files = nil
	}
	if s.Fallback != nil {
		f := s.Fallback.Status()
		if st.Redis = (&redisStatus{Degraded: f.Degraded, Since: f.Since, Replicas: f.Instances}); f.Degraded {
			st.Redis.Cause = f.Cause.Error()
		}
	}
	if st.Limits, err = s.limits(); err != nil {
		return err
	}
	listed := map[string]int{}
	for _, d := range s.Denials.all() {
		name := d.claim.Limit().Name()
		if listed[name]++; listed[name] <= keysPerLimit {
			st.Denied = append(st.Denied, deniedStatus{d.id, name, d.claim.Key(), d.count, d.last})
		}
	}
	web.Write(w, http.StatusOK, st)
	return nil
}

// limits lists the rules in force with their counts since this replica started.
func (s *server) limits() (limits []*limitStatus, _ error) {
	counts, err := s.counts()
	add := func(l *ratelimit.Limit, key []string, shadow bool) {
		c, used := counts[l.Name()]
		if delete(counts, l.Name()); used || len(limits) < maxListed {
			limits = append(limits, &limitStatus{l.Name(), l.Algorithm().String(), l.Count(), l.Period().Milliseconds(), key, shadow, c.allowed, c.denied})
		}
	}
	for _, r := range s.Policy.Rules().Rules {
		add(r.Limit, r.Key, r.Shadow)
	}
	if s.Envoy != nil {
		for _, r := range s.Envoy.Rules().Rules {
			add(r.Limit, nil, r.Shadow)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		if strings.HasSuffix(name, ")") { // Envoy's overrides, and names past the metrics' bound
			limits = append(limits, &limitStatus{Name: name, Allowed: counts[name].allowed, Denied: counts[name].denied})
		}
	}
	return limits, err
}

type count struct{ allowed, denied int64 }

func (s *server) counts() (map[string]count, error) {
	families, err := s.decisions.Gather()
	counts := map[string]count{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			labels := map[string]string{}
			for _, label := range metric.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			c, n := counts[labels["limit"]], int64(metric.GetCounter().GetValue())
			switch labels["outcome"] {
			case "allowed":
				c.allowed += n
			case "denied":
				c.denied += n
			}
			counts[labels["limit"]] = c
		}
	}
	return counts, err
}
