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
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/figures"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/web"
)

const (
	// The page lists a few keys for each limit, so that one noisy limit does not hide the rest.
	keysPerLimit = 10
	// maxIdle bounds the limits that are listed although they have had no traffic.
	maxIdle = 1000
)

type status struct {
	Replica   string          `json:"replica"`
	StartedAt time.Time       `json:"started_at"`
	Redis     *redisStatus    `json:"redis"` // null in memory
	Sources   []config.Status `json:"sources"`
	// OfFleet says whether the limits' counts are the whole fleet's, or only this replica's.
	OfFleet bool           `json:"of_fleet"`
	Limits  []*limitStatus `json:"limits"`
	Denied  []*shownDenial `json:"denied"`
}

type redisStatus struct {
	Degraded bool      `json:"degraded"`
	Cause    string    `json:"cause,omitzero"`
	Since    time.Time `json:"since,omitzero"`
	Mode     string    `json:"mode"`
	Replicas int       `json:"replicas"` // 0 if that is not known
}

type limitStatus struct {
	Name      string   `json:"name"`
	Algorithm string   `json:"algorithm"` // "" if it is not in the files
	Count     int64    `json:"count"`
	Period    int64    `json:"period_ms"`
	Calendar  string   `json:"calendar,omitzero"`
	Ban       int64    `json:"ban_ms,omitzero"`
	Key       []string `json:"key"`
	Shadow    bool     `json:"shadow"`
	// Minutes has the allowed, denied, shadow-denied and refused of each, oldest first. It is empty if there were none.
	Minutes [][figures.Keyless]int64 `json:"minutes"`
	// Keyless counts the requests that lacked an attribute of Key, and so shared one quota.
	Keyless int64 `json:"keyless"`
}

type shownDenial struct {
	Limit    string `json:"limit"`
	shownKey `json:",inline"`
	Shadow   bool      `json:"shadow"`
	Count    int64     `json:"count"`
	Last     time.Time `json:"last"`
}

func showDenial(d *figures.Denial) *shownDenial {
	if d == nil {
		return nil
	}
	return &shownDenial{d.Limit, showKey(d.Key), d.Shadow, d.Count, d.Last}
}

func (s *server) status(w http.ResponseWriter, r *http.Request) error {
	history, ofFleet := s.Figures.History(r.Context())
	st := status{StartedAt: s.started, Sources: s.sources(), OfFleet: ofFleet, Limits: s.limits(history)}
	st.Replica, _ = os.Hostname() // only a label
	for i := range st.Sources {
		st.Sources[i].Files = nil
	}
	if s.Fallback != nil {
		f := s.Fallback.Status()
		if st.Redis = (&redisStatus{Degraded: f.Degraded, Since: f.Since, Mode: s.Mode.String(), Replicas: s.Figures.Replicas()}); f.Degraded {
			st.Redis.Cause = inPlainWords(f.Cause)
		}
	}
	listed := map[string]int{}
	for _, d := range s.Figures.Denials(r.Context(), "") {
		if listed[d.Limit]++; listed[d.Limit] <= keysPerLimit {
			st.Denied = append(st.Denied, showDenial(&d))
		}
	}
	web.Write(w, http.StatusOK, st)
	return nil
}

// limits lists the rules in force, and any other limit that had traffic in the last hour.
func (s *server) limits(history figures.History) (limits []*limitStatus) {
	busy, first := map[string]*limitStatus{}, figures.Minute(time.Now())-figures.Minutes+1
	for i := range int64(figures.Minutes) {
		for name, counts := range history[first+i] {
			if busy[name] == nil {
				busy[name] = &limitStatus{Name: name, Minutes: make([][figures.Keyless]int64, figures.Minutes)}
			}
			copy(busy[name].Minutes[i][:], counts[:])
			busy[name].Keyless += counts[figures.Keyless]
		}
	}
	add := func(l *ratelimit.Limit, key []string, shadow bool) {
		row := &limitStatus{
			Name: l.Name(), Algorithm: l.Algorithm().String(), Count: l.Count(), Period: l.Period().Milliseconds(),
			Calendar: api.CalendarOf(l), Ban: l.Spec().Ban.Milliseconds(), Key: key, Shadow: shadow,
		}
		counted := busy[l.Name()]
		if delete(busy, l.Name()); counted != nil {
			row.Minutes, row.Keyless = counted.Minutes, counted.Keyless*int64(min(len(key), 1))
		}
		if counted != nil || len(limits) < maxIdle {
			limits = append(limits, row)
		}
	}
	for _, r := range s.Policy.Rules().Rules {
		add(r.Limit, r.Key, r.Shadow)
	}
	for _, r := range s.envoyRules() {
		add(r.Limit, nil, r.Shadow)
	}
	for _, name := range slices.Sorted(maps.Keys(busy)) {
		limits = append(limits, &limitStatus{Name: name, Minutes: busy[name].Minutes})
	}
	return limits
}

// causes puts what Redis and Go say into an operator's words. The first that matches counts.
var causes = []struct {
	clues []string
	words string
}{
	{[]string{"NOAUTH", "WRONGPASS", "NOPERM", "ACL"}, "Redis refuses this replica's password, or its ACL forbids a command."},
	{[]string{"READONLY"}, "Redis is a read-only replica."},
	{[]string{"OOM "}, "Redis is out of memory."},
	{[]string{"LOADING"}, "Redis is loading its data."},
	{[]string{"CLUSTERDOWN", "MASTERDOWN"}, "Redis has no master."},
	{[]string{"x509", "tls:"}, "The TLS handshake with Redis fails."},
	{[]string{"no such host"}, "Redis's name does not resolve."},
	{[]string{"refused", "EOF", "reset by peer"}, "Redis is not accepting connections."},
	{[]string{"no reply", "no connection", "timeout", "deadline"}, "Redis is not answering."},
}

func inPlainWords(err error) string {
	for _, cause := range causes {
		if slices.ContainsFunc(cause.clues, func(clue string) bool { return strings.Contains(err.Error(), clue) }) {
			return cause.words
		}
	}
	return "Redis cannot be used; the log has the cause."
}
