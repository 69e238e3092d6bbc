package figures

import (
	"context"
	"crypto/rand"
	_ "embed"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/redis/go-redis/v9"
)

const (
	reportEvery = time.Second
	// reportedDenials is the most keys that a replica reports at a time, and fleetDenials the most that the fleet keeps.
	reportedDenials, fleetDenials = 200, 5000
	// listed is the most denials that one question returns.
	listed = 500
	// settledFor is how long the counts of earlier minutes are taken not to change. A replica that was cut off reports them late.
	settledFor = 30 * time.Second
	// patience is how long a reader waits for Redis, before it makes do with this replica's figures.
	patience = time.Second
)

var (
	//go:embed report.lua
	reportSource string
	//go:embed denials.lua
	denialsSource string

	reportScript, denialsScript = redis.NewScript(reportSource), redis.NewScript(denialsSource)
	countsScript                = redis.NewScript(`return redis.call('HGETALL', KEYS[2])`)

	anyBytes = jsontext.AllowInvalidUTF8(true)
)

// Fleet is the figures of all the replicas that share a Redis. Without one, or in an outage, it has this replica's.
type Fleet struct {
	*Replica
	client redis.UniversalClient // may be nil
	stem   string
	id     string

	mu        sync.Mutex
	replicas  int // at the last report; 0 if that failed
	settled   History
	settledAt time.Time
}

// NewFleet returns a fleet's figures, under a key prefix. client may be nil.
func NewFleet(client redis.UniversalClient, prefix string) *Fleet {
	return &Fleet{Replica: NewReplica(), client: client, stem: prefix + "1:{ratelimit.figures}", id: rand.Text()}
}

// keys are as report.lua describes. The first is always the same, because some proxies route a script by that alone.
func (f *Fleet) keys(minute int64) []string {
	return []string{f.stem + "replicas", f.stem + strconv.FormatInt(minute, 10), f.stem + "denials", f.stem + "denials.last", f.stem + "denials.count"}
}

// Report tells the fleet of this replica's figures once a second, and once more when ctx ends. A report that fails is sent again, and counts once.
func (f *Fleet) Report(ctx context.Context) {
	var pending *report
	for number, ticks, isLast := 0, time.Tick(reportEvery), false; !isLast; {
		isLast = ctx.Err() != nil
		f.tick()
		for more := f.client != nil; more; {
			if pending == nil {
				number++
				pending = f.newReport(number)
			}
			replicas, err := reportScript.Run(context.WithoutCancel(ctx), f.client, pending.keys, pending.args...).Int()
			f.mu.Lock()
			f.replicas = replicas
			f.mu.Unlock()
			if more = err == nil && pending.isOld; err == nil {
				pending = nil
			}
		}
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}

type report struct {
	keys  []string
	args  []any
	isOld bool // of an earlier minute, so that more may be waiting
}

func (f *Fleet) newReport(number int) *report {
	minute, limits := f.takeUnsent()
	var counts []any
	for name, byOutcome := range limits {
		for o, n := range byOutcome {
			if n > 0 {
				counts = append(counts, strconv.Itoa(o)+name, n)
			}
		}
	}
	r := &report{keys: f.keys(minute), isOld: len(limits) > 0 && minute < Minute(time.Now())}
	r.args = append([]any{f.id, number, int(deniedFor.Seconds()), fleetDenials, len(counts) / 2}, counts...)
	for _, d := range f.takeUnsentDenials(reportedDenials) {
		value, _ := json.Marshal(d, anyBytes) // cannot fail
		r.args = append(r.args, strconv.Itoa(len(d.Limit))+":"+d.Limit+d.Key, d.Count, value)
	}
	return r
}

// Replicas returns how many have reported lately, or 0 if that is not known.
func (f *Fleet) Replicas() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.replicas
}

// History returns the last hour, and whether that is the whole fleet's.
func (f *Fleet) History(ctx context.Context) (_ History, ofFleet bool) {
	if history, ok := ask(ctx, f, f.readHistory); ok {
		return history, true
	}
	return f.ownHistory(), false
}

// Denials returns the most denied keys that hold some text, in any letter case.
func (f *Fleet) Denials(ctx context.Context, text string) []Denial {
	own := f.ownDenials(text)
	found, _ := ask(ctx, f, func(ctx context.Context) ([]Denial, error) { return f.readDenials(ctx, text) })
	known := map[[2]string]bool{}
	for _, d := range found {
		known[[2]string{d.Limit, d.Key}] = true
	}
	found = append(found, slices.DeleteFunc(own, func(d Denial) bool { return known[[2]string{d.Limit, d.Key}] })...)
	slices.SortFunc(found, mostDeniedFirst)
	return found[:min(len(found), listed)]
}

// ask reads from Redis if that is answering, and does not wait long for it. go-redis cannot be interrupted in a read.
func ask[T any](ctx context.Context, f *Fleet, read func(context.Context) (T, error)) (none T, ok bool) {
	if f.Replicas() == 0 {
		return none, false
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	answer := make(chan T, 1)
	go func() {
		defer close(answer)
		if result, err := read(ctx); err == nil {
			answer <- result
		}
	}()
	select {
	case result, ok := <-answer:
		return result, ok
	case <-ctx.Done():
		return none, false
	}
}

func (f *Fleet) readHistory(ctx context.Context) (History, error) {
	now := time.Now()
	f.mu.Lock()
	history, from, whole := maps.Clone(f.settled), Minute(f.settledAt)-1, now.Sub(f.settledAt) > settledFor
	f.mu.Unlock()
	if whole {
		history, from = History{}, Minute(now)-Minutes
	}

	pipe, replies := f.client.Pipeline(), map[int64]*redis.Cmd{}
	for minute := from; minute <= Minute(now); minute++ {
		replies[minute] = countsScript.Eval(ctx, pipe, f.keys(minute)[:2])
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	for minute, reply := range replies {
		delete(history, minute)
		fields, _ := reply.StringSlice()
		for pair := range slices.Chunk(fields, 2) {
			n, _ := strconv.ParseInt(pair[1], 10, 64)
			if o := Outcome(pair[0][0] - '0'); o < outcomes {
				history.add(minute, pair[0][1:], o, n)
			}
		}
	}
	if whole {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.settled, f.settledAt = history, now
	}
	return history, nil
}

func (f *Fleet) readDenials(ctx context.Context, text string) (found []Denial, _ error) {
	reply, err := denialsScript.Run(ctx, f.client, f.keys(0), text, listed).StringSlice()
	for row := range slices.Chunk(reply, 3) {
		var d Denial
		if json.Unmarshal([]byte(row[2]), &d, anyBytes) != nil || time.Since(d.Last) > deniedFor {
			continue
		}
		_, d.Key, _ = strings.Cut(row[0], ":"+d.Limit) // JSON cannot carry every key
		if d.Count, _ = strconv.ParseInt(row[1], 10, 64); strings.Contains(strings.ToLower(d.Key), strings.ToLower(text)) {
			found = append(found, d)
		}
	}
	return found, err
}
