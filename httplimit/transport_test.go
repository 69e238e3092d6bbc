package httplimit_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/httplimit"
	"github.com/ratelimit/ratelimit/local"
)

// upstream is a third party on fake time. It takes 10 ms, and refuses until some time.
type upstream struct {
	start      time.Time
	refuseFor  time.Duration
	status     int
	retryAfter string
	header     []string // more names and values

	mu       sync.Mutex
	arrivals []time.Duration
	bodies   []string
}

func (u *upstream) RoundTrip(r *http.Request) (*http.Response, error) {
	at, w := time.Since(u.start), httptest.NewRecorder()
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body)
	}
	u.mu.Lock()
	u.arrivals, u.bodies = append(u.arrivals, at), append(u.bodies, string(body))
	u.mu.Unlock()
	if time.Sleep(10 * time.Millisecond); at < u.refuseFor {
		w.Header().Set("Retry-After", u.retryAfter)
		for i := 0; i < len(u.header); i += 2 {
			w.Header().Set(u.header[i], u.header[i+1])
		}
		w.Header().Set("Date", "Sat, 02 Jan 2027 10:00:00 GMT")
		w.WriteHeader(u.status)
	}
	return w.Result(), nil
}

func (u *upstream) transport(lim *ratelimit.Limiter, limit *ratelimit.Limit) http.RoundTripper {
	return httplimit.NewTransport(lim, limit, &httplimit.TransportOptions{Base: u})
}

func send(ctx context.Context, rt http.RoundTripper, method string, body io.Reader) (int, error) {
	req, _ := http.NewRequestWithContext(ctx, method, "http://upstream.invalid/", body)
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

func TestAFleetTakesTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u, lim, limit := &upstream{start: time.Now()}, ratelimit.New(local.New(nil)), newLimit("a", ratelimit.LeakyBucket, 10, time.Second)
		var fleet sync.WaitGroup
		for range 4 {
			fleet.Go(func() { _, _ = send(t.Context(), u.transport(lim, limit), "GET", nil) })
		}
		fleet.Wait()
		assert.Equal(t, []time.Duration{0, 1e8, 2e8, 3e8}, u.arrivals)
	})
}

func TestAHundred429sMakeOnePauseForEveryone(t *testing.T) {
	for _, retryAfter := range []string{"5", "Sat, 02 Jan 2027 10:00:05 GMT"} {
		synctest.Test(t, func(t *testing.T) {
			u := &upstream{start: time.Now(), refuseFor: time.Second, status: 429, retryAfter: retryAfter}
			lim, limit := ratelimit.New(local.New(nil)), hourly("a", 1000)
			var fleet sync.WaitGroup
			for i := range 101 {
				fleet.Go(func() {
					time.Sleep(time.Duration(i/100) * 2 * time.Second) // the last saw no 429 itself
					status, err := send(t.Context(), u.transport(lim, limit), "GET", nil)
					assert.NoError(t, err)
					assert.Equal(t, 200, status)
				})
			}
			time.Sleep(3 * time.Second)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := send(ctx, u.transport(lim, limit), "GET", nil)
			require.ErrorIs(t, err, ratelimit.ErrLimited)

			fleet.Wait()
			require.Len(t, u.arrivals, 201)
			assert.Equal(t, 5010*time.Millisecond, slices.Min(u.arrivals[100:]))
			assert.LessOrEqual(t, slices.Max(u.arrivals), 5210*time.Millisecond)
		})
	}
}

func TestEachWayToSayWaitIsObeyed(t *testing.T) {
	const inThreeSeconds = "1798884003" // after the Date that upstream sends
	for _, header := range [][]string{
		{"Retry-After", "3"}, {"Retry-After", "3.0"}, {"Retry-After", inThreeSeconds}, {"Retry-After", inThreeSeconds + "000"},
		{"Retry-After", "2027-01-02T10:00:03Z"}, {"Retry-After-Ms", "3000", "Retry-After", "60"},
		{"RateLimit", `"day";r=7;t=9000, "minute";r=0;t=3`, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "60"}, {"RateLimit", "limit=5, remaining=0, reset=3"},
		{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", inThreeSeconds}, {"RateLimit-Remaining", "0", "RateLimit-Reset", "3"},
		{"X-RateLimit-Remaining-Tokens", "0", "X-RateLimit-Reset-Tokens", "3s"},
	} {
		for _, status := range []int{403, 429, 503} {
			synctest.Test(t, func(t *testing.T) {
				u := &upstream{start: time.Now(), refuseFor: time.Second, status: status, header: header}
				rt := u.transport(ratelimit.New(local.New(nil)), hourly("a", 9))
				for _, want := range []int{status, 200} { // a POST is not sent again
					got, err := send(t.Context(), rt, "POST", nil)
					require.NoError(t, err)
					require.Equal(t, want, got)
				}
				assert.Equal(t, 3010*time.Millisecond, u.arrivals[1], "%d, %v", status, header)
			})
		}
	}
}

func TestAPlain403IsNoReasonToWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := &upstream{start: time.Now(), refuseFor: time.Hour, status: 403, header: []string{"X-RateLimit-Remaining", "12", "X-RateLimit-Reset", "60"}}
		status, err := send(t.Context(), u.transport(ratelimit.New(local.New(nil)), hourly("a", 9)), "GET", nil)
		require.NoError(t, err)
		assert.Equal(t, []int{403, 1}, []int{status, len(u.arrivals)})
	})
}

func TestMoreWorkersThanTheQueueHoldsAllWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := &upstream{start: time.Now()}
		rt := u.transport(ratelimit.New(local.New(nil)), newLimit("a", ratelimit.LeakyBucket, 10, time.Second))
		var workers sync.WaitGroup
		for range 24 {
			workers.Go(func() {
				for range 2 {
					_, err := send(t.Context(), rt, "GET", nil)
					assert.NoError(t, err)
				}
			})
		}
		workers.Wait()
		require.Len(t, u.arrivals, 48)
		assert.Equal(t, 4700*time.Millisecond, u.arrivals[47])
	})
}

func TestOnlyWhatIsSafeIsSentAgain(t *testing.T) {
	for name, c := range map[string]struct {
		method     string
		body       io.Reader
		retryAfter string
		sends      int
	}{
		"PUT":              {"PUT", strings.NewReader("body"), "", 4},
		"POST":             {"POST", strings.NewReader("body"), "", 1},
		"a one-shot body":  {"PUT", io.MultiReader(strings.NewReader("body")), "", 1},
		"a very long wait": {"PUT", strings.NewReader("body"), "1e300", 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			u := &upstream{start: time.Now(), refuseFor: time.Hour, status: 503, retryAfter: c.retryAfter}
			status, err := send(t.Context(), u.transport(ratelimit.New(local.New(nil)), hourly("a", 9)), c.method, c.body)
			require.NoError(t, err)
			assert.Equal(t, 503, status)
			assert.Equal(t, slices.Repeat([]string{"body"}, c.sends), u.bodies, name)
			for i := 1; i < len(u.arrivals); i++ {
				backoff := 100 * time.Millisecond << i
				assert.InDelta(t, backoff*3/4, u.arrivals[i]-u.arrivals[i-1]-10*time.Millisecond, float64(backoff/4))
			}
		})
	}
}
