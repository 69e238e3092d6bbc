package main

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"text/tabwriter"
	"time"
)

// decider is one limiter's Allow.
type decider func(key string) (allowed bool, err error)

type role int

const (
	ours      role = iota
	peer           // the fastest of these is "best"
	reference      // a floor or a baseline
)

type contender struct {
	name      string
	role      role
	instances []decider // the callers are dealt out among them
}

// lone is a contender with one instance.
func lone(name string, role role, decide decider) contender {
	return contender{name, role, []decider{decide}}
}

// work is what each contender is given in a turn.
type work struct {
	keys    []string // each call draws one at random
	callers int      // in all
	denied  bool     // the key is exhausted, so nearly every call must be denied
	sample  int      // time one call in this many; 0 means each

	before    func()               // runs ahead of each turn
	serverCPU func() time.Duration // if a server does the deciding
}

// makeKeys returns n keys of at least some length, shuffled.
func makeKeys(n, length int) []string {
	keys := make([]string, n)
	for i, v := range rand.New(rand.NewPCG(1, 1)).Perm(n) {
		keys[i] = "user:" + strconv.Itoa(v)
		keys[i] += strings.Repeat("x", max(length-len(keys[i]), 0))
	}
	return keys
}

// zipf draws from keys so that a few are hot and most are cold.
func zipf(keys []string) []string {
	z, drawn := rand.NewZipf(rand.New(rand.NewPCG(2, 2)), 1.1, 1, uint64(len(keys)-1)), make([]string, 1<<20)
	for i := range drawn {
		drawn[i] = keys[z.Uint64()]
	}
	return drawn
}

type result struct{ rate, p50, p99, serverCPU, ownCPU, allocs float64 } // times in microseconds

// turn runs one contender for d, and checks every decision.
func (w *work) turn(instances []decider, d time.Duration) (result, error) {
	if w.before != nil {
		w.before()
	}
	if _, err := w.load(instances, d/5); err != nil { // fills pools, loads scripts, exhausts a key
		return result{}, err
	}
	runtime.GC()
	cpu := func() time.Duration { return 0 }
	if w.serverCPU != nil {
		cpu = w.serverCPU
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	serverBefore, ownBefore, start := cpu(), ownCPU(), time.Now()
	t, err := w.load(instances, d)
	elapsed, own, server := time.Since(start), ownCPU()-ownBefore, cpu()-serverBefore
	runtime.ReadMemStats(&after)
	if err == nil && (w.denied && t.allowed > 1 || !w.denied && t.allowed != t.calls) {
		err = fmt.Errorf("wrong decisions: %d of %d calls allowed", t.allowed, t.calls)
	}
	slices.Sort(t.latencies)
	calls := float64(t.calls)
	quantile := func(q float64) float64 { return float64(t.latencies[int(q*float64(len(t.latencies)))]) / 1e3 }
	return result{
		rate: calls / elapsed.Seconds(), p50: quantile(0.5), p99: quantile(0.99), allocs: float64(after.Mallocs-before.Mallocs) / calls,
		serverCPU: float64(server.Microseconds()) / calls, ownCPU: float64(own.Microseconds()) / calls,
	}, err
}

// ownCPU is the processor time that this program has used, for the callers and their limiter.
func ownCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for a wrong argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

type tally struct {
	calls, allowed int
	latencies      []time.Duration
}

func (w *work) load(instances []decider, d time.Duration) (total tally, err error) {
	var stop atomic.Bool
	var mu sync.Mutex
	var callers sync.WaitGroup
	origin := time.Now()
	for caller := range w.callers {
		decide := instances[caller%len(instances)]
		callers.Go(func() {
			var t tally
			var failure error
			for random := rand.Uint64(); failure == nil && (t.calls == 0 || !stop.Load()); {
				start := time.Since(origin)
				for n := 0; n < max(w.sample, 1) && failure == nil; n++ {
					random = random*6364136223846793005 + 1442695040888963407 // cheap beside the cheapest call
					i, _ := bits.Mul64(random, uint64(len(w.keys)))
					var allowed bool
					if allowed, failure = decide(w.keys[i]); allowed {
						t.allowed++
					}
					if n == 0 {
						t.latencies = append(t.latencies, time.Since(origin)-start)
					}
					t.calls++
				}
			}
			mu.Lock()
			defer mu.Unlock()
			total, err = tally{total.calls + t.calls, total.allowed + t.allowed, append(total.latencies, t.latencies...)}, cmp.Or(err, failure)
		})
	}
	time.Sleep(d)
	stop.Store(true)
	callers.Wait()
	return total, err
}

var errDegraded = errors.New("a decision was degraded")

// race gives each contender its turns, interleaved, and prints the medians.
func (s *session) race(w *work, contenders []contender) map[string]result {
	contenders = slices.DeleteFunc(contenders, func(c contender) bool { return !regexp.MustCompile(*who).MatchString(c.name) })
	turns := make([][]result, len(contenders))
	for range *rounds {
		for i, c := range contenders {
			r, err := w.turn(c.instances, *turnTime)
			if err != nil && c.role == ours {
				s.check(fmt.Errorf("%s: %w", c.name, err))
			} else if err != nil {
				fmt.Printf("%s failed a turn: %v\n", c.name, err)
				continue
			}
			turns[i] = append(turns[i], r)
		}
	}

	medians, best := map[string]result{}, 0.0
	for i, c := range contenders {
		if len(turns[i]) > 0 {
			medians[c.name] = median(turns[i])
		}
		if c.role == peer {
			best = max(best, medians[c.name].rate)
		}
	}
	table := newTable("", "calls/s", "x best", "ns/call", "p50 µs", "p99 µs", "Redis µs", "own µs", "allocs")
	for _, c := range contenders {
		if r, ok := medians[c.name]; ok {
			fmt.Fprintf(table, "%s\t%.0f\t%s\t%.0f\t%.2f\t%.1f\t%s\t%.2f\t%.1f\t\n", c.name, r.rate, ratio(r.rate, best), 1e9/r.rate, r.p50, r.p99, ratio(r.serverCPU, 1), r.ownCPU, r.allocs)
		}
	}
	s.check(table.Flush())
	return medians
}

func ratio(a, b float64) string {
	if a == 0 || b == 0 {
		return "-"
	}
	return fmt.Sprintf("%.2f", a/b)
}

func median(results []result) result {
	of := func(field func(result) float64) float64 {
		return field(slices.SortedFunc(slices.Values(results), func(a, b result) int { return cmp.Compare(field(a), field(b)) })[len(results)/2])
	}
	return result{
		of(func(r result) float64 { return r.rate }), of(func(r result) float64 { return r.p50 }), of(func(r result) float64 { return r.p99 }),
		of(func(r result) float64 { return r.serverCPU }), of(func(r result) float64 { return r.ownCPU }), of(func(r result) float64 { return r.allocs }),
	}
}

func newTable(headings ...string) *tabwriter.Writer {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, strings.Join(headings, "\t")+"\t")
	return table
}
