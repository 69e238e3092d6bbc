package redislimit

import (
	"context"
	"sync/atomic"
	"time"
)

// batch is the calls that share a round trip. It belongs to none of them.
type batch struct {
	calls   []*call
	claims  int
	oneCall [1]*call // most have one, which then needs no more memory

	// ctx bounds the round trip, which may outlast the callers' wait. It is set when the batch leaves the queue.
	ctx    context.Context
	cancel context.CancelFunc
	sentAt moment
	wire   wire

	released chan struct{} // closed when the callers may go
	cause    error         // why they were released early
	answered atomic.Bool   // each call has its result

	patience patience // guarded by the lane's lock
}

// moment is a reading of the monotonic clock, which takes half as long as time.Now.
type moment = time.Duration

var processStart = time.Now()

func now() moment { return time.Since(processStart) }

func newBatch(begun moment) *batch {
	b := &batch{released: make(chan struct{}), patience: patience{heardAt: begun}}
	b.calls = b.oneCall[:0]
	return b
}

// wire knows whether any of a batch was written to a connection. Shutting it first
// makes certain that the batch charges nothing.
type wire struct{ state atomic.Uint32 }

const (
	wireOpen uint32 = iota
	wireUsed
	wireShut
)

func (w *wire) isUsed() bool { return w.state.Load() == wireUsed }
func (w *wire) isShut() bool { return w.state.Load() == wireShut }

// use and shut each report whether they came first.
func (w *wire) use() bool  { return w.state.CompareAndSwap(wireOpen, wireUsed) || w.isUsed() }
func (w *wire) shut() bool { return w.state.CompareAndSwap(wireOpen, wireShut) }

// claimsArg is a script's list of claims. go-redis marshals it just as it writes the command.
type claimsArg struct {
	value   []byte
	wire    *wire
	written bool
}

// MarshalBinary gives no claims once the wire is shut. An error would do as well, but
// would cost the connection, which may have taken longer to make than any caller waits.
func (a *claimsArg) MarshalBinary() ([]byte, error) {
	if a.written = a.wire.use(); !a.written {
		return nil, nil
	}
	return a.value, nil
}
