package redislimit

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
)

// A layout says which keys one script may hold: a group. It only ever narrows.
const (
	layoutUnknown int32 = iota
	layoutWhole         // all keys
	layoutByShard       // those on one shard of a Ring
	layoutByTag         // the limits of one claim's key
	layoutByKey         // one Redis key
)

const (
	// probeKeys leaves a chance of 2^-23 that a probe misses the second of two shards.
	probeKeys = 24
	// recheckEvery is how soon it is noticed that a proxy has been given a second shard.
	recheckEvery = 30 * time.Second
	probeScript  = `for _, key in ipairs(KEYS) do redis.call('SET', key, '1', 'EX', '10') end return 1`
)

var errSpansGroups = fmt.Errorf("%w: redis: the call's keys are on different shards", ratelimit.ErrUnavailable)

// clusterLayout follows the Cluster specification: a key's slot depends on what lies
// between its first '{' and the next '}', or on all of it if that is nothing.
func clusterLayout(prefix string) int32 {
	_, afterBrace, _ := strings.Cut(prefix, "{")
	switch tag, _, closed := strings.Cut(afterBrace, "}"); {
	case !closed:
		return layoutByTag
	case tag == "":
		return layoutByKey
	}
	return layoutWhole
}

// group is a value that claims share only if one script may hold them all.
type group struct {
	text  string
	limit uint64
}

func (s *Store) groupOf(layout int32, c ratelimit.Claim) group {
	switch layout {
	case layoutByShard:
		return group{text: s.Shard(c.Key())}
	case layoutByTag:
		return group{text: c.Key()}
	case layoutByKey:
		return group{text: c.Key(), limit: c.Limit().Identity()}
	}
	return group{}
}

func (s *Store) inOneGroup(layout int32, op *ratelimit.Op) bool {
	if len(op.Claims) == 1 || layout <= layoutWhole {
		return true
	}
	first := s.groupOf(layout, op.Claims[0])
	return !slices.ContainsFunc(op.Claims[1:], func(c ratelimit.Claim) bool { return s.groupOf(layout, c) != first })
}

func (s *Store) narrowTo(layout int32) {
	for old := s.layout.Load(); old < layout && !s.layout.CompareAndSwap(old, layout); {
		old = s.layout.Load()
	}
}

// narrowLayout learns from a script that was refused for its keys. It reports false if it had only one.
func (s *Store) narrowLayout(refused *script) bool {
	key := refused.calls[0].op.Claims[0].Key()
	for _, c := range refused.calls {
		if slices.ContainsFunc(c.op.Claims, func(claim ratelimit.Claim) bool { return claim.Key() != key }) {
			s.narrowTo(layoutByTag)
			return true
		}
	}
	if len(refused.keys) > 1 {
		s.narrowTo(layoutByKey)
	}
	return len(refused.keys) > 1
}

// findLayout probes, unless another sender has done so meanwhile.
func (s *Store) findLayout(ctx context.Context) error {
	select {
	case s.probing <- struct{}{}:
		defer func() { <-s.probing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.layout.Load() != layoutUnknown {
		return nil
	}
	return s.probeLayout(ctx)
}

// probeLayout finds out what is behind one address. Some servers refuse keys from several
// shards. Proxies send a script to its first key's shard, and silently misplace the rest.
func (s *Store) probeLayout(ctx context.Context) error {
	s.probedAt.Store(int64(now()))
	oneTag := rand.Text()
	pipe := s.client.Pipeline()
	acrossTags, withinTag := s.queueProbe(ctx, pipe, rand.Text), s.queueProbe(ctx, pipe, func() string { return oneTag })
	cmds, _ := pipe.Exec(ctx)
	for _, cmd := range cmds {
		if err := cmd.Err(); err != nil && !isCrossSlot(err) {
			return err
		}
	}
	switch {
	case acrossTags():
		s.narrowTo(layoutWhole)
	case withinTag():
		s.narrowTo(layoutByTag)
	default:
		s.narrowTo(layoutByKey)
	}
	return nil
}

// queueProbe writes keys in one script, and deletes each on its own. Its result reports whether all were found.
func (s *Store) queueProbe(ctx context.Context, pipe redis.Pipeliner, tag func() string) (together func() bool) {
	keys := make([]string, probeKeys)
	for i := range keys {
		keys[i] = string(appendTag(nil, s.opts.Prefix, tag())) + "ratelimit.probe:" + rand.Text()
	}
	pipe.Eval(ctx, probeScript, keys)
	var deleted []*redis.IntCmd
	for _, key := range keys {
		deleted = append(deleted, pipe.Del(ctx, key))
	}
	return func() bool {
		return !slices.ContainsFunc(deleted, func(cmd *redis.IntCmd) bool { return cmd.Val() == 0 })
	}
}

// recheckLayout probes again in the background, now and then, if a probe found the layout.
func (s *Store) recheckLayout(now moment) {
	last := s.probedAt.Load()
	due := last != 0 && now-moment(last) > recheckEvery
	if due && s.layout.Load() != layoutByKey && s.probedAt.CompareAndSwap(last, int64(now)) {
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), s.longestTrip())
			defer cancel()
			_ = s.probeLayout(ctx) // a failure leaves what was known
		}()
	}
}
