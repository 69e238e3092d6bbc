package replay

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/secrets"
)

var noon = time.Date(2026, time.October, 10, 12, 0, 0, 0, time.UTC)

// line is a request by a user, some time after noon.
func line(after time.Duration, user string) string {
	return fmt.Sprintf(`{"time":%q,"outcome":"allowed","attributes":{"user":%q,"api_key":"s3cret"},"cost":1}`+"\n", noon.Add(after).Format(time.RFC3339Nano), user)
}

func parse(t *testing.T, limits string) *policy.Policy {
	p, err := policy.Parse([]config.File{{Text: "limits: [" + limits + "]"}})
	require.NoError(t, err)
	return p
}

func replay(t *testing.T, opts Options, log string) *Report {
	opts.Logs = []accesslog.Log{{Name: "log", Reader: strings.NewReader(log)}}
	report, err := Run(opts)
	require.NoError(t, err)
	return report
}

func TestDenialsFollowTheLogsOwnClock(t *testing.T) {
	var log strings.Builder
	for minute := range time.Duration(120) {
		log.WriteString(strings.Repeat(line(minute*time.Minute, "heavy"), 5) + line(minute*time.Minute, "light"))
	}
	p := parse(t, "{name: api, key: [user], algorithm: fixed_window, count: 3, period: 1m}, {name: trial, key: [api_key], algorithm: fixed_window, count: 100, period: 1h, shadow: true}")
	r := replay(t, Options{Policy: p}, log.String()+"nonsense\n")

	assert.Equal(t, []int64{720, 240, 1}, []int64{r.Requests, r.Denied, r.Unreadable})
	assert.Equal(t, []Key{{"api", "heavy", 240}}, r.TopKeys)
	assert.Equal(t, Limit{Name: "api", Count: 3, Requests: 720, Denied: 240, Keys: 2, CountFor99: new(int64(5)), CountFor999: new(int64(5)), TopKeys: r.TopKeys}, r.Limits[0])
	assert.EqualValues(t, 520, r.Limits[1].Denied)
	require.Len(t, r.Chart, 24)
	for i, bar := range r.Chart {
		assert.Equal(t, Bar{noon.Add(time.Duration(i) * 5 * time.Minute), 30, 10}, bar)
	}

	var printed strings.Builder
	require.NoError(t, r.Print(&printed))
	for _, want := range []string{"240 denied (33.33%)", "trial (shadow)", `"heavy"`, "##############..........................", `log:721: "nonsense"`} {
		assert.Contains(t, printed.String(), want)
	}
	assert.NotContains(t, fmt.Sprint(r), "s3cret")
}

func TestTheSuggestedCountIsTheLeastThatDeniesNothing(t *testing.T) {
	for _, kind := range []string{"token_bucket", "token_bucket, burst: 4", "fixed_window", "sliding_window", "sliding_log"} {
		for seed := range uint64(20) {
			random := rand.New(rand.NewPCG(seed, 0))
			var log strings.Builder
			for i, at := 0, time.Duration(0); i < 100; i++ {
				at += time.Duration(1+random.IntN(1<<random.IntN(15))) * time.Millisecond
				log.WriteString(line(at, "alice"))
			}
			under := func(count int64) *Report {
				return replay(t, Options{Policy: parse(t, fmt.Sprintf("{name: a, key: [user], count: %d, period: 1m, algorithm: %s}", count, kind))}, log.String())
			}
			enough := *under(10).Limits[0].CountFor99
			assert.Zero(t, under(enough).Denied, "%s, seed %d", kind, seed)
			assert.Positive(t, under(enough-1).Denied, "%s, seed %d", kind, seed)
		}
	}
}

func TestTheSuggestedCountsLeaveOutTheHeaviestKeysAndThoseOverridden(t *testing.T) {
	var log strings.Builder
	for user := range 1000 {
		calls := map[bool]int{true: 20, false: 2}[user < 10] + map[bool]int{true: 100}[user == 0]
		log.WriteString(strings.Repeat(line(0, fmt.Sprint(user)), calls))
	}
	log.WriteString(strings.Repeat(line(0, "vip"), 500))
	l := replay(t, Options{Policy: parse(t, "{name: a, key: [user], count: 5, period: 1m, overrides: [{match: {user: vip}, count: 1000}]}")}, log.String()).Limits[0]
	assert.Equal(t, []int64{1000, 2, 20}, []int64{l.Keys, *l.CountFor99, *l.CountFor999})
}

func TestComparingShowsWhoWouldBeNewlyDenied(t *testing.T) {
	old := parse(t, "{name: a, key: [user], count: 5, period: 1d, overrides: [{match: {user: carol}, count: 1}]}")
	r := replay(t, Options{Policy: parse(t, "{name: a, key: [user], count: 3, period: 1d}"), Old: old},
		strings.Repeat(line(0, "alice"), 8)+strings.Repeat(line(0, "bob"), 3)+strings.Repeat(line(0, "carol"), 2))
	assert.Equal(t, &Comparison{DeniedBefore: 4, NewlyDenied: 2, NewlyAllowed: 1, Keys: []Key{{"a", "alice", 2}}}, r.Compared)
}

func TestAQueueHoldsAsForwardAuthDoesAndTakesNoRealTime(t *testing.T) {
	r := replay(t, Options{Policy: parse(t, "{name: a, algorithm: leaky_bucket, count: 1, period: 10s, burst: 100}")}, strings.Repeat(line(0, "alice"), 5))
	assert.EqualValues(t, 2, r.Denied, "those at 0, 10 and 20 s are within the longest hold")
}

func TestWhatALogCannotShowIsSaid(t *testing.T) {
	r := replay(t, Options{Policy: parse(t, "{name: a, key: [tenant], count: 1, period: 1m}, {name: b, algorithm: concurrency, count: 1, period: 1m}")},
		`{"time":"2026-10-10T12:00:00Z","outcome":"denied","attributes":{},"cost":1,"skipped":7}`)
	require.Len(t, r.Warnings, 4)
	for i, want := range []string{`"tenant"`, `"b" is left out`, "--decision-log-all", "left out 7"} {
		assert.Contains(t, r.Warnings[i], want)
	}
}

func TestAHashedValueMatchesWhatThePolicyNames(t *testing.T) {
	hashed := func(key string) string {
		return strings.Repeat(strings.Replace(line(0, "a"), "s3cret", secrets.Fingerprint(key), 1), 5)
	}
	log := hashed("partner") + hashed("other")
	r := replay(t, Options{Policy: parse(t, "{name: a, key: [api_key], count: 2, period: 1d, overrides: [{match: {api_key: partner}, count: 4}]}")}, log)
	assert.Equal(t, []Key{{"a", secrets.Fingerprint("other"), 3}, {"a", secrets.Fingerprint("partner"), 1}}, r.TopKeys)
	assert.Empty(t, r.Warnings)
	r = replay(t, Options{Policy: parse(t, "{name: a, match: {api_key: part*}, count: 2, period: 1d}")}, log)
	assert.Contains(t, fmt.Sprint(r.Warnings), `"api_key" as a hash`)
}
