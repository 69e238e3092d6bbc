package replay

import (
	"cmp"
	"context"
	"hash/maphash"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/local"
)

const (
	// maxFollowed is how many keys' needs are followed, under all limits. Past it, a limit follows a sample of its keys.
	maxFollowed = 400_000
	// maxTop is how many denied keys are counted under one limit. Past it the least denied go, so a count may be low.
	maxTop = 4096
)

// tallies is what became of each limit.
type tallies struct {
	policy   *policy.Policy
	byName   map[string]*tally
	followed int
	seed     maphash.Seed

	// unlimited is charged every request of the followed keys, so that a window's usage shows what it would have needed.
	unlimited *ratelimit.Limiter
	now       int64
}

type tally struct {
	rule             *policy.Rule
	requests, denied int64
	top              topKeys

	keys     map[uint64]*followed // by hash; only those under the limit's own numbers
	halvings int                  // a key is followed if its hash starts with this many zeros
}

type followed struct {
	need   float64
	bucket bucketNeed
}

func newTallies(p *policy.Policy) *tallies {
	ts := &tallies{policy: p, byName: map[string]*tally{}, seed: maphash.MakeSeed()}
	ts.unlimited = ratelimit.New(local.New(&local.Options{MaxKeys: 2 * maxFollowed, Now: func() time.Time { return time.UnixMicro(ts.now) }}))
	for _, r := range p.Rules {
		ts.byName[r.Limit.Name()] = &tally{rule: r, keys: map[uint64]*followed{}}
	}
	return ts
}

func (ts *tallies) add(at int64, t *ratelimit.Ticket, a policy.Attributes) {
	ts.now = at
	for i, c := range t.Request.Claims {
		ts.addClaim(c, &t.Decisions[i], a)
	}
	for i, c := range t.Request.Shadow {
		ts.addClaim(c, &t.Shadow[i], a)
	}
}

func (ts *tallies) addClaim(c ratelimit.Claim, d *ratelimit.Decision, a policy.Attributes) {
	l := c.Limit()
	t := ts.byName[l.Name()]
	if t.requests++; !d.Allowed {
		t.denied++
		t.top.add(l.Name(), (&policy.Asked{Policy: ts.policy, Attributes: a}).WholeKey(c))
	}
	own := t.rule.Limit
	hash := maphash.String(ts.seed, c.Key())
	if l.Identity() != own.Identity() || l.Count() != own.Count() || l.Count() == 0 || bits.LeadingZeros64(hash) < t.halvings {
		return
	}
	k := t.keys[hash]
	if k == nil {
		k = new(followed)
		t.keys[hash] = k
		ts.followed++
		defer ts.thin()
	}
	if l.Algorithm().IsBucket() {
		k.need = k.bucket.add(c, ts.now, k.need)
	} else if charged, err := ts.unlimited.Charge(context.Background(), c); err == nil {
		k.need = max(k.need, float64(charged.Used))
	}
}

// thin halves the sample of the limit that follows the most keys, if there are too many.
func (ts *tallies) thin() {
	if ts.followed <= maxFollowed {
		return
	}
	t := slices.MaxFunc(slices.Collect(maps.Values(ts.byName)), func(a, b *tally) int { return len(a.keys) - len(b.keys) })
	t.halvings++
	kept := map[uint64]*followed{}
	for hash, k := range t.keys {
		if bits.LeadingZeros64(hash) >= t.halvings {
			kept[hash] = k
		}
	}
	ts.followed, t.keys = ts.followed-len(t.keys)+len(kept), kept
}

// topKeys counts denials by limit and key.
type topKeys struct{ counts map[[2]string]*int64 }

func (tk *topKeys) add(limit, key string) {
	if count := tk.counts[[2]string{limit, key}]; count != nil {
		*count++
		return
	}
	if len(tk.counts) >= maxTop || tk.counts == nil {
		kept := map[[2]string]*int64{}
		for _, k := range tk.most(maxTop / 2) {
			kept[[2]string{k.Limit, k.Key}] = new(k.Denied)
		}
		tk.counts = kept
	}
	tk.counts[[2]string{limit, strings.Clone(key)}] = new(int64(1))
}

// most returns the n most denied.
func (tk *topKeys) most(n int) (keys []Key) {
	for k, count := range tk.counts {
		keys = append(keys, Key{k[0], k[1], *count})
	}
	slices.SortFunc(keys, mostDeniedFirst)
	return keys[:min(len(keys), n)]
}

func mostDeniedFirst(a, b Key) int {
	if a.Denied != b.Denied {
		return cmp.Compare(b.Denied, a.Denied)
	}
	return cmp.Or(strings.Compare(a.Limit, b.Limit), strings.Compare(a.Key, b.Key))
}
