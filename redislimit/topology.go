package redislimit

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// cluster and ring are interfaces so that a type that embeds such a client is recognised too.
type (
	cluster interface {
		MasterForKey(ctx context.Context, key string) (*redis.Client, error)
		ReloadState(ctx context.Context)
	}
	ring interface {
		GetShardClientForKey(key string) (*redis.Client, error)
	}
)

// Shard names the server that holds key, or returns "" if there is only one or it is
// not known. It does not wait on the network. The fallback package uses it to confine
// an outage to the keys that it affects.
func (s *Store) Shard(key string) string { return s.laneFor(key).addr }

func (s *Store) laneFor(key string) *lane {
	var node *redis.Client
	switch { // an error leaves the node unknown, and comes back when the call is sent
	case s.ring != nil:
		node, _ = s.ring.GetShardClientForKey(s.tag(key))
	case s.cluster != nil && s.mapped.Load():
		node, _ = s.cluster.MasterForKey(context.Background(), s.tag(key))
	}
	if node == nil {
		return s.anyNode
	}
	l, ok := s.lanes.Load(node)
	if !ok {
		client := s.client // which follows a cluster's redirections
		if s.ring != nil {
			client = node
		}
		l, _ = s.lanes.LoadOrStore(node, newLane(s, client, node.Options().Addr))
	}
	return l.(*lane)
}

func (s *Store) tag(key string) string {
	return string(appendTag(make([]byte, 0, 128), s.opts.Prefix, key))
}

// mapCluster waits for a cluster client's first slot map.
func (s *Store) mapCluster(ctx context.Context) error {
	if s.cluster == nil || s.mapped.Load() {
		return nil
	}
	_, err := s.cluster.MasterForKey(ctx, s.opts.Prefix)
	if err == nil {
		s.mapped.Store(true)
	}
	return err
}

// reloadTopology looks for a new master in the background. go-redis does that only
// when it retries a command.
func (s *Store) reloadTopology() {
	if s.cluster != nil {
		s.cluster.ReloadState(context.Background())
	}
}
