package admin

import (
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/api"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/web"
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
	Calendar  string   `json:"calendar,omitzero"`
	Ban       int64    `json:"ban_ms,omitzero"`
	Key       []string `json:"key"`
	Shadow    bool     `json:"shadow"`
	Allowed   int64    `json:"allowed"`
	Denied    int64    `json:"denied"`
	// Keyless counts the requests that lacked an attribute of Key, and so shared one quota.
	Keyless int64 `json:"keyless"`
}

type deniedStatus struct {
	ID    int64     `json:"id"`
	Limit string    `json:"limit"`
	Key   string    `json:"key"`
	Count int64     `json:"count"`
	Last  time.Time `json:"last"`
}

func (s *server) status(w http.ResponseWriter, _ *http.Request) error {
	st := status{StartedAt: s.started, Sources: s.sources(), Limits: s.limits()}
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
	listed := map[string]int{}
	for _, d := range s.Figures.all() {
		name := d.claim.Limit().Name()
		if listed[name]++; listed[name] <= keysPerLimit {
			st.Denied = append(st.Denied, deniedStatus{d.id, name, d.claim.Key(), d.count, d.last})
		}
	}
	web.Write(w, http.StatusOK, st)
	return nil
}

// limits lists the rules in force with their counts since this replica started.
func (s *server) limits() (limits []*limitStatus) {
	counted := map[string]*counts{}
	for name, c := range s.Figures.counts.Range {
		counted[name.(string)] = c.(*counts)
	}
	add := func(l *limitStatus) {
		c, used := counted[l.Name]
		if delete(counted, l.Name); used {
			l.Allowed, l.Denied = c.allowed.Load(), c.denied.Load()
			if len(l.Key) > 0 {
				l.Keyless = c.keyless.Load()
			}
		}
		if used || len(limits) < maxListed {
			limits = append(limits, l)
		}
	}
	addRule := func(l *ratelimit.Limit, key []string, shadow bool) {
		add(&limitStatus{
			Name: l.Name(), Algorithm: l.Algorithm().String(), Count: l.Count(), Period: l.Period().Milliseconds(),
			Calendar: api.CalendarOf(l), Ban: l.Spec().Ban.Milliseconds(), Key: key, Shadow: shadow,
		})
	}
	for _, r := range s.Policy.Rules().Rules {
		addRule(r.Limit, r.Key, r.Shadow)
	}
	if s.Envoy != nil {
		for _, r := range s.Envoy.Rules().Rules {
			addRule(r.Limit, nil, r.Shadow)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counted)) {
		if strings.HasSuffix(name, ")") { // limits that Envoy sent in its requests
			add(&limitStatus{Name: name})
		}
	}
	return limits
}
