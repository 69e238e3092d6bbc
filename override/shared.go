package override

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
)

// page is the most entries that one script reads or writes.
const page = 500

var (
	//go:embed read.lua
	readSource string
	//go:embed write.lua
	writeSource string

	readScript, writeScript = redis.NewScript(readSource), redis.NewScript(writeSource)
)

// shared is the overrides in Redis, in the form that write.lua describes.
type shared struct {
	client redis.UniversalClient
	keys   []string

	turn   chan struct{} // held while the rest is in use
	cursor int64         // the number of the last change that was read
	// witnessed has the latest change that Redis reported, and any made from here since. A Redis that lacks one has lost data.
	witnessed []any
}

func newShared(client redis.UniversalClient, prefix string) *shared {
	stem := prefix + "1:{ratelimit.overrides}"
	return &shared{client: client, keys: []string{stem + "entries", stem + "changes", stem + "ends", stem + "history"}, turn: make(chan struct{}, 1)}
}

func unavailable(err error) error { return fmt.Errorf("%w: redis: %w", ratelimit.ErrUnavailable, err) }

// Sync returns once the table has every change that Redis had when it was called.
func (t *Table) Sync(ctx context.Context) error {
	if t.shared == nil {
		return nil
	}
	return t.shared.inTurn(ctx, func() error { return t.catchUp(ctx) }, func() {})
}

// inTurn runs work when no other is running, and then, if that succeeded, runs after. go-redis
// cannot be interrupted in a read, so if ctx ends first, they go on without the caller.
func (s *shared) inTurn(ctx context.Context, work func() error, after func()) error {
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return unavailable(ctx.Err())
	}
	ended := make(chan error, 1)
	go func() {
		err := work()
		if <-s.turn; err == nil {
			after()
		}
		ended <- err
	}()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return unavailable(ctx.Err())
	}
}

func (t *Table) catchUp(ctx context.Context) error {
	for s := t.shared; ; {
		reply, err := readScript.Run(ctx, s.client, s.keys, append([]any{s.cursor, page}, s.witnessed...)...).StringSlice()
		if err != nil {
			return unavailable(err)
		}
		now, latest, lastRead, pairs := number(reply[0]), number(reply[1]), reply[2], reply[3:]
		t.clockAhead.Store(int64(time.Until(time.UnixMicro(now))))
		if lastRead == "lost" {
			if err := t.restore(ctx); err != nil {
				return err
			}
			continue
		}
		var entries []*entry
		for pair := range slices.Chunk(pairs, 2) {
			if e, ok := decode(pair[0], pair[1]); ok {
				entries = append(entries, e)
			}
		}
		t.merge(entries)
		if s.cursor, s.witnessed = number(lastRead), nil; latest > 0 {
			s.witnessed = []any{latest}
		}
		if s.cursor == latest {
			return nil
		}
	}
}

// restore offers every entry to a Redis that may have lost changes, which keeps those that are newer than its own. Reading then begins again.
func (t *Table) restore(ctx context.Context) error {
	t.sweep()
	slots := t.newestFirst()
	var witnessed []any
	restored := false
	for some := range slices.Chunk(slots, page) {
		args := []any{"restore"}
		for _, s := range some {
			args = append(args, fieldOf(s.entry), encode(s.entry))
		}
		stored, latest, err := t.shared.store(ctx, args...)
		if err != nil {
			return err
		}
		witnessed, restored = append(witnessed, latest), restored || stored != ""
	}
	if t.shared.cursor, t.shared.witnessed = 0, witnessed; restored {
		t.log.Warn("ratelimit: the store had lost overrides, and they have been put back")
	}
	return nil
}

// write stores a change, and takes it in with Redis's times. It reports the change even if the caller has left.
func (t *Table) write(ctx context.Context, change *entry, report func(Override)) (Override, error) {
	var stored *entry
	err := t.shared.inTurn(ctx, func() error {
		if err := t.catchUp(ctx); err != nil {
			return err
		}
		value, latest, err := t.shared.store(ctx, "change", fieldOf(change), encode(change))
		if err == nil {
			stored, _ = decode(fieldOf(change), value)
			t.shared.witnessed = append(t.shared.witnessed, latest)
			t.merge([]*entry{stored})
		}
		return err
	}, func() { report(stored.Override) })
	if err != nil {
		return change.Override, err
	}
	return stored.Override, nil
}

func (s *shared) store(ctx context.Context, args ...any) (value string, latest int64, _ error) {
	reply, err := writeScript.Run(ctx, s.client, s.keys, args...).StringSlice()
	if err != nil {
		return "", 0, unavailable(err)
	}
	return reply[0], number(reply[1]), nil
}

func fieldOf(e *entry) string { return strconv.Itoa(len(e.Limit)) + ":" + e.Limit + e.Key }

func encode(e *entry) string {
	count := e.Count
	if e.Unlimited {
		count = -1
	}
	return fmt.Sprintf("%d %d %d %d %d %s", e.SetAt.UnixMicro(), e.Until.UnixMicro(), e.keepUntil.UnixMicro(), count, e.Burst, e.Reason)
}

func decode(field, value string) (_ *entry, ok bool) {
	length, names, _ := strings.Cut(field, ":")
	n, parts := number(length), strings.SplitN(value, " ", 6)
	if n <= 0 || n > int64(len(names)) || len(parts) < 6 {
		return nil, false
	}
	count := number(parts[3])
	return &entry{keepUntil: time.UnixMicro(number(parts[2])), Override: Override{
		Limit: names[:n], Key: names[n:], Count: max(count, 0), Unlimited: count < 0, Burst: number(parts[4]), Reason: parts[5],
		SetAt: time.UnixMicro(number(parts[0])), Until: time.UnixMicro(number(parts[1])),
	}}, true
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
