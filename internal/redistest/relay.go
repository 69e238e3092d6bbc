package redistest

import (
	"bytes"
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
	// Delay is added to every reply, in nanoseconds.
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
	go func() {
		pump(client, server, &r.Delay, func([]byte) bool { return !drop.Load() })
		ended <- struct{}{}
	}()
	go func() {
		pump(server, client, new(atomic.Int64), func(request []byte) bool {
			if r.DropReplies.Load() > 0 && bytes.Contains(request, []byte("evalsha")) {
				drop.Store(r.DropReplies.Add(-1) >= 0)
			}
			return !r.Down.Load()
		})
		ended <- struct{}{}
	}()
	select {
	case <-ended:
	case <-stop:
	}
}

// pump copies what passes from src to dst, each piece a delay after it was read.
func pump(dst, src net.Conn, delay *atomic.Int64, pass func([]byte) bool) {
	type piece struct {
		data []byte
		due  time.Time
	}
	pieces := make(chan piece, 1024)
	go func() {
		defer close(pieces)
		for buffer := make([]byte, 32<<10); ; {
			n, err := src.Read(buffer)
			if err != nil || !pass(buffer[:n]) {
				return
			}
			pieces <- piece{bytes.Clone(buffer[:n]), time.Now().Add(time.Duration(delay.Load()))}
		}
	}()
	for p := range pieces {
		time.Sleep(time.Until(p.due))
		_, _ = dst.Write(p.data) // if dst has gone, the other direction ends both
	}
}
