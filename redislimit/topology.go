package redislimit

import (
	"bytes"
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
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

const clusterSlots = 16384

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

// slot returns a number that keys share only if one script may hold them all.
func (s *Store) slot(key string) int {
	switch {
	case s.ring != nil:
		return s.laneFor(key).number
	case s.cluster != nil:
		return clusterSlot(appendTag(make([]byte, 0, 128), s.opts.Prefix, key))
	}
	return 0
}

func (s *Store) inOneSlot(op *ratelimit.Op) bool {
	first := op.Claims[0].Key()
	for _, c := range op.Claims[1:] {
		if c.Key() != first && s.slot(c.Key()) != s.slot(first) {
			return false
		}
	}
	return true
}

// clusterSlot follows the Redis Cluster specification: CRC-16/XMODEM of what lies
// between the first '{' and the next '}'. go-redis does not export its own.
func clusterSlot(key []byte) int {
	_, tag, _ := bytes.Cut(key, []byte("{"))
	tag, _, _ = bytes.Cut(tag, []byte("}"))
	var crc uint16
	for _, b := range tag {
		x := crc>>8 ^ uint16(b)
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return int(crc % clusterSlots)
}
