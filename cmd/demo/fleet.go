package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/redislimit"
)

const (
	instances = 3
	quota     = 60 // a second, for the fleet
	offered   = 50 // a second, by each instance

	seconds, cutAt, restoredAt = 12, 4, 8
)

var shared = ratelimit.MustLimit(ratelimit.Spec{Name: "api", Algorithm: ratelimit.FixedWindow, Count: quota, Period: time.Second})

// second is what happened in one second of the server's clock.
type second struct {
	admitted [instances]atomic.Int64
	degraded atomic.Bool
}

// showFleet overloads the instances, cuts their link to Redis for a while, and prints each second.
func showFleet(out io.Writer, opts *redis.Options, server string) error {
	ctx, stop := context.WithCancelCause(context.Background())
	var callers sync.WaitGroup
	var link cuttable
	var record [seconds]second

	first, start, err := nextSecond(ctx, opts)
	if err != nil {
		stop(nil)
		return fmt.Errorf("cannot reach %s: %w", server, err)
	}
	prefix := "ratelimit-demo:" + rand.Text()[:8] + ":" // its keys expire within seconds
	for i := range instances {
		client := link.newClient(*opts)
		defer client.Close()
		store := fallback.New(redislimit.New(client, &redislimit.Options{Prefix: prefix}), &fallback.Options{Logger: slog.New(slog.DiscardHandler)})
		defer store.Close()
		callers.Go(func() {
			time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / offered / instances)))
			stop(offer(ctx, ratelimit.New(store), func(d ratelimit.Decision) {
				if n := d.Receipt.At/1e6 - first; n >= 0 && n < seconds && d.Allowed {
					record[n].admitted[i].Add(1)
					record[n].degraded.CompareAndSwap(false, d.Degraded)
				}
			}))
		})
	}
	defer callers.Wait()
	defer stop(nil)

	fmt.Fprintf(out, "Three instances share %d requests a second through %s.\nEach is offered %d a second.\n\n", quota, server, offered)
	fmt.Fprintln(out, "second    A    B    C   total / limit   decided by")
	for n := range seconds {
		if link.cut.Store(n >= cutAt && n < restoredAt); n == cutAt {
			fmt.Fprintln(out, "        -- the demo cuts its own link to Redis --")
		} else if n == restoredAt {
			fmt.Fprintln(out, "        -- the link is back --")
		}
		time.Sleep(time.Until(start.Add(time.Duration(n+1) * time.Second)))
		if err := context.Cause(ctx); err != nil {
			return err
		}
		record[n].print(out, n+1)
	}
	return nil
}

func (s *second) print(out io.Writer, n int) {
	a, b, c, by := s.admitted[0].Load(), s.admitted[1].Load(), s.admitted[2].Load(), "Redis"
	if s.degraded.Load() {
		by = "each instance's share"
	}
	fmt.Fprintf(out, "%6d %4d %4d %4d   %5d / %-5d   %s\n", n, a, b, c, a+b+c, quota, by)
}

// nextSecond returns the server's next whole second, and when that is by our clock.
// Asking the limiter, and not just the server, shows up a wrong password or ACL.
func nextSecond(ctx context.Context, opts *redis.Options) (int64, time.Time, error) {
	client := redis.NewClient(opts)
	defer client.Close()
	store := redislimit.New(client, &redislimit.Options{Prefix: "ratelimit-demo:", Timeout: 3 * time.Second})
	defer store.Close()
	d, err := ratelimit.New(store).Peek(ctx, shared.For("all"))
	next := d.Receipt.At/1e6 + 1
	return next, time.Now().Add(time.Duration(next*1e6-d.Receipt.At) * time.Microsecond), err
}

func offer(ctx context.Context, lim *ratelimit.Limiter, record func(ratelimit.Decision)) error {
	for ticks := time.Tick(time.Second / offered); ; <-ticks {
		d, err := lim.Allow(ctx, shared.For("all"))
		if err != nil {
			return err
		}
		record(d)
	}
}

// cuttable makes clients whose commands fail while cut is set. The server is never touched.
type cuttable struct{ cut atomic.Bool }

func (c *cuttable) newClient(opts redis.Options) *redis.Client {
	client := redis.NewClient(&opts)
	client.AddHook(c)
	return client
}

func (c *cuttable) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c *cuttable) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (c *cuttable) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if c.cut.Load() {
			return errors.New("the link is cut")
		}
		return next(ctx, cmd)
	}
}
