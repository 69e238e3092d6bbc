package config

import (
	"regexp"
	"strings"

	str2duration "github.com/xhit/go-str2duration/v2"

	"github.com/ratelimit/ratelimit"
)

// monthOrMinute finds the one unit whose letter case matters.
var monthOrMinute = regexp.MustCompile(`M($|[^sS])`)

// Limit builds a limit from spec and the fields algorithm, period, burst and slots, where
// they are present. It returns nil if the file has a problem.
func (f Fields) Limit(spec ratelimit.Spec) *ratelimit.Limit {
	if n := f.Get("algorithm"); n.Present() {
		was := spec.Algorithm
		if err := spec.Algorithm.UnmarshalText([]byte(strings.TrimSpace(n.Text()))); err != nil {
			f.blame(err)
		} else if spec.Algorithm != was {
			spec.Burst, spec.Slots = 0, 0
		}
	}
	if n := f.Get("period"); n.Present() {
		var err error
		if spec.Period, err = str2duration.ParseDuration(strings.ToLower(strings.TrimSpace(n.Text()))); err != nil || monthOrMinute.MatchString(n.Text()) {
			n.Fail("%q is not a period such as 500ms, 90s, 1m, 1h or 30d", n.Text())
		}
	}
	if n := f.Get("burst"); n.Present() {
		if spec.Burst = n.Int(); spec.Burst == 0 {
			n.Fail("must be at least 1; leave it out for a burst equal to the count")
		}
	}
	if n := f.Get("slots"); n.Present() {
		spec.Slots = int(n.Int())
	}
	limit, err := ratelimit.NewLimit(spec)
	if err != nil {
		f.blame(err)
	}
	if f.owner.Err() != nil {
		return nil
	}
	return limit
}

// blame pins "ratelimit: invalid Field problem" on that field.
func (f Fields) blame(err error) {
	field, problem, _ := strings.Cut(strings.TrimPrefix(err.Error(), ratelimit.ErrInvalid.Error()+" "), " ")
	f.Get(strings.ToLower(strings.TrimSuffix(field, ":"))).Fail("%s", problem)
}
