package redistest

import (
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// Cluster is a Redis Cluster of three masters.
type Cluster struct {
	Masters []*Server
	t       TB
}

// StartShardedServer starts a cluster of one node. To a plain client it is one address that refuses keys from several slots.
func StartShardedServer(t TB) *Server { return startCluster(t, 1).Masters[0] }

// StartCluster starts a cluster, and waits until every master serves.
func StartCluster(t TB) *Cluster { return startCluster(t, 3) }

func startCluster(t TB, masters int) *Cluster {
	t.Helper()
	c := &Cluster{t: t}
	for i := range masters {
		node := c.addNode()
		slots := []any{"cluster", "addslots"}
		for slot := i * 16384 / masters; slot < (i+1)*16384/masters; slot++ {
			slots = append(slots, slot)
		}
		node.Do(slots...)
		c.Masters = append(c.Masters, node)
	}
	for _, node := range c.Masters {
		node.await("cluster_slots_ok:16384", "cluster", "info")
		node.await("cluster_state:ok", "cluster", "info")
	}
	return c
}

func (c *Cluster) addNode() *Server {
	var node *Server
	for node == nil || !busIsFree(node) {
		node = Prepare(c.t, "cluster-enabled yes", "cluster-node-timeout 2000", "cluster-require-full-coverage no", "repl-diskless-sync-delay 0")
	}
	node.Start()
	for _, master := range c.Masters {
		node.Do("cluster", "meet", "127.0.0.1", master.Port())
	}
	return node
}

// busIsFree checks the port on which a node talks to the others: 10,000 above its own.
func busIsFree(node *Server) bool {
	port, _ := strconv.Atoi(node.Port())
	l, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port+10_000))
	return err == nil && l.Close() == nil
}

// AddReplica starts a replica of master, and waits until it could take over.
func (c *Cluster) AddReplica(master *Server) *Server {
	node, id := c.addNode(), master.Do("cluster", "myid")
	node.await(id, "cluster", "nodes")
	node.Do("cluster", "replicate", id)
	node.await("master_link_status:up", "info", "replication")
	for _, other := range c.Masters {
		other.await("slave "+id, "cluster", "nodes")
	}
	return node
}

// Client returns a client with default options, closed when the test ends.
func (c *Cluster) Client(t TB) *redis.ClusterClient {
	var addrs []string
	for _, node := range c.Masters {
		addrs = append(addrs, node.Addr)
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// SentinelName is the name under which a Sentinel knows its master.
const SentinelName = "main"

// Sentinel is a master, its replica, and one sentinel that watches them.
type Sentinel struct{ Master, Replica, Watcher *Server }

// StartSentinel starts the three, and waits until a failover could happen.
func StartSentinel(t TB) *Sentinel {
	t.Helper()
	s := &Sentinel{Master: Start(t, "repl-diskless-sync-delay 0")}
	s.Replica = Start(t, "replicaof 127.0.0.1 "+s.Master.Port())
	s.Replica.await("master_link_status:up", "info", "replication")
	s.Watcher = Prepare(t,
		"sentinel monitor "+SentinelName+" 127.0.0.1 "+s.Master.Port()+" 1",
		"sentinel down-after-milliseconds "+SentinelName+" 2000",
		"sentinel failover-timeout "+SentinelName+" 3000")
	s.Watcher.flags = []string{"--sentinel"}
	s.Watcher.Start()
	s.Watcher.await("master-link-status ok", "sentinel", "replicas", SentinelName)
	return s
}

// Client returns a client with default options, closed when the test ends.
func (s *Sentinel) Client(t TB) *redis.Client {
	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: SentinelName, SentinelAddrs: []string{s.Watcher.Addr}})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// await repeats a command until its reply contains want.
func (s *Server) await(want string, args ...any) {
	s.t.Helper()
	for deadline := time.Now().Add(Patience); !strings.Contains(s.Do(args...), want); time.Sleep(20 * time.Millisecond) {
		require.True(s.t, time.Now().Before(deadline), "%v never showed %q", args, want)
	}
}
