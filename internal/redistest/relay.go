package redistest

import (
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
)

// Relay forwards connections to a server, and fails them on request.
type Relay struct {
	Addr string

	// DropReplies is how many more scripts are forwarded only to have their connection
	// closed in place of the reply.
	DropReplies atomic.Int64
	// Delay is added to every request, in nanoseconds.
	Delay atomic.Int64
	// Down closes every connection that sends anything.
	Down atomic.Bool
}

// StartRelay starts a relay to target, stopped when the test ends.
func StartRelay(t TB, target string) *Relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	r := &Relay{Addr: listener.Addr().String()}
	stop := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { r.serve(client, target, stop) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		close(stop)
		running.Wait()
	})
	return r
}

func (r *Relay) serve(client net.Conn, target string, stop <-chan struct{}) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	var drop atomic.Bool
	ended := make(chan struct{}, 2)
	pump := func(dst, src net.Conn, pass func([]byte) bool) {
		_, _ = io.Copy(filter{dst, pass}, src)
		ended <- struct{}{}
	}
	go pump(client, server, func([]byte) bool { return !drop.Load() })
	go pump(server, client, func(request []byte) bool {
		time.Sleep(time.Duration(r.Delay.Load()))
		if r.DropReplies.Load() > 0 && bytes.Contains(request, []byte("evalsha")) {
			drop.Store(r.DropReplies.Add(-1) >= 0)
		}
		return !r.Down.Load()
	})
	select {
	case <-ended:
	case <-stop:
	}
}

type filter struct {
	dst  io.Writer
	pass func([]byte) bool
}

func (f filter) Write(p []byte) (int, error) {
	if !f.pass(p) {
		return 0, net.ErrClosed
	}
	return f.dst.Write(p)
}
