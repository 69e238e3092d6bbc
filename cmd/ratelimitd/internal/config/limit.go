package config

import (
	"regexp"
	"strings"
	"time"

	str2duration "github.com/xhit/go-str2duration/v2"

	"github.com/ratelimit/ratelimit"
)

// monthOrMinute finds the one unit whose letter case matters.
var monthOrMinute = regexp.MustCompile(`M($|[^sS])`)

// Limit builds a limit from spec and the fields algorithm, period, burst, slots, ban and max_ban,
// where they are present. It returns nil if the file has a problem.
func (f Fields) Limit(spec ratelimit.Spec) *ratelimit.Limit {
	was := spec.Algorithm
	if n := f.Get("period"); n.Present() {
		spec.Period, spec.Calendar = n.period()
		if spec.Calendar != 0 {
			spec.Algorithm = ratelimit.FixedWindow
		}
	}
	if n := f.Get("algorithm"); n.Present() {
		if err := spec.Algorithm.UnmarshalText([]byte(strings.TrimSpace(n.Text()))); err != nil {
			f.blame(err)
		}
	}
	if spec.Algorithm != was {
		spec.Burst, spec.Slots = 0, 0
	}
	if n := f.Get("burst"); n.Present() {
		if spec.Burst = n.Int(); spec.Burst == 0 {
			n.Fail("must be at least 1; leave it out for a burst equal to the count")
		}
	}
	if n := f.Get("slots"); n.Present() {
		spec.Slots = int(n.Int())
	}
	if n := f.Get("ban"); n.Present() {
		if spec.Ban = n.Duration(); spec.Ban == 0 {
			spec.MaxBan = 0
		}
	}
	if n := f.Get("max_ban"); n.Present() {
		spec.MaxBan = n.Duration()
	}
	return f.NewLimit(spec)
}

// NewLimit builds a limit, or blames the field that is wrong and returns nil.
func (f Fields) NewLimit(spec ratelimit.Spec) *ratelimit.Limit {
	limit, err := ratelimit.NewLimit(spec)
	if err != nil {
		f.blame(err)
	}
	if f.owner.Err() != nil {
		return nil
	}
	return limit
}

func (n Node) period() (length time.Duration, calendar ratelimit.Calendar) {
	if calendar.UnmarshalText([]byte(strings.TrimSpace(n.Text()))) == nil {
		return 0, calendar
	}
	length, ok := ParseDuration(n.Text())
	if !ok {
		n.Fail("%q is not a period such as 500ms, 90s, 1m, 1h or 30d, nor day, week, month or year", n.Text())
	}
	return length, 0
}

// Duration reads a length of time.
func (n Node) Duration() time.Duration {
	length, ok := ParseDuration(n.Text())
	if !ok {
		n.Fail("%q is not a duration such as 90s, 1m, 1h or 30d", n.Text())
	}
	return length
}

// ParseDuration reads text such as 90s, 1h30m or 30d.
func ParseDuration(text string) (length time.Duration, ok bool) {
	length, err := str2duration.ParseDuration(strings.ToLower(strings.TrimSpace(text)))
	return length, err == nil && !monthOrMinute.MatchString(text)
}

var secondWord = regexp.MustCompile(`\B[A-Z]`)

// blame pins "ratelimit: invalid Field problem" on that field.
func (f Fields) blame(err error) {
	field, problem, _ := strings.Cut(strings.TrimPrefix(err.Error(), ratelimit.ErrInvalid.Error()+" "), " ")
	f.Get(strings.ToLower(secondWord.ReplaceAllString(strings.TrimSuffix(field, ":"), "_$0"))).Fail("%s", problem)
}
