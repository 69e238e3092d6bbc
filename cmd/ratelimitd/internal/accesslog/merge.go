package accesslog

import (
	"container/heap"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/secrets"
	"github.com/ratelimit/ratelimit/internal/clientip"
)

const (
	// A line is put in its place if it is up to this late, and among the last maxWaiting.
	maxLateness = int64(time.Minute / time.Microsecond)
	maxWaiting  = 100_000
	// examplesPerCause is how many lines are shown for each reason that one cannot be read.
	examplesPerCause = 3
	maxExample       = 160
)

// Reader merges logs by time.
type Reader struct {
	parser
	sources []*source
	waiting byTime
	read    int64
	clock   int64

	// Unreadable is the lines that gave no request, by cause.
	Unreadable []*Unreadable
	// Late counts the entries that were too far out of order, and so were given the time of the one before.
	Late int64
}

// Unreadable is the lines that could not be read for one reason.
type Unreadable struct {
	Cause    string   `json:"cause"`
	Lines    int64    `json:"lines"`
	Examples []string `json:"examples"`
}

// NewReader returns a reader whose entries have only some attributes.
func NewReader(logs []Log, attributes []string, trustedProxies []netip.Prefix) (*Reader, error) {
	r := &Reader{parser: parser{wanted: map[string]bool{}, proxies: clientip.NewResolver(trustedProxies)}}
	for _, name := range attributes {
		r.wanted[name], r.wantsHeaders = true, r.wantsHeaders || strings.HasPrefix(name, "header.")
	}
	for _, log := range logs {
		s, err := open(log)
		if err != nil {
			return nil, err
		}
		r.sources = append(r.sources, s)
	}
	return r, nil
}

// Next returns the earliest entry, or io.EOF.
func (r *Reader) Next() (*Entry, error) {
	if err := r.fill(); err != nil {
		return nil, err
	}
	if len(r.waiting) == 0 {
		return nil, io.EOF
	}
	if r.waiting[0].wholeSecond {
		r.spread(r.waiting[0].At)
	}
	e := heap.Pop(&r.waiting).(*Entry)
	if e.At < r.clock-1e6 {
		r.Late++
	}
	r.clock = max(r.clock, e.At)
	e.At = r.clock
	return e, nil
}

// spread gives each log's entries of one whole second even places in it.
func (r *Reader) spread(second int64) {
	byLog := map[*source][]*Entry{}
	for len(r.waiting) > 0 && r.waiting[0].At == second {
		e := heap.Pop(&r.waiting).(*Entry)
		byLog[e.from] = append(byLog[e.from], e)
	}
	for _, entries := range byLog {
		for i, e := range entries {
			if e.wholeSecond {
				e.At, e.wholeSecond = second+int64(i)*1e6/int64(len(entries)), false
			}
			heap.Push(&r.waiting, e)
		}
	}
}

// fill reads from the log that is furthest behind, until the earliest entry can have none before it.
func (r *Reader) fill() error {
	for len(r.sources) > 0 {
		behind := r.sources[0]
		for _, s := range r.sources[1:] {
			if s.latest < behind.latest {
				behind = s
			}
		}
		if n := len(r.waiting); n >= maxWaiting || n > 0 && r.waiting[0].At+maxLateness < behind.latest {
			return nil
		}
		if err := r.readFrom(behind); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) readFrom(s *source) error {
	line, err := s.nextLine()
	switch {
	case errors.Is(err, io.EOF):
		r.sources = slices.DeleteFunc(r.sources, func(other *source) bool { return other == s })
		return nil
	case err != nil && !errors.Is(err, errTooLong):
		return err
	}
	var e *Entry
	if err == nil {
		e, err = r.parse(line)
	}
	if err == nil && (e.At < 0 || e.At > latestTime) {
		err = errRange
	}
	if err != nil {
		r.noteUnreadable(s, line, err)
		return nil
	}
	r.read++
	s.latest, e.from, e.number = e.At, s, r.read
	heap.Push(&r.waiting, e)
	return nil
}

var (
	latestTime = time.Date(2200, time.January, 1, 0, 0, 0, 0, time.UTC).UnixMicro()
	errRange   = errors.New("its time is not in the years 1970 to 2199")
)

func (r *Reader) noteUnreadable(s *source, line string, cause error) {
	i := slices.IndexFunc(r.Unreadable, func(u *Unreadable) bool { return u.Cause == cause.Error() })
	if i < 0 {
		i, r.Unreadable = len(r.Unreadable), append(r.Unreadable, &Unreadable{Cause: cause.Error()})
	}
	u := r.Unreadable[i]
	if u.Lines++; len(u.Examples) < examplesPerCause {
		shown := secrets.HideIn(line)
		u.Examples = append(u.Examples, fmt.Sprintf("%s:%d: %q", s.name, s.line, shown[:min(len(shown), maxExample)]))
	}
}

// byTime is a heap of entries. Those of one time keep their order.
type byTime []*Entry

func (h byTime) Len() int      { return len(h) }
func (h byTime) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *byTime) Push(e any)   { *h = append(*h, e.(*Entry)) }

func (h byTime) Less(i, j int) bool {
	return h[i].At < h[j].At || h[i].At == h[j].At && h[i].number < h[j].number
}

func (h *byTime) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
