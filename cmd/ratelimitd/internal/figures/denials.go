package figures

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/internal/table"
)

const (
	// maxDenials is how many keys a replica keeps. Past it the half least denied go, so a count may be low but is never high.
	maxDenials = 2048
	// deniedFor is how long a key is listed after its last denial.
	deniedFor = 10 * time.Minute
	// maxText bounds a listed key, and its attributes together.
	maxText = 1024
)

// Denial is a key that was lately denied under some limit.
type Denial struct {
	Limit  string    `json:"limit"`
	Key    string    `json:"key"`
	Shadow bool      `json:"shadow"`
	Count  int64     `json:"count"`
	Last   time.Time `json:"last"`
	// Attributes are those that the policy read of such a request. They tell which override applies. They are nil if not known.
	Attributes policy.Attributes `json:"attributes,omitzero"`
}

type denial struct {
	Denial
	sent  int64 // of Count, to the fleet
	fresh bool  // its Attributes are from since it was last sent
}

func (r *Replica) noteDenial(c ratelimit.Claim, asked *policy.Asked, shadow bool) {
	id, now := table.KeyOf(c), time.Now()
	r.denialsMu.Lock()
	defer r.denialsMu.Unlock()
	d := r.denials[id]
	if d == nil {
		key := asked.WholeKey(c)
		if len(key) > maxText {
			return
		}
		if len(r.denials) >= maxDenials {
			r.dropLeastDenied()
		}
		d = &denial{Denial: Denial{Limit: c.Limit().Name(), Key: strings.Clone(key)}}
		r.denials[id] = d
	}
	if !d.fresh || now.Sub(d.Last) > time.Second {
		d.Attributes, d.fresh = asked.Read(maxText), true
	}
	d.Count, d.Last, d.Shadow = d.Count+1, now, shadow
}

func (r *Replica) dropLeastDenied() {
	counts := make([]int64, 0, len(r.denials))
	for _, d := range r.denials {
		counts = append(counts, d.Count)
	}
	slices.Sort(counts)
	median := counts[len(counts)/2]
	maps.DeleteFunc(r.denials, func(_ table.Key, d *denial) bool {
		return d.Count < median || d.Count == median && len(r.denials) > maxDenials/2
	})
}

func (r *Replica) forgetQuiet() {
	since := time.Now().Add(-deniedFor)
	maps.DeleteFunc(r.denials, func(_ table.Key, d *denial) bool { return d.Last.Before(since) })
}

// ownDenials returns the denials whose keys hold some text, in any letter case, most denied first.
func (r *Replica) ownDenials(text string) (found []Denial) {
	r.denialsMu.Lock()
	r.forgetQuiet()
	for _, d := range r.denials {
		found = append(found, d.Denial)
	}
	r.denialsMu.Unlock()
	text = strings.ToLower(text)
	found = slices.DeleteFunc(found, func(d Denial) bool { return !strings.Contains(strings.ToLower(d.Key), text) })
	slices.SortFunc(found, mostDeniedFirst)
	return found
}

func mostDeniedFirst(a, b Denial) int {
	return cmp.Or(cmp.Compare(b.Count, a.Count), b.Last.Compare(a.Last), strings.Compare(a.Limit, b.Limit), strings.Compare(a.Key, b.Key))
}

// takeUnsentDenials returns up to some number of keys, each with the denials that the fleet has not been told of.
func (r *Replica) takeUnsentDenials(most int) (taken []Denial) {
	r.denialsMu.Lock()
	defer r.denialsMu.Unlock()
	r.forgetQuiet()
	var unsent []*denial
	for _, d := range r.denials {
		if d.Count > d.sent {
			unsent = append(unsent, d)
		}
	}
	slices.SortFunc(unsent, func(a, b *denial) int { return cmp.Compare(b.Count-b.sent, a.Count-a.sent) })
	for _, d := range unsent[:min(len(unsent), most)] {
		news := d.Denial
		news.Count, d.sent, d.fresh = d.Count-d.sent, d.Count, false
		taken = append(taken, news)
	}
	return taken
}
