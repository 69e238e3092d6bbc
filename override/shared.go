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

	turn   chan struct{} // held while cursor is in use
	cursor int64         // the number of the last change that was read
}

func newShared(client redis.UniversalClient, prefix string) *shared {
	stem := prefix + "1:{ratelimit.overrides}"
	return &shared{client: client, keys: []string{stem + "entries", stem + "changes", stem + "ends"}, turn: make(chan struct{}, 1)}
}

func unavailable(err error) error { return fmt.Errorf("%w: redis: %w", ratelimit.ErrUnavailable, err) }

// Sync returns once the table has every change that Redis had when it was called.
func (t *Table) Sync(ctx context.Context) error {
	s := t.shared
	if s == nil {
		return nil
	}
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return unavailable(ctx.Err())
	}
	for {
		reply, err := readScript.Run(ctx, s.client, s.keys, s.cursor, page).StringSlice()
		const header = 3
		if err != nil {
			return unavailable(err)
		}
		now, latest, cursor := number(reply[0]), number(reply[1]), number(reply[2])
		t.clockAhead.Store(int64(time.Until(time.UnixMicro(now))))
		if latest < s.cursor {
			if err := t.restore(ctx); err != nil {
				return err
			}
			s.cursor = 0
			continue
		}
		var entries []*entry
		for pair := range slices.Chunk(reply[header:], 2) {
			if e, ok := decode(pair[0], pair[1]); ok {
				entries = append(entries, e)
			}
		}
		if t.merge(entries); cursor == latest {
			s.cursor = latest
			return nil
		}
		s.cursor = cursor
	}
}

// restore offers every entry to a Redis that has lost changes. It keeps those that are newer than its own.
func (t *Table) restore(ctx context.Context) error {
	t.sweep()
	slots := t.newestFirst()
	for some := range slices.Chunk(slots, page) {
		args := []any{"restore"}
		for _, s := range some {
			args = append(args, fieldOf(s.entry), encode(s.entry))
		}
		if err := writeScript.Run(ctx, t.shared.client, t.shared.keys, args...).Err(); err != nil {
			return unavailable(err)
		}
	}
	if len(slots) > 0 {
		t.log.Warn("ratelimit: the store had lost overrides, and they have been put back", "overrides", len(slots))
	}
	return nil
}

// write stores a change, and returns it with Redis's times. It reads first: a write would hide an earlier loss.
func (t *Table) write(ctx context.Context, e *entry) (*entry, error) {
	if err := t.Sync(ctx); err != nil {
		return nil, err
	}
	value, err := writeScript.Run(ctx, t.shared.client, t.shared.keys, "change", fieldOf(e), encode(e)).Text()
	if err != nil {
		return nil, unavailable(err)
	}
	e, _ = decode(fieldOf(e), value)
	return e, nil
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
